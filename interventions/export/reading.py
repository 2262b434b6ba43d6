"""An exported file, read back as gated rollouts. Its columns tell its format."""

import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ...workbench.core import dependencies
from ...workbench.core.errors import InputError
from ...workbench.data.readers.in_memory import dataset_rows
from ...workbench.data.readers.row import Row, is_empty, unpacked
from ...workbench.data.readers.rows import read_rows
from ...workbench.engine.tree import shared_length
from .formats import NOT_TRAINED, Format
from .rows import CorrectionRow

_TELLING_COLUMN: dict[Format, str] = {
    "reasonmaxxer": "decision_positions",
    "sft": "labels",
    "dpo": "rejected",
    "kto": "completion",
    "decisions": "token_base",
    "verl": "reward_model",
}
_NOT_FOR_TRAINING = {
    "decisions": "which is for reading, and has no whole responses",
    "verl": "which has no responses, and can stand as `problems`",
}
_PRINTED_ARRAY = re.compile(r"\[\s*-?\d+\s+-?\d")
_EXPORT_AGAIN = "Export as reasonmaxxer, sft, dpo or kto."


class ExportedFile(NamedTuple):
    format: Format
    rollouts: list[CorrectionRow]
    """In all formats but reasonmaxxer, `prompt_ids` runs up to the first decision."""


def read_export(path: Path, tokenizer: Any) -> ExportedFile:
    rollouts: list[CorrectionRow] = []
    first_format, reader = None, _RolloutReader(tokenizer)
    for row in _rows(path):
        format = _format_of(row)
        if format != (first_format := first_format or format):
            raise InputError(
                f"{row.place} is in the format {format}, and the rows before it in {first_format}. "
                "Give a file of one format."
            )
        rollouts += getattr(reader, format)(row)
    if first_format is None:
        raise InputError(f"{path} is empty. Give a file that `export` wrote.")
    return ExportedFile(first_format, rollouts)


def count_problems(path: Path) -> int:
    return len({str(row.fields.get("problem_id", row.place)) for row in _rows(path)})


def is_trainable(format: Format) -> bool:
    return format not in _NOT_FOR_TRAINING


def require_trainable(format: str, subject: str) -> None:
    if reason := _NOT_FOR_TRAINING.get(format):
        raise InputError(f"{subject} is in the format {format}, {reason}. {_EXPORT_AGAIN}")


def _rows(path: Path) -> Iterator[Row]:
    dependencies.on_path(path)
    if (path / "state.json").is_file():
        return dataset_rows(str(path), None, None, None)
    if path.is_dir():
        raise InputError(f"{path} is no `datasets` folder. Name the exported file in it.")
    if path.suffix == ".md":
        raise InputError(f"{path} is a dataset's card. Name the file beside it.")
    return read_rows(path, lambda names: not names.isdisjoint(_TELLING_COLUMN.values()))


def _format_of(row: Row) -> Format:
    format = next((name for name, column in _TELLING_COLUMN.items() if column in row.fields), None)
    if format is None:
        raise InputError(
            f"{row.place} is no row of an export: its fields are {row.names}. {_EXPORT_AGAIN}"
        )
    require_trainable(format, row.place)
    return format


