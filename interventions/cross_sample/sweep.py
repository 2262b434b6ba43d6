"""The curve read as arms: each with its controls and its name, and the one that speaks for all."""

import math
from typing import Any, NamedTuple

import pandas as pd

from ...workbench.core.errors import counted
from ...workbench.engine.gate import Gate
from ...workbench.storage.tables import SCHEMAS
from .arms import RANDOM_TOKEN
from .result import CROSS_SAMPLING, TARGET, with_moved

Row = dict[Any, Any]
"""A row of the curve, with `moved`."""

_ARM_COLUMNS = ("gate", "threshold", "percentile", "up_to", "budget", "gated_policy")
CONTROL_LABELS = {
    "replacements": "As many replacements at random",
    "positions": "As many switches at random",
    "tokens": f"A random top-{RANDOM_TOKEN.count} token there",
}


class ArmRows(NamedTuple):
    gated: Row
    controls: list[Row]


def rows_by_arm(curve: pd.DataFrame) -> list[ArmRows]:
    def arm_of(row: Row) -> list[str]:
        # As text, because a missing value does not equal itself.
        return [str(row[column]) for column in _ARM_COLUMNS]

    # The curve of an earlier release has fewer columns.
    curve = with_moved(curve.reindex(columns=SCHEMAS[CROSS_SAMPLING].names))
    controls = curve[curve.control].to_dict("records")
    return [
        ArmRows(gated, [control for control in controls if arm_of(control) == arm_of(gated)])
        for gated in curve[~curve.control].to_dict("records")
    ]


def leading_arm(arms: list[ArmRows]) -> ArmRows:
    """The cheapest arm that reaches the target, or else the one that moves most of the gain.

    With no gain to move, it is the one that switches most. An arm that replaced nothing is the
    primary model itself, so it leads only if all are like it.
    """
    if reached := [arm for arm in arms if round(arm.gated["moved"], 9) >= TARGET]:
        return min(reached, key=lambda arm: arm.gated["switched_share"])

    def merit(arm: ArmRows) -> tuple[bool, float, float]:
        gated = arm.gated
        moved: float = -math.inf if pd.isna(gated["moved"]) else gated["moved"]
        return gated["changed_share"] > 0, moved, gated["switched_share"]

    return max(arms, key=merit)


def where(row: Row) -> str:
    """Where an arm switches, as in "where JS > 0.1, at most 2 times"."""
    if not pd.isna(row["rule"]):
        text = row["rule"]
    elif row["gate"] == "disagree":
        text = Gate(disagree=True).describe()
        if row["greedy"] and pd.isna(row["budget"]):
            text += " (the oracle)"
    else:
        up_to: Any = None if pd.isna(row["up_to"]) else row["up_to"]
        text = Gate.model_construct(**{row["gate"]: row["threshold"]}, up_to=up_to).describe()
    if not pd.isna(row["percentile"]):
        text += f" (p{row['percentile']:g})"
    if not pd.isna(row["budget"]):
        text += f", at most {counted(row['budget'], 'time')}"
    return text
