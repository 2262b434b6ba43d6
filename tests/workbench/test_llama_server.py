"""The client against a real server that starts in a second. It has fewer of vLLM's fields."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest
import tiny
import torch

import forkpoint as fp
from benchmarks.llama_cpp import write_gguf
from benchmarks.ports import free_port, is_open

pytestmark = pytest.mark.filterwarnings("ignore:.*tokenised again")
INSTALLED = Path(__file__).parents[2] / ".venv-llama" / "bin"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A pair's folders, and a server with its RL model."""
    program = shutil.which("llama-server") or shutil.which("llama-server", path=INSTALLED)
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("run `make llama-server` first")
    folder, tokenizer = tmp_path_factory.mktemp("llama_server"), tiny.tokenizer()
    # It answers in text, where a stray byte would be lost, so the models keep to printable ones.
    spelt = map(tokenizer.decode, range(len(tokenizer)))
    scale = torch.tensor(
        [3.0 * (text.isascii() and text.isprintable() and "<|" not in text) for text in spelt]
    )
    base = tiny.model("llama", vocab_size=len(tokenizer))
    for role, module in (("base", base), ("rl", tiny.nudged(base))):
        module = tiny.changed(module, {"lm_head.weight": lambda weight: weight * scale[:, None]})
        tiny.save(module, folder / role)
    write_gguf(module, folder / "rl.gguf", tokenizer)
    port = free_port()
    options = f"--alias rl --host 127.0.0.1 --port {port} --threads 1 --parallel 4 --offline"
    command = [program, "--model", folder / "rl.gguf", "--ctx-size", "4096", *options.split()]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as process,
    ):
        try:
            while not is_open(port):
                assert process.poll() is None, (folder / "log").read_text()
                time.sleep(0.05)
            yield folder, {"url": f"http://127.0.0.1:{port}/v1", "model": "rl"}
        finally:
            process.kill()


def test_its_greedy_text_is_the_engines_and_is_flagged_as_tokenised_again(served, make_task):
    (folder, server), task = served, make_task(temperature=0, samples=1, questions=tiny.QUESTIONS)
    pair = fp.ModelPair.load(folder / "base", {"path": folder / "rl", "server": server})
    with pytest.warns(UserWarning, match="returns no token ids"):
        on_server = fp.sample(pair, task)
    here = fp.sample(fp.ModelPair.load(folder / "base", folder / "rl"), task)
    assert on_server[["text", "finish"]].equals(here[["text", "finish"]])
    check = fp.check_servers(pair, task).iloc[0]
    assert check.positions == 48 and check.difference < check.rounding
    sampled = fp.sample(pair, task.sampled(temperature=1.0, samples=4))
    assert sampled.text.nunique() > 2 * len(here)


def test_it_is_refused_for_the_model_that_it_does_not_hold(served, make_task):
    folder, server = served
    pair = fp.ModelPair.load({"path": folder / "base", "server": server}, folder / "rl")
    with pytest.raises(fp.InputError, match="is not the base model"):
        fp.sample(pair, make_task(), "base")
