"""Where a replay starts: at the first token that no earlier response or replay has settled.

A draw log is the tree of the texts so far, with each model's top token wherever that was computed.
A set of switches is followed through it with no model, and only the rest is decoded.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...workbench.data.task import EncodedProblem
from ...workbench.engine.draw_log import LOGGED_ROLES, UNDRAWN, DrawLog
from ...workbench.engine.policy import Policy
from ...workbench.engine.scoring import top_ids
from ...workbench.engine.tree import Ids, shared_length
from ...workbench.pair.model_pair import ModelPair
from ...workbench.rollouts.starts import Start

_SCRIPTED = Policy("base", scripted=True)


class _KnownPart(NamedTuple):
    token_ids: list[int]
    replaced: dict[int, int]
    """By the position of each switch so far, the base's own token."""
    end: DrawLog


class TextTree:
    """The texts of one problem. In half precision, it also keeps them from parting by rounding."""

    def __init__(
        self, pair: ModelPair, problem: EncodedProblem, base_ids: Ids, rl_ids: Ids
    ) -> None:
        """It begins with both greedy responses, and each model's top tokens along the other's."""
        self._problem, self._log = problem, DrawLog()
        self._shares_pages = not any(pair.model(role).slow_path_reason for role in LOGGED_ROLES)
        self._log.add("base", base_ids)
        self._log.add("rl", rl_ids)

        def tops(role: str, ids: Ids) -> list[int]:
            text = pd.DataFrame({"prompt_ids": [problem.prompt_ids], "token_ids": [ids]})
            return top_ids(pair.model(role), text)[0].tolist()

        along_base = zip(base_ids, base_ids, tops("rl", base_ids), strict=True)
        along_rl = zip(rl_ids, tops("base", rl_ids), rl_ids, strict=True)
        for entries in (along_base, along_rl):
            cursor = self._log.cursor()
            for entry in entries:
                cursor.advance(entry)

    def starts(self, candidates: Sequence[Iterable[int]]) -> list[Start]:
        """For sets of switches that are replayed in one batch."""
        switch_sets = [frozenset(switches) for switches in candidates]
        parts = [self._known_part(switches) for switches in switch_sets]
        if self._shares_pages:
            parts = _aligned(parts)
        else:  # Each distinct start would be read from the prompt, and decoded in its own batch.
            texts = [part.token_ids for part in parts]
            common = shared_length(np.array(min(texts)), np.array(max(texts)))
            parts = [self._known_part(switch_sets[0], common)] * len(parts)
        return [
            Start(self._problem, ids, _SCRIPTED, switch_at=switches, log=end, replaced=replaced)
            for switches, (ids, replaced, end) in zip(switch_sets, parts, strict=True)
        ]

    def _known_part(self, switches: frozenset[int], most: int | None = None) -> _KnownPart:
        token_ids, replaced, cursor = list[int](), dict[int, int](), self._log.cursor()
        while (drawn := cursor.drawn()) and len(token_ids) != most:
            base_token, rl_token = drawn
            token = rl_token if len(token_ids) in switches else base_token
            if UNDRAWN in (base_token, token):
                break
            if token != base_token:
                replaced[len(token_ids)] = base_token
            token_ids.append(token)
            cursor.advance((token, base_token, rl_token))
        return _KnownPart(token_ids, replaced, cursor)


def _aligned(parts: list[_KnownPart]) -> list[_KnownPart]:
    """Those that end along one text, for want of a model's token, all end where the first does.

    They may well go on along it, and sequences are computed as one only if they start together.
    """
    earliest: dict[int, _KnownPart] = {}
    for part in sorted(parts, key=lambda part: part.end.offset):
        earliest.setdefault(id(part.end.stretch), part)
    return [earliest[id(part.end.stretch)] if part.end.drawn() else part for part in parts]
