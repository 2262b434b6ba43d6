"""A job's progress. It is read from files, so it is there after a reload, and in every tab."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import streamlit as st

from ...experiments import live
from ...experiments.stored import finished
from ...workbench.storage.run import Run
from ..jobs import launcher
from ..jobs.job import Job, Status
from . import address
from .library import open_run, status_of
from .notices import attempt, in_fields, plain

_SECONDS_BETWEEN_LOOKS = 0.7
_WAITING = {
    "waiting": "Starting, or waiting for its turn",
    "running": "Working",
    "stopping": "Stopping",
}


def ask(run: Run, request: dict[str, Any], **then_show: object) -> None:
    """Start a live request, unless its answer is stored."""
    if status_of(folder := live.folder_of(run, request)).state != "done":
        launcher.start_live(Job(folder), request)
    address.go(**then_show)


def live_result(folder: Path) -> Run | None:
    """The finished run, or else None after showing how it stands."""
    if status_of(folder).state == "done":
        return open_run(folder)
    if (status := status_of(folder)).is_active:
        show_progress(folder)
    elif status.state != "new":
        job = Job(folder)
        with st.container(horizontal=True, vertical_alignment="center"):
            show_ending(status)
            st.button(
                "Try again",
                key=f"again/{folder}",
                on_click=attempt(launcher.start_live, job, job.request),
                icon=":material/play_arrow:",
            )
    return None


def show_ending(status: Status, fields: Mapping[str, str] | None = None) -> None:
    """Of a job that failed or was stopped. `fields` are those of the form that started it."""
    if status.state == "failed":
        error = status.error or "A step failed. Run it again to see why."
        st.error(plain(in_fields(error, fields or {})))
    else:
        st.info("It was stopped before its end. Finished work is kept.")


def show_progress(folder: Path) -> None:
    _watch(folder, _stage(folder))


@st.fragment(run_every=_SECONDS_BETWEEN_LOOKS)
def _watch(folder: Path, stage: object) -> None:
    status = status_of(folder)
    if not status.is_active or _stage(folder) != stage:
        st.rerun()
    is_from_app = Job(folder).status().is_active
    with st.container(border=True, horizontal=True, vertical_alignment="center"):
        with st.container(gap="xsmall"):
            if not is_from_app:
                where = f" on {status.host}" if status.host else ""
                st.caption(plain(f"This run is running{where}. It was not started from this app."))
            for line, done, total in status.tasks or [(f"{_WAITING[status.state]}…", 0, None)]:
                st.progress(min(1.0, done / total) if total else 0.0, plain(line))
        st.button(
            "Stop",
            key=f"stop/{folder}",
            icon=":material/stop:",
            disabled=not is_from_app or status.state == "stopping",
            on_click=attempt(Job(folder).stop),
        )


def _stage(folder: Path) -> list[str] | None:
    """When a step ends, the page has more to show."""
    try:
        return [entry["id"] for entry in finished(open_run(folder))]
    except ValueError:
        return None
