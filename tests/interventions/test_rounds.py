"""Training in rounds, and the rejection-sampling baseline."""

import copy
import random
from collections import Counter

import cases
import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from peft import PeftModel
from safetensors.torch import load_file
from scipy.stats import entropy

import forkpoint as fp
from forkpoint.interventions.export.selection import thinned
from forkpoint.interventions.train import history, rounds, trainer
from forkpoint.interventions.train.filters import accepted, always_solved
from forkpoint.workbench.pair import pool

QUICK = {"learning_rate": 1e-2, "rank": 4, "gate": {"entropy": 0}, "problems_per_step": 4}
WEIGHTS = "adapter_model.safetensors"


@pytest.fixture(scope="module")
def task(make_task):
    """Respond with one token of an even number of characters."""
    questions = [f"Is {n}?" for n in range(40)]
    return make_task(questions=questions, stop=(), grading=cases.BY_PARITY, max_new_tokens=1)


@pytest.fixture(scope="module")
def trained(llama, task, write_config, tmp_path_factory):
    """A run with one round beside two."""
    folder = tmp_path_factory.mktemp("rounds")
    tiny.write_lines(
        folder / "train.jsonl", [{"question": p.question, "answer": "7"} for p in task.problems]
    )
    config = write_config(
        folder,
        problems={"path": "train.jsonl"},
        prompt={"template": task.prompt.template},
        sampling={"temperature": 0.8, "max_new_tokens": 1},
        steps=[{"train": QUICK | {"id": f"in_{count}", "rounds": count}} for count in (1, 2)],
    )
    return fp.run(config, folder / "run"), config


def test_a_later_round_samples_and_scores_with_the_model_of_the_one_before(llama, trained):
    run, _ = trained
    later = run.table("trials", step="in_2").query("trial == 'round 2'")
    scores = run.table("round_scores", step="in_2").merge(later, on="rollout_id")
    model = PeftModel.from_pretrained(copy.deepcopy(llama.base), run.folder / "adapters/in_1")
    assert len(scores) > 10
    for row in scores.itertuples():
        probs = tiny.logits(model.eval(), row.prompt_ids)[-1].double().softmax(-1)
        assert row.entropies[0] == pytest.approx(entropy(probs), abs=1e-3)
        surprisal = row.surprisal[0] * row.entropies[0]
        assert surprisal == pytest.approx(-probs[row.token_ids[0]].log().item(), abs=1e-3)
    assert later.correct.mean() > run.table("rollouts", step="in_2").correct.mean()


def test_a_later_round_goes_on_from_the_weights_of_the_one_before(llama, task, tmp_path):
    """A second round that cannot move must end where the first did."""
    fp.train(llama.pair, task, tmp_path, rounds=1, **QUICK)
    first = load_file(tmp_path / WEIGHTS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trainer, "learn", lambda *_: 0.0)
        result = fp.train(llama.pair, task, tmp_path, rounds=2, **QUICK)
    assert result.chosen["round"] == 2
    assert any(weights.any() for name, weights in first.items() if "lora_B" in name)
    torch.testing.assert_close(load_file(tmp_path / WEIGHTS), first)


def test_the_cost_counts_every_token_that_was_sampled(trained):
    run, _ = trained
    data, curve = (run.table(name, step="in_2") for name in ("training_data", "training_curve"))
    written = [run.table(name, step="in_2") for name in ("rollouts", "trials")]
    tokens = (
        sum(table.token_ids.map(len).sum() for table in written) + curve.validation_tokens.sum()
    )
    step = run.steps[1]
    assert step["summary"]["tokens_sampled"] == tokens == data.sampled_rollouts.sum() + 3 * 8 * 2
    assert curve["round"].tolist() == [0, 1, 2] and curve.steps_done.is_monotonic_increasing
    assert "not purely offline" in " ".join(step["findings"])
    assert data.gate.str.contains("base").tolist() == [True, False]
    assert "offline" not in " ".join(run.steps[0]["findings"])


def test_finished_rounds_resume_with_no_model(trained, monkeypatch):
    run, config = trained
    path = run.folder / "adapters/in_2" / WEIGHTS
    weights, costs = path.read_bytes(), run.table("training_costs", step="in_2")
    path.unlink()
    monkeypatch.setattr(pool, "load_module", lambda *_: pytest.fail("a model was loaded"))
    assert fp.run(config, run.folder).table("training_costs", step="in_2").equals(costs)
    assert path.read_bytes() == weights


def test_training_ends_early_once_nothing_is_left_to_learn(llama, task, tmp_path):
    options = {"method": "rft", "learning_rate": 3e-2, "rank": 4, "problems_per_step": 32}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rounds, "always_solved", lambda rollouts: set(rollouts.problem_id))
        result = fp.train(llama.pair, task, tmp_path, rounds=5, **options)
    assert result.training_data.sampled_rollouts.tolist() == [128, 0]
    assert "training ended there" in " ".join(result.findings()) and (tmp_path / WEIGHTS).exists()


