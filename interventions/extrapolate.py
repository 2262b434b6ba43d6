"""`extrapolate`: whether going further than RL did, in the same direction, does better still.

The method is from "On the Direction of RLVR Updates" (arXiv:2603.22117).

1. At each position, take RL's shift from the base: ln RL - ln base.
2. Draw from softmax(ln RL + gamma * shift). With a gate, the base generates, and only the tokens
   where the gate fires are drawn so.
3. Compare each gamma's accuracy with RL's, on the same draws.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple

import pandas as pd
from pydantic import BeforeValidator, Field

from ..workbench.analysis import GradedAnalysis
from ..workbench.core.errors import InputError
from ..workbench.core.values import listed
from ..workbench.data.task import Task
from ..workbench.engine.gate import Gate
from ..workbench.engine.policy import Blend, Policy
from ..workbench.findings.charts import Chart, Series
from ..workbench.findings.measure import Measure
from ..workbench.findings.outcome import Outcome
from ..workbench.stats import scores
from ..workbench.stats.intervals import Estimate
from ..workbench.storage import columns
from ..workbench.storage.tables import declare, make_table
from .blends import blend_sentence, endpoint_levels, endpoint_sentences

if TYPE_CHECKING:
    from ..workbench.pair.model_pair import ModelPair
    from ..workbench.workspace import Workspace

_GAMMAS = (0.05, 0.1, 0.5)

EXTRAPOLATION = declare(
    "extrapolation",
    columns.number("gamma"),
    columns.SWITCHING,
    columns.estimate("over_rl"),
    columns.OUTCOME,
)


class ExtrapolateResult(NamedTuple):
    extrapolation: pd.DataFrame
    """A row for each gamma."""
    rollouts: pd.DataFrame

    def charts(self) -> list[Chart]:
        series = [Series.of("extrapolated", self.extrapolation, "gamma", "accuracy")]
        levels, measure = endpoint_levels(self.rollouts), Measure.of(self.rollouts)
        title = "Extrapolating past RL"
        return [Chart(title, "line", "gamma", measure.name, series, measure.percent(), levels)]


class Extrapolate(GradedAnalysis):
    topic: ClassVar[str] = "Cross-sampling"

    gammas: Annotated[tuple[float, ...], BeforeValidator(listed)] = Field(_GAMMAS, min_length=1)
    """Draw from softmax((1 + gamma) ln RL - gamma ln base). 0 is RL."""
    gate: Gate | None = None
    """Let the base write, and draw so only where this fires."""

    def check(self, workspace: "Workspace") -> None:
        super().check(workspace)
        workspace._rules.check(self.gate)

    def run(self, workspace: "Workspace") -> ExtrapolateResult:
        sampler = workspace.sampler()
        gate = sampler.calibrated([self.gate], "base")[self.gate] if self.gate else None
        policies = {
            gamma: Policy("base", gate, instead=Blend("rl", gamma)) for gamma in sorted(self.gammas)
        }
        sampler.sample([Policy("base"), Policy("rl"), *policies.values()])
        rows = [
            {"gamma": gamma, "policy": policy.name, "outcome": workspace.task.grading.outcome}
            | scores.switching(sampler[policy])
            | scores.gain(sampler[Policy("rl")], sampler[policy]).columns("over_rl")
            for gamma, policy in policies.items()
        ]
        curve = make_table(EXTRAPOLATION, rows)
        workspace.save(EXTRAPOLATION, curve)
        return ExtrapolateResult(curve, sampler.all_rollouts())

    def report(self, result: ExtrapolateResult, workspace: "Workspace") -> Outcome:
        rows = result.extrapolation.to_dict("records")
        by_gamma = [self._gamma_sentence(row, result.rollouts) for row in rows]
        return Outcome(
            findings=[*endpoint_sentences(result.rollouts), *by_gamma],
            summary={"curve": rows},
            charts=result.charts(),
        )

    def _gamma_sentence(self, row: dict[Any, Any], rollouts: pd.DataFrame) -> str:
        opening = f"With gamma {row['gamma']:g}"
        if self.gate:
            opening += f" {self.gate.describe()} ({row['switched_share']:.1%} of tokens)"
        change = Estimate.of(row, "over_rl")
        return blend_sentence(opening, row, rollouts, change=change, reference="rl")


def extrapolate(
    pair: "ModelPair", task: Task, gammas: Sequence[float] = _GAMMAS, *, gate: Gate | None = None
) -> ExtrapolateResult:
    """Draw from `softmax((1 + gamma) ln r - gamma ln b)`, which at 0 is RL (arXiv:2603.22117).

    With a gate, the base writes and only gated tokens are drawn so. That paper's is
    `Gate(log_ratio=-0.3)`.
    """
    if not isinstance(gate, Gate | None):
        raise InputError(f"{gate!r} is not a gate. Write it as Gate(log_ratio=-0.3).")
    return Extrapolate.of(gammas=gammas, gate=gate).apply(pair, task)
