"""Sets of tokens, by their text: those that a gate lists, and the built-in groups.

The groups divide all changes between them. A change belongs to the group of the token that is put
in. If that token has none, it belongs to the group of the token that is replaced.
"""

import re
from collections.abc import Collection, Sequence
from functools import cached_property, lru_cache
from typing import Any, Literal, get_args

import numpy as np
from jaxtyping import Bool, Int

from ..core.errors import InputError

Group = Literal["reflection", "ending", "answer_format", "digits", "operators", "openers", "other"]
GROUPS: tuple[Group, ...] = get_args(Group)
NO_TOKEN = -1
"""What comes before a response's first token."""

Ids = Int[np.ndarray, " pos"]

_SPELLINGS: dict[Group, str] = {
    "reflection": "wait|hm+|oops|alternatively|actually|but|however|maybe|perhaps|mistake|check"
    "|verify|recheck|rethink|reconsider|reassess",
    "answer_format": r"answers?|final|\\?boxed|#{4}|\*\*|</?answer>",
    "digits": r"\d+",
    "operators": r"[-+*/^=×÷−·]|\\?(times|cdot|div|frac|sqrt)|plus|minus",
}
_OPENERS, _OTHER = GROUPS.index("openers"), GROUPS.index("other")


def plain(text: str) -> str:
    """Without leading spaces or case. A token that is only spaces keeps them."""
    return (text.lstrip(" ") or text).casefold()


class TokenSets:
    def __init__(self, tokenizer: Any, end_tokens: Collection[int], stops: Sequence[str]) -> None:
        self.tokenizer, self._end_tokens, self._stops = tokenizer, end_tokens, stops
        self.listed = lru_cache(maxsize=None)(self._listed)

    def spell(self, ids: Sequence[int]) -> str:
        return b"".join(map(self._bytes.__getitem__, ids)).decode(errors="replace")

    def groups_of(self, put_in: Ids, replaced: Ids, previous: Ids) -> Ids:
        """The number in `GROUPS` of each change. `previous` is the token before it."""
        groups = self._groups[put_in]
        groups = np.where(groups == _OTHER, self._groups[replaced], groups)
        ends_line, ends_sentence, is_word, is_spaced = self._shapes
        opens = (previous == NO_TOKEN) | ends_line[previous]
        opens |= ends_sentence[previous] & is_spaced[put_in]
        return np.where((groups == _OTHER) & opens & is_word[put_in], _OPENERS, groups)

    def _listed(self, words: tuple[str, ...]) -> Bool[np.ndarray, " vocab"]:
        """Raises for a word that is no single token, since a gate would never see it."""
        wanted = set(map(plain, words))
        if missing := wanted - set(self._plain_texts):
            word = next(word for word in words if plain(word) in missing)
            ids = self.tokenizer.encode(word, add_special_tokens=False)
            parts = ", ".join(repr(self.spell([token])) for token in ids)
            raise InputError(
                f"The gate lists {word!r}, which is no single token of these models: it is "
                f"{parts}. List single tokens, as in ['+', '-'], or use a gate's `function`."
            )
        return np.array([text in wanted for text in self._plain_texts])

    @cached_property
    def _bytes(self) -> list[bytes]:
        from ..models.vocabulary import spelt_vocabulary

        return spelt_vocabulary(self.tokenizer)

    @cached_property
    def _texts(self) -> list[str]:
        return [spelt.decode(errors="replace") for spelt in self._bytes]

    @cached_property
    def _plain_texts(self) -> list[str]:
        return list(map(plain, self._texts))

    @cached_property
    def _groups(self) -> Int[np.ndarray, " vocab"]:
        pattern = re.compile("|".join(f"(?P<{name}>{rule})" for name, rule in _SPELLINGS.items()))
        matches = map(pattern.fullmatch, self._plain_texts)
        groups = np.array([GROUPS.index(m.lastgroup) if m else _OTHER for m in matches])
        ends = [
            token in self._end_tokens or any(stop in text for stop in self._stops)
            for token, text in enumerate(self._texts)
        ]
        return np.where(ends, GROUPS.index("ending"), groups)

    @cached_property
    def _shapes(self) -> Bool[np.ndarray, "shape vocab"]:
        rules = (r"\n *\Z", r"[.?!。][\"')*]*\Z", r"[^\W\d_]", r"\A\s")
        return np.array([[bool(re.search(r, text)) for text in self._texts] for r in rules])


@lru_cache(maxsize=4)
def token_sets(tokenizer: Any, end_tokens: frozenset[int], stops: tuple[str, ...]) -> TokenSets:
    return TokenSets(tokenizer, end_tokens, stops)
