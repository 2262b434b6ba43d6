"""`patch` and `path_patch`: which components carry the most divergent decisions."""

from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import pandas as pd
from pydantic import Field, model_validator

from ...interventions.contrasts import read_contrasts
from ...workbench import progress
from ...workbench.models.spec import Role
from ...workbench.site import Component, Site
from ...workbench.values import ConfigPath
from .step import NO_DECISION, Outcome, Step, counted

if TYPE_CHECKING:
    from ...interventions.patching import Cases, Sweep
    from ..context import Context

_DECISIONS = 8
_SHOWN = 4
_PLURALS = {
    "head": "heads",
    "mlp": "MLPs",
    "attention": "attention layers",
    "residual": "residuals",
}


class Patch(Step):
    name: ClassVar[Literal["patch", "path_patch"]] = "patch"

    decisions: int | None = Field(None, ge=1)
    """How many of the most divergent decisions to patch; 8 by default."""
    policy: Role = "rl"
    """Whose responses the decisions come from."""
    contrasts: ConfigPath | None = None
    """In place of decisions: a file of clean, corrupted, answer and foil, for the base model."""
    bos: bool = False
    """Put BOS before each contrast."""
    components: tuple[Component, ...] = Field(("head", "mlp"), min_length=1)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.contrasts and self.decisions:
            raise ValueError("give `decisions` or `contrasts`, not both")
        if self.bos and not self.contrasts:
            raise ValueError("`bos` goes with `contrasts`. Remove it.")
        return self

    @property
    def needs_problems(self) -> bool:
        return self.contrasts is None

    def check(self, context: "Context") -> None:
        from ...interventions.patching import sites_for

        if self.contrasts:
            self._plan(context, read_contrasts(self.contrasts))
        else:
            context.pair.require_same_shape()
            sites_for(context.pair, self.name, self.components)

    def run(self, context: "Context") -> Outcome:
        cases = (
            read_contrasts(self.contrasts)
            if self.contrasts
            else context.decisions(self.policy, self.decisions or _DECISIONS)
        )
        if not len(cases):
            return Outcome({"cases": 0, "sites": 0, "top": []}, [f"{NO_DECISION} to patch."])
        sweep = self._plan(context, cases)
        shared = [context.pair.fingerprint("base", sweep.donor), self.name, self.components]
        parts = []
        with progress.task(f"Patching {counted(len(cases), self._noun)}", len(cases)) as advance:
            for index, case in enumerate(sweep.cases):
                key = [*shared, index, vars(case)]
                parts.append(context.cached("case_effects", key, partial(sweep.run_case, index)))
                advance(1)
        effects = sweep.summarise(pd.concat(parts))
        context.save("effects", effects)
        ranked = effects.sort_values("effect", key=abs, ascending=False).to_dict("records")
        summary = {
            "cases": len(cases),
            "sites": len(effects),
            "mean_recipient": sum(part.recipient.iloc[0] for part in parts) / len(parts),
            "mean_donor": sum(part.donor.iloc[0] for part in parts) / len(parts),
            "top": ranked[:10],
        }
        findings = [self._opening(context, cases, summary), *self._rankings(ranked)]
        if context.pair.precision != "float32":
            findings.append(
                f"In {context.pair.precision}, rounding can move an effect by a few hundredths. "
                "To trust smaller ones, give this step `pair: {dtype: float32}`."
            )
        return Outcome(summary, findings)

    @property
    def _noun(self) -> str:
        return "contrast" if self.contrasts else "decision"

    def _plan(self, context: "Context", cases: "Cases") -> "Sweep":
        from ...interventions.patching import Sweep

        return Sweep.plan(context.pair, self.name, cases, self.components, self.bos)

    def _opening(self, context: "Context", cases: "Cases", summary: dict[str, Any]) -> str:
        route = "" if self.name == "patch" else ", along the path to the logits"
        recipient, donor = (
            ("corrupted run", "clean run") if self.contrasts else ("base", "RL model")
        )
        text = (
            f"Over {counted(len(cases), self._noun)}, the logit difference is "
            f"{summary['mean_recipient']:.2f} in the {recipient} "
            f"and {summary['mean_donor']:.2f} in the {donor}. "
            f"An effect is the share of that gap closed by patching one site{route}."
        )
        if isinstance(cases, pd.DataFrame):
            first, decode = cases.iloc[0], context.pair.tokenizer.decode
            text += (
                f" The most divergent: after {'...' + decode(first.context_ids[-8:])!r}, the base "
                f"picks {decode([first.token_base])!r} and RL {decode([first.token_rl])!r}."
            )
        return text

    def _rankings(self, ranked: list[dict[Any, Any]]) -> list[str]:
        lines = []
        for component in dict.fromkeys(self.components):
            rows = [row for row in ranked if row["component"] == component][:_SHOWN]
            label = f"Strongest {_PLURALS[component]}" if component in _PLURALS else "Effect"
            lines.append(f"{label}: {'; '.join(map(_site_and_effect, rows))}.")
        flipping = sorted((row for row in ranked if row["flips"]), key=lambda row: -row["flips"])
        if not flipping:
            return [*lines, "No single site flips a choice by itself."]
        listed = "; ".join(f"{_site(r)} in {r['flips']} of {r['n']}" for r in flipping[:_SHOWN])
        return [
            *lines,
            f"Sites that flip the choice by themselves ({len(flipping)} in all): {listed}.",
        ]


class PathPatch(Patch):
    name: ClassVar[Literal["patch", "path_patch"]] = "path_patch"

    components: tuple[Literal["head", "attention", "mlp"], ...] = Field(
        ("head", "mlp"), min_length=1
    )


def _site(row: dict[Any, Any]) -> Site:
    return Site(row["component"], row["layer"], row["head_index"])


def _site_and_effect(row: dict[Any, Any]) -> str:
    interval = "" if pd.isna(row["low"]) else f" ({row['low']:.2f} to {row['high']:.2f})"
    return f"{_site(row)} at {row['effect']:+.2f}{interval}"
