"""The memorisation study: its rule, its edits, and a memory planted in SmolLM2."""

import copy
import shutil
from pathlib import Path

import cases
import numpy as np
import pandas as pd
import plain
import planted
import pytest
import tiny
import torch
from cases import CONTEXT
from safetensors.torch import load_file

import forkpoint as fp
from forkpoint import experiments, interventions
from forkpoint.experiments.config_file import load_experiment
from forkpoint.experiments.demo import plant_memory
from forkpoint.experiments.recipes import recipe_path
from forkpoint.interventions.memorisation.evidence import SIGNS
from forkpoint.interventions.memorisation.measurements import mlp_edits
from forkpoint.interventions.memorisation.result import verdict_of
from forkpoint.workbench import Site
from forkpoint.workbench.engine.scoring import log_probs

ROOT = Path(__file__).parents[2]
PLANTED = ROOT / "experiments/demo/checkpoints/planted"
SMALL = {"completions": 4, "variants": 2, "neurons": 5, "factors": [0, 1]}


def assert_scores_like(pair, policy, module):
    [scored] = log_probs(pair.model(policy.primary), [(CONTEXT[:1], CONTEXT[1:])])
    expected = tiny.logits(module, CONTEXT).log_softmax(-1)[range(len(scored)), CONTEXT[1:]]
    assert scored == pytest.approx(expected.numpy(), abs=1e-4)


@pytest.mark.parametrize("architecture", ["llama", "gemma2"])
@torch.no_grad()
def test_reset_keep_and_steering_are_the_models_with_those_weights(tiny_pair, architecture):
    models = tiny_pair(architecture)
    pair, mixed, scaled = models.pair, copy.deepcopy(models.rl), copy.deepcopy(models.rl)
    for layer in (0, 2):
        mixed.model.layers[layer].mlp = models.base.model.layers[layer].mlp
    scaled.model.layers[1].mlp.down_proj.weight[:, [3, 7]] *= 3
    neurons = [Site.at("neuron", 1, n) for n in (3, 7)]
    before = plain.hooks_of(pair.model("rl").module)
    assert_scores_like(pair, mlp_edits.reset(pair, [0, 2]), mixed)
    assert_scores_like(pair, mlp_edits.keep(pair, [1]), mixed)
    assert_scores_like(pair, mlp_edits.steered(pair, neurons, 3), scaled)
    assert_scores_like(pair, mlp_edits.steered(pair, neurons, 1), models.rl)
    assert plain.hooks_of(pair.model("rl").module) == before


def test_one_altered_mlp_has_all_of_the_lead(llama, make_task, tmp_path):
    pair = cases.altered_pair(llama, tmp_path, "mlp")
    scores = mlp_edits.layer_scores(pair, fp.sample(pair, make_task()))
    assert [*scores.reset, *scores.keep] == pytest.approx([0, 1, 0] * 2, abs=1e-4)


@pytest.mark.parametrize(
    ("holding", "verdict"),
    [
        ({"stale": True, "paradox": True}, "supported"),
        ({"stale": True, "fragile": True}, "supported"),
        ({"stale": True, "paradox": False}, "weak"),
        ({"stale": False, "paradox": True, "collapsed": True, "localised": True}, "not supported"),
        ({"fragile": False, "unreasoned": True, "paradox": True}, "not supported"),
        ({"paradox": True, "localised": True}, "untested"),
    ],
)
def test_the_verdict_needs_a_sign_of_recall_and_one_more(holding, verdict):
    holds = pd.array([holding.get(sign.name) for sign in SIGNS], "boolean")
    evidence = pd.DataFrame(SIGNS).rename(columns={"name": "sign"}).assign(holds=holds)
    assert verdict_of(evidence.assign(high=1)) == verdict
    # A gain that carries over to other numbers is never `supported`.
    assert verdict_of(evidence.assign(high=0.1)) == ("weak" if verdict == "supported" else verdict)


@pytest.mark.parametrize("answer", ["y", "7"])
def test_an_answer_that_can_be_guessed_is_no_sign_of_recall(tmp_path, answer):
    pair, task = planted.pair(tmp_path, {">": {"1": 1.0}}, {">": {answer: 1.0}}), planted.task()
    (tmp_path / "same.py").write_text("def same(text, answer):\n    return text == answer\n")
    problems = [fp.Problem(str(n), f"(({n}) over (3))", answer) for n in range(10, 18)]
    task = fp.Task(
        problems, task.prompt, task.sampling, fp.Grading(reward=f"{tmp_path}/same.py:same")
    )
    result = fp.memorisation(pair, task, analyses=["variants", "reset"])
    assert result.number_variants.query("model == 'rl'").stale.mean() == 1
    assert result.verdict == "untested" and "do nothing" in result.memory_skipped.reason.item()


def test_the_manual_states_every_sign_with_its_threshold():
    manual = (ROOT / "docs/memorisation.md").read_text()
    assert all(f"| `{s.name}` | {s.kind} | {s.threshold:g} |" in manual for s in SIGNS)


