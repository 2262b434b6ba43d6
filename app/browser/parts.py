"""What pages share: a step's findings and charts, and how to reproduce a view."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, NamedTuple

import pandas as pd
import streamlit as st

from ...experiments.stored import entry_of
from ...workbench.core.errors import counted
from ...workbench.storage.record import StepRecord
from ...workbench.storage.run import Run
from ..plots.figures import by_title, draw_untitled
from ..plots.targets import Target, name_at, targets, with_targets
from ..views import markup, reproduction, scope, topics
from ..views.spreadsheet import as_csv
from ..views.user_steps import all_findings
from . import address
from .missing_steps import offer_more
from .notices import plain
from .paper_files import offer_paper_files

StoredChart = dict[str, Any]
MOST_LISTED = 500
"""Options of a select box. More would slow every rerun."""
_TOO_LARGE_FOR_CSV = {"tokens", "vocabulary", "tokenizer", "corrections", "top_tokens"}
_CLICKED = {"bar": "a bar, or above it,", "line": "a point", "heatmap": "a head"}
_PLOT_OPTIONS = {"displaylogo": False, "modeBarButtons": [["toImage", "resetScale2d"]]}


class Clicks(NamedTuple):
    """What a click on one step's charts leads to. The URL holds the `chart` and the `point`."""

    step_id: str
    are_taken_by: Callable[[StoredChart], bool]
    purpose: str
    """It ends the invitation to click."""
    show: Callable[[StoredChart, Target], None]


def show_chart(chart: StoredChart, key: str) -> None:
    st.html(markup.chart_heading(chart))
    st.plotly_chart(draw_untitled(chart), key=key, config=_PLOT_OPTIONS)


def show_charts(charts: Sequence[StoredChart], key: str, clicks: Clicks | None = None) -> None:
    """Two to a row. What a click leads to is shown under its row."""
    titled = by_title(charts)
    wide = {title for title, chart in titled.items() if chart["kind"] == "graph"}
    rows: list[list[str]] = []
    for title in titled:
        if rows and len(rows[-1]) == 1 and wide.isdisjoint([*rows[-1], title]):
            rows[-1].append(title)
        else:
            rows.append([title])
    for row in rows:
        chosen = []
        for column, title in zip(st.columns(1 if row[0] in wide else 2), row, strict=False):
            chart = titled[title]
            with column:
                if not (clicks and clicks.are_taken_by(chart) and targets(chart)):
                    show_chart(chart, f"{key}/{title}")
                elif target := _show_clickable(chart, title, f"{key}/{title}", clicks):
                    chosen.append(partial(clicks.show, chart, target))
        with st.container():
            for show in chosen:
                show()


def _show_clickable(chart: StoredChart, title: str, key: str, clicks: Clicks) -> Target | None:
    """Returns the point that the URL names in it.

    That point is marked in the figure, and Streamlit takes another figure for a new widget. So
    the browser keeps no selection of its own, which Back would leave behind.
    """
    name = f"{clicks.step_id}: {title}"
    linked = address.get("point") if address.get("chart") == name else None
    chosen = targets(chart).get(linked or "")

    def hear() -> None:
        for point in st.session_state[key].selection.points[:1]:
            clicked = name_at(chart, point["curve_number"], point["point_index"])
            address.go(
                **{"chart": None} if clicked == linked else {"chart": name, "point": clicked}
            )

    figure = with_targets(draw_untitled(chart), chart, chosen)
    st.html(markup.chart_heading(chart))
    st.plotly_chart(figure, key=key, config=_PLOT_OPTIONS, on_select=hear, selection_mode="points")
    st.caption(f"Click {_CLICKED[chart['kind']]} {clicks.purpose}.", text_alignment="center")
    if linked and not chosen:
        st.warning(plain(f"This chart has no point '{linked}'."))
    return chosen


def show_findings(
    entry: StepRecord, at_once: Collection[str] | None = None, with_details: bool = True
) -> bool:
    """All, or those in `at_once` with all else folded. Returns whether it is done."""
    if entry["state"] != "done":
        st.info(plain(f"The step '{entry['id']}' has not finished, so it has no results yet."))
        return False
    findings = all_findings(entry)
    shown = [finding for finding in findings if at_once is None or finding in at_once]
    folded = [finding for finding in findings if finding not in shown]
    tables = "".join(map(markup.detail, entry["details"])) if with_details else ""
    st.html(markup.sentences(shown) + ("" if folded else tables))
    if folded:
        with st.expander(counted(len(folded), "more finding"), type="compact"):
            st.html(markup.sentences(folded) + tables)
    return True


def show_step(run: Run, entry: StepRecord) -> None:
    if show_findings(entry):
        if entry["example"]:
            st.html(markup.worked_example(entry["example"], ""))
        show_charts(entry["charts"], f"{run.folder}/{entry['id']}")


def show_topic(
    run: Run,
    topic: str,
    show: Callable[[Run, StepRecord], None],
    more: dict[str, str],
    python: Callable[[str], Sequence[str]] = lambda step_id: (),
) -> None:
    """A page of one topic's steps: the chosen one, how to reproduce it, and those in `more`."""
    if entries := topics.steps_on(run, topic):
        entry = pick_step(entries)
        show_origin(run, entry)
        show(run, entry)
        show_reproduction(run, [entry["id"]], python(entry["id"]))
    offer_more(run, more)


def pick_step(entries: Sequence[StepRecord]) -> StepRecord:
    by_id = {entry["id"]: entry for entry in entries}
    wanted, key = address.get("step"), "pick/step"
    chosen = st.session_state[key] = wanted if wanted in by_id else next(iter(by_id))
    if wanted not in (None, chosen):
        st.warning(plain(f"This page has no step '{wanted}'. This is '{chosen}'."))
    address.fill("step", chosen)
    if len(by_id) > 1:
        st.segmented_control(
            "Step",
            list(by_id),
            required=True,
            format_func=plain,
            key=key,
            on_change=lambda: address.go(step=st.session_state[key]),
            label_visibility="collapsed",
            wrap=True,
        )
    return by_id[chosen]


def show_origin(run: Run, entry: StepRecord) -> None:
    """Above a step's results: its id, its models and its problems."""
    if entry["state"] == "done":
        st.html(scope.origin(run, entry["id"]))


def show_reproduction(
    run: Run, step_ids: Collection[str], python: Sequence[str] = (), rollout_id: str | None = None
) -> None:
    key = f"reproduce/{run.folder}"
    with st.expander("Reproduce this", icon=":material/code:", key=key, on_change="rerun") as part:
        if not part.open:
            return
        config, script = st.columns(2)
        config.caption("The config, for `forkpoint run FILE --out FOLDER`")
        config.code(reproduction.config_text(run, step_ids), "yaml", wrap_lines=True)
        script.caption("From Python")
        lines = python or reproduction.figure_lines(step_ids)
        script.code(reproduction.python_text(run, *lines), wrap_lines=True)
        with script.container(horizontal=True):
            offer_paper_files(run, key, step_ids, rollout_id)
            if len(step_ids) == 1:
                [step_id] = step_ids
                for name in sorted(entry_of(run, step_id)["tables"].keys() - _TOO_LARGE_FOR_CSV):
                    offer_csv(name, partial(run.table, name, step=step_id), key)


def offer_csv(name: str, rows: Callable[[], pd.DataFrame], key: str) -> None:
    st.download_button(
        plain(f"{name}.csv"),
        lambda: as_csv(rows()),
        f"{name}.csv",
        "text/csv",
        key=f"{key}/{name}.csv",
        on_click="ignore",
        type="tertiary",
        icon=":material/download:",
    )
