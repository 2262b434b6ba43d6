"""The result of cross-sampling: a curve of the gain moved against the share of tokens switched."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from ...workbench.engine.gate import MEASURE_NAMES
from ...workbench.engine.policy import Policy
from ...workbench.findings.charts import Axes, Chart, Series
from ...workbench.findings.measure import Measure
from ...workbench.stats import scores
from ...workbench.stats.intervals import UNDEFINED, Estimate
from ...workbench.storage import columns
from ...workbench.storage.tables import declare, make_table
from .arms import Arm, ControlKind

if TYPE_CHECKING:
    from ...workbench.rollouts.sampler import Sampler

TARGET = 0.9
"""The share of the gain that a gate must move to count as enough."""

CROSS_SAMPLING = declare(
    "cross_sampling",
    columns.text("direction gate"),
    columns.number("threshold percentile up_to"),
    columns.flag("greedy control"),
    columns.text("control_kind?"),
    columns.count("budget?"),
    columns.text("policy"),
    columns.number("accuracy low high switched_share changed_share switches_per_response"),
    columns.number("recovery recovery_low recovery_high accuracy_base accuracy_rl"),
    columns.number("over_control over_control_low over_control_high"),
    columns.count("n problems"),
    columns.OUTCOME,
    columns.text("rule? gated_policy?"),
)


class CrossSampleResult(NamedTuple):
    curve: pd.DataFrame
    """The `cross_sampling` table: a row for each gate and budget, and then their controls."""
    rollouts: pd.DataFrame
    """The responses of both plain policies and of every mixed one."""

    def smallest_share(self, target: float = TARGET) -> pd.DataFrame:
        """For each kind of gate, the row that recovers (or takes away) `target` most cheaply.

        Only measured points count, and a kind that has none is left out.
        """
        curve = with_moved(self.curve)
        # Rounded, so that 9 of 10 is 90% whatever the order of the arithmetic.
        reached = curve[~curve.control & (curve.moved.round(9) >= target)]
        return reached.sort_values("switched_share", kind="stable").drop_duplicates("gate")

    def charts(self) -> list[Chart]:
        """The gain moved by each gate and control, or their accuracy if there is no gain."""
        # A control that is matched on replacements lies under its gate only on that axis.
        by_replacements = (self.curve.control_kind == "replacements").any()
        share = "changed_share" if by_replacements else "switched_share"
        x_title = f"share of tokens {'replaced' if by_replacements else 'switched'}"
        curve = with_moved(self.curve).sort_values(share)
        first, measure = curve.iloc[0], Measure.of(curve)
        percent: Axes = "xy"
        title = f"{first.direction.capitalize()} cross-sampling"
        if first.greedy:
            title += ", greedy"
        if curve.recovery.notna().any():
            series = [_from_origin(line) for line in _lines(curve, share, "moved", "moved_")]
            y_title = "gain recovered" if first.direction == "forward" else "gain taken away"
            levels = {f"{TARGET:.0%}": TARGET}
        else:
            series = _lines(curve, share, "accuracy", "")
            y_title, percent = measure.name, measure.percent("xy")
            levels = {"base": first.accuracy_base, "RL": first.accuracy_rl}
        return [Chart(title, "line", x_title, y_title, series, percent, levels)]


def recovery_curve(sampler: "Sampler", arms: Sequence[Arm]) -> pd.DataFrame:
    """The `cross_sampling` table, for arms that have been sampled."""
    gated = [_row(sampler, arm) for arm in arms]
    controls = [_row(sampler, arm, kind) for arm in arms for kind in arm.controls]
    return make_table(CROSS_SAMPLING, gated + controls)


def with_moved(curve: pd.DataFrame) -> pd.DataFrame:
    """Adds `moved` and its interval: the gain recovered forward, or taken away in reverse."""
    forward = curve.direction == "forward"
    return curve.assign(
        moved=curve.recovery.where(forward, 1 - curve.recovery),
        moved_low=curve.recovery_low.where(forward, 1 - curve.recovery_high),
        moved_high=curve.recovery_high.where(forward, 1 - curve.recovery_low),
    )


def _row(sampler: "Sampler", arm: Arm, control_kind: ControlKind | None = None) -> dict[str, Any]:
    """The scores of an arm's gated policy, or of one of its controls."""
    policy = arm.controls[control_kind] if control_kind else arm.policy
    mixed, base, rl = sampler[policy], sampler[Policy("base")], sampler[Policy("rl")]
    lead = UNDEFINED if control_kind else _lead_over_control(sampler, arm)
    assert arm.policy.gate is not None
    return {
        "direction": arm.direction,
        "gate": arm.gate.kind,
        "threshold": None if arm.gate.disagree else arm.policy.gate.threshold,
        "percentile": arm.gate.percentile,
        "up_to": arm.gate.up_to,
        "greedy": sampler.task.sampling.temperature == 0,
        "control": control_kind is not None,
        "control_kind": control_kind,
        "budget": arm.policy.budget,
        "policy": policy.name,
        "rule": None if arm.gate.is_measure else arm.policy.gate.describe(),
        "gated_policy": arm.policy.name,
        "outcome": sampler.task.grading.outcome,
        "accuracy_base": scores.accuracy(base).value,
        "accuracy_rl": scores.accuracy(rl).value,
        **scores.switching(mixed),
        **scores.recovery(mixed, base, rl).columns("recovery"),
        **lead.columns("over_control"),
    }


def _lead_over_control(sampler: "Sampler", arm: Arm) -> Estimate:
    """How much more of the gain the gate moves than its first control does."""
    if not arm.controls:
        return UNDEFINED
    first_control, *_ = arm.controls.values()
    gated, control = sampler[arm.policy], sampler[first_control]
    base, rl = sampler[Policy("base")], sampler[Policy("rl")]
    if arm.direction == "forward":
        return scores.extra_recovery(gated, control, base, rl)
    return scores.extra_recovery(control, gated, base, rl)


def _lines(curve: pd.DataFrame, share: str, metric: str, interval: str) -> list[Series]:
    """A line for each kind of gate, and then for each kind of control."""
    gated = curve[~curve.control]
    names = gated.gate.map(MEASURE_NAMES).fillna(gated.get("rule", gated.gate))
    gates = [
        Series.of(str(name), rows, share, metric, interval)
        for name, rows in gated.groupby(names, sort=False)
    ]
    controls = [
        Series.of(f"random {kind}", rows, share, metric, interval, is_control=True)
        for kind, rows in curve.drop_duplicates("policy").groupby("control_kind")
    ]
    return gates + controls


def _from_origin(line: Series) -> Series:
    """With no switch, none of the gain moves."""
    low, high = line.low or [], line.high or []
    return replace(line, x=[0, *line.x], y=[0, *line.y], low=[0, *low], high=[0, *high])
