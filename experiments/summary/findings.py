"""The summary in words, as a table of text, and on shared axes."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from ...workbench.core.errors import counted
from ...workbench.findings.charts import Chart, Series
from ...workbench.findings.details import (
    NOT_MEASURED,
    Detail,
    number_cell,
    percent_cell,
    share_of_gain,
)
from ...workbench.findings.measure import Measure, reward_digits
from .measured import Measured
from .tables import figure_of

Row = dict[Any, Any]
_CONTROLS = {
    "replacements": "as many replacements at random",
    "positions": "as many switches at random",
    "tokens": "random tokens where the gate fires",
}


def with_setting(table: pd.DataFrame) -> pd.DataFrame:
    """Adds `setting`: the problems, with the base and the sampling where those differ."""
    setting = table.problems
    if table.base.nunique() > 1:
        setting = setting + ", from " + table.base
    return table.assign(setting=setting + table.sampling.map(lambda text: text and f", {text}"))


def takeaways(table: pd.DataFrame) -> list[str]:
    """A sentence for each setting, which names every model."""
    measure, sentences = Measure.of(table), []
    for setting, rows in table.groupby("setting", sort=False):
        levels = [_level(row, measure) for row in rows.to_dict("records")]
        count = counted(rows.problem_count.iloc[0], "problem")
        sentences.append(f"On {count} of {setting}, {'; '.join(levels)}.")
    return sentences


def _level(row: Row, measure: Measure) -> str:
    clauses: list[str] = []
    if pd.notna(row["accuracy"]):
        clauses.append(f"scores {measure.value(row['accuracy'])}")
    if pd.notna(row["gain"]):
        clauses[0] += f", {measure.difference(figure_of(row, 'gain'))} over the base"
    elif pd.notna(row["changed_share"]):
        clauses.append(f"changed {row['changed_share']:.1%} of tokens")
    return f"'{row['model']}' {' and '.join(clauses) or 'has no graded response'}"


def sentence(row: Row) -> str:
    name = f"'{row['model']}'"
    if "models" in row:
        name += f" (the mean of {len(row['models'])} seeds, whose spread is in the intervals)"
    measure = Measure(row["outcome"] == "reward")
    level = "no graded response"
    if pd.notna(row["accuracy"]):
        level = f"{measure.name} {measure.level(figure_of(row, 'accuracy'))}"
    if pd.notna(row["gain"]):
        gain, base = measure.difference(figure_of(row, "gain")), measure.value(row["base_accuracy"])
        level += f", which is {gain} over the base's {base}"
    text = f"On {row['setting']}, {name} has {level}."
    if pd.notna(row["changed_share"]):
        text += f" It changed {figure_of(row, 'changed_share').percent()} of tokens."
    if pd.notna(row["recovery"]):
        text += (
            f" Its tokens {row['gate']} replace {row['replaced_share']:.1%} of the base's, and "
            f"recover {share_of_gain(figure_of(row, 'recovery'))}"
        )
        if pd.notna(row["control"]):
            text += f", against {share_of_gain(figure_of(row, 'control'))} for the control"
        text += "."
    elif pd.notna(row["gate"]):
        text += " It has no clear gain to recover."
    return text


def what_is_missing(table: pd.DataFrame) -> Iterator[str]:
    for column, step, what in (
        ("gate", "forward `cross_sample`", "recovery"),
        ("changed_by", "`profile`", "changed share"),
    ):
        if count := int(table[column].isna().sum()):
            alike = " with the same problems and sampling" if count < len(table) else ""
            yield (
                f"{count:,} of the {len(table):,} rows have no {what}. "
                f"A {step} step{alike} gives it."
            )


def detail(table: pd.DataFrame, title: str) -> Detail:
    measure = Measure.of(table)

    def level(row: Row, name: str) -> str:
        figure = figure_of(row, name)
        if measure.is_reward and pd.notna(figure.value):
            return number_cell(figure, reward_digits(*figure))
        return percent_cell(figure)

    def share(row: Row, name: str, decimals: int = 0) -> str:
        return percent_cell(figure_of(row, name), decimals)

    unit = "" if measure.is_reward else " (%)"
    headings = ["model", "problems", f"base{unit}", f"{measure.name}{unit}"]
    headings += ["gain" + ("" if measure.is_reward else " (points)"), "changed (% of tokens)"]
    headings += ["recovery (% of gain)", "control (% of gain)"]
    rows = [
        [
            row["model"],
            row["setting"],
            level(row, "base_accuracy").partition(" ")[0],
            level(row, "accuracy"),
            level(row, "gain"),
            share(row, "changed_share", 1),
            share(row, "recovery"),
            share(row, "control"),
        ]
        for row in table.to_dict("records")
    ]
    notes = []
    definitions = {"changed_by": "Changed", "gate": "Gate", "control_kind": "Control"}
    for column, name in definitions.items():
        texts = table[column].map(lambda text: _CONTROLS.get(text, text))
        if texts.nunique() == 1:
            notes.append(f"{name}: {texts.dropna().iloc[0]}.")
        elif texts.nunique() > 1:  # The rows then mean different things, so each says which.
            headings.append(f"{name.lower()}, as defined")
            rows = [
                [*row, text] for row, text in zip(rows, texts.fillna(NOT_MEASURED), strict=True)
            ]
    return Detail(title, headings, rows, " ".join(notes))


def charts(table: pd.DataFrame, measured: Sequence[Measured]) -> Iterator[Chart]:
    measure = Measure.of(table)

    def by_model(column: str) -> list[Series]:
        interval = "" if column == "accuracy" else f"{column}_"
        models = table.groupby("model", sort=False)
        return [Series.of(str(name), rows, "setting", column, interval) for name, rows in models]

    if table.gain.notna().any():
        y_title = f"gain in {measure.name}"
        series = by_model("gain")
        yield Chart("Gain over the base", "bar", "problems", y_title, series, measure.percent())
    elif table.accuracy.notna().any():
        title, series = measure.name.capitalize(), by_model("accuracy")
        yield Chart(title, "bar", "problems", measure.name, series, measure.percent())
    if table.changed_share.notna().any():
        series = by_model("changed_share")
        note = "Changed: " + "; ".join(table.changed_by.dropna().unique())
        yield Chart("Tokens changed", "bar", "problems", "share of tokens", series, "y", note=note)
    for setting, rows in table.groupby("setting", sort=False):
        if rows.recovery.notna().any():
            yield _recovery_chart(str(setting), rows)
        swept = [measured[n] for n in rows.index[rows.recovery.notna()] if measured[n].arms[1:]]
        if swept:
            yield _curves(str(setting), swept)


def _recovery_chart(setting: str, rows: pd.DataFrame) -> Chart:
    series = [Series.of("by the gate", rows, "model", "recovery", "recovery_")]
    if rows.control.notna().any():
        series.append(Series.of("control", rows, "model", "control", "control_", is_control=True))
    note = "Gate: " + "; ".join(rows.gate.dropna().unique())
    return Chart(f"Recovery on {setting}", "bar", "model", "gain recovered", series, "y", note=note)


def _curves(setting: str, swept: Sequence[Measured]) -> Chart:
    series = []
    for one in swept:
        points = pd.DataFrame([arm.gated for arm in one.arms]).sort_values("changed_share")
        series.append(Series.of(one.model, points, "changed_share", "recovery", "recovery_"))
    titles = "share of tokens replaced", "gain recovered"
    return Chart(f"Recovery as the gate widens, on {setting}", "line", *titles, series, "xy")
