"""From problems to an adapter to a comparison, as one config."""

import json
import shutil

import pytest
import tiny
import yaml

import forkpoint as fp
from forkpoint.experiments.recipes import recipe_path, recipe_text

STEPS = [
    {"export": {"format": "decisions", "verify": 0}},
    {"train": {"samples": 8, "learning_rate": 0.01, "rank": 2, "checkpoints": 2}},
    {"train": {"id": "distilled", "method": "kl_lora", "rank": 2, "checkpoints": 1, "epochs": 1}},
    {"profile": {"pair": {"rl": "train"}, "problems": {"part": "test"}}},
    {"compare": {"rl_seconds": 1234}},
]


@pytest.fixture(scope="module")
def config(write_config, tmp_path_factory):
    folder, questions = tmp_path_factory.mktemp("loop"), [f"Is {n}?" for n in range(20)]
    rows = [{"question": question, "answer": "7"} for question in (*questions, "is  0 ?")]
    tiny.write_lines(folder / "all.jsonl", rows)
    problems = {"path": "all.jsonl", "parts": {"test": 6, "train": None}}
    return write_config(folder, problems=problems, steps=STEPS, sampling={"max_new_tokens": 3})


@pytest.fixture(scope="module")
def run(config):
    return fp.run(config, config.parent / "run")


def test_no_evaluation_problem_is_exported_or_trained_on_however_it_is_spelt(run):
    assert run.table("problems", step="compare").problem_id.tolist() == list("012345")
    for step in ("export", "train", "distilled"):
        assert set(run.table("problems", step=step).problem_id.astype(int)) <= set(range(6, 20))
    assert "kept for evaluation: 1 problem" in " ".join(run.steps[1]["findings"])
    aside = set(run.table("trials", step="train").problem_id)
    assert len(aside) == 3 and aside.isdisjoint(run.table("rollouts", step="train").problem_id)


def test_a_train_steps_id_names_its_adapter_in_later_steps(run, llama, command):
    pair = fp.ModelPair.load(llama.folder / "base", run.folder / "adapters/train")
    expected = fp.profile(pair, run.table("rollouts", step="profile")).js
    assert run.table("tokens").js.tolist() == pytest.approx(expected.tolist(), abs=1e-5)
    assert expected.max() > 1e-3
    assert run.table("comparison").model.tolist() == ["base", "rl", "train", "distilled"]
    shown = command("show", run.folder).out
    assert "took 1,234 s" in shown and "nan" not in shown and "<NA>" not in shown
    assert all(figure.to_json() for figure in fp.figures(run).values())


def test_running_again_loads_no_model_and_a_new_export_keeps_the_rest(
    run, tmp_path, command, request
):
    folder = shutil.copytree(run.folder, tmp_path / "moved")
    out = tmp_path / "data.jsonl"
    assert (
        command("export", folder, "--gate", "js=p50", "--format", "sft", "--out", out).status == 0
    )
    request.getfixturevalue("no_models")
    again = fp.run(run.record["config"], folder)
    for key in ("findings", "summary", "seconds"):
        assert [step[key] for step in again.steps] == [step[key] for step in run.steps]


def test_another_training_gives_another_comparison_and_going_back_is_free(run, tmp_path, request):
    folder, config = shutil.copytree(run.folder, tmp_path / "run"), run.record["config"]
    weights = folder / "adapters/train/adapter_model.safetensors"
    before, changed = (
        weights.read_bytes(),
        fp.run(config, folder, {"steps.train.learning_rate": 0.1}),
    )
    assert weights.read_bytes() != before
    assert changed.table("tokens").js.mean() != run.table("tokens").js.mean()
    request.getfixturevalue("no_models")
    assert fp.run(config, folder).table("comparison").equals(run.table("comparison"))
    assert weights.read_bytes() == before


def test_a_preview_of_a_training_adds_nothing_and_a_trained_rl_is_flagged(
    config, tmp_path, command
):
    steps = [STEPS[1], {"sample": {"pair": {"rl": "train"}}}]
    run = fp.run(config, tmp_path, {"steps": steps})
    assert any(
        "validated on 14 problems of the step 'sample'" in warning
        for warning in run.record["warnings"]
    )
    assert "entropy=p50" in command("export", tmp_path, "--preview").out
    assert fp.Run.open(tmp_path).record == run.record


