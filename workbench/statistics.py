"""Intervals by bootstrap over whole problems. Tokens and samples are not independent."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

RESAMPLES = 2000


class Estimate(NamedTuple):
    """A figure and its 95% interval. NaN stands for undefined."""

    value: float
    low: float
    high: float

    def percent(self) -> str:
        if np.isnan(self.low):
            return f"{self.value:.1%}"
        return f"{self.value:.1%} ({round(100 * self.low)} to {round(100 * self.high)})"


UNDEFINED = Estimate(np.nan, np.nan, np.nan)


def bootstrap(statistic: Callable[..., Any], *columns: ArrayLike) -> Estimate:
    """A statistic of column totals, with its percentile interval.

    Each column has one entry a problem. All are resampled together, so differences are paired.
    One problem gives no interval.
    """
    table = np.column_stack([np.asarray(column, dtype=np.float64) for column in columns])
    with np.errstate(divide="ignore", invalid="ignore"):
        value = float(statistic(*table.sum(0)))
        if not np.isfinite(value):
            return UNDEFINED
        if len(table) < 2:
            return Estimate(value, np.nan, np.nan)
        resampled = statistic(*_resampled_totals(table).T)
    low, high = np.percentile(resampled[np.isfinite(resampled)], [2.5, 97.5])
    return Estimate(value, float(low), float(high))


def ratio(numerators: ArrayLike, denominators: ArrayLike) -> Estimate:
    """One total over another, such as right answers over graded responses."""
    return bootstrap(np.divide, numerators, denominators)


def _resampled_totals(
    table: Float[np.ndarray, "problem column"],
) -> Float[np.ndarray, "resample column"]:
    generator, count = np.random.default_rng(0), len(table)
    at_once = max(1, 1_000_000 // count)
    picks = (
        generator.integers(count, size=(min(at_once, RESAMPLES - done), count))
        for done in range(0, RESAMPLES, at_once)
    )
    return np.concatenate([table[picked].sum(1) for picked in picks])
