"""A step's tables of results: its highlights, its details, and the small tables that it stored."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...workbench.findings.details import NOT_MEASURED
from ...workbench.storage.record import StepRecord
from ...workbench.storage.run import Run
from ...workbench.storage.tables import SHARED_TABLES
from ..views.overview import figure_text

MOST_PRINTED_ROWS, MOST_ROWS = 150, 20_000
_RAW = SHARED_TABLES - {"noise_floor", "thresholds", "server_checks"} | {
    *("behaviour_centres", "steering_means", "steering_states", "steering_lenses"),
    *("steering_readings", "substitutions"),
}
_ITEM_KEYS = {"rollout_id", "problem_id", "token_id"}
_NUMBER = r"[+-]?\d[\d,]*(?:\.\d+)?"
_ESTIMATE = re.compile(rf"({_NUMBER})(?: \(({_NUMBER}) to ({_NUMBER})\))?")
_INTERVALS = "Brackets hold 95% intervals"


@dataclass(frozen=True)
class Table:
    title: str
    cells: pd.DataFrame | None
    """As text, for print. None if there are too many rows."""
    numbers: pd.DataFrame
    """For CSV, with the ends of an interval in columns of their own."""
    notes: tuple[str, ...] = ()


def highlight_table(entry: StepRecord) -> Iterator[Table]:
    shown = [each for each in entry["highlights"] if each["figure"]["value"] is not None]
    if shown:
        cells = pd.DataFrame(
            [(each["label"], " ".join(figure_text(each)).strip(), each["note"]) for each in shown],
            columns=["measure", "value", "note"],
        )
        numbers = pd.DataFrame(
            {"measure": each["label"], **each["figure"], "note": each["note"]} for each in shown
        )
        yield Table("Headline numbers", cells, numbers, (_INTERVALS,))


def detail_table(detail: dict[str, Any]) -> Table:
    cells = pd.DataFrame(detail["rows"], columns=detail["columns"], dtype=object)
    columns = [part for _, column in cells.items() for part in _as_numbers(column)]
    notes = detail["note"], _INTERVALS * (len(columns) > len(cells.columns))
    return Table(detail["title"], cells, pd.concat(columns, axis=1) if columns else cells, notes)


def _as_numbers(column: pd.Series) -> list[pd.Series]:
    """Cells such as "82 (68 to 97)" as three columns. A label such as "20.10" stays text."""
    measured = column[column != NOT_MEASURED]
    matches = [_ESTIMATE.fullmatch(cell) for cell in measured]
    parts = [match.groups() for match in matches if match]
    has_intervals = any(low for _, low, _ in parts)
    if len(parts) < len(matches) or not (has_intervals or any(v[0] in "+-" for v, *_ in parts)):
        return [column]
    names = [f"{column.name}{end}" for end in ("", " low", " high")]
    numbers = [[float(part.replace(",", "")) if part else np.nan for part in row] for row in parts]
    frame = pd.DataFrame(numbers, measured.index, names).reindex(column.index)
    return [frame[name] for name in names[: 3 if has_intervals else 1]]


def stored_table(run: Run, step_id: str, name: str) -> Table | None:
    """None for raw data: a row for each token, response or problem, and no interval."""
    if name in _RAW:
        return None
    count = 0
    for batch in run.scan(name, step=step_id):
        count, columns = count + len(batch), batch.schema.names
        if count > MOST_ROWS or (_ITEM_KEYS.intersection(columns) and not intervals(columns)):
            return None
    rows = run.table(name, step=step_id).drop(columns="step")
    if {"source", "fingerprint"} <= {*rows.columns}:  # A local path would give its author away.
        rows = rows.drop(columns=["source", "fingerprint"])
    if not 0 < len(rows) <= MOST_PRINTED_ROWS:
        return Table(name, None, rows)
    cells = _cells(rows)
    notes = [_INTERVALS * bool(intervals(list(rows.columns))), "Shares are fractions of 1"]
    if len(cells) == 1:
        cells = pd.DataFrame({"column": cells.columns, "value": cells.iloc[0].to_numpy()})
    elif 0 < len(alike := cells.columns[cells.nunique() == 1]) < len(cells.columns):
        stated = (f"{column} is {cells[column].iloc[0]}" for column in alike)
        notes.append(f"In every row, {'; '.join(stated)}")
        cells = cells.drop(columns=alike)
    if lists := [column for column in rows.columns if _holds_arrays(rows[column])]:
        notes.append(f"Only the CSV file has {', '.join(lists)}")
    return Table(name, cells, rows, tuple(notes))


def intervals(columns: list[str]) -> dict[str, tuple[str, str]]:
    """By column, those with its interval. Bare `low` and `high` follow the column they are of."""
    ends = {
        name: (f"{name}_low", f"{name}_high")
        for name in columns
        if {f"{name}_low", f"{name}_high"} <= {*columns}
    }
    if {"low", "high"} <= {*columns} and (at := columns.index("low")):
        is_of_accuracy = "accuracy" in columns and "accuracy" not in ends
        ends.setdefault("accuracy" if is_of_accuracy else columns[at - 1], ("low", "high"))
    return ends


def _cells(rows: pd.DataFrame) -> pd.DataFrame:
    is_number = pd.api.types.is_any_real_numeric_dtype
    ends = {
        name: pair
        for name, pair in intervals(list(rows.columns)).items()
        if all(is_number(rows[column]) for column in (name, *pair))
    }
    cells = {}
    for name in rows.columns.drop([end for pair in ends.values() for end in pair]):
        if _holds_arrays(rows[name]) or not any(map(_text_cell, rows[name].dropna())):
            continue
        if is_number(rows[name]):
            estimates = rows[[name, *ends.get(name, ())]].astype(float).to_numpy()
            cells[name.replace("_", " ")] = _number_cells(estimates)
        else:
            cells[name.replace("_", " ")] = [_text_cell(value) for value in rows[name]]
    return pd.DataFrame(cells)


def _number_cells(estimates: np.ndarray) -> list[str]:
    """A row has a value, and perhaps its interval. A column's cells share their decimals."""
    finite = estimates[np.isfinite(estimates)]
    # A setting such as the 99.99th percentile must not be rounded.
    exact = (digits for digits in range(5) if (finite.round(digits) == finite).all())
    magnitude = math.floor(math.log10(np.abs(finite).max(initial=0) or 1))
    decimals = next(exact, min(5, max(0, 2 - magnitude, 3 * (magnitude < 1))))

    def text(number: float) -> str:
        is_lost = number != 0 and round(number, decimals) == 0
        return f"{number:.1e}" if is_lost else f"{number:.{decimals}f}"

    return [
        NOT_MEASURED
        if np.isnan(value)
        else text(value) + (f" ({text(ends[0])} to {text(ends[1])})" if _known(ends) else "")
        for value, *ends in estimates
    ]


def _known(ends: list[float]) -> bool:
    return bool(ends) and not np.isnan(ends).any()


def _text_cell(value: Any) -> str:
    if isinstance(value, np.ndarray | list):
        return ", ".join(map(str, value))
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    return NOT_MEASURED if pd.isna(value) else str(value)


def _holds_arrays(column: pd.Series) -> bool:
    return any(isinstance(cell, np.ndarray) and cell.dtype.kind in "fiub" for cell in column)
