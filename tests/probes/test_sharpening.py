"""Sharpening, on pairs whose every probability is set by hand, and votes against a plain count."""

import random
import re
from collections import Counter

import numpy as np
import pandas as pd
import planted
import pytest
import tiny

import forkpoint as fp
from forkpoint.probes.sharpening.recovery import Endpoints
from forkpoint.probes.sharpening.votes import count_as, vote
from forkpoint.workbench.grading.grader import Grader
from forkpoint.workbench.grading.worker import WorkerError

ANSWERS = {"7": 0.4, "8": 0.3, "9": 0.3}


def cooled(temperature, answers=ANSWERS):
    weights = {answer: chance ** (1 / temperature) for answer, chance in answers.items()}
    return {answer: weight / sum(weights.values()) for answer, weight in weights.items()}


@pytest.fixture(scope="module")
def colder(tmp_path_factory):
    return planted.pair(tmp_path_factory.mktemp("colder"), {">": ANSWERS}, {">": cooled(0.2)})


def test_a_pair_that_differs_only_in_temperature_is_called_sharpening(colder):
    result = fp.sharpening(colder, planted.task(24, samples=4), temperatures=0.2, votes=[1, 8])
    table, (sampled, greedy) = result.sharpening.set_index("setting"), result[1].itertuples()
    assert result.verdict == "sharpening"
    assert (greedy.gain, greedy.same_text, greedy.problems) == (0, 24, 24)
    # At RL's temperature and on its draws, the base is RL.
    assert table.recovery["temperature 0.2"] == pytest.approx(1)
    assert table.recovery["best temperature"] == pytest.approx((1 - sampled.base) / sampled.gain)
    figures = ["accuracy", "recovery", "recovery_low", "recovery_high", "tokens", "n"]
    assert table.loc["best temperature", figures].tolist() == pytest.approx(
        table.loc["greedy", figures].tolist()
    )
    voters = pd.concat([result.rollouts, result.trials[result.trials.trial == "voters 1"]])
    first, second = (voters.query("policy == 'base'").text[n : n + 96] for n in (0, 96))
    assert 0.2 < np.mean(first.to_numpy() == second.to_numpy()) < 0.5  # They are independent.
    assert table.accuracy["vote of 1"] == pytest.approx((pd.concat([first, second]) == "7").mean())
    # Every response is a digit and the end token.
    assert table.tokens.to_dict() == dict.fromkeys(table.index, 2) | {"vote of 8": 16}
    assert table.tokens_over_rl["vote of 8"] == 8


def test_a_change_of_the_top_token_is_not(tmp_path):
    pair = planted.pair(tmp_path, {">": {"7": 0.3, "8": 0.7}}, {">": {"7": 0.8, "8": 0.2}})
    result = fp.sharpening(pair, planted.task(16, samples=4), votes=())
    assert result.verdict == "not sharpening" and (result.sharpening.recovery_high < 0).all()
    assert result.gain_by_decoding.gain.iloc[1] == 1
    assert result.best["chosen"] == "0.6"


def responses(outcomes):
    """From a row of verdicts for each problem."""
    rows = [(str(n), bool(right)) for n, row in enumerate(outcomes) for right in row]
    frame = pd.DataFrame(rows, columns=["problem_id", "correct"])
    shared = {"finish": "stop", "outcome": "correct", "reward": frame.correct.astype(float)}
    return frame.assign(token_ids=[[1]] * len(frame), **shared)


def test_choosing_among_equally_good_settings_gains_nothing():
    rng, held_out, luckiest = np.random.default_rng(0), [], []
    for _ in range(6):
        endpoints = Endpoints(responses(np.zeros((30, 1))), responses(np.ones((30, 1))))
        settings = {n / 20: responses(rng.random((30, 1)) < 0.5) for n in range(16)}
        held_out.append(endpoints.best_row(settings)["recovery"])
        luckiest.append(max(setting.correct.mean() for setting in settings.values()))
    assert abs(np.mean(held_out) - 0.5) < 0.07 and np.mean(luckiest) > 0.6


def test_each_half_is_measured_at_the_others_choice():
    endpoints = Endpoints(responses([[0], [0]]), responses([[1], [1]]))
    best = endpoints.best_row({0: responses([[1], [0]]), 0.5: responses([[0, 0, 1], [1, 1, 1]])})
    assert best["accuracy"] == pytest.approx((1 / 3 + 0) / 2) and best["chosen"] == "0, 0.5"


