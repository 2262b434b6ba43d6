"""The result of `steering` in small tables."""

from typing import Any

import pandas as pd

from ...workbench.core.errors import counted
from ...workbench.findings.details import NOT_MEASURED, Detail, number_cell, percent_cell
from ...workbench.findings.measure import reward_digits
from ...workbench.findings.sentences import few_problems
from ...workbench.stats.intervals import Estimate
from .result import METHOD_NAMES, SteeringResult, band_name

_TOKENS_NAMED = 5
_LAYERS_SHOWN = 5


def named_tokens(tokens: pd.DataFrame) -> str:
    return ", ".join(map(repr, tokens.token.head(_TOKENS_NAMED)))


def by_policy(result: SteeringResult) -> Detail:
    rows, is_reward = result.steering.to_dict("records"), result.measure.is_reward

    def cells(name: str, row: dict[Any, Any], prefix: str = "") -> list[str]:
        level = Estimate.of(row, f"{prefix}accuracy")
        shares = [
            percent_cell(Estimate.of(row, metric)) if metric in row and not prefix else NOT_MEASURED
            for metric in ("recovery", "kl_removed")
        ]
        score = number_cell(level, reward_digits(*level)) if is_reward else percent_cell(level, 1)
        return [name, score, *shares]

    table = [cells("the base", rows[0], "base_")]
    for row in rows:
        name = "random, of those norms" if row["control"] else METHOD_NAMES[row["method"]]
        table.append(cells(f"+ {name}", row))
    for band in result.steering_bands.to_dict("records"):
        table.append(cells(f"+ {METHOD_NAMES[band['method']]}, without {band_name(band)}", band))
    table.append(cells("RL", rows[0], "rl_"))
    score = "mean reward" if is_reward else "accuracy (%)"
    columns = ["policy", score, "recovered (% of RL's gain)", "removed (% of the base's KL)"]
    note = f"{counted(rows[0]['n'], 'response')} to {counted(rows[0]['problems'], 'problem')} each."
    return Detail("The base with vectors added", columns, table, note)


def by_layer(result: SteeringResult) -> Detail:
    layers = result.steering_layers.sort_values("kl_removed", ascending=False, kind="stable")
    table = [
        [
            str(row["layer"]),
            percent_cell(Estimate.of(row, "kl_removed")),
            percent_cell(Estimate.of(row, "kl_restored"), 1),
            f"{100 * row['relative_norm']:.1f}",
            named_tokens(result.moved_tokens("promoted", row["layer"])) or NOT_MEASURED,
        ]
        for row in layers.head(_LAYERS_SHOWN).to_dict("records")
    ]
    columns = [
        "layer",
        "removed alone (% of the base's KL)",
        "back without it (% of that KL)",
        "norm (% of the activation's)",
        "promotes",
    ]
    count = int(layers.problems.iloc[0])
    note = f"Along RL's responses to {counted(count, 'problem')}, which `responses` sets."
    return Detail("The layers whose vectors do most", columns, table, note + few_problems(count))
