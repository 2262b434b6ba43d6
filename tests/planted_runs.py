"""Whole runs on models whose probabilities are set by hand."""

import planted
import pytest
import tiny
import yaml

import forkpoint as fp

# A response is a letter, `m` and a digit. Only the digit counts, and 7 is right.
BASE = {">": {"a": 0.7, "b": 0.3}, "a": {"m": 1}, "b": {"m": 1}, "m": {"8": 0.8, "7": 0.2}}
TRAINED = {
    "grpo": {">": {"a": 0.3, "b": 0.7}, "m": {"7": 0.9, "8": 0.1}},
    "dapo": {"m": {"7": 0.6, "8": 0.4}},
}
PROBLEMS = 130


def _run(name, folders, steps, limit, **more):
    folder = folders.mktemp(name)
    for model, changes in {"plain": {}, **TRAINED}.items():
        tiny.save(planted.chain(BASE | changes), folder / model)
    for file, count in (("sums", PROBLEMS), ("unseen", 5)):
        rows = [
            {"question": f"({file} no. {n})", "answer": "7", "odd": n % 2} for n in range(count)
        ]
        tiny.write_lines(folder / f"{file}.jsonl", rows)
    config = {
        "pair": {"base": str(folder / "plain"), "rl": str(folder / "grpo"), "device": "cpu"},
        "problems": {"path": str(folder / "sums.jsonl"), "limit": limit},
        "prompt": {"template": "{question}>"},
        "sampling": {"samples": 4, "temperature": 1, "max_new_tokens": 4},
        "steps": steps(folder),
    }
    return fp.run(config | more, folder / name)


@pytest.fixture(scope="session")
def sweep(tmp_path_factory):
    """A real gain over 520 pairs, whose first arm has no budget. `back` has a gate that is shut."""
    back = {"id": "back", "direction": "reverse", "problems": {"limit": 2}}
    steps = [
        {"cross_sample": {"gate": {"js": 0.01}, "budgets": [0, 1, 2]}},
        {"cross_sample": back | {"gate": {"js": 0.69}, "control": "replacements"}},
    ]
    return _run("sweep", tmp_path_factory, lambda folder: steps, PROBLEMS, slice_by="odd")


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """Three trained models on two sets. Two of them are pooled, as if they were seeds."""
    folder = tmp_path_factory.mktemp("study")
    trained = TRAINED | {"again": {"m": {"7": 0.7, "8": 0.3}}}
    for model, changes in {"plain": {}, **trained}.items():
        tiny.save(planted.chain(BASE | changes), folder / model)
    for name, count in (("sums", 32), ("more", 40)):
        rows = [{"question": f"({name} {n})", "answer": "7"} for n in range(count)]
        tiny.write_lines(folder / f"{name}.jsonl", rows)
    config = {
        "pair": {"base": "plain", "rl": "grpo", "device": "cpu"},
        "models": {"DAPO": "dapo", "again": "again"},
        "problems": {"sums": "sums.jsonl", "more": "more.jsonl"},
        "for_each": ["models", "problems"],
        "prompt": {"template": "{question}>"},
        "sampling": {"samples": 4, "temperature": 1, "max_new_tokens": 4},
        "steps": [
            {"summary": {"seeds": {"pooled": ["DAPO", "again"]}}},
            {"profile": {"cutoff": 0.01}},
            {"cross_sample": {"gate": {"js": 0.01}}},
        ],
    }
    (folder / "study.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    return fp.run(folder / "study.yaml", folder / "study")


@pytest.fixture(scope="session")
def two_models(tmp_path_factory):
    """Its first step has another RL model than the run's, and its second has other problems."""

    def steps(folder):
        return [
            {"profile": {"pair": {"rl": str(folder / "dapo")}}},
            {"sample": {"policy": "base", "problems": {"path": str(folder / "unseen.jsonl")}}},
            {"sample": {"id": "reseeded", "policy": "base", "sampling": {"seed": 1}}},
            "cross_sample",
            {"profile": {"id": "usual"}},
            {"minimal_fix": {"max_problems": 1, "confirm": 1}},
            "weights",
        ]

    return _run("two_models", tmp_path_factory, steps, 24)
