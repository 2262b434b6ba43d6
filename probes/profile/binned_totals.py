"""Totals by problem and bin. They add up shard by shard, and are all that an interval needs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from ...workbench.stats.intervals import ratio


@dataclass(frozen=True)
class Bins:
    """Values sorted into named bins."""

    names: Sequence[str]
    index: Int[np.ndarray, " pos"]

    @classmethod
    def one(cls, count: int, name: str = "all") -> "Bins":
        return cls([name], np.zeros(count, int))

    @classmethod
    def between(cls, edges: Sequence[float], values: ArrayLike) -> "Bins":
        """A value on an edge goes into the lower bin, since gates fire strictly above one."""
        names = [f"{low:g} to {high:g}" for low, high in pairwise(edges)]
        return cls([f"≤ {edges[0]:g}", *names, f"> {edges[-1]:g}"], np.searchsorted(edges, values))

    def where(self, kept: np.ndarray) -> "Bins":
        return Bins(self.names, np.where(kept, self.index, -1))


class BinnedTotals:
    def __init__(self, problems: int) -> None:
        self._problems = problems
        self._totals: dict[tuple[str, str, str], Float[np.ndarray, "2 problem"]] = {}

    def add_means(
        self, breakdown: str, problem: np.ndarray, bins: Bins, **measures: ArrayLike
    ) -> None:
        """Each measure's mean in each bin. A position whose bin is -1 is left out."""
        for measure, values in measures.items():
            for number, name in enumerate(bins.names):
                inside = bins.index == number
                self._add((breakdown, measure, name), problem[inside], np.asarray(values)[inside])

    def add_shares(self, breakdown: str, measure: str, problem: np.ndarray, bins: Bins) -> None:
        """The share of positions in each bin, among those that are in any."""
        counted = bins.index >= 0
        for number, name in enumerate(bins.names):
            self._add((breakdown, measure, name), problem[counted], bins.index[counted] == number)

    def rows(self) -> Iterator[dict[str, Any]]:
        for (breakdown, measure, name), (sums, counts) in self._totals.items():
            place = {"breakdown": breakdown, "measure": measure, "bin": name}
            yield (
                place | ratio(sums, counts).columns("value", "") | {"positions": int(counts.sum())}
            )

    def _add(self, key: tuple[str, str, str], problem: np.ndarray, values: np.ndarray) -> None:
        totals = self._totals.setdefault(key, np.zeros((2, self._problems)))
        totals[0] += np.bincount(problem, values, self._problems)
        totals[1] += np.bincount(problem, minlength=self._problems)
