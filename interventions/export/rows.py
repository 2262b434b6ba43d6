"""One row of `corrections`. Tables from earlier releases lack some columns, so read it here."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xxhash
from jaxtyping import Int

from ...workbench.stats.authorship import written_mask

CorrectionRow = dict[Any, Any]
"""One rollout as a row of `corrections`. Gating adds its `decisions` and their `evidence`."""


def by_reward(row: Mapping[Any, Any]) -> bool:
    """Whether it was graded under `grading.outcome: reward`."""
    return isinstance(outcome := row.get("outcome"), str) and outcome == "reward"


def reward_of(row: CorrectionRow) -> float:
    return float(row["reward" if by_reward(row) else "correct"])


def is_better(row: CorrectionRow) -> bool | None:
    """Whether it is right, or above its problem's mean reward. None if it is at that mean."""
    better = row["better" if by_reward(row) else "correct"]
    return None if pd.isna(better) else bool(better)


def standing(row: CorrectionRow) -> str:
    """`is_better` as a word."""
    words = ("better", "worse") if by_reward(row) else ("right", "wrong")
    return "average" if (better := is_better(row)) is None else words[not better]


def all_ids(row: CorrectionRow) -> Int[np.ndarray, " token"]:
    return np.concatenate([row["prompt_ids"], row["token_ids"]]).astype(np.int64)


def text_hash(rollout: CorrectionRow) -> str:
    """Under another config, a rollout's id may name another text."""
    return xxhash.xxh3_64_hexdigest(all_ids(rollout).astype("<i4").tobytes())


def written_tokens(rows: Sequence[CorrectionRow]) -> int:
    """How many tokens the model wrote, which leaves out those of tools."""
    return sum(int(written_mask(row).sum()) for row in rows)


def context_tokens(rows: Sequence[CorrectionRow]) -> int:
    return sum(len(row["token_ids"]) for row in rows) - written_tokens(rows)


def by_problem(rows: list[CorrectionRow]) -> dict[str, list[CorrectionRow]]:
    groups: dict[str, list[CorrectionRow]] = {}
    for row in rows:
        groups.setdefault(row["problem_id"], []).append(row)
    return groups
