"""The recipe that made the demo pair, and what it made."""

import json
import re
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from trl import GRPOTrainer

import forkpoint as fp
from forkpoint.experiments.demo import train, word_problems
from forkpoint.experiments.recipes import recipe_path

ROOT = Path(__file__).parents[2]
FORMULAS = {
    **dict.fromkeys(["gain", "total", "more", "start"], lambda x, y: x + y),
    **dict.fromkeys(["loss", "fewer", "gap"], lambda x, y: abs(x - y)),
    **dict.fromkeys(["groups", "times"], lambda x, y: x * y),
    "share": lambda x, y: x / y,
    "half": lambda x: x / 2,
    "two steps": lambda x, y, z: x + y - z,
}


def test_the_problems_are_distinct_and_their_answers_follow_from_their_text():
    splits = word_problems.make_splits()
    rows = [row for split in splits.values() for row in split]
    assert len({row["question"] for row in rows}) == len(rows)
    splits |= word_problems.make_clean_splits()
    for row in rows + splits["clean_test"] + splits["clean_validation"]:
        numbers = [int(number) for number in re.findall(r"\d+", row["question"])]
        if row["kind"] == "distractor":
            expected = numbers[1 if "years" in row["question"] else 0] - numbers[2]
        else:
            expected = FORMULAS[row["kind"]](*numbers)
        assert int(row["answer"]) == expected >= 0
    for name in ("train", "test", "clean_test", "clean_validation"):
        bundled = (ROOT / f"experiments/demo/{name}.jsonl").read_text().splitlines()
        assert list(map(json.loads, bundled)) == splits[name][:400]


def wording_and_numbers(row):
    """From the text alone: without its aside, its names and its objects."""
    text = re.sub("|".join(word_problems._NAMES.split()), "{A}", row["question"])
    for aside in word_problems._ASIDES:
        text = text.removeprefix(aside.replace("{B}", "{A}") + " ")
    return re.sub("|".join(word_problems._THINGS.split()), "things", text)


def test_no_clean_problem_has_the_wording_and_numbers_of_a_trained_one_or_of_another():
    splits, clean = word_problems.make_splits(), word_problems.make_clean_splits()
    trained = set(map(wording_and_numbers, splits["train"]))
    texts = [wording_and_numbers(row) for split in clean.values() for row in split]
    assert len(set(texts) - trained) == 300
    assert sum(wording_and_numbers(row) in trained for row in splits["test"]) > 200


@pytest.fixture
def train_tiny(llama, monkeypatch):
    """A tiny model solves nothing, so it is rewarded by the parity of its first token."""

    def even(completion_ids, **_):
        return [float(ids[0] % 2) for ids in completion_ids]

    def run(out, steps):
        train.train(out, steps, False, str(llama.folder / "base"), save_every=1)
        return load_file(out / f"adapters/step-{steps}/adapter_model.safetensors")

    monkeypatch.setattr(train, "right_answer", even)
    monkeypatch.setattr(train, "_PROBLEMS_PER_STEP", 3)
    monkeypatch.setattr(train, "_SAMPLES", 3)
    return run


def test_packing_gives_the_gradient_of_trls_own_trainer(train_tiny, tmp_path, monkeypatch):
    def first_moments(name):
        train_tiny(tmp_path / name, 1)
        state = torch.load(tmp_path / name / "trainer/checkpoint-1/optimizer.pt")["state"]
        return torch.cat([moments["exp_avg"].flatten() for moments in state.values()])

    packed = first_moments("packed")
    monkeypatch.setattr(train, "PackedGRPOTrainer", GRPOTrainer)
    assert packed.abs().max() > 1e-4
    torch.testing.assert_close(packed, first_moments("plain"), atol=1e-6, rtol=1e-3)


def test_training_resumes_past_a_checkpoint_that_was_cut_short(train_tiny, tmp_path, llama):
    unbroken = train_tiny(tmp_path / "unbroken", 3)
    train_tiny(tmp_path / "resumed", 2)
    (tmp_path / "resumed/trainer/checkpoint-2/trainer_state.json").unlink()
    first = tmp_path / "resumed/adapters/step-1/adapter_model.safetensors"
    written = first.stat().st_mtime_ns
    torch.testing.assert_close(train_tiny(tmp_path / "resumed", 3), unbroken)
    assert first.stat().st_mtime_ns == written
    fp.ModelPair.load(llama.folder / "base", tmp_path / "resumed/adapters/step-3").model("rl")


def test_the_adapter_and_its_three_checkpoints_fit_in_12_mb():
    files = [
        *ROOT.glob("experiments/demo/checkpoints/step-*/*"),
        *ROOT.glob("experiments/demo/adapter/*"),
    ]
    assert sum(file.suffix == ".safetensors" for file in files) == 4
    assert sum(file.stat().st_size for file in files) < 12e6


@pytest.mark.real
@pytest.mark.slow
def test_a_fifth_of_the_demo_pairs_tokens_carry_its_gain(tmp_path):
    steps = [{"cross_sample": {"gate": "disagree", "greedy": True}}]
    run = fp.run(recipe_path("demo"), tmp_path, {"problems.limit": 64, "steps": steps})
    oracle, control = run.table("cross_sampling").itertuples()
    texts = run.table("rollouts").groupby("policy").text.agg(list)
    assert texts[oracle.policy] == texts["rl"]
    assert oracle.accuracy_rl - oracle.accuracy_base >= 0.25
    assert oracle.switched_share < 0.2 and control.recovery < 0.7
