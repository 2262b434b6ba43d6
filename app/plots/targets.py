"""What can be clicked in a chart: each point by name, with a target that is easy to hit."""

from typing import Any, NamedTuple

import plotly.graph_objects as go

from .maps import cells, clickable
from .palette import BARS_WIDTH, GREYS
from .text import literal

_CLEAR, _CHOSEN = "rgba(0,0,0,0)", "rgba(133,133,133,0.25)"
_NEAREST = -1
"""As `hoverdistance`: a click anywhere takes the nearest point."""


class Target(NamedTuple):
    series: int
    """A heatmap has one, whose points are its `cells`."""
    point: int


def targets(chart: dict[str, Any]) -> dict[str, Target]:
    """By what they show, as in "23.3" for a cell or "after top-p: 0.1 to 0.2" for a bar."""
    if chart["kind"] == "heatmap":
        return {f"{x}.{y}": Target(0, point) for point, (x, y, _) in enumerate(cells(chart))}
    named: dict[str, Target] = {}
    for number, series in enumerate(chart["series"]):
        for point, x in enumerate(series["x"]):
            name = f"{series['name']}: {x}" if len(chart["series"]) > 1 else str(x)
            while name in named:  # Two tokens can be spelt alike.
                name += "'"
            named[name] = Target(number, point)
    return named


def name_at(chart: dict[str, Any], trace: int, point: int) -> str | None:
    """Of a clicked point of `with_targets`, whose traces repeat the chart's series in order."""
    clicked = Target(trace % len(chart.get("series") or [None]), point)
    return next((name for name, target in targets(chart).items() if target == clicked), None)


def with_targets(figure: go.Figure, chart: dict[str, Any], chosen: Target | None) -> go.Figure:
    """The chart's figure, ready for clicks, with the chosen point marked."""
    if chart["kind"] == "bar":
        return _with_columns(figure, chart, chosen)
    if chart["kind"] == "heatmap":
        clickable(figure, chart)
        if chosen:
            x, y, _ = cells(chart)[chosen.point]
            corners = {"x0": x - 0.5, "x1": x + 0.5, "y0": y - 0.5, "y1": y + 0.5}
            figure.add_shape(type="rect", line={"color": GREYS[0], "width": 3}, **corners)
    elif chosen:
        line = figure.data[chosen.series]
        ring = {"symbol": "circle-open", "size": 18, "color": GREYS[0], "line_width": 2}
        place = {"x": [line.x[chosen.point]], "y": [line.y[chosen.point]]}
        figure.add_scatter(**place, mode="markers", marker=ring, hoverinfo="skip", showlegend=False)
    return figure.update_layout(hoverdistance=_NEAREST)


def _with_columns(figure: go.Figure, chart: dict[str, Any], chosen: Target | None) -> go.Figure:
    """A tail's bars are a pixel high, so each bar's target is its whole column."""
    bars, style = figure.data, ".3%" if "y" in chart["percent"] else ",.6g"
    inner = [BARS_WIDTH * (number / len(bars) - 0.5) for number in range(1, len(bars))]
    edges = [-0.5, *inner, 0.5]
    for number, (bar, series) in enumerate(zip(bars, chart["series"], strict=True)):
        bar.update(hoverinfo="skip", legendgroup=str(number))
        points = range(len(bar.x))
        figure.add_bar(
            x=bar.x,
            y=[1] * len(points),
            yaxis="y2",
            offset=edges[number],
            width=edges[number + 1] - edges[number],
            marker_color=[_CHOSEN if (number, point) == chosen else _CLEAR for point in points],
            marker_line_width=0,
            hovertext=[
                f"{x}<br>{literal(series['name'])}: {y:{style}}"
                for x, y in zip(bar.x, bar.y, strict=True)
            ],
            hoverinfo="text",
            hoverlabel={"bgcolor": bar.marker.color, "font_color": "white"},
            legendgroup=str(number),
            showlegend=False,
        )
    columns_axis = {"overlaying": "y", "range": [0, 1], "fixedrange": True, "visible": False}
    return figure.update_layout(yaxis2=columns_axis)
