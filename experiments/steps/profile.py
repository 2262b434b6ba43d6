"""`profile`: where the two models differ, on one model's responses."""

from typing import TYPE_CHECKING, ClassVar

import pandas as pd
from pydantic import Field

from ...probes.decisions import top_token
from ...workbench.models.spec import Role
from ...workbench.statistics import ratio
from .sample import LABELS, outcome_figures, outcome_sentence
from .step import Outcome, Step, counted

if TYPE_CHECKING:
    from ..context import Context

_CHANGED_JS = 0.1
_NEAR_ZERO_JS = 0.01


class Profile(Step):
    name: ClassVar[str] = "profile"

    policy: Role = "rl"
    """Whose responses both models read."""
    top_k: int = Field(10, ge=1, le=1000)
    """How many of each model's top tokens to keep at each position."""

    def check(self, context: "Context") -> None:
        context.pair.require("rl")

    def run(self, context: "Context") -> Outcome:
        rollouts = context.plain_rollouts(self.policy)
        totals = pd.concat(map(_totals, context.tokens(rollouts, self.top_k)))
        totals = totals.groupby(rollouts.set_index("rollout_id").problem_id).sum()
        noise = context.noise_floor(rollouts).iloc[0]
        unchanged = totals.positions - totals.changed
        summary = {
            "policy": self.policy,
            **outcome_figures(rollouts),
            "changed_share": ratio(totals.changed, totals.positions),
            "near_zero_share": ratio(totals.near_zero, totals.positions),
            "top_token_differs_share": ratio(totals.top_differs, totals.positions),
            "mean_js": ratio(totals.js, totals.positions),
            "entropy_base_changed": ratio(totals.entropy_changed, totals.changed),
            "entropy_base_unchanged": ratio(totals.entropy - totals.entropy_changed, unchanged),
            "mean_padded_mass": totals.padded_mass.sum() / totals.positions.sum(),
            "noise_floor": noise.to_dict(),
        }
        findings = [
            outcome_sentence(LABELS[self.policy], rollouts),
            f"Of their {counted(summary['tokens'], 'token')}, JS is above {_CHANGED_JS} at "
            f"{summary['changed_share'].percent()} and below {_NEAR_ZERO_JS} at "
            f"{summary['near_zero_share'].percent()}; its mean is {summary['mean_js'].value:.3f} "
            f"nats. The top token differs at {summary['top_token_differs_share'].percent()}.",
        ]
        if totals.changed.any() and unchanged.any():
            findings.append(
                f"Base entropy averages {summary['entropy_base_changed'].value:.2f} nats where JS "
                f"is above {_CHANGED_JS}, and "
                f"{summary['entropy_base_unchanged'].value:.2f} elsewhere."
            )
        if not totals.js.any():
            findings.append("The two models gave identical distributions at every position.")
        if summary["mean_padded_mass"] > 1e-4:
            findings.append(
                f"{summary['mean_padded_mass']:.2%} of the probability lay on padding ids, "
                "and was dropped."
            )
        findings.append(
            f"Noise floor in {context.pair.precision}: the base against itself has JS up to "
            f"{noise.js_p99:.1g} (99th percentile), and another top token at "
            f"{noise.flip_share:.1%} of {noise.positions:.0f} positions."
        )
        return Outcome(
            summary, findings, f"RL changed {summary['changed_share'].value:.1%} of tokens"
        )


def _totals(tokens: pd.DataFrame) -> pd.DataFrame:
    """Sums by rollout, so that only one shard of tokens is in memory at a time."""
    changed = tokens.js > _CHANGED_JS
    columns = {
        "positions": 1,
        "changed": changed,
        "near_zero": tokens.js < _NEAR_ZERO_JS,
        "top_differs": top_token(tokens, "base") != top_token(tokens, "rl"),
        "js": tokens.js,
        "entropy": tokens.entropy_base,
        "entropy_changed": tokens.entropy_base * changed,
        "padded_mass": tokens.padded_mass,
    }
    return pd.DataFrame(columns).astype(float).groupby(tokens.rollout_id).sum()
