"""Cutting a response into sentences, between its tokens.

The rule is from Thought Anchors (arXiv:2506.19143): a sentence ends at a blank line, or at a full
stop, question mark or exclamation mark before white space, and a short piece joins the next. The
marks of Chinese and Japanese, which need no space after them, are forkpoint's addition.
"""

import re
from collections.abc import Sequence

import numpy as np

_WIDE_MARKS = "\N{IDEOGRAPHIC FULL STOP}|\N{FULLWIDTH QUESTION MARK}|\N{FULLWIDTH EXCLAMATION MARK}"
# A space goes with the next sentence, as tokenizers put it at the start of a word.
_END = re.compile(rf"(?:[.?!](?=\s)|{_WIDE_MARKS}|\n[ \t\r]*\n)(?:[ \t\r]*\n)*".encode())
_FEWEST_CHARACTERS = 10


def sentence_bounds(tokens: Sequence[bytes]) -> list[int]:
    """0, and how many tokens are written when each sentence is complete."""

    def is_long_enough(start: int, end: int) -> bool:
        text = b"".join(tokens[start:end]).decode(errors="ignore")
        return len(text.strip()) >= _FEWEST_CHARACTERS

    offsets = np.cumsum([len(token) for token in tokens])
    ends = [match.end() for match in _END.finditer(b"".join(tokens))]
    bounds = [0]
    for end in (np.searchsorted(offsets, ends) + 1).tolist():
        if is_long_enough(bounds[-1], end):
            bounds.append(end)
    if bounds[1:] and not is_long_enough(bounds[-1], len(tokens)):
        bounds.pop()  # Nothing follows the last piece, so it joins the one before.
    return [*bounds, len(tokens)]