class _RolloutReader:
    """Each format is the method of its name."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer, self._vocabulary = tokenizer, len(tokenizer)

    def reasonmaxxer(self, row: Row) -> Iterator[CorrectionRow]:
        ids = self._ids(row)
        start = _whole_number(row, "prompt_length")
        positions = _whole_numbers(row, "decision_positions")
        if not 0 < start <= len(ids) or any(not start <= p + 1 < len(ids) for p in positions):
            raise _damaged(row, "`decision_positions` or `prompt_length` is outside the response")
        advantage = _field(row, "advantage", _finite, "a number")
        decisions = [position + 1 - start for position in positions]
        rollout = _rollout(row, ids, start, decisions, advantage)
        # Trimming can leave a right rollout with an advantage of 0, so the sign does not say.
        if side := next((name for name in ("better", "correct") if name in row.fields), None):
            rollout["better"] = None if is_empty(row.fields[side]) else _flag(row, side)
        if row.find(["gen_index"]):
            rollout["sample_index"] = _whole_number(row, "gen_index")
        if row.find(["response_mask"]):
            mask = _whole_numbers(row, "response_mask")
            if len(mask) != len(ids) - start or not all(mask[at] for at in decisions):
                raise _damaged(row, "`response_mask` does not fit the response and its decisions")
            rollout["context_positions"] = [at for at, written in enumerate(mask) if not written]
        yield rollout

    def sft(self, row: Row) -> Iterator[CorrectionRow]:
        ids, labels = self._ids(row), _whole_numbers(row, "labels")
        trained = [at for at, label in enumerate(labels) if label != NOT_TRAINED]
        if len(labels) != len(ids) or any(labels[at] != ids[at] for at in trained):
            raise _damaged(row, f"each of `labels` should be its token's id, or {NOT_TRAINED}")
        trained = [at for at in trained if at]  # Nothing predicts the first token.
        start = trained[0] if trained else len(ids)
        yield _rollout(row, ids, start, [at - start for at in trained], 1)

    def dpo(self, row: Row) -> Iterator[CorrectionRow]:
        yield self._continuation(row, "chosen", 1)
        yield self._continuation(row, "rejected", -1)

    def kto(self, row: Row) -> Iterator[CorrectionRow]:
        yield self._continuation(row, "completion", 1 if _flag(row, "label") else -1)

    def _continuation(self, row: Row, column: str, advantage: int) -> CorrectionRow:
        """Text marks no single tokens, so all of the continuation counts, as it does in TRL."""
        prompt, ending = (_field(row, name, _text, "text") for name in ("prompt", column))
        ids = self._tokenizer.encode(prompt + ending)
        start = max(1, shared_length(self._tokenizer.encode(prompt), ids))
        return _rollout(row, ids, start, list(range(len(ids) - start)), advantage)

    def _ids(self, row: Row) -> list[int]:
        ids = _whole_numbers(row, "input_ids")
        if len(ids) < 2:
            raise _damaged(row, "`input_ids` holds no response")
        if min(ids) < 0 or max(ids) >= self._vocabulary:
            raise InputError(
                f"{row.place} has token ids that the base's {self._vocabulary:,} do not include. "
                "Set `pair.base` to the model that the file's card names."
            )
        return ids


def _rollout(
    row: Row, ids: list[int], start: int, decisions: list[int], advantage: float
) -> CorrectionRow:
    return {
        "problem_id": str(row.fields["problem_id"]) if row.find(["problem_id"]) else "",
        "sample_index": 0,
        "prompt_ids": ids[:start],
        "token_ids": ids[start:],
        "decisions": sorted(set(decisions)),
        "advantage": advantage,
        "outcome": "reward",  # So that `is_better` reads `better`.
        "better": advantage > 0 if advantage else None,
        "context_positions": None,
    }


def _field(row: Row, name: str, read: Callable[[Any], Any], kind: str) -> Any:
    if name not in row.fields:
        raise _damaged(row, f"`{name}` is missing")
    try:
        return read(row.fields[name])
    except (TypeError, ValueError, KeyError, OverflowError) as error:
        raise _damaged(row, f"`{name}` should be {kind}") from error


def _whole_number(row: Row, name: str) -> int:
    return _field(row, name, _whole, "a whole number")


def _whole_numbers(row: Row, name: str) -> list[int]:
    def read(values: Any) -> list[int]:
        if not isinstance(values := unpacked(values), list):
            raise TypeError
        return [value if type(value) is int else _whole(value) for value in values]

    given = row.fields.get(name)
    if isinstance(given, dict):
        raise InputError(
            f"In {row.place}, `{name}` holds a whole column, as pandas' `to_json` writes by "
            'default. Save the file with `orient="records", lines=True`.'
        )
    if isinstance(given, str) and _PRINTED_ARRAY.match(given):
        raise InputError(
            f"In {row.place}, `{name}` is an array as NumPy prints it, which leaves out the middle "
            "of a long one. Save the file as JSONL or Parquet."
        )
    return _field(row, name, read, "a list of whole numbers")


def _flag(row: Row, name: str) -> bool:
    spellings = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}
    return _field(row, name, lambda value: spellings[str(value).strip().lower()], "true or false")


def _finite(value: Any) -> float:
    if not math.isfinite(number := float(value)):
        raise ValueError
    return number


def _whole(value: Any) -> int:
    if not (number := _finite(value)).is_integer():
        raise ValueError
    return int(number)


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise TypeError
    return value


def _damaged(row: Row, fault: str) -> InputError:
    return InputError(f"In {row.place}, {fault}. Mend that row, or export the file again.")