@pytest.mark.parametrize("seed", range(3))
def test_a_vote_is_a_plain_count_and_never_beats_pass_at_k(seed):
    rng = random.Random(seed)
    given = [[rng.choice(["7", "8", "9", None]) for _ in range(7)] for _ in range(20)]
    voters = responses([[answer == "7" for answer in row] for row in given])
    voters["voter"] = voters.groupby("problem_id").cumcount()
    answers = pd.DataFrame({"counted_as": [answer for row in given for answer in row]})
    for size in (1, 2, 3, 7):
        votes = vote(voters, answers, size)
        assert len(votes) == 20 * (7 // size) and (votes.tokens == size).all()
        for row in votes.itertuples():
            group = given[int(row.problem_id)][row.group * size :][:size]
            counts = Counter(filter(None, group))
            tied = [answer for answer in counts if counts[answer] == max(counts.values())]
            assert row.correct == pytest.approx(1 / len(tied) if "7" in tied else 0)
            assert row.correct <= ("7" in group)


def test_equivalent_answers_vote_together(monkeypatch):
    def counted_as(*answers, options=()):
        distinct = []
        return pd.DataFrame(count_as(a, distinct, options, fp.Grading()) for a in answers)

    merged = counted_as("0.5", "3", r"\frac{1}{2}", "3.0", "1,000", "1000").counted_as
    assert merged.tolist() == ["0.5", "3", "0.5", "3", "1,000", "1,000"]
    assert counted_as("B", "5", "A", options=["3", "5"]).counted_as.tolist() == ["B", "B", "A"]
    assert counted_as("5", "B", "A", options=["3", "5"]).counted_as.tolist() == ["5", "5", "A"]

    def time_out(*_):
        raise WorkerError("no time")

    monkeypatch.setattr(Grader, "_algebra", time_out)
    assert counted_as("x+1", "1+x").uncompared.tolist() == [False, True]


def test_a_step_reuses_the_runs_responses_and_resumes(colder, tmp_path, command, request):
    (tmp_path / "score.py").write_text("def score(text, gold):\n    return 4 * (text == '7') - 1\n")
    task = planted.task(8, samples=4)
    rows = [{"question": problem.question, "answer": "7"} for problem in task.problems]
    config = {
        "pair": {role: str(model.spec) for role, model in colder.members.items()},
        "problems": str(tiny.write_lines(tmp_path / "problems.jsonl", rows)),
        "prompt": task.prompt.model_dump(exclude_defaults=True),
        "sampling": task.sampling.model_dump() | {"temperature": 0.6},
        "steps": ["sample", "sharpening"],
    }
    run = fp.run(config, tmp_path / "run")
    assert run.table("rollouts").step.eq("sample").all() and len(run.table("trials")) == 80
    assert "RL's gain looks like sharpening: " in command("show", run.folder).out
    by_verdict = run.table("sharpening")
    direct = fp.sharpening(colder, task.sampled(temperature=0.6))
    pd.testing.assert_frame_equal(by_verdict.drop(columns="step"), direct.sharpening)
    assert list(fp.figures(direct)) == list(fp.figures(run, "sharpening"))

    request.getfixturevalue("no_models")
    config["grading"] = {"reward": f"{tmp_path}/score.py:score", "outcome": "reward"}
    step = fp.run(config, run.folder).record["steps"][1]
    said = str([step[key] for key in ("findings", "details", "charts")])
    assert "There is no majority vote" in said and not re.search("points|right|accuracy", said)
    by_reward = fp.run(config, run.folder, {"steps.sharpening.votes": [4, 8]}).table("sharpening")
    np.testing.assert_allclose(by_reward.accuracy, 4 * by_verdict.accuracy - 1)
    for column in ("recovery", "recovery_low", "recovery_high"):
        np.testing.assert_allclose(by_reward[column], by_verdict[column])


def test_settings_that_sharpen_nothing_are_refused(colder):
    with pytest.raises(fp.InputError, match="already 0"):
        fp.sharpening(colder, planted.task(temperature=0))
    with pytest.raises(fp.InputError, match="has 1, which is not below"):
        fp.sharpening(colder, planted.task(), temperatures=[0.5, 1])
