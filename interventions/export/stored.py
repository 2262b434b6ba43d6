"""What a dataset takes from a run's tables: its problems, and the responses that edits add."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import pandas as pd

from ...workbench.core.errors import InputError
from ...workbench.data.problem import Problem
from ...workbench.data.readers.rollout_reader import MARK
from ...workbench.data.reserved import without_reserved
from ...workbench.stats.authorship import written_mask
from ...workbench.storage.run import Run
from ...workbench.storage.tables import make_table
from .curation import Curation, Edits, RolloutEdit, better_rollouts, correction_row
from .rows import CorrectionRow, by_reward, text_hash
from .tables import PROBLEM_COLUMNS


def curation_of(
    run: Run,
    edits: Edits,
    corrections: pd.DataFrame,
    problems: Iterable[Problem],
    may_add: Callable[[str, Problem], bool],
) -> Curation:
    """The edits whose rollouts are in `corrections`, or can be added from a profile of the run.

    `problems` are those of `corrections`. `may_add` is given a rollout's id and its problem.
    """
    unmatched, applied = dict(edits), {}
    named = corrections[corrections.rollout_id.isin([rollout_id for rollout_id, _ in edits])]
    for row in named.to_dict("records"):
        if edit := unmatched.pop((row["rollout_id"], text_hash(row)), None):
            applied[row["rollout_id"]] = _checked(edit, row)
    exported = {problem.id: problem for problem in problems}
    known, added, reserved = dict(exported), [], 0
    for step_id, rollout, problem, tokens in _profiled(run, dict(unmatched)):
        edit = unmatched.pop((rollout["rollout_id"], text_hash(rollout)))
        if not may_add(rollout["rollout_id"], problem):
            reserved += 1
            continue
        if known.setdefault(problem.id, problem).question != problem.question:  # Another file's id.
            problem = replace(problem, id=f"{step_id}/{problem.id}")
            known[problem.id] = problem
        row = correction_row(
            rollout, tokens, has_rl_scores(corrections), would_raise(run, step_id, rollout)
        )
        added.append(row | {"problem_id": problem.id})
        applied[rollout["rollout_id"]] = _checked(edit, rollout)
    added_problems = {name: problem for name, problem in known.items() if name not in exported}
    return Curation(applied, added, added_problems, unmatched, reserved)


def has_rl_scores(corrections: pd.DataFrame) -> bool:
    """Whether it can be gated on measures that compare the two models, as a profile's rows can."""
    return corrections.empty or corrections.js.iloc[0] is not None


def unreserved(
    reserved: Sequence[Problem], drop_near_repeats: bool, rollout_id: str, problem: Problem
) -> bool:
    """Whether a profiled response may go into training data."""
    is_prompt = rollout_id.startswith(MARK)
    return bool(without_reserved([problem], reserved, is_prompt, drop_near_repeats))


def would_raise(run: Run, step_id: str, rollout: CorrectionRow) -> bool:
    """Whether a rollout that is added from this step's profile counts as right, or as better."""
    if by_reward(rollout) and pd.notna(rollout["reward"]):
        return rollout["rollout_id"] in _better_in(run, step_id)
    return bool(pd.isna(rollout["correct"]) or rollout["correct"])


def stored_problems(run: Run, step_id: str) -> dict[str, Problem]:
    """Their `messages` are chats as the model saw them, with the template already filled."""
    rows = run.table("problems", step=step_id).astype(object).to_dict("records")
    return {
        row["problem_id"]: Problem(
            row["problem_id"],
            row["question"],
            row["answer"] if pd.notna(row["answer"]) else None,
            messages=_json_list(row.get("messages")),
            options=_json_list(row.get("options")),
        )
        for row in rows
    }


def problem_columns(problems: Iterable[Problem]) -> pd.DataFrame:
    rows = [
        {
            "problem_id": problem.id,
            "row": json.dumps(dict(problem.row), default=str),
            "tools": json.dumps(list(problem.tools)),
        }
        for problem in problems
    ]
    return make_table(PROBLEM_COLUMNS, rows)


def with_columns(problems: dict[str, Problem], columns: pd.DataFrame) -> dict[str, Problem]:
    """`columns` is what `problem_columns` made of some of them."""
    return problems | {
        name: replace(problems[name], row=json.loads(row), tools=json.loads(tools))
        for name, row, tools in zip(columns.problem_id, columns.row, columns.tools, strict=True)
    }


def _profiled(run: Run, edits: Edits) -> Iterator[tuple[str, CorrectionRow, Problem, pd.DataFrame]]:
    """Each rollout that an edit takes from a step, after its id; its problem; and its `tokens`."""
    for entry in run.record["steps"]:
        step_id = entry["id"]
        wanted = {key for key, edit in edits.items() if edit.profile == step_id}
        if not wanted or "tokens" not in entry["tables"]:
            continue
        where = {"rollout_id": {rollout_id for rollout_id, _ in wanted}}
        rollouts, tokens = (
            run.table(name, step=step_id, where=where) for name in ("rollouts", "tokens")
        )
        problems = stored_problems(run, step_id)
        for rollout in rollouts.to_dict("records"):
            if (rollout["rollout_id"], text_hash(rollout)) in wanted:
                profile = tokens[tokens.rollout_id == rollout["rollout_id"]]
                yield step_id, rollout, problems[rollout["problem_id"]], profile


def _checked(edit: RolloutEdit, rollout: CorrectionRow) -> RolloutEdit:
    is_written = written_mask(rollout)
    for position in (*edit.added, *edit.removed):
        if position >= len(is_written) or not is_written[position]:
            raise InputError(
                f"The edit of '{rollout['rollout_id']}' names token {position:,}, which the model "
                "did not write. Remove that position from the edit."
            )
    return edit


@lru_cache(maxsize=4)
def _better_in(run: Run, step_id: str) -> set[str]:
    columns = ["rollout_id", "problem_id", "reward"]
    return better_rollouts(run.table("rollouts", step=step_id, columns=columns))


def _json_list(cell: Any) -> list[Any]:
    return json.loads(cell) if isinstance(cell, str) else []
