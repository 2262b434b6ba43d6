"""A cross-sampling step's arms, and finding its responses by outcome and by problem."""

from collections import Counter
from functools import lru_cache

import numpy as np
import pandas as pd

from ...interventions.cross_sample.result import CROSS_SAMPLING
from ...interventions.cross_sample.sweep import ArmRows, leading_arm, rows_by_arm, where
from ...workbench.models.spec import other_role
from ...workbench.storage.run import Run
from .switches import primary_of, triples

ANY = "any"
# Each response has one of these, besides the first.
_TURNS = {
    ANY: "Any",
    "better": "Mixed beats {primary}",
    "worse": "Mixed does worse than {primary}",
    "unmoved": "The models differ, and mixed stays with {primary}",
    "alike": "All three do alike",
    "ungraded": "One is ungraded",
}


@lru_cache(maxsize=8)
def arms_of(run: Run, step_id: str) -> dict[str, ArmRows]:
    """By the name of the gated policy. The arm that the findings speak of comes first."""
    arms = rows_by_arm(run.table(CROSS_SAMPLING, step=step_id))
    by_policy: dict[str, ArmRows] = {}
    for arm in (leading_arm(arms), *arms):
        by_policy.setdefault(arm.gated["policy"], arm)
    return by_policy


def arm_names(arms: dict[str, ArmRows]) -> dict[str, str]:
    """No two are alike, although words round a threshold."""
    names = {policy: where(arm.gated) for policy, arm in arms.items()}
    counts = Counter(names.values())
    return {policy: name if counts[name] == 1 else policy for policy, name in names.items()}


@lru_cache(maxsize=8)
def responses_of(run: Run, step_id: str, policy: str) -> pd.DataFrame:
    """`triples` by "PROBLEM/SAMPLE", with each one's `question` and its `turn`."""
    rows, role = triples(run, step_id, policy), primary_of(policy)
    mixed, primary, donor = rows.mixed, rows[role], rows[other_role(role)]
    turns = {
        "ungraded": mixed.isna() | primary.isna() | donor.isna(),
        "better": mixed > primary,
        "worse": mixed < primary,
        "unmoved": primary != donor,
    }
    problems = run.table("problems", step=step_id, columns=["problem_id", "question"])
    return rows.assign(
        question=rows.problem_id.map(problems.set_index("problem_id").question),
        turn=np.select(list(turns.values()), list(turns), "alike"),
    ).set_index(rows.problem_id + "/" + rows.sample_index.astype(str))


def turn_names(rows: pd.DataFrame, policy: str) -> dict[str, str]:
    """The outcomes by which `matching` filters, each with how many of these rows have it."""
    counts = {ANY: len(rows), **rows.turn.value_counts().to_dict()}
    primary = {"base": "the base", "rl": "RL"}[primary_of(policy)]
    return {
        turn: f"{name.format(primary=primary)} ({counts.get(turn, 0):,})"
        for turn, name in _TURNS.items()
    }


def asking(rows: pd.DataFrame, text: str) -> pd.DataFrame:
    """The rows of the problem or response with this id, or else with this in their question."""
    is_named = (rows.problem_id == text) | (rows.index == text)
    return rows[
        is_named if is_named.any() else rows.question.str.contains(text, case=False, regex=False)
    ]


def matching(rows: pd.DataFrame, turn: str) -> pd.DataFrame:
    return rows if turn == ANY else rows[rows.turn == turn]
