"""Lines, bars and histograms, at a column's width."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter, NullLocator

from ...workbench.core.errors import InputError, counted
from ..plots.palette import BARS_WIDTH, MODEL_COLOURS, level_colour, series_colours
from .lettering import LINE, extent, wrapped

Stored = dict[str, Any]
_MARKERS = "osD^vPX*"
_LEVEL_DASHES = (":", "-.", (0, (5, 2, 1, 2, 1, 2)))
_PLOT_HEIGHT, _MARGIN = 1.5, 0.6
"""In inches. The margin holds the y axis's numbers and title."""
_MOST_WHOLE_STEPS, _MOST_BINS = 200, 40
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def series_plot(figure: Figure, chart: Stored) -> None:
    if chart["kind"] == "histogram":
        chart = _counted(chart)
    axes, width = figure.add_subplot(), figure.get_figwidth()
    places, categories = _places(chart)
    labels = [wrapped(category, 0.4 * width) for category in categories]
    widest = max((extent(label)[0] for label in labels), default=0)
    is_crowded = (widest + 0.04) * len(labels) > width - _MARGIN
    # Bars with long names lie on their side, so that the names can be read.
    is_sideways = is_crowded and chart["kind"] == "bar"
    x_axis, y_axis = (axes.yaxis, axes.xaxis) if is_sideways else (axes.xaxis, axes.yaxis)

    draw = {"line": _lines, "bar": _bars, "histogram": _outlines}[chart["kind"]]
    marks = draw(axes, chart, places, is_sideways)
    legend = list(zip(marks, (series["name"] for series in chart["series"]), strict=True))
    # A lone series needs no name, unless nothing else says which model it is.
    if len(legend) == 1 and (chart["levels"] or chart["series"][0]["colour"] not in MODEL_COLOURS):
        legend = []
    legend += _levels(axes, chart, is_sideways)
    if not any(np.isfinite(xs).any() for xs in places):
        axes.text(0.5, 0.5, "Nothing to show", ha="center", transform=axes.transAxes)
    _scale_y(axes, y_axis, chart)

    height, below = _PLOT_HEIGHT, LINE
    if is_sideways:
        row = max(0.07 * len(marks), *(extent(label)[1] for label in labels)) + 0.03
        height = max(1.3, row * len(labels))
        x_axis.set_ticks(range(len(labels)), labels)
        axes.set_ylim(len(labels) - 0.4, -0.6)
    elif is_crowded:
        every = math.ceil(len(labels) * 1.5 * LINE / (width - _MARGIN))
        slant: Stored = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        x_axis.set_ticks(range(0, len(labels), every), labels[::every], **slant)
        below = 0.75 * widest
    elif labels:
        x_axis.set_ticks(range(len(labels)), labels)
    else:
        _scale_x(axes, chart, np.concatenate([[], *places]))
    across = width - _MARGIN - widest * is_sideways
    x_title = wrapped(chart["x_title"], height if is_sideways else across)
    y_title = wrapped(chart["y_title"], across if is_sideways else height + 0.2)
    x_axis.set_label_text(x_title)
    y_axis.set_label_text(y_title)
    y_axis.grid(True)
    below += extent(y_title if is_sideways else x_title)[1]
    figure.set_figheight(height + below + 0.2 + _legend(figure, legend))


def unshown(chart: Stored) -> str:
    """A sentence for the caption, if a logarithmic axis has no place for some points."""
    if chart["kind"] not in ("line", "bar"):
        return ""
    places, categories = _places(chart)
    count = sum(
        np.count_nonzero(
            (xs <= 0) & (chart["log_x"] and not categories)
            | (_numbers(series, "y") <= 0) & bool(chart.get("log_y"))
        )
        for series, xs in zip(chart["series"], places, strict=True)
    )
    points = counted(int(count), "point")
    return f"The logarithmic axis leaves out {points} at or below 0" if count else ""


