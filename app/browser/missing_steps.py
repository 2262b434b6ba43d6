"""A step that the run lacks, and adding it."""

import streamlit as st
import yaml

from ...experiments.config import parse_without_code
from ...workbench.storage.run import Run
from ..jobs import launcher
from ..jobs.job import Job
from .library import status_of
from .notices import attempt


def show_missing(run: Run, what: str, step: str) -> None:
    """`step` is one entry of `steps`, as YAML."""

    def add() -> None:
        config = run.record["config"]
        longer = config | {"steps": [*config["steps"], yaml.safe_load(step)]}
        launcher.start_experiment(Job(run.folder), parse_without_code(longer).resolved())

    name = step.partition(":")[0]
    if any(entry["name"] == name and entry["state"] != "done" for entry in run.record["steps"]):
        st.info(f"This run has no {what} yet: its `{name}` step has not finished.")
        return
    with st.container(border=True):
        st.markdown(f"This run has no {what}. Add this to its `steps`; finished work is reused.")
        st.code(f"- {step}", "yaml", wrap_lines=True)
        st.button(
            "Add it and run",
            key=f"add/{what}",
            icon=":material/play_arrow:",
            disabled=status_of(run.folder).is_active,
            on_click=attempt(add),
        )


def offer_more(run: Run, steps: dict[str, str]) -> None:
    """Of these steps by what they give, those that the run lacks."""
    names = {entry["name"] for entry in run.record["steps"]}
    lacking = {what: step for what, step in steps.items() if step.partition(":")[0] not in names}
    if lacking:
        title = f"Not in this run: {', '.join(lacking)}"
        with st.expander(title, len(lacking) == len(steps), on_change="rerun") as part:
            for what, step in lacking.items() if part.open else ():
                show_missing(run, what, step)
