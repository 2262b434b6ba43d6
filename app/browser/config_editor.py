"""Editing a run's config in place."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import streamlit as st

from ...experiments.config import Experiment, parse_without_code
from ...experiments.config_file import read_yaml
from ...experiments.needs import require_files
from ...workbench.core.errors import InputError
from ...workbench.core.values import digest
from ..jobs import launcher
from ..jobs.job import Job
from ..views import reproduction
from . import address
from .library import config_to_resume, status_of
from .notices import attempt, plain


def show_editor(name: str, folder: Path) -> None:
    key = config_box(f"The config of {name}", as_text(config_to_resume(folder)), f"edit/{folder}")

    def run() -> None:
        require_files(experiment := typed_config(key))
        launcher.start_experiment(Job(folder), experiment.resolved())
        del st.session_state[key]  # It would come back with this config, as after a withdrawal.
        address.go(runs=None)

    is_active = status_of(folder).is_active
    st.button(
        "Check and run",
        key="edit/start",
        on_click=attempt(run),
        disabled=is_active,
        type="primary",
        icon=":material/play_arrow:",
    )
    if is_active:
        st.caption("This run is running. Wait for it, or stop it.")
    st.caption(
        plain(
            "Finished work is reused. If a finished step would be computed again or leave the run, "
            f"you are asked first. Paths are relative to {Path.cwd()}."
        )
    )


def as_text(config: dict[str, Any]) -> str:
    """Without its defaults, unless it no longer parses: then it has to be mended as it stands."""
    with suppress(InputError):
        return reproduction.written_out(config)
    return reproduction.as_yaml(config)


def config_box(label: str, text: str, place: str) -> str:
    """A text area that keeps what was typed into it. Returns its key."""
    key = f"{place}/{digest(text)}"
    st.text_area(plain(label), text, height=420, key=key, persist_state="session")
    return key


def typed_config(key: str) -> Experiment:
    return parse_without_code(read_yaml(st.session_state[key], "The config"))
