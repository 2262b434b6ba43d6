import gc
import os
import sys
import time
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

# Triton reads this when it is imported, which the libraries below may do.
os.environ.setdefault("TRITON_INTERPRET", "0" if torch.cuda.is_available() else "1")

import tiny
import transformers
import yaml
from planted_runs import study, sweep, two_models  # noqa: F401

import forkpoint as fp
from forkpoint.app.cli import main
from forkpoint.experiments.receipt import Receipt
from forkpoint.workbench.pair import pool

ROOT = Path(__file__).parents[1]
transformers.logging.disable_progress_bar()


def pytest_collection_modifyitems(items):
    """Files with real models take longest, so they start first and no worker ends up alone."""
    # The libraries' millions of objects would otherwise be walked by every full collection.
    gc.freeze()
    slow = {item.path for item in items if item.get_closest_marker("real")}
    items.sort(key=lambda item: item.path not in slow)


def pytest_runtest_setup():
    if time.time() > float(os.environ.get("FORKPOINT_TEST_DEADLINE", "inf")):
        pytest.skip("`make quick` is out of time; name fewer with TESTS=, or run `make test`")


def pytest_unconfigure():
    gc.unfreeze()  # Or Triton's bindings report what was frozen as leaks, after the summary.


@pytest.fixture(scope="session")
def shared():
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("the public data in ../shared is absent")
    return folder


@pytest.fixture(scope="session")
def tiny_pair(tmp_path_factory):
    """By architecture: a pair, and plain copies of its two modules for reference computations."""

    @cache
    def build(architecture):
        folder, base = tmp_path_factory.mktemp(architecture), tiny.model(architecture)
        rl = tiny.nudged(base)
        paths = tiny.save(base, folder / "base"), tiny.save(rl, folder / "rl")
        return SimpleNamespace(
            pair=fp.ModelPair.load(*paths, device="cpu"), base=base, rl=rl, folder=folder
        )

    return build


@pytest.fixture(scope="session")
def llama(tiny_pair):
    return tiny_pair("llama")


@pytest.fixture(scope="session")
def make_task():
    def build(stop=("e",), questions=tiny.QUESTIONS[:4], grading=None, **sampling):
        return fp.Task(
            [fp.Problem(str(n), question, "7") for n, question in enumerate(questions)],
            fp.Prompt(template="Q: {question}\nA:", stop=stop),
            fp.Sampling(**{"samples": 3, "temperature": 0.8, "max_new_tokens": 12} | sampling),
            grading or fp.Grading(),
        )

    return build


@pytest.fixture(scope="session")
def write_config(llama):
    """Writes the main job for the tiny pair. Its reward passes about half of all responses."""

    def write(folder, **changes):
        tiny.write_lines(
            folder / "problems.jsonl", [{"question": q, "answer": "7"} for q in tiny.QUESTIONS]
        )
        (folder / "reward.py").write_text(
            "def even(text, answer):\n    return len(text) % 2 == 0\n"
        )
        config = {
            "pair": {
                "base": str(llama.folder / "base"),
                "rl": str(llama.folder / "rl"),
                "device": "cpu",
            },
            "problems": {"path": "problems.jsonl"},
            "prompt": {"template": "Q: {question}\nA:", "stop": ["e"]},
            "sampling": {"samples": 4, "max_new_tokens": 10},
            "grading": {"reward": "reward.py:even"},
            "steps": [
                "profile",
                "cross_sample",
                {"patch": {"decisions": 3}},
                {"path_patch": {"decisions": 3}},
                "export",
            ],
        }
        config = {key: value for key, value in (config | changes).items() if value is not None}
        (folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        return folder / "config.yaml"

    return write


@pytest.fixture(scope="session")
def configured_task(make_task):
    """Builds the task of the config that `write_config` wrote in a folder."""

    def build(folder):
        grading = fp.Grading(reward=f"{folder}/reward.py:even")
        sampling = {"samples": 4, "max_new_tokens": 10, "temperature": fp.Sampling().temperature}
        return make_task(questions=tiny.QUESTIONS, grading=grading, **sampling)

    return build


@pytest.fixture(scope="session")
def finished(write_config, tmp_path_factory):
    """A finished run of the main job. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("finished")
    return fp.run(write_config(folder), folder / "run")


@pytest.fixture(autouse=True)
def no_receipts(monkeypatch):
    """A test that runs a finished run again means to go through its steps."""
    monkeypatch.setattr(Receipt, "is_current", lambda receipt: False)


@pytest.fixture
def no_models(monkeypatch):
    monkeypatch.setattr(pool, "load_module", lambda *_: pytest.fail("a model was loaded"))


@pytest.fixture
def command(monkeypatch, capsys):
    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["forkpoint", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=exit.value.code, out=out, err=err)

    return call