def _counted(chart: Stored) -> Stored:
    """A histogram with its counts in `y`. That of labels is a bar chart."""
    values = [[x for x in series["x"] if x is not None] for series in chart["series"]]
    if is_labelled := any(isinstance(x, str | bool) for xs in values for x in xs):
        points = [
            {"x": list(counts), "y": list(counts.values())} for counts in map(Counter, values)
        ]
    else:
        every = np.concatenate([[], *values])
        every = every[np.isfinite(every)]
        edges = np.histogram_bin_edges(every, min(_MOST_BINS, 1 + math.isqrt(len(every))))
        points = [{"x": list(edges), "y": list(np.histogram(xs, edges)[0])} for xs in values]
    series = [old | new | {"low": None} for old, new in zip(chart["series"], points, strict=True)]
    return chart | {"series": series, "kind": "bar" if is_labelled else "histogram"}


def _places(chart: Stored) -> tuple[list[np.ndarray], list[Any]]:
    """Each series' places along x, and the categories that stand at 0, 1 and so on, if any."""
    xs = [x for series in chart["series"] for x in series["x"] if x is not None]
    is_labelled = any(isinstance(x, str | bool) for x in xs)
    are_steps = not is_labelled and all(x % 1 == 0 and abs(x) <= _MOST_WHOLE_STEPS for x in xs)
    if not is_labelled and (chart["kind"] != "bar" or (are_steps and not chart["log_x"])):
        return [np.array(series["x"], dtype=float) for series in chart["series"]], []
    # Two tokens can be spelt alike, so a label that a series repeats is another category.
    keys = [
        [(x, series["x"][:at].count(x)) for at, x in enumerate(series["x"])]
        for series in chart["series"]
    ]
    order = list(dict.fromkeys(key for each in keys for key in each if key[0] is not None))
    place = {key: at for at, key in enumerate(order if is_labelled else sorted(order))}
    places = [np.array([place.get(key) for key in each], dtype=float) for each in keys]
    return places, [x if is_labelled else f"{x:g}" for x, _ in place]


def _lines(axes: Axes, chart: Stored, places: list[np.ndarray], _: bool) -> list[Artist]:
    marks: list[Artist] = []
    for series, xs, colour, marker in zip(
        chart["series"], places, series_colours(chart), cycle(_MARKERS)
    ):
        dashes, size = "--" if series["is_control"] else "-", 3 if len(xs) < 20 else 2
        marks += axes.plot(xs, _numbers(series, "y"), marker=marker, ms=size, ls=dashes, c=colour)
        if series["low"] is not None:
            axes.vlines(xs, _numbers(series, "low"), _numbers(series, "high"), colour, lw=0.6)
    return marks


def _bars(axes: Axes, chart: Stored, places: list[np.ndarray], is_sideways: bool) -> list[Artist]:
    bars, intervals = (axes.barh, axes.hlines) if is_sideways else (axes.bar, axes.vlines)
    marks, width = list[Artist](), BARS_WIDTH / max(1, len(places))
    for number, (series, colour) in enumerate(
        zip(chart["series"], series_colours(chart), strict=True)
    ):
        xs, ys = places[number] + width * (number + 0.5) - BARS_WIDTH / 2, _numbers(series, "y")
        known = np.isfinite(xs) & np.isfinite(ys)
        bars(xs[known], ys[known], width, color=colour, lw=0)
        if series["low"] is not None:
            intervals(xs, _numbers(series, "low"), _numbers(series, "high"), "#222222", lw=0.6)
        marks.append(Patch(color=colour, lw=0))
    return marks


def _outlines(axes: Axes, chart: Stored, places: list[np.ndarray], _: bool) -> list[Artist]:
    return [
        axes.stairs(series["y"], edges, fill=True, fc=(colour, 0.3), ec=colour, lw=0.8)
        for series, edges, colour in zip(
            chart["series"], places, series_colours(chart), strict=True
        )
    ]


