"""A job's progress. It is read from files, so it is there after a reload, and in every tab."""

from pathlib import Path
from typing import Any

import streamlit as st

from ...experiments import live
from ...experiments.stored import finished
from ...workbench.storage.run import Run
from ..jobs import launcher
from ..jobs.job import Job
from . import address
from .library import config_to_resume, open_run, status_of
from .notices import attempt, plain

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
    show_job(folder, "Try again", attempt(launcher.start_live, Job(folder), Job(folder).request))
    return None


def show_experiment(folder: Path) -> None:
    def resume() -> None:
        launcher.start_experiment(Job(folder), config_to_resume(folder))

    def edit() -> None:
        st.session_state["runs/view"], st.session_state["new/way"] = "New run", "A config"
        address.go(page="Runs")

    show_job(folder, "Resume", attempt(resume))
    if status_of(folder).state == "failed":
        st.button("Edit its config", key="edit", on_click=edit, icon=":material/edit:")


def show_job(folder: Path, again: str, restart: Any) -> None:
    status = status_of(folder)
    if status.is_active:
        _watch(folder, _stage(folder))
    elif status.state in ("failed", "stopped"):
        with st.container(horizontal=True, vertical_alignment="center"):
            if status.state == "failed":
                st.error(plain(status.error or "A step failed. Resume it to see why."))
            else:
                st.info("It was stopped before its end. Finished work is kept.")
            st.button(again, key=f"again/{folder}", on_click=restart, icon=":material/play_arrow:")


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
