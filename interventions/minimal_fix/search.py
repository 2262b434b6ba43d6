"""Shrinking a set of switches by delta debugging, and trying what is left on fresh draws."""

from collections.abc import Generator
from dataclasses import dataclass, field
from itertools import accumulate, groupby, pairwise
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from ...workbench.data.task import EncodedProblem, Task
from ...workbench.engine.policy import Policy
from ...workbench.pair.model_pair import ModelPair
from ...workbench.rollouts.searches import Round, Search, in_rounds
from ...workbench.rollouts.starts import Start, problems_of
from ...workbench.storage.tables import make_table
from .result import MINIMAL_FIXES
from .text_tree import TextTree

Positions = tuple[int, ...]
Row = dict[Any, Any]

_FIRST_PARTS = 4
_CONFIRMING_TEMPERATURE = 0.6


@dataclass
class _Failure:
    """One of the base's failures, and the search for its fix so far."""

    base_text: str
    tree: TextTree
    replays: list[Row] = field(default_factory=list)
    is_cut_short: bool = False


def shrink(
    start: Positions,
) -> Generator[list[Positions], list[Positions | None], Positions | None]:
    """Asks for replays. Each is answered with the switches that changed a token, or None if wrong.

    Returns None if even `start` is wrong. The empty set is known to be.
    """
    [best] = yield [start]
    wrong, parts = {Positions()}, _FIRST_PARTS
    while best:
        untried = [subset for subset in _subsets(best, parts) if subset not in wrong]
        replies = yield untried
        wrong |= {subset for subset, reply in zip(untried, replies, strict=True) if not reply}
        if right := [reply for reply in replies if reply]:
            best = min(right, key=lambda switches: (len(switches), switches))
            parts = max(parts - 1, _FIRST_PARTS)
        elif parts >= len(best):
            return best
        else:
            parts *= 2
    return None


def _subsets(switches: Positions, parts: int) -> list[Positions]:
    """Split into so many parts: each part alone, and then all but each part."""
    sizes = map(len, np.array_split(switches, min(parts, len(switches))))
    cuts = list(pairwise(accumulate(sizes, initial=0)))
    pieces = [switches[start:end] for start, end in cuts]
    complements = [switches[:start] + switches[end:] for start, end in cuts]
    return [subset for subset in dict.fromkeys(pieces + complements) if subset != switches]


def find_fixes(
    pair: ModelPair, task: Task, fixable: pd.DataFrame, max_replays: int, confirm: int
) -> Search[pd.DataFrame]:
    """The `minimal_fixes` table, for some rows of `fixable`. The task must be greedy."""
    problems = problems_of(pair, task, fixable)
    failures = [
        _Failure(row["base_text"], TextTree(pair, problem, row["base_ids"], row["token_ids"]))
        for problem, row in zip(problems, fixable.to_dict("records"), strict=True)
    ]

    def replay(candidates: list[tuple[int, Positions]]) -> Search[list[Positions | None]]:
        starts: dict[tuple[int, Positions], Start] = {}
        for number, group in groupby(candidates, itemgetter(0)):
            failure, asked = failures[number], list(group)
            if len(failure.replays) >= max_replays:
                failure.is_cut_short = True
            else:
                begun = failure.tree.starts([switches for _, switches in asked])
                starts |= dict(zip(asked, begun, strict=True))
        finished = yield Round(task, list(starts.values()))
        replies = {}
        for (number, switches), row in zip(starts, finished.to_dict("records"), strict=True):
            failures[number].replays.append(row)
            replies[number, switches] = _switches_if_right(row)
        return [replies.get(candidate) for candidate in candidates]

    # Switching everywhere follows RL, and its replay reports just the disagreements.
    shrinkings = [shrink(tuple(range(len(ids)))) for ids in fixable.token_ids]
    fixes = yield from in_rounds(shrinkings, replay)
    rows = [
        _fix_row(pair.tokenizer, failure, fix) for failure, fix in zip(failures, fixes, strict=True)
    ]
    fixed = [(problem, row) for problem, row in zip(problems, rows, strict=True) if row["size"]]
    yield from _confirm(task, fixed, confirm)
    return make_table(MINIMAL_FIXES, rows)


def _switches_if_right(replay: Row) -> Positions | None:
    if replay["correct"] is not True:
        return None
    return tuple(replay["switch_positions"].tolist()) or None


def _fix_row(tokenizer: Any, failure: _Failure, fix: Positions | None) -> Row:
    """There is no fix if a rounding tie or a failing grader kept a replay from RL's success."""
    replays = failure.replays
    fixed = next(replay for replay in replays if _switches_if_right(replay) == fix)
    return fixed | {
        "start_size": len(replays[0]["switch_positions"]),
        "size": len(fix) if fix else None,
        "minimal": fix is not None and not failure.is_cut_short,
        "positions": fixed["switch_positions"],
        "tokens_base": fixed["replaced"],
        "tokens_rl": fixed["token_ids"][fixed["switch_positions"]],
        "base_text": failure.base_text,
        "marked_text": _marked_text(tokenizer, fixed),
        "replays": len(replays),
        "ungraded": sum(pd.isna(replay["correct"]) for replay in replays),
    }


def _marked_text(tokenizer: Any, replay: Row) -> str:
    """The fixed response, with each switch written as [the base's token→RL's]."""
    ids, pieces, done = replay["token_ids"], [], 0
    for position, replaced in zip(replay["switch_positions"], replay["replaced"], strict=True):
        old, new = tokenizer.decode([replaced]), tokenizer.decode([ids[position]])
        pieces += [tokenizer.decode(ids[done:position]), f"[{old}→{new}]"]
        done = position + 1
    return "".join([*pieces, tokenizer.decode(ids[done:])])


def _confirm(task: Task, fixes: list[tuple[EncodedProblem, Row]], samples: int) -> Search[None]:
    """Give each row the base's chance of success without its fix and with it."""
    starts = []
    for problem, row in fixes:
        ids, first_switch, last_switch = row["token_ids"], row["positions"][0], row["positions"][-1]
        without_fix = [*ids[:first_switch], row["tokens_base"][0]]
        with_fix = ids[: last_switch + 1]
        for prefix in (without_fix, with_fix):
            starts += [Start(problem, prefix, Policy("base"), n, "fix") for n in range(samples)]
    finished = yield Round(task.sampled(temperature=_CONFIRMING_TEMPERATURE), starts)
    chances = finished.correct.astype(float).groupby(finished.index // samples).mean().to_numpy()
    for (_, row), both_chances in zip(fixes, chances.reshape(-1, 2), strict=True):
        row["chance_without"], row["chance_with"] = both_chances
