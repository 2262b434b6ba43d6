"""`profile`: where the two models differ, on one model's responses.

The method is that of Sparse but Critical (arXiv:2603.22446).

1. One model generates the responses.
2. Both models read them. At each position, the table `tokens` compares the two next-token
   distributions. This is the function `profile`, which other analyses build on too.
3. A position is *changed* if its JS is above a cut-off. The function `breakdown` says how JS is
   spread, and what the changed positions have in common.
4. The base is scored against itself, which shows how much JS comes from rounding alone.
5. For mixtures of experts, the same passes show where the models choose different experts.
"""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd
from pydantic import Field

from ...workbench.analysis import Analysis
from ...workbench.core.errors import InputError, require_columns
from ...workbench.findings.charts import Highlight
from ...workbench.findings.measure import Measure
from ...workbench.findings.outcome import Outcome
from ...workbench.findings.pass_mark import chart_in_pass_terms, in_pass_terms
from ...workbench.findings.sentences import (
    MODEL_LABELS,
    accuracy_highlight,
    noise_sentence,
    outcome_sentence,
    rollout_metrics,
)
from ...workbench.models.spec import Role
from ...workbench.rollouts.decisions import TOP_K, TOP_P
from ...workbench.stats.intervals import Estimate
from . import findings
from .breakdowns import break_down
from .details import details
from .result import BreakdownResult, ProfileResult

if TYPE_CHECKING:
    from ...workbench.pair.model_pair import ModelPair
    from ...workbench.workspace import Workspace

_CUTOFF = 0.1


class Profile(Analysis):
    topic: ClassVar[str] = "Divergence"
    takes_turns: ClassVar[bool] = True
    leads_headline: ClassVar[bool] = True

    policy: Role = "rl"
    """Whose responses both models read."""
    top_k: int = Field(TOP_K, ge=1)
    """How many of each model's top tokens to keep at each position."""
    top_p: float = Field(TOP_P, ge=0.001, le=1)
    """For `js_top_p`: JS after both distributions are cut to this mass."""
    cutoff: float = Field(_CUTOFF, ge=0, le=1)
    """A position is changed if its JS is above this."""
    truncated: bool = False
    """Judge that by `js_top_p`."""

    @property
    def generating_policy(self) -> Role:
        return self.policy

    @property
    def profile_settings(self) -> tuple[int, float]:
        return self.top_k, self.top_p

    def check(self, workspace: "Workspace") -> None:
        workspace.pair.require("rl")

    def run(self, workspace: "Workspace") -> ProfileResult:
        rollouts = workspace.rollouts(self.policy)
        shards = workspace.tokens(rollouts, self.top_k, self.top_p)
        tables = break_down(workspace.pair, rollouts, shards, self.cutoff, self.truncated)
        workspace.save_all(tables)
        return ProfileResult(rollouts, tables, workspace.noise_floor(rollouts).iloc[0])

    def report(self, result: ProfileResult, workspace: "Workspace") -> Outcome:
        rollouts, tables, noise = result
        summary = self._summary(result)
        changed, tokens = summary["changed_share"], summary["tokens"]
        measure = Measure.of(rollouts)
        rerouting_floor = noise.dropna().get("rerouted_share")
        how_many = findings.how_many(tables, tokens, self.policy, self.cutoff, self.truncated)
        sentences = [
            outcome_sentence(MODEL_LABELS[self.policy], rollouts),
            how_many,
            *findings.context(rollouts),
            *findings.thinking(tables),
        ]
        if 0 < changed.value < 1:
            sentences.append(findings.entropy(tables))
        sentences += [
            in_pass_terms(findings.confidence(tables, self.policy), measure),
            *findings.experts(tables, workspace.pair, rerouting_floor),
            *findings.cautions(tables, workspace.pair),
            noise_sentence(workspace.pair.precision, noise),
        ]
        note = f"JS above {self.cutoff:g}, of {tokens:,}"
        return Outcome(
            findings=sentences,
            key_finding=how_many,
            headline=findings.headline(tables, self.cutoff, self.truncated),
            details=list(details(tables, self.top_p)),
            summary=summary | {"architecture": _architecture(workspace.pair)},
            charts=[
                # Other charts are labelled with a model's tokens, which must stay as they are.
                chart_in_pass_terms(chart, measure) if chart.kind == "histogram" else chart
                for chart in tables.charts(noise.js_p99, rerouting_floor)
            ],
            highlights=[
                accuracy_highlight(self.policy, rollouts),
                Highlight("Tokens changed", changed, note=note),
            ],
        )

    def _to_slice(self, result: ProfileResult) -> pd.DataFrame:
        totals = result.breakdown.confidence_shifts
        return result.rollouts.merge(totals[["rollout_id", "positions", "changed", "mean_js"]])

    def _summary(self, result: ProfileResult) -> dict[str, Any]:
        metric = result.breakdown.metric
        by_span = {
            span: {name: metric("span", name, span) for name in ("share", "changed", "js")}
            for span in result.breakdown.rows("span", "share")["bin"]
        }
        rerouting = {}
        if len(by_layer := result.breakdown.rows("layer", "rerouted")):
            rerouting = {
                "rerouted_share": metric("overall", "rerouted"),
                "rerouted_share_by_layer": dict(zip(by_layer["bin"], by_layer.value, strict=True)),
            }
        return {
            "policy": self.policy,
            **rollout_metrics(result.rollouts),
            "changed_share": metric("overall", "changed"),
            "share_holding_most_js": result.breakdown.holding_most,
            "near_zero_share": metric("overall", "near_zero"),
            "near_zero_share_top_p": metric("overall", "near_zero_top_p"),
            "top_token_differs_share": metric("overall", "top_differs"),
            "mean_js": metric("overall", "js"),
            "mean_js_top_p": metric("overall", "js_top_p"),
            "mean_log_ratio": metric("overall", "log_ratio"),
            "entropy_base_changed": metric("change", "entropy_base", "changed"),
            "entropy_base_unchanged": metric("change", "entropy_base", "unchanged"),
            "entropy_auroc": Estimate.of(result.breakdown.entropy_detector.iloc[0], "auroc"),
            "mean_padded_mass": metric("overall", "padded_mass").value,
            "noise_floor": result.noise_floor.to_dict(),
            **by_span,
            **rerouting,
        }


