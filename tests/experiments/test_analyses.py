"""The steps beyond the main job: the same as their functions, resumable, and drawn."""

import json
import shutil

import pandas as pd
import pytest
import tiny

import forkpoint as fp
from forkpoint.experiments.config_file import load_experiment

STEPS = {
    "profile": {},
    "reranking": {},
    "gain_sources": {},
    "cross_sample": {
        "gates": {"js": [0.1, "p50"], "log_ratio": "-inf", "disagree": True},
        "control": "both",
    },
    "extrapolate": {"gammas": [0.5], "gate": {"log_ratio": "p30"}},
    "transfer": {"model": "small"},
    "prefix_transfer": {},
    "forks": {"decisions": 3, "samples": 4},
    "pivotal_tokens": {"rollouts": 3, "confirm": 8},
    "step_potential": {"separator": "a", "rollouts": 6},
    "minimal_fix": {},
    "lens": {"decisions": 3},
    "patch": {"decisions": 3, "components": ["q", "neuron"], "neurons": 3, "positions": "all"},
    "path_patch": {"decisions": 3, "receivers": ["k 2.1", "mlp 2"]},
    "attribution_patch": {"decisions": 3, "metric": "kl"},
    "circuit": {"decisions": 8, "size": 3, "controls": 2},
}


@pytest.fixture(scope="module")
def config(write_config, tiny_pair, tmp_path_factory):
    models = {"small": str(tiny_pair("gpt2").folder / "base")}
    steps = [{name: options} for name, options in STEPS.items()]
    folder = tmp_path_factory.mktemp("analyses")
    rows = [{"question": f"Is {n}{'!' * n}", "answer": "7"} for n in range(12)]
    tiny.write_lines(folder / "more.jsonl", rows)
    return write_config(folder, problems="more.jsonl", models=models, steps=steps)


@pytest.fixture(scope="module")
def run(config):
    return fp.run(config, config.parent / "run")


def test_each_step_stores_what_its_function_returns(run, config, llama):
    experiment, pair = load_experiment(config, {}), llama.pair
    task = fp.Task(
        experiment.problems.read(), experiment.prompt, experiment.sampling, experiment.grading
    )
    base, rl = (fp.sample(pair, task, role) for role in ("base", "rl"))
    tokens = fp.profile(pair, rl)
    three = fp.top_decisions(rl, tokens, 3)
    searched = base.set_index("rollout_id").loc[run.table("pivot_searches").rollout_id.unique()]
    gates = [fp.Gate(js=0.1), fp.Gate(js="p50"), fp.Gate(log_ratio="-inf"), fp.Gate(disagree=True)]
    results = [
        fp.breakdown(pair, rl, tokens),
        fp.reranking(pair, task),
        fp.gain_sources(task, base, rl),
        fp.cross_sample(pair, task, gates, control="both"),
        fp.extrapolate(pair, task, [0.5], gate=fp.Gate(log_ratio="p30")),
        fp.transfer(pair, task, experiment.models["small"]),
        fp.prefix_transfer(pair, task),
        fp.forks(pair, task, three, 4),
        fp.pivotal_tokens(pair, task, searched.reset_index(), confirm=8),
        fp.step_potential(pair, task, rl[rl.sample_index == 0][:6], separator="a"),
        fp.minimal_fix(pair, task),
        fp.lens(pair, three),
        fp.patch(pair, three, ["q", "neuron"], neurons=3, positions="all"),
        fp.path_patch(pair, three, receivers=["k 2.1", "mlp 2"]),
        fp.attribution_patch(pair, three, metric="kl"),
        fp.circuit(pair, fp.top_decisions(rl, tokens, 8), size=3, controls=2),
    ]
    for step, result in zip(STEPS, results, strict=True):
        assert list(fp.figures(result)) == list(fp.figures(run, step)) != []
        for name, table in result._asdict().items():
            if name != "rollouts":
                stored = run.table({"curve": "cross_sampling"}.get(name, name), step=step)
                columns = table.columns.drop("policy", errors="ignore")
                assert len(table), name
                pd.testing.assert_frame_equal(stored[columns], table[columns], atol=1e-4)
    assert run.table("rollouts").rollout_id.is_unique


def test_running_again_loads_no_model_and_finds_the_same(run, tmp_path, no_models):
    again = fp.run(run.record["config"], shutil.copytree(run.folder, tmp_path / "run"))
    assert again.record["steps"] == run.record["steps"]


def test_a_decision_is_named_by_its_response_and_position(run, tmp_path):
    def looked_at(**options):
        again = fp.run(run.record["config"], folder, {"steps": [{"lens": options}]})
        return again.table("logit_lens").drop(columns="case")

    folder = shutil.copytree(run.folder, tmp_path / "run")
    third = run.table("decisions", step="lens").iloc[2]
    by_name = looked_at(at=f"{third.rollout_id}:{third.position}")
    pd.testing.assert_frame_equal(by_name, looked_at(skip=2, decisions=1))
    finer = looked_at(at=f"{third.rollout_id}:{third.position}", pair={"dtype": "bfloat16"})
    assert finer.logit_difference.tolist() == pytest.approx(
        by_name.logit_difference.tolist(), abs=0.3
    )
    tokens = run.table("tokens", step="lens")
    agreed = tokens[tokens.rank_base_of_rl_top == 1].iloc[0]
    refusals = {
        "rl/99/0:0": "run from rl/0/0 to rl/11/3",
        f"{third.rollout_id}:99": "ends at position",
        f"{agreed.rollout_id}:{agreed.position}": "Try the",
    }
    for place, message in refusals.items():
        with pytest.raises(fp.InputError, match=message):
            looked_at(at=place)


