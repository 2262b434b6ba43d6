"""Grading responses: from the table `responses` to the table `rollouts`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from ..core.errors import InputError
from ..core.thinking import opening_in
from ..data.task import Task
from ..grading.grader import grader_for
from ..stats.authorship import written_mask
from ..storage.tables import make_table
from .attempts import attempts_of
from .spans import end_of, opened_turns

if TYPE_CHECKING:
    from ..pair.model_pair import ModelPair

_LATER_LISTS = ("context_positions", "primary_draws")


def grade_responses(
    pair: "ModelPair", task: Task, responses: pd.DataFrame, table: str = "rollouts"
) -> pd.DataFrame:
    grading, rows = task.grading, responses.to_dict("records")
    grader = grader_for(grading)
    if grading.functions:
        verdicts = grader.reward(attempts_of(pair.tokenizer, task, rows, grader.reads_rows))
    else:
        problems, verdicts = {problem.id: problem for problem in task.problems}, []
        for row in rows:
            problem, truncated = problems[row["problem_id"]], row["finish"] == "length"
            text = _last_turn(pair.tokenizer, row)
            verdicts.append(
                grader.grade(text, problem.answer, problem.question, truncated, problem.options)
            )
    for row, verdict in zip(rows, verdicts, strict=True):
        unreadable = None if grading.functions else verdict.answer is None
        row |= verdict._asdict() | {"outcome": grading.outcome, "unreadable": unreadable}
        # Where shards of two releases were joined, pandas put NaN for a list that one lacks.
        row |= {key: None for key in _LATER_LISTS if isinstance(row.get(key), float)}
    return make_table(table, rows)


def _last_turn(tokenizer: Any, response: dict[Any, Any]) -> str:
    """What the built-in grader reads. A tool's output may hold the answer, and must not count."""
    is_cut = response["finish"] == "length"
    if written_mask(response).all():
        # Some chat templates open the thinking, so a response cut off in it has no mark.
        opening = opening_in(end_of(tokenizer, response["prompt_ids"])) if is_cut else ""
        return opening + response["text"]
    ids, turns = response["token_ids"], opened_turns(tokenizer, response)
    # A masked newline before the end token does not make that token a turn.
    while turns[1:] and _is_blank(tokenizer, ids[turns[-2].positions.stop :]):
        turns.pop()
    last = turns[-1]
    return last.opening * (is_cut or last.is_carried) + tokenizer.decode(ids[last.positions])


def _is_blank(tokenizer: Any, ids: Sequence[int]) -> bool:
    return not tokenizer.decode(ids, skip_special_tokens=True).strip()


def require_verdicts(rollouts: pd.DataFrame) -> pd.DataFrame:
    if rollouts.grade_error.notna().all():
        raise InputError(
            f"The grader failed on every response ({rollouts.grade_error.iloc[0]}). A reward "
            "function must return a number in time: mend it, or raise `grading.timeout`."
        )
    return rollouts
