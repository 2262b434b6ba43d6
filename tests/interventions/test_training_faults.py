"""Damaged files and full disks cost a training some work, and never its result."""

import shutil

import pytest
import tiny
import torch
from safetensors.torch import load_file

import forkpoint as fp
from forkpoint.interventions.train import checkpoints, losses, trainer

resource = pytest.importorskip("resource")
OPTIONS = {"method": "kl_lora", "rank": 4, "checkpoints": 4, "validation": 2, "samples": 1}
WEIGHTS = "adapter_model.safetensors"


@pytest.fixture(scope="module")
def train(llama, make_task):
    """It trains for four steps, with a checkpoint after each."""
    task = make_task(questions=tiny.QUESTIONS, max_new_tokens=2)
    return lambda out: fp.train(llama.pair, task, out, validation_samples=1, **OPTIONS)


@pytest.fixture(scope="module")
def states(train, tmp_path_factory):
    """The folder of a finished training, and a copy from just before its last step's checkpoint."""
    folder, add = tmp_path_factory.mktemp("training"), checkpoints.CheckpointFolder.add

    def copying(self, step, *rest):
        if step == 4:
            shutil.copytree(folder / "finished", folder / "stopped")
        add(self, step, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpoints.CheckpointFolder, "add", copying)
        return folder, train(folder / "finished")


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def flip(path):
    content = bytearray(path.read_bytes())
    content[-9] ^= 1
    path.write_bytes(content)


def cut_before_checksums(path):
    """As in a folder that an earlier release wrote."""
    (path.parent / "checksums.json").unlink(missing_ok=True)
    cut(path)


def assert_same_training(result, out, states):
    assert result.training_curve.loss.equals(states[1].training_curve.loss)
    torch.testing.assert_close(*(load_file(f / WEIGHTS) for f in (out, states[0] / "finished")))


@pytest.mark.parametrize(
    ("state", "file", "damage", "steps"),
    [
        ("finished", "step-1/figures.json", lambda path: None, 0),
        ("finished", f"step-*/{WEIGHTS}", flip, 4),
        ("finished", f"step-*/{WEIGHTS}", cut_before_checksums, 4),
        ("finished", "step-3", shutil.rmtree, 4),
        ("stopped", "trainer/checkpoint-3/optimizer.pt", cut_before_checksums, 2),
        ("stopped", f"trainer/checkpoint-3/{WEIGHTS}", flip, 2),
        ("stopped", "step-3/figures.json", cut, 2),
        ("stopped", "step-1/validation.parquet", cut, 4),
    ],
)
def test_only_the_damaged_work_is_done_again(
    train, states, tmp_path, monkeypatch, state, file, damage, steps
):
    out, calls = shutil.copytree(states[0] / state, tmp_path / "out"), []
    [path] = out.glob(f".training/*/{file}")
    damage(path)
    monkeypatch.setattr(trainer, "learn", lambda *given: calls.append(1) or losses.learn(*given))
    assert_same_training(train(out), out, states)
    assert len(calls) == steps


@pytest.mark.parametrize("too_large", [f"step-3/{WEIGHTS}", "trainer/checkpoint-3/optimizer.pt"])
def test_a_write_that_the_disk_refuses_gives_one_message(train, states, tmp_path, too_large):
    out = shutil.copytree(states[0] / "stopped", tmp_path / "out")
    [path] = out.glob(f".training/*/{too_large}")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size - 1000, usual[1]))
    try:
        with pytest.raises(fp.InputError, match=r"cannot be written .*Free some space"):
            train(out)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert_same_training(train(out), out, states)
