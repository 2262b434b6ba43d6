"""Lines, bars and histograms, as Plotly figures."""

from itertools import cycle
from typing import Any

import numpy as np
import plotly.graph_objects as go

from ...workbench.core.errors import InputError
from .palette import BARS_WIDTH, GREYS, level_colour, series_colours
from .text import labels, literal

_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "x", "star")


def series_plot(chart: dict[str, Any]) -> go.Figure:
    figure = go.Figure()
    for series, colour, symbol in zip(chart["series"], series_colours(chart), cycle(_SYMBOLS)):
        figure.add_trace(_trace(chart["kind"], series, colour, symbol))
    _add_levels(figure, chart)
    xs = [x for series in chart["series"] for x in series["x"] if x is not None]
    if _are_counts(chart, xs):  # Plotly would widen the bars to fill the gaps between them.
        width = BARS_WIDTH / len(figure.data)
        for number, bars in enumerate(figure.data):
            bars.update(width=width, offset=number * width - BARS_WIDTH / 2)
    if not xs:
        figure.add_annotation(text="Nothing to show", showarrow=False, xref="paper", yref="paper")
    if chart.get("log_y"):
        figure.update_yaxes(type="log", minorloglabels="complete", exponentformat="e")
    y_format = ",.1~%" if "y" in chart["percent"] else None
    return figure.update_layout(
        height=360,
        showlegend=len(chart["series"]) > 1,
        legend={"orientation": "h", "y": 1.06, "yanchor": "bottom", "x": 0},
        barmode="group",
        xaxis=_x_axis(chart, xs),
        yaxis={"title": literal(chart["y_title"]), "tickformat": y_format, "rangemode": "tozero"},
    )


def _add_levels(figure: go.Figure, chart: dict[str, Any]) -> None:
    levels = chart["levels"]
    for number, (name, level) in enumerate(levels.items()):
        if level is None or not np.isfinite(level):
            continue
        colour = level_colour(chart, name) or GREYS[0]
        # `add_hline` does the same, and takes longer than all the rest of a figure.
        at, side = {"xref": "paper", "yref": "y"}, number % 2
        line = {"color": colour, "dash": "dot", "width": 1}
        figure.add_shape(type="line", x0=0, x1=1, y0=level, y1=level, line=line, **at)
        place = {"x": side, "xanchor": ("left", "right")[side], "yanchor": "bottom"}
        if chart["kind"] == "bar":  # Bars would cover it, so it goes in the margin.
            highest = max(other for other in levels.values() if other is not None)
            is_above = level in (highest, 0)  # Below 0 are the axis's own labels.
            place = {"x": 1, "xanchor": "left", "yanchor": "bottom" if is_above else "top"}
            figure.update_layout(margin_r=20 + 6 * max(map(len, levels)))
        figure.add_annotation(
            text=literal(name),
            y=np.log10(level) if chart.get("log_y") else level,
            showarrow=False,
            font_color=colour,
            **at | place,
        )


def _are_counts(chart: dict[str, Any], xs: list[Any]) -> bool:
    is_whole = all(isinstance(x, int | np.integer) and not isinstance(x, bool) for x in xs)
    return chart["kind"] == "bar" and bool(xs) and is_whole and not chart["log_x"]


def _x_axis(chart: dict[str, Any], xs: list[Any]) -> dict[str, Any]:
    axis: dict[str, Any] = {"title": literal(chart["x_title"]), "automargin": True}
    if any(isinstance(x, str | bool | np.bool_) for x in xs):
        axis["type"] = "category"
    elif chart["log_x"]:
        axis |= {"type": "log", "tickvals": sorted(set(xs))}
    elif "x" in chart["percent"]:
        axis |= {"tickformat": ",.1~%", "rangemode": "tozero"}
    elif _are_counts(chart, xs):
        axis["dtick"] = 1 + max(map(abs, xs)) // 20
    return axis


def _trace(kind: str, series: dict[str, Any], colour: str, symbol: str) -> Any:
    shared: dict[str, Any] = {
        "x": labels(series["x"]),
        "name": literal(series["name"]),
        "marker_color": colour,
    }
    if kind == "histogram":
        return go.Histogram(**shared)
    y = _numbers(series, "y")
    if series["low"] is not None:
        low, high = (_numbers(series, end) for end in ("low", "high"))
        bar_colour = GREYS[0] if kind == "bar" else colour
        shared["error_y"] = {
            "array": high - y,
            "arrayminus": y - low,
            "thickness": 1,
            "width": 3,
            "color": bar_colour,
        }
    if kind == "bar":
        return go.Bar(y=y, **shared)
    line = {"color": colour, "dash": "dash" if series["is_control"] else "solid"}
    return go.Scatter(y=y, mode="lines+markers", line=line, marker_symbol=symbol, **shared)


def _numbers(series: dict[str, Any], field: str) -> np.ndarray:
    try:
        return np.array(series[field], dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The series '{series['name']}' cannot be drawn, because its `{field}` holds something "
            "other than numbers. Put labels in `x`."
        ) from error
