"""Describing the groups on RL's responses, and measuring them by cross-sampling."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ...workbench.engine.clusters import ClusterGate
from ...workbench.engine.gate import Gate
from ...workbench.engine.policy import Policy
from ...workbench.rollouts.matched_control import matched_on_replacements
from ...workbench.stats import scores
from ...workbench.stats.intervals import UNDEFINED, Estimate, ratio
from ...workbench.storage.tables import make_table
from .changes import RATE_TOKENS, find_changes, rates
from .clusters import discover
from .groups import Group
from .result import BehavioursResult
from .tables import BEHAVIOURS, CONTROLS, POSITIONS

if TYPE_CHECKING:
    from ...workbench.workspace import Workspace

POSITIONS_KEPT = 200
_SUBSTITUTIONS_SHOWN = 3
_CONTEXT_TOKENS = 24


class Study:
    def __init__(self, workspace: "Workspace", changed: Gate, groups: Sequence[Group]) -> None:
        self._workspace, self._sampler = workspace, workspace.sampler()
        self._sampler.sample([Policy("base"), Policy("rl")])
        gates = self._sampler.calibrated([changed, *(group.gate for group in groups)], "base")
        self.changed = gates[changed]
        self._groups = [group._replace(gate=gates[group.gate]) for group in groups]
        self._changes, self._members = find_changes(workspace, self._rl, self.changed, self._groups)
        self._fitted_on: set[str] = set()

    def add_clusters(self, count: int, problems: int) -> str:
        """Returns why there are none, if there are none."""
        ids = [problem.id for problem in self._workspace.task.problems]
        if not 0 < problems < len(ids):
            return "there are too few problems to find them on some and measure them on others"
        # At even steps, since a file is often sorted by kind.
        fitted_on = {ids[number * len(ids) // problems] for number in range(problems)}
        clusters = discover(self._workspace, self._rl, self._changes, count, fitted_on)
        if isinstance(clusters, str):
            return clusters
        self._fitted_on = fitted_on
        for number in range(len(clusters.query.centres)):
            name = f"cluster {number + 1}"
            self._members[name] = clusters.members == number
            gate = ClusterGate(query=clusters.query, cluster=number)
            self._groups.append(
                Group(name, "cluster", gate, f"{name} ({self._substitutions(name)})")
            )
        return ""

    def measure(self, with_control: bool) -> BehavioursResult:
        every = Policy("base", self.changed)
        self._sampler.sample([every, *(p for group in self._groups for p in self._policies(group))])
        described = self._rates()
        rows = [self._share(g) | described[g.name] | self._worth(g, every) for g in self._groups]
        controls = [{"control": "all changes", **self._mixture(every), **UNDEFINED.columns("lead")}]
        result = BehavioursResult(
            make_table(BEHAVIOURS, rows), pd.DataFrame(), self._positions(), pd.DataFrame()
        )
        if with_control and (leader := result.leader):
            controls.append(
                self._control(next(g for g in self._groups if g.name == leader["name"]))
            )
        return result._replace(
            behaviour_controls=make_table(CONTROLS, controls), rollouts=self._sampler.all_rollouts()
        )

    @property
    def _rl(self) -> pd.DataFrame:
        return self._sampler[Policy("rl")]

    def _policies(self, group: Group) -> tuple[Policy, Policy]:
        """With RL's token only at the group's changes, and at all changes but those."""
        return Policy("base", self.changed & group.gate), Policy("base", self.changed & ~group.gate)

    def _sampled(self, policy: Policy, group: Group | None = None) -> pd.DataFrame:
        """A cluster is measured only on the problems that it was not found on."""
        rollouts = self._sampler[policy]
        is_cluster = group is not None and group.source == "cluster"
        return rollouts[~rollouts.problem_id.isin(self._fitted_on)] if is_cluster else rollouts

    def _endpoints(self, group: Group | None = None) -> list[pd.DataFrame]:
        return [self._sampled(Policy(role), group) for role in ("base", "rl")]

    def _mixture(self, policy: Policy, group: Group | None = None) -> dict[str, Any]:
        mixed = self._sampled(policy, group)
        return {
            "policy": policy.name,
            "replaced_share": scores.replaced_share(mixed),
            **scores.accuracy(mixed).columns("accuracy"),
            **scores.recovery(mixed, *self._endpoints(group)).columns("recovery"),
            "n": scores.graded_count(mixed),
            "problems": scores.graded_problems(mixed),
            "outcome": self._workspace.task.grading.outcome,
        }

    def _worth(self, group: Group, every: Policy) -> dict[str, Any]:
        alone, without = self._policies(group)
        compared = (self._sampled(policy, group) for policy in (every, without))
        lost = scores.extra_recovery(*compared, *self._endpoints(group))
        return self._mixture(alone, group) | {
            "policy_without": without.name,
            **lost.columns("lost"),
        }

    def _control(self, group: Group) -> dict[str, Any]:
        alone, _ = self._policies(group)
        control = matched_on_replacements(self._sampler, [alone], self.changed)[alone]
        compared = (self._sampled(policy, group) for policy in (alone, control))
        lead = scores.extra_recovery(*compared, *self._endpoints(group))
        about = {"control": "replacements", "name": group.name}
        return about | self._mixture(control, group) | lead.columns("lead")

    def _share(self, group: Group) -> dict[str, Any]:
        members = self._members[group.name].dropna().astype(bool)
        read = self._changes.loc[members.index]

        def share(weights: Any) -> Estimate:
            parts = pd.DataFrame({"inside": members * weights, "all": weights}, members.index)
            totals = parts.groupby(read.problem_id).sum()
            return ratio(totals.inside, totals["all"]) if len(read) else UNDEFINED

        return {
            "name": group.name,
            "source": group.source,
            "act": group.act,
            "substitutions": self._substitutions(group.name),
            "positions": int(members.sum()),
            **share(1.0).columns("share"),
            **share(read.js).columns("js_share"),
        }

    def _rates(self) -> dict[str, dict[str, float]]:
        """A cluster has no tokens of its own, so its commonest substitutions stand for it."""
        gates = {group.name: group.gate for group in self._groups if group.source != "cluster"}
        columns: dict[str, dict[str, float]] = {group.name: {} for group in self._groups}
        for role in ("base", "rl"):
            by_name = rates(self._workspace, self._sampler[Policy(role)], gates)
            for group in self._groups:
                rate = by_name.get(group.name) or self._rate_of_tokens(group, role)
                # A group of pairs, such as `+` for `*`, is nothing that one model does alone.
                if group.source == "yours" and not rate.value and self._members[group.name].any():
                    rate = UNDEFINED
                columns[group.name] |= rate.columns(f"rate_{role}")
        return columns

    def _rate_of_tokens(self, group: Group, role: str) -> Estimate:
        rollouts = self._sampled(Policy(role), group)
        promoted = [token for _, token in self._commonest(group.name)]
        counts = rollouts.token_ids.map(lambda ids: RATE_TOKENS * np.isin(ids, promoted).sum())
        totals = (
            column.groupby(rollouts.problem_id).sum()
            for column in (counts, rollouts.token_ids.map(len))
        )
        return ratio(*totals) if promoted else UNDEFINED

    def _inside(self, name: str) -> pd.DataFrame:
        return self._changes[self._members[name].fillna(False).astype(bool)]

    def _commonest(self, name: str) -> list[tuple[int, int]]:
        counts = self._inside(name).groupby(["token_base", "token_rl"]).size()
        return counts.nlargest(_SUBSTITUTIONS_SHOWN).index.tolist()

    def _substitutions(self, name: str) -> str:
        decode = self._workspace.pair.tokenizer.decode
        return ", ".join(
            f"{decode([old])!r} → {decode([new])!r}" for old, new in self._commonest(name)
        )

    def _positions(self) -> pd.DataFrame:
        decode, texts = (
            self._workspace.pair.tokenizer.decode,
            self._rl.set_index("rollout_id").token_ids,
        )
        rows = []
        for group in self._groups:
            # The samples of one problem often begin alike.
            inside = self._inside(group.name).drop_duplicates(
                ["problem_id", "position", "token_base", "token_rl"]
            )
            for row in inside.nlargest(POSITIONS_KEPT, "js").to_dict("records"):
                before = texts[row["rollout_id"]][: row["position"]][-_CONTEXT_TOKENS:]
                spelt = {f"text_{role}": decode([row[f"token_{role}"]]) for role in ("base", "rl")}
                rows.append(row | spelt | {"name": group.name, "context": decode(before)})
        return make_table(POSITIONS, rows)
