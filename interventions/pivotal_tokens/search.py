"""Halving responses until only the tokens or sentences that move the chance of success are left."""

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pandas as pd

from ...workbench.data.task import Task
from ...workbench.models.spec import Role
from ...workbench.rollouts.searches import Round, Search, in_rounds
from ...workbench.rollouts.starts import Start, problems_of
from ...workbench.stats.intervals import wilson
from ...workbench.storage import columns
from ...workbench.storage.tables import declare, make_table

if TYPE_CHECKING:
    from ...workbench.pair.model_pair import ModelPair

UNCERTAIN = (0.2, 0.8)
"""A rollout is searched only if its prompt's chance of success is within these bounds."""
_ROUNDING = 1e-9

PIVOT_SEARCHES = declare(
    "pivot_searches",
    columns.text("rollout_id problem_id"),
    columns.count("length"),
    columns.flag("fresh pivotal"),
    columns.count("right n ungraded"),
)

Prefix = tuple[int, int]
"""A rollout's number, and how many of its units, tokens or sentences, are kept."""


def find_pivots(length: int, threshold: float) -> Generator[list[int], list[float], list[int]]:
    """Asks for the chances after prefixes of some lengths. Returns the pivotal units."""
    at_start, at_end = yield [0, length]
    if not UNCERTAIN[0] <= at_start <= UNCERTAIN[1]:
        return []
    chances = {0: at_start, length: at_end}

    def moves_enough(start: int, end: int) -> bool:
        return abs(chances[end] - chances[start]) >= threshold - _ROUNDING

    pivots, parts = [], [(0, length)]
    while parts := [part for part in parts if moves_enough(*part)]:
        middles, halves = [], []
        for start, end in parts:
            if end - start == 1:
                pivots.append(start)
            elif end - start > 1:
                middle = (start + end) // 2
                middles.append(middle)
                halves += [(start, middle), (middle, end)]
        at_middles = yield middles
        chances.update(zip(middles, at_middles, strict=True))
        parts = halves
    return sorted(pivots)


def search_rollouts(
    pair: "ModelPair",
    task: Task,
    rollouts: pd.DataFrame,
    role: Role,
    samples: int,
    threshold: float,
    confirm: int,
) -> Search[pd.DataFrame]:
    """The `pivot_searches` table. A pivotal unit has fresh rows for its start and its end.

    A column `bounds` says where a rollout may be cut. Without it, each token is a unit.
    """
    records, problems = rollouts.to_dict("records"), problems_of(pair, task, rollouts)
    bounds = [rollout.get("bounds", range(len(rollout["token_ids"]) + 1)) for rollout in records]
    tried: list[tuple[Prefix, dict[str, Any]]] = []

    def estimate_chances(prefixes: list[Prefix], fresh: bool = False) -> Search[list[float]]:
        count, starts = confirm if fresh else samples, []
        for number, units in prefixes:
            ids = records[number]["token_ids"][: bounds[number][units]]
            # While searching, a problem's prefixes share draws, which steadies their differences.
            # The interval of a confirmation needs its two sides independent.
            draws = ("confirm", ids) if fresh else "pivot"
            starts += [
                Start(problems[number], ids, pair.alone(role), n, draws) for n in range(count)
            ]
        finished = yield Round(task, starts)
        chances = []
        by_prefix = finished.correct.groupby(finished.index // count)
        for prefix, (_, verdicts) in zip(prefixes, by_prefix, strict=True):
            right, graded = verdicts.sum(), verdicts.count()
            counts = {"fresh": fresh, "right": right, "n": graded, "ungraded": count - graded}
            tried.append((prefix, counts))
            chances.append(wilson(right, graded).value)
        return chances

    halvings = [find_pivots(len(cuts) - 1, threshold) for cuts in bounds]
    by_rollout = yield from in_rounds(halvings, estimate_chances)

    before_pivots = {(number, at) for number, pivots in enumerate(by_rollout) for at in pivots}
    after_pivots = {(number, units + 1) for number, units in before_pivots}
    if before_pivots:
        yield from estimate_chances(sorted(before_pivots | after_pivots), fresh=True)

    rows = [
        records[number]
        | counts
        | {"length": bounds[number][units], "pivotal": (number, units) in before_pivots}
        for (number, units), counts in tried
    ]
    return make_table(PIVOT_SEARCHES, rows)