@pytest.fixture(scope="module")
def config(write_config, tmp_path_factory):
    folder = tmp_path_factory.mktemp("memorisation")
    rows = [
        {"question": f"Is {n} {'or ' * (n % 3)}{n % 5}", "answer": n + n % 5}
        | {"answer_formula": "n1 + n2"}
        for n in range(1, 21)
    ]
    tiny.write_lines(folder / "sums.jsonl", rows)
    sampling = {"samples": 2, "max_new_tokens": 6}
    steps = [{"memorisation": SMALL}]
    return write_config(folder, problems="sums.jsonl", sampling=sampling, steps=steps)


@pytest.fixture(scope="module")
def run(config):
    return fp.run(config, config.parent / "run")


def test_the_step_stores_what_the_function_returns(run, config, llama, command):
    experiment = load_experiment(config, {})
    task = fp.Task(
        experiment.problems.read(), experiment.prompt, experiment.sampling, experiment.grading
    )
    result = fp.memorisation(llama.pair, task, **SMALL)
    assert result.memory_skipped.empty and list(fp.figures(result)) == list(
        fp.figures(run, "memorisation")
    )
    for name, table in result._asdict().items():
        assert len(table) or name == "memory_skipped"
        pd.testing.assert_frame_equal(run.table(name).drop(columns="step"), table, atol=1e-4)
    edits = result.memory_edits
    neutral, rl = (
        rows.groupby("problem_id").accuracy.mean()
        for rows in (edits[edits.factor == 1], edits[edits.edit == "rl"])
    )
    assert neutral.tolist() == rl.tolist()
    assert (result.number_variants.all_solved <= result.number_variants.accuracy).all()
    shown = command("show", run.folder).out
    assert "neurons of those layers" in shown and "nan" not in shown and "<NA>" not in shown


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"analyses": "recital"}, "`analyses"),
        ({"layers": np.int64(9)}, "[Ll]ayer 9"),
        ({"completions": 1}, "`completions` is 1"),
        ({"id": "memory"}, "`id` is an option of the step"),
    ],
)
def test_the_function_refuses_bad_options(llama, make_task, options, message):
    with pytest.raises(fp.InputError, match=message):
        fp.memorisation(llama.pair, make_task(), **options)


def test_the_function_has_each_of_its_released_names():
    assert experiments.memorisation is interventions.memorisation is fp.memorisation


def test_running_again_loads_no_model(run, tmp_path, no_models):
    again = fp.run(run.record["config"], shutil.copytree(run.folder, tmp_path / "run"))
    assert again.record["steps"] == run.record["steps"]


def test_with_no_gain_the_verdict_is_untested_and_the_skips_are_counted(config, tmp_path):
    run = fp.run(config, tmp_path, {"grading": {}, "problems.limit": 2})
    [step] = run.steps
    assert step["summary"]["verdict"] == "untested" and "nan" not in " ".join(step["findings"])
    assert step["summary"]["skipped"] == ["probes", "ode", "patching", "reset", "steering"]


def test_failed_verdicts_are_counted_and_tried_again_without_sampling(config, tmp_path, request):
    (tmp_path / "flaky.py").write_text(
        "import os\ndef score(text, answer):\n"
        f"    return 1 / (len(text) % 2 or os.path.exists({str(tmp_path / 'up')!r}))\n"
    )
    changes = {
        "grading.reward": f"{tmp_path}/flaky.py:score",
        "steps.memorisation.analyses": "variants",
    }
    first = fp.run(config, tmp_path / "run", changes)
    failures = first.table("trials").grade_error.count()
    assert f"failed on {failures} responses" in first.steps[0]["findings"][-1]
    (tmp_path / "up").touch()
    request.getfixturevalue("no_models")
    assert fp.run(config, tmp_path / "run", changes).table("trials").correct.notna().all()


def test_planting_changes_only_the_mlps_of_its_layers(llama, tmp_path, monkeypatch):
    monkeypatch.setattr(plant_memory, "_MOST_EPOCHS", 1)
    assert not plant_memory.plant(tmp_path, [1], str(llama.folder / "base"))
    weights = load_file(tmp_path / "adapter/adapter_model.safetensors")
    assert all(".layers.1.mlp." in name and weight.any() for name, weight in weights.items())
    assert (tmp_path / "problems.jsonl").read_text() == (PLANTED / "problems.jsonl").read_text()


def studied(folder, *analyses, **changes):
    options = {"analyses": ["perplexity", "variants", *analyses], "variants": 1}
    changes |= {f"steps.memorisation.{key}": value for key, value in options.items()}
    return fp.run(recipe_path("memorisation"), folder, changes | {"sampling.samples": 1})


@pytest.mark.real
@pytest.mark.slow
def test_a_planted_memory_is_flagged_found_and_removed(tmp_path):
    paths = {"pair.rl": str(PLANTED / "adapter"), "problems.path": str(PLANTED / "problems.jsonl")}
    run = studied(tmp_path, "reset", **paths | {"problems.limit": 8})
    summary = run.steps[0]["summary"]
    assert (summary["verdict"], summary["gained"]) == ("supported", 6)
    assert summary["layers"] == [17, 20, 23]
    right = run.table("memory_edits").groupby(["edit", "control"]).accuracy.mean()
    assert right["reset", False] == right["keep", True] == 0
    assert right["reset", True] == right["keep", False] == right["rl", False] == 1


@pytest.mark.real
@pytest.mark.slow
def test_the_honest_demo_pair_is_not_flagged(tmp_path):
    assert studied(tmp_path).steps[0]["summary"]["verdict"] == "not supported"
