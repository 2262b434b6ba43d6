"""llama.cpp's batched benchmark as a peer. It needs `llama-batched-bench` on PATH.

That program decodes random tokens and draws none, so its rate is an upper bound for sampling.
"""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

PROGRAM = shutil.which("llama-batched-bench")


class LlamaCpp:
    def __init__(self, module: Any) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._file = Path(self._folder.name, "model.gguf")
        write_gguf(module, self._file)

    def rate(self, prompts: Sequence[Sequence[int]], samples: int, length: int) -> float:
        """Tokens a second for equal responses of `length`, each prompt being read only once."""
        prompt_length, rows = round(sum(map(len, prompts)) / len(prompts)), len(prompts) * samples
        options = {"-m": self._file, "-npp": prompt_length, "-ntg": length, "-npl": rows}
        options |= {"-t": torch.get_num_threads(), "-c": rows * (prompt_length + length + 256)}
        options |= {"--output-format": "jsonl"}
        # A shared prompt in a unified cache was the fastest of its settings.
        command = [
            str(PROGRAM),
            "-pps",
            "-kvu",
            *(str(part) for option in options.items() for part in option),
        ]
        printed = subprocess.run(command, capture_output=True, text=True, check=True)
        [result] = [
            json.loads(line)
            for line in (printed.stdout + printed.stderr).splitlines()
            if line.startswith("{")
        ]
        return rows * length / (len(prompts) * result["t_pp"] + result["t_tg"])


def write_gguf(module: Any, path: Path, tokenizer: Any = None) -> None:
    """A Llama in llama.cpp's format, with a byte-level BPE tokenizer or with none."""
    import gguf

    config, writer = module.config, gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_tokenizer_model("gpt2" if tokenizer else "none")
    if tokenizer:
        tokens = tokenizer.convert_ids_to_tokens(list(range(config.vocab_size)))
        merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
        writer.add_tokenizer_pre("gpt-2")
        writer.add_token_list(tokens)
        writer.add_token_merges([" ".join(merge) for merge in merges])
        writer.add_eos_token_id(tokenizer.eos_token_id)
        writer.add_bos_token_id(tokenizer.bos_token_id)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in module.named_parameters():
        tensor = parameter.detach().cpu()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # RoPE pairs neighbours there, and the two halves of a head in transformers.
            halves = tensor.view(-1, 2, config.head_dim // 2, config.hidden_size)
            tensor = halves.transpose(1, 2).reshape(tensor.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), tensor.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
