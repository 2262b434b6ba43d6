"""A finished run is returned unopened only while nothing that it depends on has changed."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub
import pytest
import tiny

import forkpoint as fp
from forkpoint.experiments import receipt, steps
from forkpoint.workbench.models import checkpoint
from forkpoint.workbench.rollouts import rollout_cache


class Planned(Exception):
    pass


@pytest.fixture
def no_receipts():
    """In place of the fixture that switches them off."""


@pytest.fixture
def is_planned(monkeypatch):
    def refuse(*_):
        raise Planned

    def ask(config, overrides=None):
        with monkeypatch.context() as patch:
            patch.setattr(steps, "run_steps", refuse)
            try:
                fp.run(config, config.parent / "run", overrides)
            except Planned:
                return True
        return False

    return ask


@pytest.fixture(scope="module")
def config(llama, write_config, tmp_path_factory):
    folder = tmp_path_factory.mktemp("receipt")
    for name in ("base", "rl"):
        shutil.copytree(llama.folder / name, folder / name)
    tiny.save(tiny.nudged(llama.base, 0.01), folder / "step-1")
    (folder / "latest").symlink_to("rl")
    pair = {"base": "base", "rl": "latest", "checkpoints": "step-*"}
    config = write_config(folder, pair=pair, problems="prob*.jsonl", steps=["sample", "export"])
    assert fp.run(config, folder / "run").steps[1]["files"]
    return config


@contextmanager
def flipped(path):
    """One bit, with the size and the time of modification kept."""
    content, status = path.read_bytes(), path.stat()
    path.write_bytes(content[:-2] + bytes([content[-2] ^ 2]) + content[-1:])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    yield
    path.write_bytes(content)


@contextmanager
def moved(path, new_name=".away"):
    path.rename(path.with_name(new_name))
    yield
    path.with_name(new_name).rename(path)


@contextmanager
def copied(path):
    copy = path.with_name(f"{path.stem}0{path.suffix}")
    (shutil.copytree if path.is_dir() else shutil.copy)(path, copy)
    yield
    (shutil.rmtree if copy.is_dir() else os.unlink)(copy)


@contextmanager
def pointed_elsewhere(link):
    with moved(link):
        link.symlink_to("step-1")
        yield
        link.unlink()


@pytest.mark.parametrize(
    ("change", "file"),
    [
        (flipped, "run/shards/responses/*"),
        (moved, "run/shards/rollouts/*"),
        (moved, "run/exports/*.json"),
        (flipped, "reward.py"),
        (flipped, "problems.jsonl"),
        (copied, "problems.jsonl"),
        (flipped, "rl/model.safetensors"),
        (flipped, "base/tokenizer.json"),
        (copied, "step-1"),
        (pointed_elsewhere, "latest"),
        (flipped, "config.yaml"),
    ],
)
def test_a_change_to_any_file_is_noticed(config, is_planned, change, file):
    assert not is_planned(config)
    with change(min(config.parent.glob(file))):
        try:
            is_noticed = is_planned(config)
        except fp.InputError:
            is_noticed = True
    assert is_noticed


def test_other_options_and_other_code_are_noticed(config, is_planned, monkeypatch):
    assert is_planned(config, {"sampling.seed": 1})
    with monkeypatch.context() as earlier:
        earlier.setattr(rollout_cache, "RULES_VERSION", 1)
        assert is_planned(config)
    assert not is_planned(config)
    monkeypatch.setattr(receipt, "_installed_version", lambda package: "99")
    monkeypatch.setattr(receipt, "_code_signature", receipt._code_signature.__wrapped__)
    assert is_planned(config)


def test_a_large_file_that_is_rewritten_with_its_old_time_is_noticed(tmp_path):
    (path := tmp_path / "model.safetensors").write_bytes(bytes(2 << 20))
    before, changed_at = receipt._input_signature(tmp_path), path.stat().st_ctime_ns
    while path.stat().st_ctime_ns == changed_at:
        with flipped(path):
            after = receipt._input_signature(tmp_path)
    assert after != before


def test_the_command_returns_a_finished_run_without_the_heavy_libraries(config, command):
    script = "import sys; from forkpoint.app.cli import main\ntry: main()\nfinally: "
    script += "assert not {'torch', 'pandas'} & {*sys.modules}"
    arguments = "run", config, "--out", config.parent / "run"
    result = subprocess.run([sys.executable, "-P", "-c", script, *arguments], capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    assert result.stdout.decode().startswith(command("show", config.parent / "run").out)


def test_a_hub_model_is_asked_for_its_commit(
    llama, write_config, is_planned, tmp_path, monkeypatch
):
    commit = shutil.copytree(llama.folder / "base", tmp_path / "a1")
    for module in (checkpoint, huggingface_hub):
        monkeypatch.setattr(module, "snapshot_download", lambda *_, **__: commit)
    config = write_config(tmp_path, pair={"base": "org/name"}, steps=["sample"], grading=None)
    fp.run(config, tmp_path / "run")
    assert not is_planned(config)
    commit = Path("b2")
    assert is_planned(config)


def test_a_users_analysis_is_always_run(write_config, is_planned, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import forkpoint as fp\nclass Mine(fp.Analysis):\n"
        "    def run(self, workspace):\n        return fp.Outcome(findings=['Done.'])\n"
    )
    fp.run(config := write_config(tmp_path, steps=["mine.py:Mine"], grading=None), tmp_path / "run")
    assert is_planned(config)


def test_a_failed_verdict_is_always_asked_for_again(write_config, is_planned, tmp_path):
    config = write_config(tmp_path, steps=[{"sample": {"policy": "rl"}}])
    (tmp_path / "reward.py").write_text("def even(text, answer):\n    return 1 / (len(text) % 2)\n")
    assert fp.run(config, tmp_path / "run").table("rollouts").grade_error.notna().any()
    assert is_planned(config)