def test_an_export_with_nothing_to_keep_says_what_to_change_and_writes_no_file(config, tmp_path):
    steps = [
        {"export": {"id": "a", "gate": {"entropy": 99}}},
        {"export": {"sampling": {"samples": 1}}},
    ]
    assert fp.run(config, tmp_path, {"steps": [{"export": {"id": "a"}}]}).steps[0]["files"]
    first, second = fp.run(config, tmp_path, {"steps": steps}).steps
    assert "Widen it" in first["findings"][0] and "Take more `samples`" in second["findings"][0]
    assert not any((tmp_path / "exports").iterdir())


def test_a_verified_export_has_its_evidence_from_the_step_and_from_the_command(
    config, tmp_path, command
):
    options = {"format": "decisions", "gate": {"random": 1}, "verify": 60, "verify_samples": 8}
    run = fp.run(config, tmp_path / "run", {"steps": [{"export": options}]})
    assert command("export", run.folder, "--out", tmp_path / "a.jsonl").status == 0
    text = (tmp_path / "a.jsonl").read_text()
    assert text == (run.folder / "exports/export.decisions.jsonl").read_text()
    rows = [json.loads(line) for line in text.splitlines()]
    assert len(rows) == run.table("decision_evidence").confirmed.sum() > 0
    assert all(row["low"] > 0 if row["correct"] else row["high"] < 0 for row in rows)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("problems.parts=[]", "there is no part 'test'"),
        (
            "steps.train.problems={part: test}",
            "Every problem of the step 'train' is kept for evaluation",
        ),
        ("steps.export.exclude=all.jsonl", "Every problem of the step 'export' is kept"),
        ("problems.parts={test: 6, fit: null}", "takes the part 'train'"),
        ("problems.parts={test: null, train: 3}", "only the last"),
        ("problems.parts={test: 30, train: 3}", "no problem after the first 30"),
        ("steps=[{export: {problems: {path: all.jsonl, limit: 6}}}]", "is kept for evaluation"),
        ("steps.train.pair={base: BASE, rl: null}", "Give both steps the same `pair.base`"),
        ("steps.train.pair={dtype: float16}", "Use bfloat16 or float32"),
        ("steps=[compare]", "no model to compare"),
        ("steps=[{compare: {models: train}}, train]", "before it is trained"),
        ("steps.compare.models=trian", "Did you mean 'train'"),
        ("steps=[{train: {id: base}}]", "already names a model"),
        ("steps.train.method=grpo", "'reasonmaxxer', 'positive'"),
    ],
)
def test_a_bad_loop_is_refused_before_any_model_loads(
    config, command, tmp_path, no_models, assignment, message
):
    assignment = assignment.replace("BASE", yaml.safe_load(config.read_text())["pair"]["rl"])
    result = command("run", config, "--out", tmp_path / "run", "--set", assignment)
    assert result.status == 2 and message in result.err


@pytest.mark.parametrize(
    "name", [path.stem for path in recipe_path("demo").parent.glob("correct*.yaml")]
)
def test_the_recipes_that_train_run_on_a_tiny_pair(config, name, tmp_path):
    tiny_config, recipe = yaml.safe_load(config.read_text()), yaml.safe_load(recipe_text(name))
    recipe |= {key: tiny_config[key] for key in ("pair", "sampling", "prompt")}
    recipe["grading"] = {"reward": f"{config.parent}/reward.py:even"}
    recipe["problems"]["limit"] = 5
    if seeds := recipe["steps"][-1]["compare"].get("seeds"):  # The other seeds only repeat these.
        kept = ["one_round_1", *(models[0] for models in seeds.values())]
        *trainings, compare = recipe["steps"]
        compare["compare"]["seeds"] = {"one_round": seeds["one_round"][:2]}
        recipe["steps"] = [*(step for step in trainings if step["train"]["id"] in kept), compare]
    run = fp.run(recipe, tmp_path, {"steps.compare.problems.limit": 3})
    assert all(step["state"] == "done" for step in run.steps) and "over the base" in run.headline
