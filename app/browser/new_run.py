"""Starting an experiment, from a form or from a config."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import streamlit as st

from ...experiments import recipes
from ...experiments.config import Experiment
from ...experiments.needs import require_files
from ...workbench.core.errors import InputError
from ..jobs import launcher
from ..jobs.job import Job
from . import address
from .config_editor import as_text, config_box, typed_config
from .library import Library, config_to_resume, never_ran
from .notices import attempt, plain
from .run_form import show_form

_THIS_RUN = "this run's config"
_NAME = "Name of the run"


def start(library: Library, name: str, experiment: Experiment) -> None:
    require_files(experiment)
    try:
        folder = library.new_folder(name)
    except InputError as error:
        raise InputError(f"In “{_NAME}”: {error}") from error
    launcher.start_experiment(Job(folder), experiment.resolved())
    address.go(run=library.name_of(folder), page="Runs", runs=None)


def show_new_run(library: Library, current: Path | None) -> None:
    way = st.radio("From", ["A form", "A config"], horizontal=True, key="new/way")
    read = show_form() if way == "A form" else _from_text(current)
    name = current.name if current and never_ran(current) else library.free_name("run")
    with st.container(horizontal=True, vertical_alignment="bottom"):
        st.text_input(_NAME, name, key=(key := f"new/name/{name}"), width=300)
        st.button(
            "Start",
            key="new/start",
            on_click=attempt(lambda: start(library, st.session_state[key], read())),
            type="primary",
            icon=":material/play_arrow:",
        )
    st.caption(plain(f"Paths are relative to {Path.cwd()}. The run goes on if you close the app."))


def _from_text(current: Path | None) -> Callable[[], Experiment]:
    texts = {name: partial(recipes.recipe_text, name) for name in recipes.recipe_names()}
    texts = {"demo": texts["demo"]} | texts
    with suppress(InputError):
        if current:
            texts = {_THIS_RUN: partial(as_text, config_to_resume(current))} | texts
    text = texts[st.selectbox("Start from", list(texts), key=f"new/source/{current}")]()
    return partial(typed_config, config_box("Config: edit it, or paste your own", text, "new/text"))
