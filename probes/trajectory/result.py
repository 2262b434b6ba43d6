"""The tables of `trajectory`, and their charts."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...workbench.findings.charts import Chart, Series
from ...workbench.findings.measure import Measure
from ...workbench.rollouts.reference_metrics import COUNTS, METRICS, metric_series
from ...workbench.storage import columns
from ...workbench.storage.tables import declare

_SHOWN_DECISIONS = 5

TRAJECTORY = declare(
    "trajectory",
    columns.text("model source fingerprint"),
    columns.count(f"training_step {COUNTS}"),
    columns.estimate(METRICS),
    columns.number(
        "delta_norm cosine subspace_overlap subspace_overlap_chance subspace_overlap_walk"
    ),
    columns.OUTCOME,
    # These are for `reference: base`.
    columns.estimate("kl changed_share decision_share"),
    columns.count("previous_step? flipped? flipped_back?"),
)
RECENT_FLIPS = declare(
    "recent_flips",
    columns.count("training_step previous_step?"),
    columns.text("rollout_id problem_id context text_base text_before text_after"),
    columns.count("position token_base token_before token_after"),
    columns.number("js"),
)
DECISION_FLIPS = declare(
    "decision_flips",
    columns.text("rollout_id problem_id context text_base text_rl"),
    columns.count("position token_base token_rl first_step settled_step changes"),
    columns.number("js"),
    columns.float32_list("margins"),
)
LINEARITY = declare(
    "linearity", columns.text("of"), columns.estimate("r_squared"), columns.number("random_walk")
)
TENSOR_TRAJECTORIES = declare(
    "tensor_trajectories",
    columns.text("tensor module kind"),
    columns.count("layer?"),
    columns.number("r_squared variation subspace_overlap_chance"),
    columns.float32_list("delta_norms cosines subspace_overlaps walk_overlaps"),
)


class TrajectoryResult(NamedTuple):
    trajectory: pd.DataFrame
    """A row for the base, for each checkpoint and for RL."""
    decision_flips: pd.DataFrame
    """A row for each decision, the most divergent first."""
    linearity: pd.DataFrame
    tensor_trajectories: pd.DataFrame

    def charts(self) -> list[Chart]:
        measure = Measure.of(self.trajectory)
        accuracy = [self._line(measure.name, "accuracy")]
        divergences = [self._line("from the base", "js_base"), self._line("from RL", "js_final")]
        entropy = [self._line("entropy", "entropy")]
        on_text = "On RL's responses"
        charts = [
            by_step(
                f"{measure.name.capitalize()} by step",
                measure.name,
                accuracy,
                percent=measure.percent(),
            ),
            self._flips_chart(),
            by_step("Divergence by step", "mean JS (nats)", divergences, note=on_text),
            by_step("Entropy by step", "mean entropy (nats)", entropy, note=on_text),
            self._margins_chart(),
            self._settling_chart(),
            self._linearity_chart(),
        ]
        return [chart for chart in charts if chart.series and np.isfinite(chart.series[0].y).any()]

    def _line(self, name: str, metric: str) -> Series:
        return metric_series(name, self.trajectory, "training_step", metric)

    def _flips_chart(self) -> Chart:
        steps = self.trajectory.training_step.tolist()
        settled = [(self.decision_flips.settled_step <= step).mean() for step in steps]
        series = [
            self._line("has RL's token", "decisions_kept"),
            Series("and keeps it", steps, settled),
        ]
        return by_step("When decisions flip", "share of decisions", series, percent="y")

    def _margins_chart(self) -> Chart:
        steps = self.trajectory.training_step.tolist()
        distinct = self.decision_flips.drop_duplicates(["token_base", "token_rl"])
        series = [
            Series(f"{flip['text_base']!r} → {flip['text_rl']!r}", steps, list(flip["margins"]))
            for flip in distinct.head(_SHOWN_DECISIONS).to_dict("records")
        ]
        y_title = "RL's token over the base's (logits)"
        return by_step("The most divergent decisions", y_title, series)

    def _settling_chart(self) -> Chart:
        after_base = self.trajectory[1:]
        steps = after_base.training_step.tolist()
        walk_cosines = [(step / steps[-1]) ** 0.5 for step in steps]
        walk_overlaps = after_base.subspace_overlap_walk.tolist()
        series = [
            Series("subspace", steps, after_base.subspace_overlap.tolist()),
            Series("cosine", steps, after_base.cosine.tolist()),
            Series("a walk's subspace", steps, walk_overlaps, is_control=True),
            Series("a walk's cosine", steps, walk_cosines, is_control=True),
        ]
        note = "Beside a random walk"
        return by_step("Likeness to the final update", "overlap, or cosine", series, note=note)

    def _linearity_chart(self) -> Chart:
        series = [
            metric_series("measured", self.linearity, "of", "r_squared"),
            Series.of("a random walk", self.linearity, "of", "random_walk", None, is_control=True),
        ]
        return Chart("How straight the path is", "bar", "", "R² against the step", series)


def by_step(title: str, y_title: str, series: list[Series], **style: Any) -> Chart:
    return Chart(title, "line", "training step", y_title, series, **style)
