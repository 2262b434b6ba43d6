"""Where the gates on meaning fire, while responses are being written.

They read only the tokens that a step has brought to the host anyway, so they add no wait for the
device.
"""

from collections.abc import Sequence as Sequences
from functools import cache, cached_property
from weakref import WeakKeyDictionary

import numpy as np
from jaxtyping import Bool

from ..core.thinking import has_mark, left_open, opening_in
from . import gate_function
from .gate import Gate
from .sequence import Sequence
from .stopping import StopRule
from .token_groups import GROUPS, NO_TOKEN, Ids, TokenSets, token_sets

_TOKENS_OF_A_MARK = 12


class Rules:
    def __init__(self, stop_rule: StopRule) -> None:
        self._stop_rule, self._function = stop_rule, cache(gate_function.load)
        self._thinking = WeakKeyDictionary[Sequence, tuple[int, bool]]()
        """How many of its tokens were read, and whether it was thinking after them."""

    def fires(
        self, gate: Gate, sequences: Sequences[Sequence], drawn: Ids, other: Ids
    ) -> Bool[np.ndarray, " sequence"]:
        """`drawn` is the generating policy's token, and `other` is the other model's."""
        sets = self._sets
        if gate.tokens or gate.replacing:
            return (
                sets.listed(gate.tokens)[other]
                if gate.tokens
                else sets.listed(gate.replacing)[drawn]
            )
        if gate.group:
            previous = np.array([s.token_ids[-1] if s.token_ids else NO_TOKEN for s in sequences])
            return sets.groups_of(other, drawn, previous) == GROUPS.index(gate.group)
        if gate.span:
            return np.array([*map(self._is_thinking, sequences)]) == (gate.span == "thinking")
        function = self._function(gate.function)
        places = (
            gate_function.Place(s.prompt_ids, tuple(s.token_ids), first, second, sets.spell)
            for s, first, second in zip(sequences, drawn.tolist(), other.tolist(), strict=True)
        )
        return np.array([*map(function, places)])

    @cached_property
    def _sets(self) -> TokenSets:
        rule = self._stop_rule
        return token_sets(rule.tokenizer, rule.end_tokens, rule.strings)

    def _is_thinking(self, sequence: Sequence) -> bool:
        """The whole response is read again only when a mark has just been written."""
        spell, ids = self._sets.spell, sequence.token_ids
        read, is_thinking = self._thinking.get(sequence, (None, False))
        if read is None or has_mark(spell(ids[max(0, read - _TOKENS_OF_A_MARK) :])):
            opening = opening_in(spell(sequence.prompt_ids[-_TOKENS_OF_A_MARK:]))
            is_thinking = bool(left_open(spell(ids), opening))
        self._thinking[sequence] = len(ids), is_thinking
        return is_thinking