def _architecture(pair: "ModelPair") -> dict[str, Any]:
    """The app loads no model, and goes by this to tell what can be traced."""
    from ...workbench.models.devices import recurrent_layers
    from ...workbench.pair.preflight import shape

    shapes = {role: shape(pair.members[role]) for role in ("base", "rl")}
    return shapes | {"recurrent_layers": recurrent_layers(pair.members["base"].config)}


def breakdown(
    pair: "ModelPair",
    rollouts: pd.DataFrame,
    tokens: pd.DataFrame | Iterable[pd.DataFrame],
    *,
    cutoff: float = _CUTOFF,
    truncated: bool = False,
) -> BreakdownResult:
    """Break down the profile of some rollouts, given whole or a piece at a time. Runs no model.

    A position is changed if its JS is above `cutoff`: with `truncated`, its JS after top-p.
    """
    options = Profile.of(cutoff=cutoff, truncated=bool(truncated))
    require_columns(rollouts, "sample", "rollout_id", "token_ids")
    shards = _checked([tokens] if isinstance(tokens, pd.DataFrame) else tokens, rollouts)
    return break_down(pair, rollouts, shards, options.cutoff, options.truncated)


def _checked(shards: Iterable[pd.DataFrame], rollouts: pd.DataFrame) -> Iterator[pd.DataFrame]:
    for shard in shards:
        require_columns(shard, "profile", "rollout_id", "js_top_p")
        if not shard.rollout_id.isin(rollouts.rollout_id).all():
            raise InputError(
                "The tokens are not of these rollouts. Pass the ones that you profiled."
            )
        yield shard
