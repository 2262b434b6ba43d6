"""From stretches of a response's text to its tokens, and which of those are thinking."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool

from ..core.thinking import left_open, opening_in, thinking_spans
from ..models.vocabulary import spelt_vocabulary
from ..stats.authorship import model_turns

_TOKENS_OF_AN_OPENING = 12


class SpeltTokens:
    """Some tokens as one text. Bytes that are no character stay, so that offsets are exact."""

    def __init__(self, tokenizer: Any, ids: Sequence[int]) -> None:
        vocabulary = spelt_vocabulary(tokenizer)
        self._tokens = [vocabulary[token] if token < len(vocabulary) else b"" for token in ids]
        self.text = b"".join(self._tokens).decode(errors="surrogateescape")

    def touching(self, spans: Iterable[tuple[int, int]]) -> Bool[np.ndarray, " pos"]:
        """True at each token that has a part in one of these stretches of characters."""
        sizes = np.fromiter(map(len, self._tokens), int, len(self._tokens))
        stops, mask = sizes.cumsum(), np.zeros(len(sizes), bool)
        for span in spans:
            start, stop = (len(self.text[:end].encode(errors="surrogateescape")) for end in span)
            mask |= (stops > start) & (stops - sizes < stop)
        return mask


def end_of(tokenizer: Any, ids: Sequence[int]) -> str:
    """Enough of the last tokens to show whether they open the thinking."""
    return SpeltTokens(tokenizer, ids[-_TOKENS_OF_AN_OPENING:]).text


def span_names(tokenizer: Any, rollout: Mapping[Any, Any]) -> np.ndarray:
    """`thinking` or `answer` for each token. Marks in a tool's output do not count."""
    ids, is_thinking = rollout["token_ids"], np.zeros(len(rollout["token_ids"]), bool)
    for turn, opening, _ in opened_turns(tokenizer, rollout):
        spelt = SpeltTokens(tokenizer, ids[turn])
        is_thinking[turn] = spelt.touching(thinking_spans(spelt.text, opening))
    return np.where(is_thinking, "thinking", "answer")


class OpenedTurn(NamedTuple):
    positions: slice
    opening: str
    """The mark of the thinking that is open as it starts, if any is."""
    is_carried: bool
    """Whether the model opened that itself, before a tool's output."""


def opened_turns(tokenizer: Any, rollout: Mapping[Any, Any]) -> list[OpenedTurn]:
    """Thinking goes on after a tool's output, unless a special token has ended the turn."""
    ids, turns = rollout["token_ids"], list[OpenedTurn]()
    for positions in model_turns(rollout):
        before = [*rollout["prompt_ids"][-_TOKENS_OF_AN_OPENING:], *ids[: positions.start]]
        opening, carried = opening_in(end_of(tokenizer, before)), ""
        if turns and not opening:
            previous = turns[-1]
            between = ids[previous.positions.stop - 1 : positions.start]
            if _special_ids(tokenizer, len(tokenizer)).isdisjoint(between):
                said = SpeltTokens(tokenizer, ids[previous.positions]).text
                carried = left_open(said, previous.opening)
        turns.append(OpenedTurn(positions, opening or carried, bool(carried)))
    return turns


def with_spans(tokenizer: Any, rollouts: pd.DataFrame, tokens: pd.DataFrame) -> pd.DataFrame:
    """For a profile from before the column `span`. It has a row for every token."""
    names = [span_names(tokenizer, rollout) for rollout in rollouts.to_dict("records")]
    return tokens.assign(span=np.concatenate(names))


@lru_cache(maxsize=2)
def _special_ids(tokenizer: Any, size: int) -> frozenset[int]:
    added = tokenizer.added_tokens_decoder
    return frozenset(number for number, token in added.items() if token.special)
