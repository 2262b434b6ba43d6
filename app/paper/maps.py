"""Heatmaps and circuit graphs, at a column's width."""

import math
from collections import Counter
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from ..plots.palette import GREEN, GREYS
from .lettering import LINE, extent, printable, wrapped

_HELPS, _OPPOSES, _NOT_MEASURED = GREEN, "#AA4499", "#CCCCCC"
_MOST_HEIGHT, _NODE_WIDTH, _NODE_HEIGHT = 6.0, 0.8, 0.42
"""In inches."""


def heatmap(figure: Figure, chart: dict[str, Any]) -> None:
    axes, width = figure.add_subplot(), figure.get_figwidth()
    values = np.array(chart["values"], dtype=float).reshape(len(chart["y"]), len(chart["x"]))
    values = np.ma.masked_invalid(values)
    most, is_signed = np.abs(values.filled(0)).max(initial=0) or 1, (values.filled(0) < 0).any()
    scale = LinearSegmentedColormap.from_list("", [_OPPOSES, "white", _HELPS][not is_signed :])
    axes.set_facecolor(_NOT_MEASURED)
    axes.spines[:].set_visible(True)
    edges = (np.arange(len(chart[name]) + 1) - 0.5 for name in "xy")
    cells = axes.pcolormesh(*edges, values, cmap=scale, vmin=-most * is_signed, vmax=most)

    xs, ys = ([wrapped(label, 0.35 * width) for label in chart[name]] for name in "xy")
    x_named, y_named = (any(isinstance(label, str) for label in chart[name]) for name in "xy")
    row = max((extent(label)[1] for label in ys), default=LINE)
    height = min(_MOST_HEIGHT, max(1.7, row * len(ys) * y_named))
    across = width - 1 - max((extent(label)[0] for label in ys), default=0)
    widest = max((extent(label)[0] for label in xs), default=0)
    is_turned = x_named and widest * len(xs) > across
    x_every = _stride(len(xs) * (LINE if is_turned else widest + 0.05 * (not x_named)), across)
    y_every = _stride(len(ys) * row * (1 if y_named else 1.5), height)
    axes.set_xticks(range(0, len(xs), x_every), xs[::x_every], rotation=90 * is_turned)
    axes.set_yticks(range(0, len(ys), y_every), ys[::y_every])
    axes.set(xlabel=wrapped(chart["x_title"], across), ylabel=wrapped(chart["y_title"], height))
    figure.colorbar(cells, label=wrapped(chart["value_title"], height), pad=0.03, aspect=25)
    figure.set_figheight(height + 0.45 + widest * is_turned)


def _stride(needed: float, room: float) -> int:
    """Every how many labels one is written."""
    least = math.ceil(needed / max(room, 0.5) - 1e-9)
    return next((stride for stride in (1, 2, 5, 10, 20) if stride >= least), least)


def graph(figure: Figure, chart: dict[str, Any]) -> None:
    """The forward pass runs upwards, since a column has more height than width."""
    axes, width = figure.add_subplot(), figure.get_figwidth()
    places = _places(chart["nodes"], max(1, int(width / _NODE_WIDTH) - 1))
    top = max((y for _, y in places.values()), default=0)
    widest = max((abs(edge["value"] or 0) for edge in chart["edges"]), default=0) or 1
    along, drawn = np.linspace(0, 1, 25), Counter[tuple[str, str]]()
    for edge in sorted(chart["edges"], key=lambda edge: abs(edge["value"] or 0)):
        ends, value = (edge["sender"], edge["receiver"]), edge["value"] or 0
        (x0, y0), (x1, y1) = (places[end] for end in ends)
        # Paths to the logits bow to the right, and those between nodes to the left.
        room = max(0.2, width / 2 - 0.1 - abs(x0 + x1) / 2)
        reach = math.tanh(0.3 * (y1 - y0) + 0.2 * drawn[ends]) * room
        drawn[ends] += 1
        bow = 4 * reach * along * (1 - along) * (1 if ends[1] == "logits" else -1)
        x, y, share = x0 + (x1 - x0) * along + bow, y0 + (y1 - y0) * along, abs(value) / widest
        axes.plot(x, y, color=_colour(value), lw=0.5 + 3.5 * share, alpha=0.45 + 0.4 * share)
        if edge["label"]:
            backing = {"fc": "white", "lw": 0, "pad": 0.5}
            label = printable(edge["label"])
            axes.text(x[12], y[12], label, ha="center", va="center", bbox=backing)
    for node in chart["nodes"]:
        value = node["value"]
        text = printable(node["name"]) + ("" if value is None else f"\n{value:+.2f}")
        colour = GREYS[0] if value is None else _colour(value)
        frame = {"boxstyle": "round,pad=0.25", "fc": "white", "ec": colour}
        axes.text(*places[node["name"]], text, ha="center", va="center", bbox=frame)
    axes.set(xlim=(-width / 2, width / 2), ylim=(-0.2, top + 0.2))
    axes.set_axis_off()
    figure.set_figheight(top + 0.4)


def _places(nodes: list[dict[str, Any]], most_in_row: int) -> dict[str, tuple[float, float]]:
    """In inches from the middle of the lowest row."""
    rows = []
    for _, level in groupby(sorted(nodes, key=lambda n: n["depth"]), lambda n: n["depth"]):
        names = [node["name"] for node in level]
        rows += [names[at : at + most_in_row] for at in range(0, len(names), most_in_row)]
    return {
        name: ((column - (len(names) - 1) / 2) * _NODE_WIDTH, row * _NODE_HEIGHT)
        for row, names in enumerate(rows)
        for column, name in enumerate(names)
    }


def _colour(value: float) -> str:
    return _HELPS if value >= 0 else _OPPOSES
