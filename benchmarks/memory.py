"""Peak memory while profiling, on a small random model with Qwen's vocabulary.

Each case has a process of its own, and reports its peak above what the loaded models take.
"""

import json
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
import psutil
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

import forkpoint as fp

from . import peers
from .harness import timed

_VOCAB = 151_936


def report() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save_pair(folder, _VOCAB)
        print("\n| work | peak above the weights |\n| --- | --- |")
        for title, case in {
            "profile 1,024 tokens, the usual way": partial(_one_response, folder, 1024, True),
            "profile 4,096 tokens": partial(_one_response, folder, 4096, False),
            "profile 16,384 tokens": partial(_one_response, folder, 16_384, False),
            "sample and profile 32 problems × 4 × 16 tokens": partial(_whole_run, folder, 32),
            "sample and profile 320 problems × 4 × 16 tokens": partial(_whole_run, folder, 320),
        }.items():
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                print(f"| {title} | {process.submit(case).result() / 1e9:.2f} GB |", flush=True)
        print("\n| command | seconds |\n| --- | --- |")
        program = Path(sys.executable).with_name("forkpoint")
        for arguments in (["--help"], ["show", folder / "run-320"]):
            call = partial(subprocess.run, [program, *arguments], check=True, capture_output=True)
            print(
                f"| `forkpoint {arguments[0]}` | {median(timed(call)[1] for _ in range(5)):.2f} |"
            )


def save_pair(folder: Path, vocab: int) -> None:
    words = Tokenizer(models.WordLevel({f"w{n}": n for n in range(vocab)}, unk_token="w0"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    shape = {
        "hidden_size": 64,
        "intermediate_size": 256,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
    }
    config = transformers.LlamaConfig(vocab_size=vocab, max_position_embeddings=32_768, **shape)
    for role in ("base", "rl"):
        transformers.LlamaForCausalLM(config).save_pretrained(folder / role)
        transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder / role)


def _one_response(folder: Path, length: int, usual_way: bool) -> int:
    pair = fp.ModelPair.load(folder / "base", folder / "rl", dtype="float32")
    modules = [pair.model(role).module for role in ("base", "rl")]
    ids = np.random.default_rng(0).integers(_VOCAB, size=length + 16)
    rollouts = pd.DataFrame(
        {"rollout_id": ["0"], "prompt_ids": [ids[:16]], "token_ids": [ids[16:]]}
    )
    return peak_bytes(
        partial(peers.profile, *modules, rollouts)
        if usual_way
        else partial(fp.profile, pair, rollouts)
    )


def _whole_run(folder: Path, problems: int) -> int:
    path = folder / "problems.jsonl"
    path.write_text("\n".join(json.dumps({"question": f"w5 w{n}"}) for n in range(problems)))
    config = {
        "pair": {"base": folder / "base", "rl": folder / "rl", "dtype": "float32"},
        "problems": path,
        "prompt": "{question}",
        "sampling": {"samples": 4, "max_new_tokens": 16},
        "steps": ["profile"],
    }
    fp.run(config, folder / f"warm-up-{problems}", {"problems.limit": 1})
    return peak_bytes(partial(fp.run, config, folder / f"run-{problems}"))


def peak_bytes(work: Callable[[], object]) -> int:
    """Bytes at the peak, above those at the start: the process's own and, if any, the GPU's."""
    process, done = psutil.Process(), threading.Event()
    seen = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.002):
            seen.append(process.memory_info().rss)

    on_gpu = torch.cuda.memory_allocated()
    threading.Thread(target=watch, daemon=True).start()
    work()
    done.set()
    return max(seen) - seen[0] + torch.cuda.max_memory_allocated() - on_gpu