def test_a_round_that_teaches_nothing_leaves_the_other_problems_their_turn(llama, task, tmp_path):
    sampled, plain = [], rounds.training_set_of

    def barren_at_first(rollouts, *others):
        sampled.append(set(rollouts.problem_id))
        return plain(rollouts.assign(correct=False) if len(sampled) == 1 else rollouts, *others)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rounds, "training_set_of", barren_at_first)
        result = fp.train(llama.pair, task, tmp_path, rounds=2, max_problems=8, **QUICK)
    assert sampled[0].isdisjoint(sampled[1]) and result.training_data.problems[0] == 0
    assert result.chosen["round"] == 2 and "offline" not in " ".join(result.findings())


@pytest.mark.parametrize(("given", "expected"), [(None, [1, 0.5]), (0.2, [0.2, 0.2])])
def test_later_rounds_lower_less_than_they_raise(llama, task, tmp_path, given, expected):
    """A problem's advantages add up to 0, so the two sides differ by the weight alone."""
    ratios, plain = [], history.History.train_on

    def measured(self, data):
        weights = np.concatenate([e.pg_weight for problem in data.problems for e in problem])
        ratios.append(-weights[weights < 0].sum() / weights[weights > 0].sum())
        plain(self, data)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(history.History, "train_on", measured)
        fp.train(llama.pair, task, tmp_path, rounds=2, negative_weight=given, **QUICK)
    assert ratios == pytest.approx(expected)


@pytest.mark.parametrize(("right", "kept"), [((20, 30, 29), 2), ((20, 30, 5), 1), ((30, 5, 5), 0)])
def test_the_last_round_is_kept_unless_it_is_clearly_worse(right, kept):
    class Round(int):
        def best_validation(self):
            return pd.DataFrame({"problem_id": range(40), "correct": np.arange(40) < right[self]})

    rounds_done = history.History(None, None, None, None)
    rounds_done._rounds = [Round(number) for number in range(3)]
    assert rounds_done.chosen() == kept


@pytest.mark.parametrize("seed", range(20))
def test_a_round_keeps_to_its_budget_and_takes_the_least_sampled(task, seed):
    rng, ids = random.Random(seed), [problem.id for problem in task.problems]
    solved, most = set(rng.sample(ids, rng.randrange(40))), rng.randint(1, 60)
    times = Counter(rng.choices(ids, k=40))
    asked = rounds.round_task(task.sampled(samples=4), most, times, solved)
    taken = {problem.id for problem in asked.problems}
    assert len(taken) == min(most, 40 - len(solved)) and taken.isdisjoint(solved)
    samples, budget = asked.sampling.samples, 4 * min(most, 40)
    assert samples * len(taken) <= budget and (samples == 8 or (samples + 1) * len(taken) > budget)
    assert all(times[a] <= times[b] for a in taken for b in set(ids) - taken - solved)


def test_the_filters_on_a_case_worked_by_hand():
    rewards = {"a": [0, 1, 0.2, 0.9, 0.1, 1, None], "solved": [1, 1], "failed": [0.2, 0.2]}
    rows = [{"problem_id": name, "reward": r} for name, each in rewards.items() for r in each]
    table = pd.DataFrame(rows).assign(outcome="reward")
    table["correct"] = (table.reward >= 0.9).astype("boolean").mask(table.reward.isna())
    verdicts = table.assign(outcome="correct")
    assert thinned(table, 2).index.tolist() == [0, 1, 4, 5]
    assert thinned(verdicts, 2).index.tolist() == [0, 1, 2, 3]
    assert accepted(table).index.tolist() == [1, 5, 7, 8]
    assert accepted(verdicts).index.tolist() == [1, 3, 5, 7, 8]
    assert always_solved(table) == always_solved(verdicts) == {"solved"}


def test_what_does_not_fit_rounds_or_rft_is_refused(llama, task, make_task, tmp_path):
    refusals = {
        "Remove `rounds`": {"method": "kl_lora", "rounds": 2},
        "Remove `anchor`": {"method": "rft", "anchor": 1},
        "Use `rounds: 1`, or gate on entropy": {"rounds": 2, "gate": {"js": "p50"}},
        "A file is the data of one round": {"rounds": 2, "data": tmp_path / "data.jsonl"},
        "`rounds` is 0": {"rounds": 0},
    }
    for message, options in refusals.items():
        with pytest.raises(fp.InputError, match=message):
            fp.train(llama.pair, task, tmp_path / "out", **options)
    with pytest.raises(fp.InputError, match="No response is right"):
        fp.train(llama.pair, make_task(max_new_tokens=1), tmp_path / "out", method="rft", samples=1)