def _levels(axes: Axes, chart: Stored, is_sideways: bool) -> Iterator[tuple[Artist, str]]:
    """They are named in the legend, where no bar or line can cover the name."""
    rule = axes.axvline if is_sideways else axes.axhline
    for (name, level), dashes in zip(chart["levels"].items(), cycle(_LEVEL_DASHES)):
        if level is not None and np.isfinite(level):
            colour = level_colour(chart, name) or "#444444"
            yield rule(level, color=colour, ls=dashes, lw=0.8), name


def _scale_y(axes: Axes, axis: Axis, chart: Stored) -> None:
    is_upright = axis is axes.yaxis
    if chart.get("log_y") and any((_numbers(each, "y") > 0).any() for each in chart["series"]):
        (axes.set_yscale if is_upright else axes.set_xscale)("log")
        axis.set_major_formatter(FuncFormatter(_power_of_ten))
        low, high = axis.get_view_interval()
        axis.set_minor_formatter(FuncFormatter(_plain) if high < 8 * low else NullFormatter())
        # Lines would otherwise plunge to a point that the axis cannot hold.
        for line in axes.lines:
            if line.get_marker() != "None":
                line.set_ydata(np.ma.masked_less_equal(np.asarray(line.get_ydata()), 0))
    else:
        axes.update_datalim([(0, 0)], updatex=not is_upright, updatey=is_upright)
        axes.autoscale_view()
        axis.set_major_locator(MaxNLocator(5 if is_upright else 4, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(FuncFormatter(_plain))
    if "y" in chart["percent"]:
        axis.set_major_formatter(FuncFormatter(_percent))


def _scale_x(axes: Axes, chart: Stored, places: np.ndarray) -> None:
    xs = np.unique(places[np.isfinite(places)])
    if chart["log_x"] and (xs > 0).any():
        axes.set_xscale("log", nonpositive="mask")
        ticks, gap = [xs[xs > 0][0]], (xs[-1] / xs[xs > 0][0]) ** (1 / 9)
        for x in xs:
            ticks += [x] * bool(x > ticks[-1] * gap)
        axes.set_xticks(ticks)
        axes.xaxis.set_minor_locator(NullLocator())
    else:
        is_whole = bool((xs % 1 == 0).all())
        steps = MaxNLocator(6, steps=[1, 2, 5, 10], integer=is_whole, min_n_ticks=2 - is_whole)
        axes.xaxis.set_major_locator(steps)
    axes.xaxis.set_major_formatter(FuncFormatter(_percent if "x" in chart["percent"] else _plain))


def _legend(figure: Figure, entries: list[tuple[Artist, str]]) -> float:
    """Under the axes. Returns the inches that it takes."""
    if not entries:
        return 0
    width = figure.get_figwidth()
    names = [wrapped(name, width - 0.5) for _, name in entries]
    widths, heights = zip(*map(extent, names), strict=True)

    def fits(columns: int) -> bool:
        return sum(max(part) + 0.3 for part in np.array_split(widths, columns)) <= width

    columns = max(filter(fits, range(1, len(names) + 1)), default=1)
    figure.legend([mark for mark, _ in entries], names, loc="outside lower center", ncols=columns)
    return (sum(heights) + 0.02 * len(names)) / len(names) * math.ceil(len(names) / columns) + 0.1


def _numbers(series: Stored, field: str) -> np.ndarray:
    try:
        return np.array(series[field], dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The `{field}` of the series '{series['name']}' is not numbers"
        ) from error


def _plain(number: float, _: int | None = None) -> str:
    return f"{number:z,.8g}".replace("-", "−")


def _percent(share: float, _: int | None = None) -> str:
    return f"{_plain(100 * share)}%"


def _power_of_ten(number: float, _: int | None = None) -> str:
    if 1e-3 <= number <= 1e4:
        return _plain(number)
    return "10" + str(round(math.log10(number))).translate(_SUPERSCRIPTS)
