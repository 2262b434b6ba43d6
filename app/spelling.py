"""Tokens as text that a person can read."""

import codecs
from collections.abc import Sequence


def pieces(tokens: Sequence[bytes]) -> list[str]:
    """Each token's share of the text. A character split over tokens goes to the last of them."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    return [decoder.decode(token, final=n == len(tokens)) for n, token in enumerate(tokens, 1)]


def label(token: bytes) -> str:
    """One token on its own, with white space and partial characters made visible."""
    text = token.decode("utf-8", "backslashreplace")
    return text.translate({ord(" "): "·", ord("\n"): "↵", ord("\t"): "⇥", ord("\r"): "\\r"})
