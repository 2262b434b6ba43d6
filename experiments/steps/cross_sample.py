"""`cross_sample`: whether the gated tokens carry the gain."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal

import pandas as pd
from pydantic import Field, NonNegativeInt

from ...workbench import scores
from ...workbench.gate import Gate
from ...workbench.statistics import Estimate
from .sample import LABELS, failure_note, outcome_figures, outcome_sentence
from .step import Outcome, Step, counted

if TYPE_CHECKING:
    from ..context import Context

_FEW_PROBLEMS = 30


class CrossSample(Step):
    name: ClassVar[str] = "cross_sample"

    direction: Literal["forward", "reverse"] = "forward"
    """Forward, the base writes and takes RL's token where the gate fires. Reverse swaps them."""
    gate: Gate = Gate(js=0.1)
    budgets: tuple[NonNegativeInt | None, ...] = Field((None,), min_length=1)
    """Caps on the switches in one response, each sampled in turn. null is no cap."""
    control: bool = True
    """Also switch the same share of tokens at random."""

    def check(self, context: "Context") -> None:
        context.pair.require("rl")
        context.task.require_answers(f"The step '{self.id}'")

    def run(self, context: "Context") -> Outcome:
        from ...interventions.cross_sampling import sweep

        curve, rollouts = sweep(
            context.rollouts,
            context.pair,
            context.task,
            self.gate,
            self.direction,
            self.budgets,
            self.control,
        )
        context.save("cross_sampling", curve)
        plain = {role: rollouts[rollouts.policy == role] for role in LABELS}
        gain = scores.gain(plain["base"], plain["rl"])
        rows = curve.to_dict("records")
        controls = {row["budget"]: row for row in rows if row["control"]}
        arms = [(row, controls.get(row["budget"])) for row in rows if not row["control"]]
        findings = [outcome_sentence(LABELS[role], own) for role, own in plain.items()]
        findings.append(_gain_sentence(gain, rows[0]["problems"]))
        for gated, control in arms:
            findings.append(self._arm_sentence(gated, rollouts))
            if control and gated["switched_share"]:
                findings.append(self._arm_sentence(control, rollouts))
        summary = {role: outcome_figures(own) for role, own in plain.items()}
        widest = max(arms, key=lambda arm: arm[0]["switched_share"])
        return Outcome(
            summary | {"gain": gain, "curve": rows}, findings, self._headline(gain, *widest)
        )

    def _arm_sentence(self, row: dict[Any, Any], rollouts: pd.DataFrame) -> str:
        who = (
            "Base, taking RL's token"
            if self.direction == "forward"
            else "RL, taking the base's token"
        )
        where = "at random" if row["control"] else self.gate.describe()
        if row["budget"] is not None:
            times = counted(row["budget"], "time")
            where += (
                f", to match the budget of {row['budget']}"
                if row["control"]
                else f", at most {times}"
            )
        text = (
            f"{who} {where}: {row['switched_share']:.1%} of tokens switched "
            f"({row['changed_share']:.1%} to another token)"
        )
        if row["n"]:
            text += f", {Estimate(row['accuracy'], row['low'], row['high']).percent()} right"
        if not pd.isna(row["recovery"]):
            text += f"; that {self._effect(row)}"
        return f"{text}.{failure_note(rollouts[rollouts.policy == row['policy']])}"

    def _effect(self, row: dict[Any, Any], brief: bool = False) -> str:
        verb, share = "recovers", [row["recovery"], row["recovery_low"], row["recovery_high"]]
        if self.direction == "reverse":
            verb, share = "takes away", [1 - share[0], 1 - share[2], 1 - share[1]]
        value, low, high = (round(100 * figure) for figure in share)
        return f"{verb} {value}%" + ("" if brief else f" of the gain ({low} to {high})")

    def _headline(
        self, gain: Estimate, gated: dict[Any, Any], control: dict[Any, Any] | None
    ) -> str:
        if pd.isna(gated["recovery"]):
            size = " at this sample size" if gain.value > 0 else ""
            return f"there is no gain to recover{size}: {_no_gain(gain)}"
        back = "" if self.direction == "forward" else " back to the base's"
        text = f"switching {gated['switched_share']:.1%} of all tokens{back} {self._effect(gated)}"
        if control and not pd.isna(control["recovery"]):
            text += f"; the same number at random {self._effect(control, brief=True)}"
        return text


def _no_gain(gain: Estimate) -> str:
    if pd.isna(gain.value):
        return "a model has no graded response"
    return (
        "RL scores below the base" if gain.high < 0 else "RL is not measurably better than the base"
    )


def _gain_sentence(gain: Estimate, problems: int) -> str:
    if pd.isna(gain.value):
        return f"There is no gain to recover: {_no_gain(gain)}."
    text = f"RL's gain is {100 * gain.value:.1f} points"
    if not pd.isna(gain.low):
        text += f" ({round(100 * gain.low)} to {round(100 * gain.high)})"
    text += "." if gain.low > 0 else f": {_no_gain(gain)}, so there is no gain to recover."
    if problems < _FEW_PROBLEMS:
        text += f" With only {counted(problems, 'problem')}, intervals are rough."
    return text
