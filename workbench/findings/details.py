"""A small table among a step's findings. Its cells are text, and its headings give their units."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from ..core.errors import InputError
from ..stats.intervals import Estimate

NOT_MEASURED = "–"


@dataclass(frozen=True)
class Detail:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""

    def __post_init__(self) -> None:
        if any(len(row) != len(self.columns) for row in self.rows):
            raise InputError(f"Each row of '{self.title}' needs a cell for each of its columns.")
        object.__setattr__(self, "rows", [list(map(str, row)) for row in self.rows])


def percent_cell(estimate: Estimate, decimals: int = 0) -> str:
    """A share as in "82 (68 to 97)", for a column whose heading says of what it is a percentage."""
    return number_cell(Estimate(*(100 * number for number in estimate)), decimals)


def number_cell(estimate: Estimate, decimals: int) -> str:
    if pd.isna(estimate.value):
        return NOT_MEASURED
    value, low, high = (f"{number:z.{decimals}f}" for number in estimate)
    return value if pd.isna(estimate.low) else f"{value} ({low} to {high})"


def share_of_gain(estimate: Estimate) -> str:
    """As in "82% of the gain (68 to 97)". Only differences in accuracy are called points."""
    value, low, high = (f"{100 * number:z.0f}" for number in estimate)
    return f"{value}% of the gain" + ("" if pd.isna(estimate.low) else f" ({low} to {high})")
