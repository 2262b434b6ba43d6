"""A step that the run lacks, and adding it."""

from functools import lru_cache
from itertools import count
from typing import Any

import streamlit as st
import yaml

from ...experiments.config import Experiment, entries_of, parse_without_code
from ...experiments.needs import needs_answers, needs_checkpoints, needs_rl, require_files
from ...experiments.stored import finished
from ...workbench.core.errors import InputError
from ...workbench.storage.run import Run
from ..jobs import launcher
from ..jobs.job import Job
from ..views import reproduction
from .library import status_of
from .notices import attempt, naming_fields, plain
from .run_form import CHECKPOINTS_HINT, FIELDS, MODEL_HINT, listed_folders


def show_missing(run: Run, what: str, step: str) -> None:
    """`step` is one entry of `steps`, as YAML."""
    [(kind, options)] = entries_of({"steps": [yaml.safe_load(step)]})
    name = str(kind)
    if any(entry["name"] == name and entry["state"] != "done" for entry in run.record["steps"]):
        st.info(f"This run has no {what} yet: its `{name}` step has not finished.")
        return
    taken, usual_id = {entry["id"] for entry in run.record["steps"]}, options["id"]
    ids = (f"{usual_id}_{number}" if number > 1 else usual_id for number in count(1))
    options["id"] = next(step_id for step_id in ids if step_id not in taken)
    with st.container(border=True):
        st.markdown(f"This run has no {what}. Add this to its `steps`; finished work is reused.")
        shown, config, obstacle = st.empty(), None, ""
        try:
            config = _checked(run, name, options, f"add/{what}/{run.folder}").resolved()
        except InputError as error:
            obstacle = str(error)
        if options["id"] == name:
            del options["id"]
        entry = {name: options} if options else name
        shown.code(f"- {reproduction.step_text(entry)}", "yaml", wrap_lines=True)
        with st.container(horizontal=True, vertical_alignment="center"):
            st.button(
                "Add it and run",
                key=f"add/{what}",
                icon=":material/play_arrow:",
                disabled=config is None,
                on_click=attempt(_add, run, config),
            )
            if obstacle:
                st.caption(plain(obstacle))


def offer_more(run: Run, steps: dict[str, str]) -> None:
    """Of these steps by what they give, those that the run lacks."""
    names = {entry["name"] for entry in run.record["steps"]}
    lacking = {what: step for what, step in steps.items() if step.partition(":")[0] not in names}
    if lacking:
        title = f"Not in this run: {', '.join(lacking)}"
        with st.expander(title, len(lacking) == len(steps), on_change="rerun") as part:
            for what, step in lacking.items() if part.open else ():
                show_missing(run, what, step)


def _add(run: Run, config: dict[str, Any]) -> None:
    if Run.open(run.folder).record["config"] != run.record["config"]:
        raise InputError("This run has changed since the page was drawn. Look again, and add it.")
    launcher.start_experiment(Job(run.folder), config)


def _checked(run: Run, name: str, options: dict[str, Any], key: str) -> Experiment:
    """The config with the step. What that lacks is asked for, and goes into its `options`."""

    def longer() -> Experiment:
        config = run.record["config"]
        return parse_without_code(config | {"steps": [*config["steps"], {name: options}]})

    if status_of(run.folder).is_active:
        raise InputError("The run is running. Wait for it, or stop it.")
    if len(finished(run)) < len(run.record["steps"]):
        raise InputError("The run has unfinished steps. First resume it, or take them out.")
    require_files(experiment := longer())
    step = experiment.steps[-1]
    if needs_answers(step, experiment) and _lacks_answers(run):
        raise InputError(
            "This needs graded responses, and the run's problems have no answers. Under Runs, "
            "edit its config to add `problems.answer_field` or `grading.reward`."
        )
    pair = step.pair or experiment.pair
    if needs_checkpoints(step) and not pair.checkpoints:
        missing, hint, wanted = (
            "checkpoints",
            CHECKPOINTS_HINT,
            "earlier checkpoints of the training",
        )
    elif needs_rl(step) and not pair.rl:
        missing, hint, wanted = "rl", MODEL_HINT, "an RL-trained model"
    else:
        return experiment
    label, last_given = FIELDS[missing], f"given/{run.folder}/{missing}"
    start = st.session_state.get(last_given, "")
    typed = st.text_input(label, start, key=f"{key}/{missing}", placeholder=hint, live="500ms")
    typed = typed.strip()
    if not typed:
        raise InputError(f"This needs {wanted}, and the run has none. Fill in “{label}”.")
    # For this step alone, so that nothing changes for the finished ones.
    given = listed_folders(typed) if missing == "checkpoints" else typed
    options["pair"] = options.get("pair", {}) | {missing: given}
    with naming_fields({f"steps.{step.id}.pair.{missing}": label}):
        require_files(experiment := longer())
    st.session_state[last_given] = typed  # The next step that lacks it starts from this.
    return experiment


@lru_cache(maxsize=8)
def _lacks_answers(run: Run) -> bool:
    if "problems" not in run.tables:
        return False
    answers = (part["answer"] for part in run.scan("problems", columns=["answer"]))
    return all(column.null_count == len(column) for column in answers)
