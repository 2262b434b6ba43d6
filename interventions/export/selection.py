"""Which of the base's rollouts become correction data, and with what advantage.

1. Among problems whose rewards differ, keep those where they differ most. With rewards of 0 and 1,
   those have the pass rates nearest one half.
2. Keep the shortest of their rollouts, pooled across problems.
3. Standardise the rewards that are left within each problem.

A rollout's reward is 1 if it is right and 0 if it is wrong, unless `grading.outcome` is `reward`.
"""

import math

import numpy as np
import pandas as pd

from ...workbench.core.errors import require_columns
from ...workbench.grading.grader import Grading
from ...workbench.stats import scores
from ...workbench.stats.authorship import written_counts

# Rewards are often sums, and 0.1 + 0.2 must not count as better than 0.3.
_RELATIVE_TOLERANCE = 1e-9


def select(rollouts: pd.DataFrame, max_problems: int, keep_shortest: float) -> pd.DataFrame:
    """The rollouts to train on, with `advantage` and `better`. Ungraded ones take no part."""
    graded = _graded(rollouts)
    problems = graded.groupby("problem_id").agg(
        truncated=("truncated", "sum"), length=("length", "mean")
    )
    problems["spread"] = (graded.deviation**2).groupby(graded.problem_id).mean() ** 0.5
    mixed = problems[problems.spread > 0]
    # Rounded, so that pass rates of 0.3 and 0.7 tie.
    mixed = mixed.assign(rank=-(mixed.spread / mixed.spread.max()).round(9))
    chosen = mixed.sort_values(["rank", "truncated", "length", "problem_id"]).head(max_problems)

    pool = graded[graded.problem_id.isin(chosen.index)]
    count = math.ceil(round(keep_shortest * len(pool), 9))
    kept = pool.sort_values(["length", "problem_id", "sample_index"]).head(count).sort_index()

    advantage = advantages(kept.reward, kept.problem_id)
    differs = (advantage != 0).groupby(kept.problem_id).transform("any")
    # Where trimming has left one reward, the rollouts that were trimmed say if it is a good one.
    side = np.sign(advantage.where(differs, kept.deviation))
    return kept.assign(advantage=advantage, better=side.map({1: True, -1: False}).astype("boolean"))


def advantages(rewards: pd.Series, groups: pd.Series) -> pd.Series:
    """Each reward, standardised within its group. They are 0 in a group with one reward."""
    deviation = deviations(rewards, groups)
    differs = (deviation != 0).groupby(groups).transform("any")
    return deviation / rewards.groupby(groups).transform("std", ddof=0).where(differs, 1)


def thinned(rollouts: pd.DataFrame, count: int | None) -> pd.DataFrame:
    """Of each problem, the `count` best above its mean and the `count` worst below it.

    Ties go to the earlier sample. Going by length would teach the model a length.
    """
    if count is None:
        return rollouts
    deviation = deviations(scores.outcomes(rollouts), rollouts.problem_id)
    sides = deviation.abs().groupby([rollouts.problem_id, deviation > 0])
    return rollouts[(deviation.abs() > 0) & (sides.rank(method="first", ascending=False) <= count)]


def mixed_problems(rollouts: pd.DataFrame) -> int:
    """How many problems teach: they have both outcomes, or rewards that differ."""
    graded = _graded(rollouts)
    return graded.problem_id[graded.deviation != 0].nunique()


def deviations(rewards: pd.Series, groups: pd.Series) -> pd.Series:
    """Each reward minus its group's mean, and exactly 0 where only rounding parts them."""
    deviation = rewards - rewards.groupby(groups).transform("mean")
    largest = rewards.abs().groupby(groups).transform("max")
    return deviation.mask(deviation.abs() <= _RELATIVE_TOLERANCE * largest, 0)


def _graded(rollouts: pd.DataFrame) -> pd.DataFrame:
    by_reward = scores.measures_reward(rollouts)
    require_columns(rollouts, "sample", "correct", *["reward"] * by_reward)
    # Frames that were concatenated may repeat their labels.
    rollouts = rollouts if rollouts.index.is_unique else rollouts.reset_index(drop=True)
    graded = rollouts.assign(reward=scores.outcomes(rollouts)).dropna(subset="reward")
    return graded.assign(
        outcome="reward" if by_reward else "correct",
        # A file may give a reward and no verdict.
        correct=graded.correct.astype("boolean").fillna(graded.reward >= Grading().pass_mark),
        deviation=deviations(graded.reward, graded.problem_id),
        length=written_counts(graded),
        truncated=graded.finish == "length",
    )
