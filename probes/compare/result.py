"""What a comparison returns, and its charts."""

from typing import Any, NamedTuple

import pandas as pd

from ...workbench.findings.charts import Chart, Series
from ...workbench.findings.measure import Measure
from ...workbench.findings.pass_mark import pass_mark_caption


class CompareResult(NamedTuple):
    comparison: pd.DataFrame
    """A row for each model."""
    comparison_at_k: pd.DataFrame
    rollouts: pd.DataFrame

    def charts(self) -> list[Chart]:
        table = self.comparison.assign(model=self.comparison.model.replace("rl", "RL"))
        charts = [_accuracy_chart(table), _pass_chart(self.comparison_at_k, Measure.of(table))]
        if len(with_agreement := table.dropna(subset="changed_too")):
            charts.append(_agreement_chart(with_agreement))
        return charts


class PooledResult(NamedTuple):
    """What a comparison with `seeds` returns."""

    comparison: pd.DataFrame
    comparison_at_k: pd.DataFrame
    rollouts: pd.DataFrame
    comparison_seeds: pd.DataFrame
    """A row for each method."""

    @property
    def by_model(self) -> CompareResult:
        return CompareResult(self.comparison, self.comparison_at_k, self.rollouts)

    def charts(self) -> list[Chart]:
        measure = Measure.of(self.comparison)
        series = [Series.of("gain", self.comparison_seeds, "method", "gain", "gain_")]
        gains = self.comparison.set_index("model").gain
        levels = {"RL": gains["rl"]} if "rl" in gains else {}
        title, note = "Gain of each method", "The intervals cover problems and seeds"
        y_title = f"{measure.name} over the base's"
        by_method = Chart(title, "bar", "", y_title, series, measure.percent(), levels, note=note)
        return [by_method, *self.by_model.charts()]


def _accuracy_chart(table: pd.DataFrame) -> Chart:
    levels: dict[Any, Any] = {
        row.model: row.accuracy for row in table.itertuples() if row.model in ("base", "RL")
    }
    measure = Measure.of(table)
    series = [Series.of(measure.name, table, "model", "accuracy")]
    title = f"{measure.name.capitalize()} on unseen problems"
    return Chart(title, "bar", "", measure.name, series, measure.percent(), levels)


def _pass_chart(at_k: pd.DataFrame, measure: Measure) -> Chart:
    curves = [
        Series.of("RL" if name == "rl" else str(name), rows, "k", "passed", colour=str(name))
        for name, rows in at_k.groupby("model", sort=False)
    ]
    note = pass_mark_caption(bool(at_k.passed.any())) if measure.is_reward else ""
    y_title = "problems solved in k tries"
    return Chart("pass@k", "line", "k", y_title, curves, "y", log_x=True, note=note)


def _agreement_chart(table: pd.DataFrame) -> Chart:
    def bars(name: str, column: str, is_control: bool = False) -> Series:
        return Series.of(name, table, "model", column, f"{column}_", is_control=is_control)

    series = [
        bars("changes it too", "changed_too"),
        bars("to RL's token", "same_token"),
        bars("changes other tokens", "changed_elsewhere", is_control=True),
    ]
    title = "Where RL changes the base's top token"
    return Chart(title, "bar", "", "share of positions", series, "y")
