"""Colours that colour-blind readers can tell apart, and that show on white and on black.

Blue and vermilion stand for the two models, and for nothing else. Most are Okabe and Ito's.
"""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

MODEL_COLOURS = {"base": "#0072B2", "rl": "#D55E00"}
GREEN, PURPLE, YELLOW = "#009E73", "#CC79A7", "#D4B800"
SERIES_COLOURS = (GREEN, PURPLE, YELLOW, "#8F7EE5", "#6B8E23", "#A6761D")
GREYS = ("#858585", "#B0B0B0")
GRID = "rgba(133,133,133,0.18)"
BARS_WIDTH = 0.8
"""The share of a category that its group of bars takes, which is also Plotly's own."""


def series_colours(chart: dict[str, Any]) -> Iterator[str]:
    """Series with the same word as their `colour` share one, and controls are grey."""
    by_word, colours, greys = dict(MODEL_COLOURS), cycle(SERIES_COLOURS), cycle(GREYS)
    for series in chart["series"]:
        if series["is_control"] and series["colour"] not in MODEL_COLOURS:
            yield next(greys)
            continue
        colour = by_word.get(series["colour"]) or next(colours)
        if series["colour"]:
            by_word[series["colour"]] = colour
        yield colour


def level_colour(chart: dict[str, Any], name: str) -> str | None:
    """None unless the level is one of the two models'."""
    return MODEL_COLOURS.get("rl" if name == chart.get("rl_name") else name.lower())
