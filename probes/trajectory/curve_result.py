"""The tables of a curve that grows with a training, and what it has to say."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from ...workbench.core.errors import counted
from ...workbench.findings.charts import Chart, Series
from ...workbench.findings.details import Detail, number_cell, percent_cell
from ...workbench.findings.measure import Measure
from ...workbench.findings.outcome import Outcome
from ...workbench.rollouts.reference_metrics import metric_series
from ...workbench.stats.intervals import Estimate
from .result import by_step

DEFAULT_CUTOFF = 0.1
_LISTED_POINTS, _LISTED_FLIPS = 12, 8
_ROUNDING_JS = 1e-3


class CurveResult(NamedTuple):
    trajectory: pd.DataFrame
    """A row for each point. The columns that need a final model are empty."""
    recent_flips: pd.DataFrame
    """For each point, the positions whose top token is not that of the point before it."""
    notes: list[str]

    def charts(self) -> list[Chart]:
        points, measure = self.trajectory, Measure.of(self.trajectory)

        def chart(title: str, y_title: str, lines: dict[str, str], **style: Any) -> Chart:
            series = [metric_series(name, points, "training_step", y) for name, y in lines.items()]
            return by_step(title, y_title, series, **style)

        note, later = "On the base's responses", points[points.training_step > 0]
        shares = {"JS above the cutoff": "changed_share", "another top token": "decision_share"}
        flips = [
            Series.of(name, later, "training_step", column, None)
            for name, column in (("flipped", "flipped"), ("flipped back", "flipped_back"))
        ]
        charts = [
            chart("Divergence by step", "mean JS (nats)", {"from the base": "js_base"}, note=note),
            chart("Changed share by step", "share of tokens", shares, percent="y", note=note),
            chart("Entropy by step", "mean entropy (nats)", {"entropy": "entropy"}, note=note),
        ]
        if len(later):
            charts.append(by_step("Flips by step", "positions", flips, note="Since the last point"))
        if points.accuracy.notna().any():
            title, line = f"{measure.name.capitalize()} by step", {measure.name: "accuracy"}
            charts.insert(0, chart(title, measure.name, line, percent=measure.percent()))
        if points.delta_norm.notna().any():
            norm = Series.of("the update", points, "training_step", "delta_norm", None)
            charts.append(by_step("Size of the update by step", "Frobenius norm", [norm]))
        return charts

    def outcome(self, cutoff: float) -> Outcome:
        points = self.trajectory.to_dict("records")
        first, last = points[0], points[-1]
        step, changed = last["training_step"], Estimate.of(last, "changed_share").percent()
        at_first = f", and was {first['entropy']:.2f} at step {first['training_step']:,}"
        findings = [
            standing(last, cutoff),
            f"Every point is measured on the same {counted(last['positions'], 'token')} that the "
            f"base wrote. Entropy there is {Estimate.of(last, 'entropy').plain()} nats"
            f"{at_first if len(points) > 1 else ''}.",
        ]
        if pd.notna(last["accuracy"]):
            measure = Measure.of(self.trajectory)
            before, after = measure.values(first["accuracy"], last["accuracy"])
            findings.append(
                f"{measure.name.capitalize()} has gone from {before} to {after}: "
                f"{measure.difference(Estimate.of(last, 'gain'))}, on "
                f"{counted(last['problems'], 'problem')}."
            )
        if pd.notna(last["previous_step"]):
            findings.append(
                f"Since step {last['previous_step']:,}, {counted(last['flipped'], 'position')} "
                f"took a new top token, and {last['flipped_back']:,} went back to the base's. "
                f"{Estimate.of(last, 'decision_share').percent()} now differ from the base's."
            )
        headline = f"by step {step:,}, training has changed {changed} of the base's tokens"
        if caution := head_start(first):
            findings.insert(1, caution)
            headline = (
                f"at step {step:,}, {changed} of the base's tokens are changed, and "
                f"{first['changed_share']:.1%} already were at step 0"
            )
        flips = self.recent_flips[self.recent_flips.training_step == step].head(_LISTED_FLIPS)
        return Outcome(
            findings=[*findings, *self.notes],
            summary={"checkpoints": points},
            headline=headline,
            charts=self.charts(),
            details=[_points_table(points), *([_flips_table(flips, step)] if len(flips) else [])],
        )


def standing(point: Mapping[Any, Any], cutoff: float) -> str:
    return (
        f"At step {point['training_step']:,}, {Estimate.of(point, 'changed_share').percent()} of "
        f"tokens are changed (JS above {cutoff:g}), and the mean JS from the base is "
        f"{point['js_base']:.2g} nats."
    )


def head_start(point: Mapping[Any, Any]) -> str:
    """Empty unless the point is at step 0 and differs from the base."""
    if point["training_step"] or not point["js_base"] > _ROUNDING_JS:
        return ""
    return (
        f"The model differs from the base before its first step, by a mean JS of "
        f"{point['js_base']:.2g} nats, so the curve includes an earlier training. To leave that "
        "out, give the callback the checkpoint that this training started from, as `base=`."
    )


def _points_table(points: list[dict[Any, Any]]) -> Detail:
    listed = points[-_LISTED_POINTS:]
    rows = [
        [
            f"{point['training_step']:,}",
            number_cell(Estimate.of(point, "js_base"), 4),
            number_cell(Estimate.of(point, "entropy"), 2),
            percent_cell(Estimate.of(point, "changed_share"), 1),
            f"{point['flipped']:,}",
            f"{point['flipped_back']:,}",
        ]
        for point in listed
    ]
    headings = ["step", "JS (nats)", "entropy (nats)", "changed (%)", "flipped", "flipped back"]
    note = f"The last {len(listed)} of {len(points):,} points." if len(points) > len(listed) else ""
    return Detail("Step by step", headings, rows, note)


def _flips_table(flips: pd.DataFrame, step: int) -> Detail:
    rows = [
        [
            f"{flip['rollout_id']}:{flip['position']}",
            *(repr(flip[name]) for name in ("context", "text_before", "text_after")),
            f"{flip['js']:.3f}",
        ]
        for flip in flips.to_dict("records")
    ]
    headings = ["position", "after", "was", "is now", "JS (nats)"]
    note = "The most divergent from the base. The table `recent_flips` has them all."
    return Detail(f"Just flipped at step {step:,}", headings, rows, note)
