"""Charts as plain values. An analysis describes them, a run stores them, and the app draws them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import pandas as pd


@dataclass(frozen=True)
class Series:
    name: str
    x: list[Any]
    y: Sequence[float]
    low: list[float] | None = None
    high: list[float] | None = None
    colour: str | None = None
    """Series with the same word here share a colour. `base` and `rl` have theirs everywhere."""
    is_control: bool = False

    @classmethod
    def of(
        cls, name: str, rows: pd.DataFrame, x: str, y: str, interval: str | None = "", **style: Any
    ) -> "Series":
        """From columns. The interval's are `low` and `high`, after the prefix `interval`."""
        low, high = (
            None if interval is None else rows[interval + end].tolist() for end in ("low", "high")
        )
        return cls(name, rows[x].tolist(), rows[y].tolist(), low, high, **style)


@dataclass(frozen=True)
class Chart:
    title: str
    kind: Literal["line", "bar", "histogram"]
    """A histogram counts its series' `x`."""
    x_title: str
    y_title: str
    series: Sequence[Series]
    percent: Literal["", "x", "y", "xy"] = ""
    """The axes that show shares."""
    levels: dict[str, float] = field(default_factory=dict)
    """Named horizontal lines."""
    log_x: bool = False
    note: str = ""
