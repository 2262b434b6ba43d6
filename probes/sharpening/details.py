"""The tables that are shown under the findings of `sharpening`."""

from typing import Any

import pandas as pd

from ...workbench.core.errors import counted
from ...workbench.findings.details import Detail, number_cell, percent_cell
from ...workbench.findings.measure import Measure, reward_digits
from ...workbench.stats.intervals import Estimate
from .result import SharpeningResult


def settings_detail(result: SharpeningResult) -> Detail:
    table, measure = result.sharpening, Measure.of(result.sharpening)
    has_choice = (table.method == "temperature").any()
    rows = [
        [
            row["setting"],
            _cell(Estimate.of(row, "accuracy", ""), measure),
            percent_cell(Estimate.of(row, "recovery")),
            _tokens_cell(row["tokens"]),
            f"{row['n']:,}",
        ]
        for row in table.to_dict("records")
        if has_choice or row["method"] != "best"
    ]
    columns = [
        "decoding",
        _level_heading(measure),
        "recovered (% of gain)",
        "tokens for one answer",
        "answers",
    ]
    notes = [_choice_note(result.best)] if has_choice else []
    sampled = table[table.method.isin(["temperature", "greedy"]) & (table.truncated > 0)]
    if len(sampled):
        counts = ", ".join(f"{row.truncated:,} ({row.setting})" for row in sampled.itertuples())
        notes.append(f"Responses that ran into the length limit: {counts}.")
    return Detail("The base alone", columns, rows, " ".join(notes))


def decodings_detail(gain_by_decoding: pd.DataFrame) -> Detail:
    measure, (sampled, greedy) = Measure.of(gain_by_decoding), gain_by_decoding.to_dict("records")
    rows = [
        [
            label,
            *(_cell(Estimate.of(row, name), measure) for name in ("base", "rl", "gain")),
            *(_tokens_cell(row[f"tokens_{role}"]) for role in ("base", "rl")),
        ]
        for label, row in ((f"temperature {sampled['temperature']:g}", sampled), ("greedy", greedy))
    ]
    level, unit = _level_heading(measure), "mean reward" if measure.is_reward else "points"
    columns = [
        "decoding",
        f"base {level}",
        f"RL {level}",
        f"gain ({unit})",
        "base tokens",
        "RL tokens",
    ]
    note = (
        f"Decoding greedily, the two write the same response to {greedy['same_text']:,} of "
        f"{counted(greedy['problems'], 'problem')}. Tokens are those of one response."
    )
    return Detail("Both models", columns, rows, note)


def _choice_note(best: dict[Any, Any]) -> str:
    names = [
        "greedy decoding" if t == "0" else f"temperature {t}" for t in best["chosen"].split(", ")
    ]
    choice = f"The halves chose {' and '.join(names)}" if names[1:] else f"Both chose {names[0]}"
    return (
        "The best temperature is chosen on each half of the problems and measured on the other, "
        f"and its intervals allow for that choice. {choice}."
    )


def _level_heading(measure: Measure) -> str:
    return "mean reward" if measure.is_reward else "accuracy (%)"


def _cell(estimate: Estimate, measure: Measure) -> str:
    if measure.is_reward:
        return number_cell(estimate, reward_digits(*estimate))
    return percent_cell(estimate, 1)


def _tokens_cell(tokens: float) -> str:
    return number_cell(Estimate(tokens, float("nan"), float("nan")), 0)
