"""Naming each step's models and problems, and the headline of a run that has several."""

import copy
import random
import tarfile
from pathlib import Path

import pytest

import forkpoint as fp
from forkpoint.workbench.storage.names import short_paths
from forkpoint.workbench.storage.scope import scopes


def changed(run, step_id, **options):
    """A copy of the run's record, with other options for one step, and that step's entry."""
    record = copy.deepcopy(run.record)
    number = [entry["id"] for entry in record["steps"]].index(step_id)
    entry = record["steps"][number]
    record["config"]["steps"][number][entry["name"]] |= options
    return record, entry


def test_each_step_is_named_by_the_models_and_problems_that_it_used(two_models):
    named = {
        step_id: (scope.base.name, scope.rl.name, scope.problems)
        for step_id, scope in scopes(two_models.record).items()
    }
    usual = "plain", "grpo", "sums.jsonl"
    assert named == dict.fromkeys(["reseeded", "cross_sample", "usual", "minimal_fix"], usual) | {
        "profile": ("plain", "dapo", "sums.jsonl"),
        "sample": ("plain", "grpo", "unseen.jsonl"),
        "weights": ("plain", "grpo", None),
    }


def test_models_and_problems_are_told_apart_by_content_and_not_by_path(two_models):
    source = two_models.record["config"]["problems"]
    record, entry = changed(two_models, "usual", problems=source | {"path": "/copy/of.jsonl"})
    entry["models"]["rl"]["source"] = "/copy/of/it"
    assert scopes(record)["usual"] == scopes(record)["cross_sample"]

    record, entry = changed(two_models, "usual")
    entry["models"]["rl"]["fingerprint"], entry["tables"]["problems"] = "overwritten", ["others"]
    first, second = (scopes(record)[step_id] for step_id in ("cross_sample", "usual"))
    assert first.differences(second) == {"rl", "problems"} and first.rl.name != second.rl.name


def test_a_model_takes_its_name_from_the_config_and_problems_theirs_from_their_sets(two_models):
    pair, source = (two_models.record["config"][key] for key in ("pair", "problems"))
    sets = {"path": None, "sets": [[name, source] for name in ("gsm8k", "math")]}
    record, entry = changed(
        two_models,
        "profile",
        pair=pair | {"rl": pair["rl"] | {"path": "sft"}},
        problems=source | sets,
    )
    record["config"]["models"]["sft"], entry["tables"]["problems"] = {}, ["others"]
    scope = scopes(record)["profile"]
    assert (scope.rl.name, scope.problems) == ("sft", "gsm8k + math")


def test_a_short_name_is_the_end_of_its_path_and_of_no_other():
    assert short_paths(["org/Qwen3-8B@refs/pr/1", "/runs/dapo/global_step_40/actor"]) == {
        "org/Qwen3-8B@refs/pr/1": "Qwen3-8B@refs/pr/1",
        "/runs/dapo/global_step_40/actor": "dapo/global_step_40/actor",
    }
    draws, words = random.Random(0), ["a", "b", "adapter", "step-1"]
    for _ in range(200):
        paths = {
            draws.choice(["/", ""]) + "/".join(draws.choices(words, k=draws.randint(1, 3)))
            for _ in range(4)
        }
        names = short_paths(paths)
        assert len(set(names.values())) == len(paths)
        assert all(path.endswith(name) for path, name in names.items())


def test_the_headline_never_joins_two_rl_models_without_naming_both(two_models):
    clauses = {entry["id"]: entry["headline"] for entry in two_models.record["steps"]}
    assert two_models.headline == (
        f"From profile, with dapo as RL, on sums.jsonl: {clauses['profile']}. "
        "From usual, cross_sample and weights, with grpo as RL, on sums.jsonl: "
        f"{clauses['usual']}; {clauses['cross_sample']}; {clauses['weights']}."
    )
    assert [said.partition(":")[0] for said in two_models.takeaways] == [
        "From profile, with dapo as RL, on sums.jsonl",
        *(
            f"From {step_id}, with grpo as RL, on sums.jsonl"
            for step_id in ("usual", "cross_sample", "weights")
        ),
    ]


@pytest.mark.parametrize(
    ("options", "opening"),
    [({}, "Grpo changed"), ({"greedy": True}, "From usual and weights: grpo changed")],
)
def test_a_headline_is_labelled_only_if_its_steps_differ(two_models, options, opening):
    record, _ = changed(two_models, "cross_sample", **options)
    del record["steps"][0]
    headline = fp.Run(two_models.folder, record).headline
    assert headline.startswith(opening)
    assert ("From cross_sample, with greedy decoding: " in headline) == bool(options)


def test_a_released_run_names_its_files_its_parts_and_its_trained_models(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "stored/resumable-46474df.tar.xz") as archive:
        archive.extract("run/run.json", tmp_path, filter="data")
    run = fp.Run.open(tmp_path / "run")
    named = scopes(run.record)
    assert {step_id: named[step_id].problems for step_id in ("from_file", "export", "compare")} == {
        "from_file": "responses.jsonl",
        "export": "problems.jsonl (part train)",
        "compare": "problems.jsonl (part test)",
    }
    assert [model.name for model in named["compare"].further_models] == ["train", "distilled"]
    assert "From from_file, on responses.jsonl: RL changed 83.3% of tokens." in run.headline
