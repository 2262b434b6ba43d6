"""Accuracy, and how much of the gap between two policies a third one closes.

Under `grading.outcome: reward`, "accuracy" is the mean reward throughout, whatever its range.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import ArrayLike

from .authorship import written_counts
from .intervals import UNDEFINED, Estimate, bootstrap, mean, ratio, share, share_difference

WEIGHT = "response_weight"
"""A column that rollouts may have, so that problems with more responses do not count more."""
MOST_MISMATCH = 0.15
"""A control counts as matched on replacements if its share is within this much of the gate's."""


def measures_reward(rollouts: pd.DataFrame) -> bool:
    """Whether they were graded under `grading.outcome: reward`."""
    return "outcome" in rollouts and bool((rollouts.outcome == "reward").any())


def outcomes(rollouts: pd.DataFrame) -> pd.Series:
    """Each response's reward under `grading.outcome: reward`, or else 1 or 0. NaN is ungraded."""
    return (rollouts.reward if measures_reward(rollouts) else rollouts.correct).astype(float)


def as_verdicts(rollouts: pd.DataFrame) -> pd.DataFrame:
    """The same responses, measured as right or wrong whatever `grading.outcome` was."""
    return rollouts.assign(outcome="correct")


def graded_count(rollouts: pd.DataFrame) -> int:
    return int(outcomes(rollouts).count())


def accuracy(rollouts: pd.DataFrame) -> Estimate:
    """The mean of `outcomes`. Ungraded responses count on neither side."""
    estimate = ratio(*_totals(rollouts))
    if not is_constant(rollouts):
        return estimate
    if measures_reward(rollouts):
        # Equal rewards show nothing of their spread, and no known range bounds it.
        return Estimate(estimate.value, np.nan, np.nan)
    return share_estimator(rollouts)(outcomes(rollouts), rollouts.problem_id)


def is_constant(rollouts: pd.DataFrame) -> bool:
    """Whether all graded responses score the same, so that a bootstrap has no width."""
    return outcomes(rollouts).nunique() == 1


def share_estimator(rollouts: pd.DataFrame) -> Callable[[ArrayLike, ArrayLike], Estimate]:
    """`share`. A run of the first release has no `outcome`, and keeps the intervals it had."""
    return mean if "outcome" not in rollouts or rollouts.outcome.isna().all() else share


def by_problem(rollouts: pd.DataFrame) -> pd.Series:
    """Each problem's mean outcome."""
    return outcomes(rollouts).groupby(rollouts.problem_id).mean()


def gain(base: pd.DataFrame, rl: pd.DataFrame) -> Estimate:
    """RL's accuracy minus the base's, paired by problem."""
    if is_constant(base) and is_constant(rl) and not measures_reward(rl):
        return share_difference(accuracy(rl), accuracy(base))
    return _bootstrap_accuracies(_change, base, rl)


def recovery(mixed: pd.DataFrame, base: pd.DataFrame, rl: pd.DataFrame) -> Estimate:
    """Where a policy's accuracy lies between the base's (0) and RL's (1).

    Undefined unless the gain's interval lies above 0: a ratio to noise means nothing.
    """
    if not gain(base, rl).low > 0:
        return UNDEFINED
    return _bootstrap_accuracies(
        lambda mixed, base, rl: (mixed - base) / _change(base, rl), mixed, base, rl
    )


def extra_recovery(
    mixed: pd.DataFrame, control: pd.DataFrame, base: pd.DataFrame, rl: pd.DataFrame
) -> Estimate:
    """A policy's recovery minus its control's, paired by problem."""
    if not gain(base, rl).low > 0:
        return UNDEFINED
    return _bootstrap_accuracies(
        lambda mixed, control, base, rl: (mixed - control) / _change(base, rl),
        mixed,
        control,
        base,
        rl,
    )


def replaced_share(rollouts: pd.DataFrame) -> float:
    return float(rollouts.changed_tokens.sum() / written_counts(rollouts).sum())


def switching(rollouts: pd.DataFrame) -> dict[str, Any]:
    """A policy's accuracy and how often it switched, as columns."""
    tokens, switches = written_counts(rollouts).sum(), rollouts.switch_positions.map(len).sum()
    return accuracy(rollouts).columns("accuracy", "") | {
        "switched_share": switches / tokens,
        "changed_share": replaced_share(rollouts),
        "switches_per_response": switches / len(rollouts),
        "n": graded_count(rollouts),
        "problems": graded_problems(rollouts),
    }


def graded_problems(rollouts: pd.DataFrame) -> int:
    return rollouts.problem_id[outcomes(rollouts).notna()].nunique()


def _change(before: Any, after: Any) -> Any:
    """Sums of rewards such as 0.1 are rounded, and that error must not count as a gain."""
    return np.where(np.isclose(before, after, rtol=1e-11, atol=1e-14), 0, after - before)


def _bootstrap_accuracies(statistic: Callable[..., Any], *policies: pd.DataFrame) -> Estimate:
    """A statistic of the policies' accuracies, with their problems resampled together."""

    def of_totals(*totals: np.ndarray) -> Any:
        sums, graded = totals[0::2], totals[1::2]
        return statistic(*map(np.divide, sums, graded))

    return bootstrap(of_totals, *_totals(*policies))


def _totals(*policies: pd.DataFrame) -> Float[np.ndarray, "column problem"]:
    """Each policy's sum and count of outcomes, on each problem that is graded for any."""
    totals = []
    for rollouts in policies:
        scores, weights = (
            outcomes(rollouts),
            rollouts[WEIGHT].fillna(1) if WEIGHT in rollouts else 1,
        )
        weighted = pd.DataFrame({"sum": scores * weights, "count": scores.notna() * weights})
        totals.append(weighted.groupby(rollouts.problem_id.to_numpy()).sum())
    table = pd.concat(totals, axis=1).fillna(0).to_numpy(float)
    return table[table[:, 1::2].any(1)].T
