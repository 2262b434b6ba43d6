"""What a profile and its breakdown return."""

from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from ...workbench.findings.charts import Chart
from ...workbench.stats.intervals import Estimate
from . import routing
from .bins import rows_of
from .charts import choice_charts, confidence_charts, span_charts, spread_charts, token_charts


class BreakdownResult(NamedTuple):
    """Each field is the table of that name."""

    breakdowns: pd.DataFrame
    js_percentiles: pd.DataFrame
    entropy_detector: pd.DataFrame
    confidence_shifts: pd.DataFrame
    token_changes: pd.DataFrame
    substitutions: pd.DataFrame

    def rows(self, breakdown: str, measure: str) -> pd.DataFrame:
        """The rows of `breakdowns` for one measure, a row for each bin."""
        return rows_of(self.breakdowns, breakdown, measure)

    def metric(self, breakdown: str, measure: str, name: str = "all") -> Estimate:
        """One measure in the bin of that name."""
        return Estimate.of(self.rows(breakdown, measure).set_index("bin").loc[name], "value", "")

    @property
    def holding_most(self) -> Estimate:
        """The smallest share of the tokens that holds 80% of all JS."""
        return Estimate.of(self.js_percentiles.iloc[0], "holding_most")

    def figure(self, breakdown: str, measure: str, name: str = "all") -> Estimate:
        """A released name for `metric`."""
        return self.metric(breakdown, measure, name)

    def charts(
        self, noise_js: float | None = None, noise_rerouted: float | None = None
    ) -> list[Chart]:
        changed_share = self.metric("overall", "changed").value
        groups = {
            "Spread": spread_charts(self.breakdowns, self.js_percentiles, noise_js),
            "Thinking": span_charts(self.breakdowns),
            "Choices": choice_charts(self.breakdowns, self.entropy_detector, changed_share),
            "Confidence": confidence_charts(self.breakdowns, self.confidence_shifts),
            "Tokens": token_charts(self.token_changes, self.substitutions),
            "Experts": routing.charts(self.breakdowns, noise_rerouted),
        }
        return [replace(chart, group=name) for name, charts in groups.items() for chart in charts]


class ProfileResult(NamedTuple):
    """The table `tokens` is not here, as it may not fit in memory."""

    rollouts: pd.DataFrame
    breakdown: BreakdownResult
    noise_floor: pd.Series
