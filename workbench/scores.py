"""Accuracy, and how much of the gap between two policies a third one closes."""

from typing import Any

import numpy as np
import pandas as pd

from .statistics import UNDEFINED, Estimate, bootstrap, ratio


def accuracy(rollouts: pd.DataFrame) -> Estimate:
    """The share of graded responses that are right. Ungraded ones count on neither side."""
    return ratio(*_counts(rollouts))


def gain(base: pd.DataFrame, rl: pd.DataFrame) -> Estimate:
    """RL's accuracy minus the base's, paired by problem."""
    return bootstrap(lambda b, nb, r, nr: r / nr - b / nb, *_counts(base), *_counts(rl))


def recovery(mixed: pd.DataFrame, base: pd.DataFrame, rl: pd.DataFrame) -> Estimate:
    """Where a policy's accuracy lies between the base's (0) and RL's (1).

    Undefined unless the gain's interval lies above 0: a ratio to noise means nothing.
    """
    if not gain(base, rl).low > 0:
        return UNDEFINED
    return bootstrap(
        lambda m, nm, b, nb, r, nr: (m / nm - b / nb) / (r / nr - b / nb),
        *_counts(mixed),
        *_counts(base),
        *_counts(rl),
    )


def extra_recovery(
    mixed: pd.DataFrame, control: pd.DataFrame, base: pd.DataFrame, rl: pd.DataFrame
) -> Estimate:
    """A policy's recovery minus its control's, paired by problem."""
    if not gain(base, rl).low > 0:
        return UNDEFINED
    return bootstrap(
        lambda m, nm, c, nc, b, nb, r, nr: (m / nm - c / nc) / (r / nr - b / nb),
        *(column for rollouts in (mixed, control, base, rl) for column in _counts(rollouts)),
    )


def switching(rollouts: pd.DataFrame) -> dict[str, Any]:
    """A policy's accuracy and how often it switched, as columns."""
    tokens, switches = rollouts.token_ids.map(len).sum(), rollouts.switch_positions.map(len).sum()
    return accuracy(rollouts).columns("accuracy", "") | {
        "switched_share": switches / tokens,
        "changed_share": rollouts.changed_tokens.sum() / tokens,
        "switches_per_response": switches / len(rollouts),
        "n": rollouts.correct.count(),
        "problems": rollouts.problem_id.nunique(),
    }


def _counts(rollouts: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Right and graded responses to each problem, in the order of problem ids."""
    verdicts = rollouts.groupby("problem_id").correct
    return verdicts.sum().to_numpy(float), verdicts.count().to_numpy(float)
