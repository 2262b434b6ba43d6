"""From the answers to a step's queries, the token that each policy writes."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from .clusters import ClusterGate
from .draw_log import LOGGED_ROLES, UNDRAWN
from .gate import Gate
from .policy import Draw, Policy
from .queries import Answers
from .rng import Stream, uniform
from .rules import Rules
from .scheduler import Batch


class TokenChoices(NamedTuple):
    tokens: Int[np.ndarray, " sequence"]
    replaced: Int[np.ndarray, " sequence"]
    """At a switch, what the primary model drew. Elsewhere `UNDRAWN`."""
    drawn: Int[np.ndarray, "role sequence"]
    """For the draw logs: the base's own token and RL's, or `UNDRAWN` where one was not asked."""


def choose(batch: Batch, answers: Answers, rules: Rules) -> TokenChoices:
    table = np.full((2 + len(LOGGED_ROLES), len(batch.sequences)), UNDRAWN)
    tokens, replaced, drawn = table[0], table[1], table[2:]
    for policy, members in batch.members.items():
        tokens[members] = primary = answers[Draw(policy.primary)][members]
        if not policy.is_plain:
            offered = answers[policy.offer][members]
            switches = _switches(policy, members, batch, answers, rules, offered != primary)
            tokens[members[switches]] = offered[switches]
            replaced[members[switches]] = primary[switches]
        for number, role in enumerate(LOGGED_ROLES if batch.has_logs else ()):
            if Draw(role) in policy.queries:
                drawn[number, members] = answers[Draw(role)][members]
    return TokenChoices(tokens, replaced, drawn)


def _switches(
    policy: Policy,
    members: Int[np.ndarray, " member"],
    batch: Batch,
    answers: Answers,
    rules: Rules,
    would_change: Bool[np.ndarray, " member"],
) -> Bool[np.ndarray, " member"]:
    def leaf_fires(leaf: Gate, among: Bool[np.ndarray, " member"]) -> Bool[np.ndarray, " member"]:
        if (query := policy.query_for(leaf)) is None:
            return leaf.fires(uniform(batch.keys[members], batch.positions[members], Stream.GATE))
        if isinstance(leaf, ClusterGate):
            return answers[query][members] == leaf.cluster
        if leaf.is_measure:
            return leaf.fires(answers[query][members])
        asked, fired = members[among], np.zeros_like(among)
        drawn, other = (answers[draw][asked].astype(int) for draw in (Draw(policy.primary), query))
        fired[among] = rules.fires(leaf, [batch.sequences[n] for n in asked], drawn, other)
        return fired

    if policy.gate:
        return policy.gate.where(leaf_fires, np.ones(len(members), bool))
    if policy.scripted:
        for place in np.flatnonzero(would_change):
            sequence = batch.sequences[members[place]]
            would_change[place] = len(sequence.token_ids) in sequence.switch_at
        return would_change
    return np.ones(len(members), bool)
