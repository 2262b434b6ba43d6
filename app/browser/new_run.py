"""Starting an experiment, from a form or from a config."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import streamlit as st

from ...experiments import recipes
from ...experiments.config import Experiment, parse_without_code
from ...experiments.config_file import read_yaml
from ...experiments.registry import built_in
from ...workbench.core.errors import InputError
from ...workbench.data.prompts import NAMED_PROMPTS
from ..jobs import launcher
from ..jobs.job import Job
from ..views import reproduction
from . import address
from .library import Library, config_to_resume, never_ran
from .notices import attempt, plain

_USUAL_STEPS = ["profile", "cross_sample", "patch", "path_patch", "export"]
_THIS_RUN = "this run's config"


def start(library: Library, name: str, experiment: Experiment) -> None:
    step_problems = (step.problems for step in experiment.steps)
    for source in (experiment.problems, *experiment.rollout_files, *step_problems):
        if source and source.path and not source.path.exists():
            raise InputError(f"There is no file at {source.path}. Check the path.")
    folder = library.new_folder(name)
    launcher.start_experiment(Job(folder), experiment.resolved())
    st.session_state["runs/view"] = "All runs"
    address.go(run=library.name_of(folder), page="Runs")


def show_new_run(library: Library, current: Path | None) -> None:
    way = st.radio("From", ["A form", "A config"], horizontal=True, key="new/way")
    read = _from_form() if way == "A form" else _from_text(current)
    is_retry = current and way == "A config" and never_ran(current)
    name = current.name if current and is_retry else library.free_name("run")
    with st.container(horizontal=True, vertical_alignment="bottom"):
        st.text_input("Name of the run", name, key=f"new/name/{name}", width=300)
        st.button(
            "Start",
            key="new/start",
            on_click=attempt(
                lambda: start(
                    library, st.session_state[f"new/name/{name}"], parse_without_code(read())
                )
            ),
            type="primary",
            icon=":material/play_arrow:",
        )
    st.caption(plain(f"Paths are relative to {Path.cwd()}. The run goes on if you close the app."))


def _from_text(current: Path | None) -> Callable[[], dict[str, Any]]:
    texts = {name: partial(recipes.recipe_text, name) for name in recipes.recipe_names()}
    texts = {"demo": texts["demo"]} | texts
    with suppress(InputError):
        if current:
            texts = {
                _THIS_RUN: partial(str, reproduction.written_out(config_to_resume(current)))
            } | texts
    text = texts[st.selectbox("Start from", list(texts), key=f"new/source/{current}")]()
    key = f"new/text/{hash(text)}"
    st.text_area(
        "Config: edit it, or paste your own", text, height=420, key=key, persist_state="session"
    )
    return lambda: read_yaml(st.session_state[key], "The config")


def _from_form() -> Callable[[], dict[str, Any]]:
    model = "A hub id, a folder or a PEFT adapter"
    base, rl = st.columns(2)
    base.text_input("Base model", **_field("base"), placeholder=model)
    rl.text_input("RL-trained model", **_field("rl"), placeholder=model)
    problems, prompt = st.columns(2)
    problems.text_input(
        "Problems", **_field("problems"), placeholder="A JSONL, JSON, CSV or Parquet file"
    )
    prompt.selectbox(
        "The prompt that RL was trained with",
        list(NAMED_PROMPTS),
        None,
        **_field("prompt"),
        placeholder="A named one, or type a template with {question}",
        accept_new_options=True,
    )
    numbers = st.columns(4)
    numbers[0].number_input("Problems at most", 1, None, 100, **_field("limit"))
    numbers[1].number_input("Samples of each", 1, None, 4, **_field("samples"))
    numbers[2].number_input("Temperature", 0.0, None, 0.6, 0.1, **_field("temperature"))
    numbers[3].number_input("Tokens at most", 1, None, 512, **_field("max_new_tokens"))
    st.multiselect("Steps", list(built_in()), _USUAL_STEPS, **_field("steps"))
    with st.expander("As a config", icon=":material/code:"):
        st.code(reproduction.as_yaml(_form_config()), "yaml")

    def checked() -> dict[str, Any]:
        for key, name in (("base", "base model"), ("problems", "file of problems")):
            if not st.session_state[f"new/{key}"].strip():
                raise InputError(f"The form has no {name}. Fill it in.")
        return _form_config()

    return checked


def _field(name: str) -> dict[str, Any]:
    """It keeps its value, for when a run has to be started again."""
    return {"key": f"new/{name}", "persist_state": "session"}


def _form_config() -> dict[str, Any]:
    def given(name: str) -> Any:
        value = st.session_state[f"new/{name}"]
        return value.strip() or None if isinstance(value, str) else value

    return {
        "pair": {role: given(role) for role in ("base", "rl")},
        "problems": {"path": given("problems"), "limit": given("limit")},
        "prompt": given("prompt") and st.session_state["new/prompt"].replace("\\n", "\n"),
        "sampling": {name: given(name) for name in ("samples", "temperature", "max_new_tokens")},
        "steps": given("steps"),
    }
