"""Two models' changes to the base's top token, held against chance.

Any training flips the base's close calls most often, and mostly to the runner-up. So chance is
two models that change as many tokens as these do among equally close calls, and to tokens of the
same ranks, but independently of each other.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ...workbench.stats.intervals import bootstrap

RANKS = 5
"""Chance can agree on the base's second to fifth token. Lower ones are too many to meet."""
_MARGIN_EDGES = (0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1, 1.5, 2, 3, 5)
"""In nats between the base's top two tokens. A call's closeness is the bin that it falls in."""
_BINS = len(_MARGIN_EDGES) + 1


class BaseChoices(NamedTuple):
    problem: Int[np.ndarray, " pos"]
    top_ids: Int[np.ndarray, "pos rank"]
    margin: Float[np.ndarray, " pos"]


def overlap(
    base: BaseChoices, first: Int[np.ndarray, " pos"], second: Int[np.ndarray, " pos"]
) -> dict[str, Any]:
    """Columns of `model_agreement`, from two models' top tokens."""
    changes = [top != base.top_ids[:, 0] for top in (first, second)]
    both = changes[0] & changes[1]
    totals = [np.bincount(base.problem, flags) for flags in (both, both & (first == second))]
    totals += [*_by_closeness_and_rank(base, first), *_by_closeness_and_rank(base, second)]
    row = {
        "positions": len(both),
        "changed": changes[0].sum(),
        "changed_other": changes[1].sum(),
        "changed_both": both.sum(),
    }
    for name in ("same_place", "same_token"):
        for column in (name, f"{name}_chance", f"{name}_lead"):
            row |= bootstrap(lambda *sums, c=column: _shares(*sums)[c], *totals).columns(column)
    return row


def _by_closeness_and_rank(
    base: BaseChoices, top: Int[np.ndarray, " pos"]
) -> Int[np.ndarray, "cell problem"]:
    """How often a model's top token has each of the base's ranks. The last is any lower one."""
    is_at = base.top_ids == top[:, None]
    rank = np.where(is_at.any(1), is_at.argmax(1), RANKS)
    counts = np.zeros((_BINS, RANKS + 1, base.problem.max() + 1), int)
    np.add.at(counts, (np.digitize(base.margin, _MARGIN_EDGES), rank, base.problem), 1)
    return counts.reshape(-1, counts.shape[-1])


def _shares(both: Any, alike: Any, *cells: Any) -> dict[str, Any]:
    """From totals over problems: numbers, or an array of them for a bootstrap's resamples."""
    first, second = np.reshape(cells, (2, _BINS, RANKS + 1, *np.shape(both)))
    positions = np.maximum(first.sum(1), 1)
    changed = first[:, 1:].sum(1), second[:, 1:].sum(1)
    both_by_chance = (changed[0] * changed[1] / positions).sum(0)
    alike_by_chance = ((first * second)[:, 1:RANKS].sum(1) / positions).sum(0)
    changes = changed[0].sum(0) + changed[1].sum(0)
    shares = {
        "same_place": both / (changes - both),
        "same_place_chance": both_by_chance / (changes - both_by_chance),
        "same_token": alike / both,
        "same_token_chance": alike_by_chance / both_by_chance,
    }
    names = ("same_place", "same_token")
    return shares | {f"{name}_lead": shares[name] - shares[f"{name}_chance"] for name in names}
