"""The smallest share of tokens that holds most of all JS. Unlike "changed", it has no threshold."""

import numpy as np
from jaxtyping import Float, Int

from ...workbench.stats.intervals import Estimate, bootstrap

MOST = 0.8
# Within a bin, values differ by under 16%, and are taken to be equal.
_EDGES = np.logspace(-8, 0, 129)


class Concentration:
    """Totals by problem and size of JS, which add up shard by shard."""

    def __init__(self, problems: int) -> None:
        self._counts, self._sums = np.zeros((2, len(_EDGES) + 1, problems))

    def add(self, problem: Int[np.ndarray, " pos"], js: Float[np.ndarray, " pos"]) -> None:
        largest_first = len(_EDGES) - np.searchsorted(_EDGES, js)
        np.add.at(self._counts, (largest_first, problem), 1)
        np.add.at(self._sums, (largest_first, problem), js)

    def share(self) -> Estimate:
        is_used = self._counts.any(1)
        return bootstrap(_share_holding_most, *self._counts[is_used], *self._sums[is_used])


def _share_holding_most(*totals: np.ndarray) -> np.ndarray:
    counts, sums = np.split(np.array(totals), 2)
    still_wanted = MOST * sums.sum(0) - (sums.cumsum(0) - sums)
    taken = np.where(sums > 0, np.clip(still_wanted / sums, 0, 1), 0)
    return np.where(sums.any(0), (taken * counts).sum(0) / counts.sum(0), np.nan)
