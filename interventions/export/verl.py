"""Problems as verl reads them: the whole chat, and what a reward needs to grade a response."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from ...workbench.core.errors import InputError
from ...workbench.data.problem import ONLY_IDS, Problem
from .containers import DatasetRow, as_column
from .origin import DatasetOrigin


class VerlRows(NamedTuple):
    rows: list[DatasetRow]
    as_json: list[str]
    """The fields that are JSON text, because no one Parquet type holds all their values."""


def verl_rows(problem_ids: list[str], origin: DatasetOrigin) -> VerlRows:
    if origin.messages_for is None or not set(problem_ids) <= origin.problems.keys():
        raise InputError("The format verl needs the problems. Pass their `task=`.")
    rows: list[DatasetRow] = []
    for index, problem in enumerate(origin.problems[problem_id] for problem_id in problem_ids):
        if problem.stem.endswith(ONLY_IDS):
            raise InputError(
                f"The format verl needs each prompt as text, and the file has only token ids for "
                f"problem {problem.id}. Add its prompts to the file, or use the format sft."
            )
        # Only a user's reward reads the problem's own columns.
        source = problem.row if origin.reward else {}
        row: DatasetRow = {
            "data_source": source.get("data_source", "forkpoint"),
            "prompt": origin.messages_for(problem),
            "ability": source.get("ability", "math"),
            "reward_model": {"style": "rule", "ground_truth": _ground_truth(problem, source)},
            "extra_info": _extra_info(problem, source, index),
        }
        if not origin.reward:  # An answer that only hands back the question's sum is wrong.
            row["extra_info"]["question"] = problem.question
        if tools := (origin.prompt and origin.prompt.tools) or problem.tools:
            row["tools"] = json.dumps(list(tools))
        rows.append(row)
    _give_same_keys(rows)
    as_json = []
    for group in ("reward_model", "extra_info"):
        as_json += [f"{group}.{key}" for key in _make_storable([row[group] for row in rows])]
    return VerlRows(rows, as_json)


def _ground_truth(problem: Problem, source: Mapping[str, Any]) -> Any:
    """As it was typed, if the problem came from a file of verl's."""
    reward_model = source.get("reward_model")
    if isinstance(reward_model, Mapping) and "ground_truth" in reward_model:
        return reward_model["ground_truth"]
    return problem.answer or ""


def _extra_info(problem: Problem, source: Mapping[str, Any], index: int) -> dict[str, Any]:
    info: dict[str, Any] = {"split": "train", "index": index, "problem_id": problem.id}
    if problem.options:
        info["options"] = list(problem.options)
    columns = source.get("extra_info")
    return info | dict(columns if isinstance(columns, Mapping) else source)


def _give_same_keys(records: list[dict[str, Any]]) -> None:
    keys = dict.fromkeys(key for record in records for key in record)
    for record in records:
        record |= keys | record


def _make_storable(records: list[dict[str, Any]]) -> list[str]:
    """Turns each field that Parquet cannot hold into JSON text, and returns their names."""
    _give_same_keys(records)
    unstorable = [key for key in records[0] if as_column([r[key] for r in records]) is None]
    for record in records:
        record |= {key: json.dumps(record[key], default=str) for key in unstorable}
    return unstorable
