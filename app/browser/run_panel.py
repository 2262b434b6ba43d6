"""How a run stands, above every page: its progress, or what can be done about its end."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import streamlit as st

from ...experiments import revision
from ...experiments.curation.choices import DatasetChoices
from ...workbench.core.errors import InputError
from ...workbench.storage.files import writing
from ...workbench.storage.run import Run
from ..jobs import launcher
from ..jobs.job import CUT_SHORT, Job, Status
from ..views import differences, markup
from . import address, run_form
from .job_panel import show_ending, show_progress
from .library import config_to_resume, is_untouched, never_ran, readable_run, status_of
from .notices import attempt, plain

# By this key, the style sheet holds a change on the screen however far the page is scrolled.
_CHANGE = "notice-change"


def show_experiment(folder: Path) -> None:
    job, status, run = Job(folder), status_of(folder), readable_run(folder)
    before = revision.before_change(run) if run else None
    if status.is_active:
        with st.container(key=_CHANGE if before or is_untouched(folder) else None):
            show_progress(folder)
    elif run and is_untouched(folder) and (refusal := job.status()).state in CUT_SHORT:
        with st.container(key=_CHANGE):
            _show_unmade_change(job, run, refusal)
    elif run and before:
        with st.container(key=_CHANGE):
            _show_unfinished_change(job, before, run, status)
    elif never_ran(folder):
        _show_never_ran(job, status)
    elif status.state in CUT_SHORT:
        show_ending(status)
        with st.container(horizontal=True):
            _offer_running(job, "Resume")
            _offer_editing()


def _show_unmade_change(job: Job, run: Run, status: Status) -> None:
    """It did not get past its check, so the run has not been written to."""
    config = job.request["config"]
    change = _described(run, config)
    if status.state == "asking":
        st.warning(_losses_text(run, change, status.losses))
    elif status.state == "failed":
        st.error(plain(f"{change} did not work, and the run is as it was. {status.error}"))
    else:
        st.info(plain(f"{change} was stopped, and the run is as it was."))

    def go_ahead() -> None:
        job.accept(status.losses)
        launcher.start_experiment(job, config)

    def forget() -> None:
        with launcher.idle(job):
            job.forget()

    with st.container(horizontal=True):
        if status.state == "asking":
            _button("Go ahead", "go_ahead", go_ahead, "play_arrow")
        else:
            _offer_running(job, "Try again")
        _offer_editing()
        _button("Withdraw it", "withdraw", forget, "undo")
    configs = {"now": revision.current_config(run), "after the change": config}
    if status.state == "asking" and len(settings := differences.config_differences(configs)):
        st.expander("What changes in the config", type="compact").html(markup.table(settings))


def _losses_text(run: Run, change: str, losses: list[Any]) -> str:
    """Markdown, with a line for each cause."""
    lines = [plain(f"{change} would not keep all finished steps. Nothing has changed yet.\n")]
    for cause in dict.fromkeys(loss["cause"] for loss in losses):
        alike = [loss for loss in losses if loss["cause"] == cause]
        steps = ", ".join(f"`{loss['step']}`" for loss in alike)
        fate = "be computed again" if alike[0]["inputs"] else "leave the run"
        seconds = sum(loss["seconds"] for loss in alike)
        lines.append("- " + plain(f"{steps} ({seconds:,.0f} s) would {fate}, because {cause}."))
    with suppress(InputError):
        if DatasetChoices.read(run).edits:
            lines.append("- An edit to the dataset stops applying if its response changes.")
    return "\n".join(lines)


def _show_unfinished_change(job: Job, before: Run, run: Run, status: Status) -> None:
    change = _described(before, run.record["config"])
    if status.state == "failed":
        st.error(plain(f"{change} failed. {status.error or 'Resume it to see why.'}"))
    else:
        st.info(plain(f"{change} was stopped before its end. Finished work is kept."))

    def withdraw() -> None:
        with launcher.idle(job):
            revision.withdraw(job.folder)
            job.forget()

    with st.container(horizontal=True):
        _offer_running(job, "Resume")
        _offer_editing()
        _button("Withdraw it", "withdraw", withdraw, "undo", "Puts the run back as it was before.")


def _show_never_ran(job: Job, status: Status) -> None:
    is_from_form = run_form.is_from_form(job.request.get("config", {}))
    if status.state == "failed":
        show_ending(status, run_form.FIELDS if is_from_form else None)
    else:
        st.info("It was stopped before its first step.")

    def open_form() -> None:
        st.session_state["new/way"] = "A form"
        address.go(page="Runs", runs="New run")

    def remove() -> None:
        with launcher.idle(job), writing(job.folder):
            if not never_ran(job.folder):
                raise InputError(f"{job.folder.name} has results by now, so it was not removed.")
            shutil.rmtree(job.folder)
        address.go(run=None)

    with st.container(horizontal=True):
        _offer_running(job, "Try again")
        if is_from_form:
            _button("Back to the form", "form", open_form, "arrow_back")
        _offer_editing()
        _button("Remove it", "remove", remove, "delete", "It has no results, only its config.")


def _described(before: Run, config: dict[str, Any]) -> str:
    """A change, as the subject of a sentence."""
    earlier = revision.current_config(before)
    kept = len(earlier["steps"])
    if earlier != config | {"steps": config["steps"][:kept]}:
        return "Changing the config"
    added = [f"'{options['id']}'" for step in config["steps"][kept:] for options in step.values()]
    return f"Adding {' and '.join(added)}" if added else "Running the config again"


def _offer_running(job: Job, label: str) -> None:
    def run() -> None:
        launcher.start_experiment(job, config_to_resume(job.folder))

    _button(label, f"again/{job.folder}", run, "play_arrow")


def _offer_editing() -> None:
    _button("Edit its config", "edit", lambda: address.go(page="Runs", runs="Edit config"), "edit")


def _button(
    label: str, key: str, action: Callable[[], None], icon: str, help: str | None = None
) -> None:
    st.button(label, key=key, help=help, on_click=attempt(action), icon=f":material/{icon}:")
