"""Any analysis's charts, as Plotly figures."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import plotly.graph_objects as go

from ...workbench.core.errors import InputError, suggest
from ...workbench.findings.outcome import Outcome
from ...workbench.storage.run import Run
from .maps import graph, heatmap
from .palette import GREYS, GRID
from .series import series_plot
from .text import literal

_AXIS = {"gridcolor": GRID, "zerolinecolor": GRID, "linecolor": GREYS[0], "automargin": True}
# Plotly's own templates are large, and copying one is most of the time that a figure takes.
_TEMPLATE = {"layout": {"xaxis": _AXIS | {"showgrid": False}, "yaxis": _AXIS}}
_TITLE_HEIGHT = 70


def figures(source: Any, step: str | None = None) -> dict[str, go.Figure]:
    """The figures of a run, of one of its steps, of an analysis's result or of an `Outcome`.

    They go by title. For a whole run, each title comes after its step's id. A title that occurs
    again gets a number, as in "Lengths (2)".
    """
    return {title: draw(chart) for title, chart in _charts_of(source, step).items()}


def _charts_of(source: Any, step: str | None) -> dict[str, dict[str, Any]]:
    if isinstance(source, Run):
        if step is None:
            return charts_of_run(source)
        by_step = {entry["id"]: entry["charts"] for entry in source.record["steps"]}
        if step not in by_step:
            raise InputError(f"This run has no step '{step}'. {suggest(step, by_step)}")
        return by_title(by_step[step])
    if isinstance(source, Outcome):
        return by_title(map(asdict, source.charts))
    if not hasattr(source, "charts"):
        raise InputError(
            f"A {type(source).__name__} has no figures. Pass a run, an `Outcome`, or the whole "
            "result of an analysis such as `cross_sample`."
        )
    return by_title(map(asdict, source.charts()))


def charts_of_run(run: Run) -> dict[str, dict[str, Any]]:
    """By step and title."""
    return {
        f"{entry['id']}: {title}": chart
        for entry in run.record["steps"]
        for title, chart in by_title(entry["charts"]).items()
    }


def by_title(charts: Iterable[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """A title that occurs again gets a number, so that no chart hides another."""
    titled: dict[str, dict[str, Any]] = {}
    for chart in charts:
        title, number = chart["title"], 1
        while title in titled:
            number += 1
            title = f"{chart['title']} ({number})"
        titled[title] = chart
    return titled


def draw(chart: dict[str, Any]) -> go.Figure:
    """With its title and note. Plotly cannot wrap those, so a page sets them as text instead."""
    figure = draw_untitled(chart)
    height = figure.layout.height + _TITLE_HEIGHT
    title = {
        "text": literal(chart["title"]),
        "subtitle": {"text": literal(chart["note"])},
        "font_size": 15,
        "x": 0,
        "xref": "paper",
        "y": 1 - 24 / height,
    }
    below = {"yref": "container", "y": 0}
    sizes = {"height": height, "margin_t": _TITLE_HEIGHT}
    return figure.update_layout(title=title, legend=below, plot_bgcolor="white", **sizes)


def draw_untitled(chart: dict[str, Any]) -> go.Figure:
    figure = {"heatmap": heatmap, "graph": graph}.get(chart["kind"], series_plot)(chart)
    margin = {"l": 70, "r": 20, "t": 25, "b": 50} | figure.layout.margin.to_plotly_json()
    return figure.update_layout(template=_TEMPLATE, margin=margin)