def test_show_has_every_steps_lines_and_no_undefined_number(run, command):
    shown = command("show", run.folder).out
    assert all(f"\n{step} (" in shown for step in STEPS)
    assert "nan" not in shown and "<NA>" not in shown
    assert "too rough to support a claim" in shown


@pytest.mark.parametrize("reward", ["False", "True", "len(text) % 3 or 1 / 0"])
def test_no_gain_and_a_failing_grader_are_said_in_words(config, tmp_path, reward):
    (tmp_path / "score.py").write_text(f"def score(text, answer):\n    return {reward}\n")
    small = {
        "grading.reward": f"{tmp_path}/score.py:score",
        "problems.limit": 3,
        "sampling.samples": 2,
    }
    run = fp.run(config, tmp_path / "run", small)
    said = json.dumps([step["findings"] for step in run.steps])
    assert "no gain to recover" in said and "nothing to fix" in said
    assert "nan" not in said and "<NA>" not in said
    assert ("grader failed" in said) == ("/" in reward)
    assert all(figure.to_json() for figure in fp.figures(run).values())


def test_problems_without_an_answer_add_no_certainty(config, tmp_path):
    rows = [{"question": f"Is {n}?", "answer": None if n else "7"} for n in range(32)]
    overrides = {"problems": str(tiny.write_lines(tmp_path / "one.jsonl", rows)), "grading": {}}
    run = fp.run(config, tmp_path / "run", overrides | {"sampling.samples": 2})
    cross = next(step for step in run.steps if step["name"] == "cross_sample")
    assert cross["summary"]["gain"]["low"] is None and "only 1 problem," in cross["findings"][2]
    assert set(run.table("forks").problem_id) == {"0"}
    assert "nan" not in json.dumps([step["findings"] for step in run.steps])


def test_a_failed_verdict_is_retried_without_sampling_again(config, tmp_path, request):
    (tmp_path / "score.py").write_text(
        "import os\ndef score(text, answer):\n"
        f"    return 1 / (len(text) % 2 or os.path.exists({str(tmp_path / 'up')!r}))\n"
    )
    overrides = {"grading.reward": f"{tmp_path}/score.py:score", "steps": ["prefix_transfer"]}
    first = fp.run(config, tmp_path / "run", overrides).table("prefix_continuations")
    (tmp_path / "up").touch()
    request.getfixturevalue("no_models")
    second = fp.run(config, tmp_path / "run", overrides).table("prefix_continuations")
    assert first.correct.isna().any() and second.correct.notna().all()
    assert first.text.tolist() == second.text.tolist()


def test_a_third_model_with_other_end_tokens_keeps_its_rollouts_apart(config, tmp_path):
    third = str(tiny.save(tiny.model("llama", eos_token_id=list(range(40))), tmp_path / "third"))
    overrides = {"models.small": third, "steps": ["sample", {"transfer": {"model": "small"}}]}
    rollouts = fp.run(config, tmp_path / "run", overrides).table("rollouts")
    assert rollouts.rollout_id.is_unique and (rollouts.policy == "base").sum() == 2 * 48


def test_an_export_runs_the_rl_model_only_for_a_gate_that_needs_it(config, tmp_path, command):
    run = fp.run(config, tmp_path / "run", {"steps": ["export"]})
    assert run.table("corrections").js.isna().all()
    for name in ("js.json", "again.json"):
        result = command("export", run.folder, "--out", tmp_path / name, "--gate", "js=p75")
        assert result.status == 0 and "where JS > 0." in result.out
    assert [step["id"] for step in fp.Run.open(run.folder).steps] == ["export", "export_with_rl"]


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("steps.transfer.model=smal", "Did you mean 'small'"),
        ("models.rl=gpt2", "'rl' cannot name a model"),
        ("steps.gain_sources.ks=[8]", "pass@8 needs at least 8 samples"),
        ("steps.cross_sample.gate={js: 0.1}", "`gate` or `gates`, not both"),
        ("steps.extrapolate.gate={js: [1, 2]}", "For several, use `gates`"),
        ("steps.cross_sample.gates={kll: 1}", "Did you mean 'kl'"),
        ("steps.prefix_transfer.cuts=[25]", "less than or equal to 1"),
        ("steps.patch.layers=[3]", "no layer 3"),
        ("steps.path_patch.receivers=k 2.2", "head 2.2 reads k 2.1"),
        ("steps.lens.at=rl/0/0", "Write it as rl/3/1:12"),
        ("steps.forks.at=rl/0/0:1", "not both"),
        ("steps.cross_sample.control=token", "'both', 'replacements' or 'all'"),
    ],
)
def test_a_bad_option_is_refused_before_any_model_loads(
    config, command, tmp_path, no_models, assignment, message
):
    result = command("run", config, "--out", tmp_path / "run", "--set", assignment)
    assert result.status == 2 and message in result.err
