"""Heatmaps and circuit graphs, as Plotly figures."""

from collections import defaultdict
from typing import Any

import numpy as np
import plotly.graph_objects as go

from .palette import GREEN, GREYS
from .text import labels, literal

_HELPS, _OPPOSES = GREEN, "#AA4499"
# No effect is see-through, so that a map suits a dark page too.
_NOTHING = "rgba(133,133,133,0.08)"
_SIGNED = [[0, "rgba(170,68,153,1)"], [0.5, _NOTHING], [1, "rgba(0,158,115,1)"]]
_UNSIGNED = [[0, _NOTHING], _SIGNED[-1]]


def cells(chart: dict[str, Any]) -> list[tuple[Any, Any, float]]:
    """A heatmap's x, y and value, in the order of `clickable`'s points."""
    return [
        (x, y, value)
        for y, row in zip(chart["y"], chart["values"], strict=True)
        for x, value in zip(chart["x"], row, strict=True)
        if value is not None
    ]


def clickable(figure: go.Figure, chart: dict[str, Any]) -> go.Figure:
    """A heatmap sends no clicks, so unseen points are laid over its cells."""
    xs, ys, values = zip(*cells(chart), strict=True)
    hover = figure.data[0].hovertemplate.replace("%{z", "%{customdata")
    figure.update_traces(hovertemplate=None, hoverinfo="skip")
    figure.add_scatter(
        x=xs,
        y=ys,
        customdata=values,
        mode="markers",
        marker={
            "symbol": "square-open",
            "size": 16,
            "opacity": 0,
            "color": GREYS[0],
            "line_width": 3,
        },
        selected_marker_opacity=1,
        unselected_marker_opacity=0,
        hovertemplate=hover,
        showlegend=False,
    )
    spans = {f"{name}axis_range": [min(chart[name]) - 0.5, max(chart[name]) + 0.5] for name in "xy"}
    return figure.update_layout(hovermode="closest", **spans)


def heatmap(chart: dict[str, Any]) -> go.Figure:
    values = np.array(chart["values"], dtype=float)
    most, is_signed = np.nanmax(np.abs(values), initial=0) or 1, bool((values < 0).any())
    titles = [literal(chart[f"{name}_title"]) for name in ("x", "y", "value")]
    figure = go.Figure(
        go.Heatmap(
            x=labels(chart["x"]),
            y=labels(chart["y"]),
            z=values,
            zmin=-most if is_signed else 0,
            zmax=most,
            colorscale=_SIGNED if is_signed else _UNSIGNED,
            colorbar={
                "title": {"text": titles[2], "side": "right"},
                "thickness": 12,
                "outlinewidth": 0,
            },
            xgap=1,
            ygap=1,
            hoverongaps=False,
            hovertemplate="{}: %{{x}}<br>{}: %{{y}}<br>{}: %{{z:.3f}}<extra></extra>".format(
                *titles
            ),
        )
    )
    axes = {
        f"{name}axis": {
            "title": literal(chart[f"{name}_title"]),
            "automargin": True,
            "showline": False,
        }
        | {"showgrid": False, "zeroline": False}
        | _ticks(chart[name])
        for name in "xy"
    }
    return figure.update_layout(axes, height=max(360, 160 + min(640, 13 * len(chart["y"]))))


def _ticks(values: list[Any]) -> dict[str, Any]:
    if any(isinstance(value, str) for value in values):
        return {"type": "category", "dtick": 1 + len(values) // 48, "tickfont_size": 10}
    if len(values) <= 16:  # There may be gaps between them, as between chosen layers.
        return {"tickvals": values}
    return {"dtick": 1 + (max(values) - min(values)) // 16}


def graph(chart: dict[str, Any]) -> go.Figure:
    """Nodes from left to right in the order of the forward pass, with paths as arcs."""
    figure, places = go.Figure(), _places(chart["nodes"])
    widest = max((abs(edge["value"]) for edge in chart["edges"]), default=0) or 1
    along, drawn = np.linspace(0, 1, 24), defaultdict[tuple[str, str], int](int)
    for edge in sorted(chart["edges"], key=lambda edge: abs(edge["value"])):
        ends = edge["sender"], edge["receiver"]
        (x0, y0), (x1, y1) = (places[end] for end in ends)
        # Paths to the logits arch above the nodes, and those between nodes below.
        bend = (1 if ends[1] == "logits" else -1) * (0.16 * (x1 - x0) + 0.3 * drawn[ends])
        drawn[ends] += 1
        x, y = x0 + (x1 - x0) * along, y0 + (y1 - y0) * along + 4 * bend * along * (1 - along)
        share, colour = abs(edge["value"]) / widest, _colour(edge["value"])
        figure.add_scatter(
            x=x,
            y=y,
            mode="lines",
            line={"color": colour, "width": 0.8 + 7 * share},
            opacity=0.4 + 0.4 * share,
            hovertext=f"{' → '.join(ends)} {edge['label']}: {edge['value']:+.3f}",
            hoverinfo="text",
        )
        if edge["label"]:
            font = {"color": colour, "size": 11}
            figure.add_annotation(x=x[12], y=y[12], text=edge["label"], showarrow=False, font=font)
    for node in chart["nodes"]:
        (column, row), value = places[node["name"]], node["value"]
        figure.add_annotation(
            x=column,
            y=row,
            text=node["name"].replace(" ", "<br>")
            + ("" if value is None else f"<br><b>{value:+.2f}</b>"),
            showarrow=False,
            font={"size": 11, "color": "#222222"},
            bgcolor="#FFFFFF",
            bordercolor=GREYS[0] if value is None else _colour(value),
            borderwidth=2,
            borderpad=3,
        )
    xs, ys = zip(*places.values(), strict=True)
    room = {"x": [-0.6, max(xs) + 0.6], "y": [min(ys) - 0.7, max(ys) + 0.7]}
    figure.add_scatter(**room, mode="markers", opacity=0, hoverinfo="skip")
    hidden = {"visible": False}
    return figure.update_layout(
        showlegend=False, xaxis=hidden, yaxis=hidden, height=480, margin={"l": 10, "b": 10}
    )


def _places(nodes: list[dict[str, Any]]) -> dict[str, tuple[int, float]]:
    columns = defaultdict(list)
    for node in sorted(nodes, key=lambda node: node["depth"]):
        columns[node["depth"]].append(node["name"])
    return {
        name: (x, row - (len(names) - 1) / 2)
        for x, names in enumerate(columns.values())
        for row, name in enumerate(names)
    }


def _colour(value: float) -> str:
    return _HELPS if value >= 0 else _OPPOSES
