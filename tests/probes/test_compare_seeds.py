"""Pooling seeds: the mean, and an interval that covers both problems and seeds."""

import cases
import numpy as np
import pandas as pd
import pytest
import tiny

import forkpoint as fp
from forkpoint.probes.compare.seeds import pooled
from forkpoint.workbench.stats import intervals, scores


def responses(correct):
    return pd.DataFrame({"problem_id": range(len(correct)), "correct": correct})


def test_the_interval_covers_the_truth_when_seeds_differ(monkeypatch):
    """Each seed has a skill of its own, and the method's true accuracy is one half."""
    monkeypatch.setattr(intervals, "RESAMPLES", 30)
    rng, covered = np.random.default_rng(0), []
    for _ in range(40):
        seeds = [responses(rng.random(300) < rng.normal(0.5, 0.12)) for _ in range(3)]
        estimates = pooled(scores.accuracy, seeds), scores.accuracy(pd.concat(seeds))
        covered.append([each.low <= 0.5 <= each.high for each in estimates])
    with_seeds, problems_alone = np.mean(covered, 0)
    assert with_seeds >= 0.9 and problems_alone < 0.6


def test_seeds_that_agree_add_nothing_and_shared_luck_cancels():
    poor, good = (responses(np.arange(50) < right) for right in (10, 40))
    assert pooled(scores.accuracy, [poor, poor]) == pytest.approx(scores.accuracy(poor))
    assert pooled(scores.gain, [poor, good], [poor, good]) == (0, 0, 0)
    unpaired = pooled(scores.gain, [poor, good], [poor, good, poor, good])
    assert unpaired.value == 0 and unpaired.high > 0.6


def test_a_step_pools_its_models_as_the_function_does(llama, make_task, write_config, tmp_path):
    models = {name: str(llama.folder / ("base" if name == "b" else "rl")) for name in "abc"}
    seeds = {"mixed": ["a", "b"], "copies": ["a", "c"]}
    questions, settings = [f"Is {n}?" for n in range(21)], {"samples": 2, "max_new_tokens": 1}
    task = make_task(questions=questions, grading=cases.BY_PARITY, stop=(), **settings)
    with pytest.warns(UserWarning, match="'a' and 'c' wrote the very same"):
        result = fp.compare(llama.pair, task, models, seeds=seeds)
    each, table = result.comparison.set_index("model"), result.comparison_seeds.set_index("method")
    assert each.gain["a"] != 0 and table.gain["mixed"] == pytest.approx(each.gain["a"] / 2)
    assert table.over_first["copies"] == pytest.approx(each.gain["a"] / 2)
    passed = result.comparison_at_k.query("k == 2").set_index("model").passed
    assert table.passed["mixed"] == pytest.approx(passed[["a", "b"]].mean())

    rows = [{"question": problem.question, "answer": "7"} for problem in task.problems]
    tiny.write_lines(tmp_path / "test.jsonl", rows)
    config = write_config(
        tmp_path,
        models=models,
        problems={"path": "test.jsonl"},
        prompt={"template": task.prompt.template},
        sampling={"samples": 2, "temperature": 0.8, "max_new_tokens": 1},
        steps=[{"compare": {"seeds": seeds}}],
    )
    run = fp.run(config, tmp_path / "run")
    stored = run.table("comparison_seeds")[result.comparison_seeds.columns]
    pd.testing.assert_frame_equal(stored, result.comparison_seeds)
    assert run.steps[0]["findings"][1].startswith("Over 2 seeds, 'mixed'")
    mixed, copies = run.steps[0]["findings"][1:3]
    assert "cover problems and seeds" in mixed and "may not cover seeds" in copies
    assert "Gain of each method" in fp.figures(run, "compare")


@pytest.mark.parametrize(
    ("listed", "message"),
    [(["a"], "two or more"), (["a", "a"], "each named once"), (["a", "z"], "does not name")],
)
def test_seeds_that_cannot_be_pooled_are_refused(llama, make_task, listed, message):
    with pytest.raises(fp.InputError, match=message):
        fp.compare(llama.pair, make_task(), {"a": llama.folder / "rl"}, seeds={"method": listed})


def test_more_seeds_need_no_more_memory(write_config, tmp_path):
    def needed(seeds):
        trainings = [{"train": {"id": f"seed_{seed}"}} for seed in range(seeds)]
        return fp.estimate_memory(write_config(tmp_path, steps=[*trainings, "compare"]))

    training, comparison = needed(1)
    assert needed(5)[-1] == comparison
    assert comparison["weights_bytes"] == 1.5 * training["weights_bytes"]
