"""Heatmaps and circuit graphs, at a column's width."""

import math
from collections import Counter
from typing import Any

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from ..plots.palette import GREEN, GREYS
from .lettering import LINE, extent, printable, wrapped

_HELPS, _OPPOSES, _NOT_MEASURED = GREEN, "#AA4499", "#CCCCCC"
_MOST_HEIGHT, _NODE_PITCH = 6.0, 0.22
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
    cells = axes.pcolormesh(*edges, values, cmap=scale, vmin=-most if is_signed else 0, vmax=most)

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
    """The forward pass runs upwards, a node to a row, so that no path passes behind a node."""
    axes, width = figure.add_subplot(), figure.get_figwidth()
    nodes = sorted(chart["nodes"], key=lambda node: node["depth"])
    heights = {node["name"]: row * _NODE_PITCH for row, node in enumerate(nodes)}
    texts = [printable(node["name"]) + _signed(node["value"]) for node in nodes]
    side = max((extent(text)[0] for text in texts), default=0) / 2 + 0.05
    for node, text in zip(nodes, texts, strict=True):
        y, colour = heights[node["name"]], _colour(node["value"])
        axes.add_patch(
            Rectangle((-side, y - 0.08), 2 * side, 0.16, fc="white", ec=colour, zorder=3)
        )
        axes.text(0, y, text, ha="center", va="center_baseline", zorder=4)
    edges = sorted(chart["edges"], key=lambda edge: abs(edge["value"] or 0))
    widest = max((abs(edge["value"] or 0) for edge in edges), default=0) or 1
    angles, drawn = np.linspace(0, np.pi, 41), Counter[tuple[str, str]]()
    for edge in edges:
        ends, share = (edge["sender"], edge["receiver"]), abs(edge["value"] or 0) / widest
        start, end = (heights[name] for name in ends)
        reach = math.tanh(0.1 + 0.5 * (end - start) + 0.3 * drawn[ends]) * (width / 2 - side - 0.1)
        drawn[ends] += 1
        # Paths to the logits bow to the right, and those between nodes to the left.
        x = (side + reach * np.sin(angles)) * (1 if ends[1] == "logits" else -1)
        y = start + (end - start) * (1 - np.cos(angles)) / 2
        axes.plot(x, y, color=_colour(edge["value"]), lw=0.5 + 3 * share, alpha=0.45 + 0.4 * share)
        if edge["label"]:
            backing = {"fc": "white", "lw": 0, "pad": 0.5}
            axes.text(
                x[20], y[20], printable(edge["label"]), ha="center", va="center", bbox=backing
            )
    top = max(heights.values(), default=0)
    axes.set(xlim=(-width / 2, width / 2), ylim=(-0.12, top + 0.12))
    axes.set_axis_off()
    figure.set_figheight(top + 0.32)


def _signed(value: float | None) -> str:
    return "" if value is None else f": {value:+.2f}".replace("-", "−")


def _colour(value: float | None) -> str:
    return GREYS[0] if value is None else _HELPS if value >= 0 else _OPPOSES
