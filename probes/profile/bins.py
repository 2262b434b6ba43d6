"""The bins that a profile's positions are sorted into."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from ...workbench.findings.charts import Bounds

NEAR_ZERO_JS = 0.01
CHANGED: Bounds = {"changed": (0, 1)}
SPANS = ("thinking", "answer")
_JS_EDGES = (1e-4, 1e-3, NEAR_ZERO_JS, 0.03, 0.1, 0.2, 0.4)
ENTROPY_EDGES = (0.01, 0.1, 0.5, 1, 1.5, 2, 3)
_SURPRISAL_EDGES = (0.1, 0.25, 0.5, 1, 2, 4)
HISTOGRAMS: dict[str, Sequence[float]] = {
    "js": _JS_EDGES,
    "js_top_p": _JS_EDGES,
    "log_ratio": (-3, -1, -0.3, -0.03, 0.03, 0.3, 1, 3),
    "surprisal_base": _SURPRISAL_EDGES,
    "surprisal_rl": _SURPRISAL_EDGES,
}
RANKS = {"1": 1, "2": 2, "3": 3, "4": 4, "5": 5, "6 to 10": 10, "11 to 100": 100, "> 100": np.inf}
"""The last rank of each bin."""
UNLIKELY = (0.001, 0.01, 0.1)
"""A top token of RL is promoted if the base gave it less than one of these probabilities."""


def rows_of(breakdowns: pd.DataFrame, breakdown: str, measure: str) -> pd.DataFrame:
    """A row for each bin of one breakdown, with this measure's value there."""
    return breakdowns[(breakdowns.breakdown == breakdown) & (breakdowns.measure == measure)]


def bounds_of(breakdown: str, measure: str) -> list[Bounds] | None:
    """The positions in each bin of a breakdown, where a bin is a set of them.

    A measure that is averaged over the bin is named with no limits, so that examples state it.
    """
    averaged: Bounds = {measure: (None, None)}
    match breakdown:
        case "histogram":
            return _between(measure, HISTOGRAMS[measure])
        case "position":
            return [bounds | averaged for bounds in _between("tenth", range(9))]
        case "span":
            return [bounds | averaged for bounds in _between("thinking", [0])[::-1]]
        case "entropy":
            return [averaged | bounds for bounds in _between("entropy_base", ENTROPY_EDGES)]
        case "base_rank":
            ranks = _between("rank_base_of_rl_top", list(RANKS.values())[:-1])
            return [bounds | CHANGED for bounds in ranks]
        case "promotion":
            return [
                {"logp_base_of_rl_top": (None, math.log(limit)), **CHANGED} for limit in UNLIKELY
            ]
    return None


def _between(column: str, edges: Iterable[float]) -> list[Bounds]:
    return [{column: ends} for ends in pairwise([None, *edges, None])]
