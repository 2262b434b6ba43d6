"""`sample`: only sample and grade."""

from collections.abc import Sequence, Set
from typing import TYPE_CHECKING, ClassVar

import pandas as pd

from ..workbench.analysis import Analysis
from ..workbench.findings.outcome import Outcome
from ..workbench.findings.sentences import (
    MODEL_LABELS,
    accuracy_highlight,
    outcome_sentence,
    rollout_metrics,
)
from ..workbench.findings.unreadable import FormatEffect
from ..workbench.models.spec import Role

if TYPE_CHECKING:
    from ..workbench.workspace import Workspace


class Sample(Analysis):
    topic: ClassVar[str] = "Findings"
    takes_turns: ClassVar[bool] = True

    policy: Role | None = None
    """By default, each model of the pair."""

    @property
    def generating_policy(self) -> Role | None:
        return self.policy

    def check(self, workspace: "Workspace") -> None:
        workspace.pair.require(self.policy or "base")

    def run(self, workspace: "Workspace") -> dict[str, pd.DataFrame]:
        roles = self._writers(list(workspace.pair.members))
        if set(roles) <= workspace.pair.servers.keys() - workspace.setting.files.keys():
            workspace._rollouts_of(*roles)  # So that no server waits for another.
        return {role: workspace.rollouts(role) for role in roles}

    def _repeats_for(self) -> set[str]:
        return {"problems"} if self.policy == "base" else super()._repeats_for()

    def _writers(self, roles: Sequence[str]) -> Sequence[str]:
        return [self.policy] if self.policy else roles

    def _needs_weights(self, roles: Sequence[str], served: Set[str], in_files: Set[str]) -> bool:
        return not set(self._writers(roles)) <= served | in_files

    def _to_slice(self, result: dict[str, pd.DataFrame]) -> pd.DataFrame:
        return pd.concat(result.values(), ignore_index=True)

    def report(self, result: dict[str, pd.DataFrame], workspace: "Workspace") -> Outcome:
        by_role = result.items()
        findings = [outcome_sentence(MODEL_LABELS[role], rollouts) for role, rollouts in by_role]
        if "base" in result and "rl" in result:
            findings.append(FormatEffect.of(result["base"], result["rl"]).note().strip())
        return Outcome(
            summary={role: rollout_metrics(rollouts) for role, rollouts in by_role},
            findings=[sentence for sentence in findings if sentence],
            highlights=[accuracy_highlight(role, rollouts) for role, rollouts in by_role],
        )
