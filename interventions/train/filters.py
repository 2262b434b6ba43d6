"""Which sampled responses and problems a training goes on with. Ungraded ones take no part."""

import pandas as pd

from ...workbench.stats import scores
from ..export.selection import deviations


def accepted(rollouts: pd.DataFrame) -> pd.DataFrame:
    """What rejection sampling keeps: the right responses, or each problem's best rewarded.

    Where a problem's rewards are all equal, its responses must pass.
    """
    passes = rollouts.correct.fillna(False).astype(bool)
    if not scores.measures_reward(rollouts):
        return rollouts[passes]
    deviation = _deviations(rollouts)
    is_best = deviation == deviation.groupby(rollouts.problem_id).transform("max")
    return rollouts[is_best & (passes | (deviation > 0))]


def always_solved(rollouts: pd.DataFrame) -> set[str]:
    """The problems whose responses all pass, with no reward above another."""
    passes = rollouts.correct.fillna(False).astype(bool) & (_deviations(rollouts) == 0)
    is_solved = passes.groupby(rollouts.problem_id).all()
    return set(is_solved.index[is_solved])


def _deviations(rollouts: pd.DataFrame) -> pd.Series:
    return deviations(scores.outcomes(rollouts), rollouts.problem_id)
