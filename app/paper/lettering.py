"""The type of a printed figure, and text made fit for it."""

import textwrap
from functools import cache

from matplotlib.font_manager import findfont, get_font

FONT, POINTS = "DejaVu Sans", 7
LINE = 1.25 * POINTS / 72
"""The height of a line, in inches."""
_CHARACTER = 0.58 * POINTS / 72


def fitting(inches: float) -> int:
    """About how many characters fit."""
    return max(4, int(inches / _CHARACTER))


def printable(text: object) -> str:
    """A character that the font lacks is written as its code point, and not as an empty box."""
    return "".join(
        character if character == "\n" or _is_drawn(character) else f"<U+{ord(character):04X}>"
        for character in str(text)
    )


def wrapped(text: object, inches: float) -> str:
    """A label breaks after a comma and a newline. Any other newline is a model's, and is shown."""
    lines = printable(text).replace("\n", "↵").replace(",↵", ",\n").split("\n")
    most = fitting(inches)
    return "\n".join(line if len(line) <= most else textwrap.fill(line, most) for line in lines)


def extent(text: str) -> tuple[float, float]:
    """About its width and its height, in inches."""
    lines = text.split("\n")
    return max(map(len, lines)) * _CHARACTER, len(lines) * LINE


@cache
def _is_drawn(character: str) -> bool:
    return character.isprintable() and get_font(findfont(FONT)).get_char_index(ord(character)) > 0
