"""The changed positions of RL's responses, which groups they are in, and how often models do so."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from ...workbench.engine.gate import Gate
from ...workbench.rollouts.written_rules import WrittenRules
from ...workbench.stats.intervals import Estimate, ratio
from ..export.curation import correction_row
from ..export.gating import measure_of
from .groups import Group

if TYPE_CHECKING:
    from ...workbench.workspace import Workspace

Ids = Int[np.ndarray, " pos"]
RATE_TOKENS = 1000


def find_changes(
    workspace: "Workspace", rl: pd.DataFrame, changed: Gate, groups: Sequence[Group]
) -> tuple[pd.DataFrame, dict[str, pd.Series]]:
    """A row for each changed position, and by group, whether each of those is in it."""
    columns: dict[str, list[Any]] = {}
    members: dict[str, list[np.ndarray]] = {group.name: [] for group in groups}
    for rollout, tokens in _profiled(workspace, rl):
        lowered, raised = _rivals(tokens)
        is_changed = _fires(workspace._rules, changed, rollout, lowered, raised)
        positions = np.flatnonzero(is_changed)
        for group in groups:
            fired = _fires(workspace._rules, group.gate, rollout, lowered, raised, is_changed)
            members[group.name].append(fired[positions])
        here = {
            **{
                name: np.repeat(rollout[name], len(positions))
                for name in ("rollout_id", "problem_id")
            },
            "position": positions,
            "js": rollout["js"][positions],
            "token_base": lowered[positions],
            "token_rl": raised[positions],
        }
        for name, values in here.items():
            columns.setdefault(name, []).append(values)
    changes = pd.DataFrame({name: np.concatenate(parts) for name, parts in columns.items()})
    flags = {
        name: pd.Series(np.concatenate(parts), dtype="boolean") for name, parts in members.items()
    }
    return changes, flags


def rates(
    workspace: "Workspace", rollouts: pd.DataFrame, gates: Mapping[str, Gate]
) -> dict[str, Estimate]:
    """By name, how often a gate fires on what is written, in each thousand tokens."""
    if any(leaf.is_measure for gate in gates.values() for leaf in gate.leaves):
        rows = [rollout for rollout, _ in _profiled(workspace, rollouts)]
    else:
        rows = rollouts.to_dict("records")
    counts = pd.DataFrame(
        [
            _fires(workspace._rules, gate, row, row["token_ids"], row["token_ids"]).sum()
            for gate in gates.values()
        ]
        for row in rows
    )
    problems = [row["problem_id"] for row in rows]
    lengths = pd.Series([len(row["token_ids"]) for row in rows]).groupby(problems).sum()
    totals = counts.groupby(problems).sum()
    return {name: ratio(RATE_TOKENS * totals[number], lengths) for number, name in enumerate(gates)}


def _profiled(
    workspace: "Workspace", rollouts: pd.DataFrame
) -> Iterator[tuple[dict[Any, Any], pd.DataFrame]]:
    """Each response with its measures at each token, and its rows of the profile."""
    by_id = {rollout["rollout_id"]: rollout for rollout in rollouts.to_dict("records")}
    for shard in workspace.tokens(rollouts):
        for rollout_id, tokens in shard.groupby("rollout_id", sort=False):
            yield correction_row(by_id[rollout_id], tokens, with_rl=True, is_raised=True), tokens


def _fires(
    rules: WrittenRules,
    gate: Gate,
    rollout: dict[Any, Any],
    replaced: Ids,
    put_in: Ids,
    within: Any = True,
) -> Bool[np.ndarray, " pos"]:
    def leaf_fires(leaf: Gate, among: Bool[np.ndarray, " pos"]) -> Bool[np.ndarray, " pos"]:
        if leaf.is_measure:
            return leaf.fires(measure_of(rollout, leaf.kind))
        return rules.fires(leaf, rollout, replaced, put_in, among)

    return gate.where(leaf_fires, np.ones(len(replaced), bool) & within)


def _rivals(tokens: pd.DataFrame) -> tuple[Ids, Ids]:
    """`decisions.rivals` at every position: the top tokens, or those that RL moved most."""
    base, rl, base_logp, rl_logp = (
        np.stack(tokens[f"top_{part}_{role}"].tolist())
        for part in ("ids", "logp")
        for role in ("base", "rl")
    )
    same, base_p, rl_p = base[:, :, None] == rl[:, None, :], np.exp(base_logp), np.exp(rl_logp)
    lowered = (base_p - (same * rl_p[:, None, :]).sum(2)).argmax(1)
    raised = (rl_p - (same * base_p[:, :, None]).sum(1)).argmax(1)
    tops_agree, rows = base[:, 0] == rl[:, 0], np.arange(len(base))
    return base[rows, lowered * tops_agree], rl[rows, raised * tops_agree]
