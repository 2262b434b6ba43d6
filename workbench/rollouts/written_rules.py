"""Where the gates on meaning fire, in responses that are already written."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Bool

from ..core.errors import InputError
from ..engine import gate_function
from ..engine.gate import Gate
from ..engine.token_groups import GROUPS, NO_TOKEN, Ids, TokenSets, token_sets

if TYPE_CHECKING:
    from ..data.task import Task
    from ..pair.model_pair import ModelPair

Mask = Bool[np.ndarray, " pos"]


def _no_tokenizer() -> TokenSets:
    raise InputError("This gate reads the tokens' text. Pass `pair=`; no model is loaded.")


@dataclass
class WrittenRules:
    find_sets: Callable[[], TokenSets] = _no_tokenizer
    stored: Mapping[tuple[str, str], Sequence[int]] = field(default_factory=dict)
    """By a rule's `name` and a rollout's id, where a step of a run found that it fires."""
    runs_code: bool = True
    """Showing a stored run must not, so there a function fires only where it was stored to."""
    stored_as: Mapping[str, str] = field(default_factory=dict)
    """By a stored rule's `name`, its `str` then. A function's file may have changed since."""
    log: dict[tuple[Gate, str], Mask] | None = None
    """Where each rule has fired in each rollout, if that is to be noted."""

    @classmethod
    def of(cls, pair: "ModelPair", task: "Task | None") -> "WrittenRules":
        stops = task.prompt.stop if task else ()
        return cls(lambda: token_sets(pair.tokenizer, pair.end_tokens, stops))

    @cached_property
    def sets(self) -> TokenSets:
        return self.find_sets()

    def check(self, *gates: Gate | None) -> None:
        """Raise now for a word that is no token, or a function that cannot be loaded."""
        for rule in (rule for gate in gates if gate for rule in gate.leaves):
            if words := rule.tokens or rule.replacing:
                self.sets.listed(words)
            elif rule.function:
                gate_function.load(rule.function)

    def spelt(self, gate: Gate) -> str:
        """Its `str`, with each function as it was when it chose the positions."""
        text = str(gate)
        for rule in (leaf for leaf in gate.leaves if leaf.function):
            text = text.replace(str(rule), self.stored_as.get(rule.name, str(rule)))
        return text

    def fires(
        self, rule: Gate, rollout: Mapping[Any, Any], drawn: Ids, other: Ids | None, among: Mask
    ) -> Mask:
        """At each position, `drawn` is the generating policy's token and `other` the other's."""
        fired = among & self._fires(rule, rollout, drawn, other, among)
        if self.log is not None:
            key = rule, rollout["rollout_id"]
            self.log[key] = fired | self.log.get(key, False)
        return fired

    def _fires(
        self, rule: Gate, rollout: Mapping[Any, Any], drawn: Ids, other: Ids | None, among: Mask
    ) -> Mask:
        ids = np.asarray(rollout["token_ids"], np.int64)
        if (stored := self.stored.get((rule.name, rollout["rollout_id"]))) is not None:
            return np.isin(np.arange(len(ids)), stored)
        if rule.replacing:
            return self.sets.listed(rule.replacing)[drawn]
        if rule.span:
            from .spans import span_names

            return span_names(self.sets.tokenizer, rollout) == rule.span
        if rule.function:
            return self._by_function(rule.function, rollout, drawn, other, among)
        if rule.group:
            previous = np.concatenate([[NO_TOKEN], ids[:-1]])
            put_in = drawn if other is None else other
            return self.sets.groups_of(put_in, drawn, previous) == GROUPS.index(rule.group)
        assert other is not None
        return self.sets.listed(rule.tokens)[other]

    def _by_function(
        self, reference: str, rollout: Mapping[Any, Any], drawn: Ids, other: Ids | None, among: Mask
    ) -> Mask:
        if not self.runs_code:
            return np.zeros(len(drawn), bool)
        function, spell = self._load(reference), self.sets.spell
        prompt, ids = (tuple(map(int, rollout[name])) for name in ("prompt_ids", "token_ids"))
        others = [None] * len(ids) if other is None else other.tolist()
        fired = np.zeros(len(ids), bool)
        for at in np.flatnonzero(among).tolist():
            fired[at] = function(
                gate_function.Place(prompt, ids[:at], int(drawn[at]), others[at], spell)
            )
        return fired

    @cached_property
    def _load(self) -> Callable[[str], Callable[[gate_function.Place], bool]]:
        return cache(gate_function.load)
