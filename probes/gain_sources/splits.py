"""The gain, split by who solves a problem, by its difficulty, and by the kind of failure."""

import numpy as np
import pandas as pd

from ...workbench.data.problem import Problem
from ...workbench.data.task import Task
from ...workbench.findings.measure import Measure
from ...workbench.grading.extraction import last_number
from ...workbench.grading.grader import grade
from ...workbench.grading.judge import read_answer
from ...workbench.stats import scores
from ...workbench.stats.intervals import mean, ratio
from ...workbench.storage.tables import as_table, make_table
from .tables import GAIN_BY_DIFFICULTY, GAIN_PARTS, SOLVED

SOLVERS = ("both", "base only", "RL only", "neither")
FAILURES = ("truncated", "format", "no answer", "wrong answer")
_HIGHEST_RATES = {"0": 0, "up to 25%": 0.25, "25 to 50%": 0.5, "50 to 75%": 0.75, "over 75%": 1}


def who_solved(counts: pd.DataFrame) -> pd.DataFrame:
    """Which models solved each problem at least once. `counts` is from `right_counts`."""
    base, rl = counts.right_base > 0, counts.right_rl > 0
    solved_by = np.select([base & rl, base, rl], ["both", "base only", "RL only"], "neither")
    return as_table(SOLVED, counts.assign(solved_by=solved_by).reset_index())


def gain_by_difficulty(base: pd.DataFrame, rl: pd.DataFrame) -> pd.DataFrame:
    """The gain at each level of the base's pass rate.

    The rate is estimated on half of each problem's samples, and the gain is measured on the other
    half. Then the halves swap. Using the same samples would show regression to the mean as gain.
    """
    halves = pd.concat(
        pd.DataFrame(
            {
                "held_out_rate": _half_means(scores.as_verdicts(base), 1 - parity),
                "base": _half_means(base, parity),
                "rl": _half_means(rl, parity),
            }
        )
        for parity in (0, 1)
    ).dropna()
    bins = np.searchsorted(list(_HIGHEST_RATES.values()), halves.held_out_rate)
    rows = []
    for number, name in enumerate(_HIGHEST_RATES):
        rates = halves[bins == number]
        if len(rates):
            rows.append(
                {
                    "bin": name,
                    "outcome": Measure.of(base).outcome,
                    "problems": rates.index.nunique(),
                    "base": rates.base.mean(),
                    "rl": rates.rl.mean(),
                    **mean(rates.rl - rates.base, rates.index).columns("gain", ""),
                }
            )
    return make_table(GAIN_BY_DIFFICULTY, rows)


def gain_parts(
    task: Task, counts: pd.DataFrame, base: pd.DataFrame, rl: pd.DataFrame, knows_lengths: bool
) -> pd.DataFrame:
    """Two splits whose parts add up to the gain, and bounds on what length and format explain.

    A split is net, so RL's own new truncations can hide those that it removed. A bound is not.
    Only a verdict can be a failure, so under `grading.outcome: reward` just the split by reach is
    in mean reward. The column `outcome` says which rows are. Unless it `knows_lengths`, the rows on
    truncation are undefined, and a response that was cut off counts by its text.
    """
    if not knows_lengths:
        base, rl = base.assign(finish="stop"), rl.assign(finish="stop")
    gains = counts.right_rl / counts.n_rl - counts.right_base / counts.n_base
    base_failures, rl_failures = _failure_shares(task, base), _failure_shares(task, rl)
    outcome_gains = gains_by_problem(base, rl).reindex(counts.index)
    by_problem = {
        ("reach", "compression"): outcome_gains * (counts.right_base > 0),
        ("reach", "capability"): outcome_gains * (counts.right_base == 0),
    }
    for kind in FAILURES:
        by_problem["failure", kind] = base_failures[kind] - rl_failures[kind]
    for kind in ("truncated", "format"):
        by_problem["bound", f"{kind} at most"] = gains.clip(0, base_failures[kind])
    if not knows_lengths:
        for key in (("failure", "truncated"), ("bound", "truncated at most")):
            by_problem[key] = gains * np.nan
    rows = [
        {"split": split, "part": part, **ratio(values, np.ones(len(values))).columns("gain", "")}
        | {"outcome": Measure.of(base).outcome if split == "reach" else "correct"}
        for (split, part), values in by_problem.items()
    ]
    return make_table(GAIN_PARTS, rows)


def gains_by_problem(base: pd.DataFrame, rl: pd.DataFrame) -> pd.Series:
    """On each problem that has a graded response from both."""
    return (scores.by_problem(rl) - scores.by_problem(base)).dropna()


def _half_means(rollouts: pd.DataFrame, parity: int) -> pd.Series:
    """By problem, on its even samples or on its odd ones."""
    return scores.by_problem(rollouts[rollouts.sample_index % 2 == parity])


def _failure_shares(task: Task, rollouts: pd.DataFrame) -> pd.DataFrame:
    """By problem, the share of its responses that fail in each way."""
    problems = {problem.id: problem for problem in task.problems}
    responses = rollouts[["correct", "text", "finish", "problem_id"]].to_numpy()
    kinds = [
        "right" if correct else _failure(text, finish, problems[problem_id])
        for correct, text, finish, problem_id in responses
    ]
    shares = pd.crosstab(rollouts.problem_id.to_numpy(), np.array(kinds), normalize="index")
    return shares.reindex(columns=FAILURES, fill_value=0)


def _failure(text: str, finish: str, problem: Problem) -> str:
    gold, options = problem.answer, problem.options
    if finish == "length":
        return "truncated"
    if gold is None:
        return "wrong answer"
    stated = read_answer(text, gold, options, truncated=False)
    readings = {reading for reading in (stated, last_number(text)) if reading}
    if any(grade(f"\\boxed{{{reading}}}", gold, options).correct for reading in readings):
        return "format"
    return "wrong answer" if stated else "no answer"
