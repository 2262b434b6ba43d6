"""The form for a new run."""

import re
from collections.abc import Callable
from typing import Any

import streamlit as st

from ...experiments.config import Experiment, parse_without_code
from ...experiments.needs import needs_checkpoints, needs_rl, require_files
from ...experiments.registry import built_in
from ...workbench.core.errors import InputError
from ...workbench.data.prompts import NAMED_PROMPTS
from ..views import markup, reproduction
from .notices import naming_fields

_LABELS = {
    "base": "Base model",
    "rl": "RL-trained model",
    "checkpoints": "Checkpoints",
    "problems": "Problems",
    "prompt": "The prompt that RL was trained with",
    "stop": "Stop strings",
    "limit": "Problems at most",
    "samples": "Samples of each",
    "temperature": "Temperature",
    "max_new_tokens": "Tokens at most",
    "steps": "Steps",
}
_SAMPLING = ("samples", "temperature", "max_new_tokens")
FIELDS = _LABELS | {
    f"{section}.{name}": _LABELS[name]
    for section, names in {
        "pair": ("base", "rl", "checkpoints"),
        "problems": ("limit",),
        "prompt": ("stop",),
        "sampling": _SAMPLING,
    }.items()
    for name in names
}
"""By the keys that errors name."""
MODEL_HINT = "A hub id, a folder or a PEFT adapter"
CHECKPOINTS_HINT = "A glob such as run/checkpoint-*, or folders with commas between"
_USUAL_STEPS = ["profile", "cross_sample", "patch", "path_patch", "export"]
_SUBMITTED = "new/submitted"
# What opens a question in a template, such as "Q:", would open the next one in a response.
_OPENING = re.compile(r"^([^\n{]{1,30}:)\s*\{question\}", re.MULTILINE)


def show_form() -> Callable[[], Experiment]:
    """Returns what reads it, for a callback."""
    base, rl = st.columns(2)
    base.text_input(**_field("base"), placeholder=MODEL_HINT)
    rl.text_input(**_field("rl"), placeholder=MODEL_HINT)
    problems, prompt = st.columns(2)
    problems.text_input(**_field("problems"), placeholder="A JSONL, JSON, CSV or Parquet file")
    prompt.selectbox(
        **_field("prompt"),
        options=list(NAMED_PROMPTS),
        index=None,
        placeholder="A named one, or type a template with {question}",
        accept_new_options=True,
    )
    stop, ending = st.columns(2, vertical_alignment="center")
    stop.text_area(**_field("stop"), height=80, placeholder="One on each line; \\n is a newline")
    with ending:
        _show_ending()
    numbers = st.columns(4)
    numbers[0].number_input(**_field("limit"), min_value=1, value=100)
    numbers[1].number_input(**_field("samples"), min_value=1, value=4)
    numbers[2].number_input(**_field("temperature"), min_value=0.0, value=0.6, step=0.1)
    numbers[3].number_input(**_field("max_new_tokens"), min_value=1, value=512)
    # A step with an option that has no default needs a config.
    steps = [
        name
        for name, analysis in built_in().items()
        if not any(option.is_required() for option in analysis.model_fields.values())
    ]
    st.multiselect(**_field("steps"), options=steps, default=_USUAL_STEPS)
    if _asks_for_checkpoints():
        st.text_input(**_field("checkpoints"), placeholder=CHECKPOINTS_HINT)
    with st.expander("As a config", icon=":material/code:"):
        st.code(reproduction.as_yaml(_config()), "yaml")
    return _checked


def is_from_form(config: dict[str, Any]) -> bool:
    """Whether this tab's form, as it was last submitted, gave this config."""
    return st.session_state.get(_SUBMITTED) == config


def listed_folders(typed: str) -> list[str]:
    return [folder.strip() for folder in typed.split(",") if folder.strip()]


def _field(name: str) -> dict[str, Any]:
    """It keeps its value, for when a run has to be started again."""
    return {"label": _LABELS[name], "key": f"new/{name}", "persist_state": "session"}


def _given(name: str) -> Any:
    value = st.session_state.get(f"new/{name}")
    return value.strip() or None if isinstance(value, str) else value


def _asks_for_checkpoints() -> bool:
    return any(needs_checkpoints(built_in()[name].model_construct()) for name in _given("steps"))


def _show_ending() -> None:
    prompt = _prompt()
    if stops := prompt.get("stop") or NAMED_PROMPTS.get(prompt.get("name", ""), {}).get("stop"):
        quoted = ", ".join(f"“{stop}”".replace("\n", "\\n") for stop in stops)
        st.html(markup.note(f"A response ends at an end token, or at: {quoted}"))
    elif "template" in prompt:
        st.warning(
            "With no stop string, a response may run on into a question of its own, and be graded "
            "on that one's answer."
        )
    else:
        st.html(markup.note("A response ends where the named prompt or the chat template says."))


def _prompt() -> dict[str, Any]:
    lines = st.session_state["new/stop"].split("\n")
    stops = [line.replace("\\n", "\n") for line in lines if line]
    if not (chosen := _given("prompt")):
        return {}
    if "{" not in chosen:
        usual = NAMED_PROMPTS.get(chosen, {}).get("stop", ())
        return {"name": chosen} | ({"stop": [*usual, *stops]} if stops else {})
    template = st.session_state["new/prompt"].replace("\\n", "\n")
    usual = [f"\n{opening}" for opening in _OPENING.findall(template)[-1:]]
    return {"template": template, "stop": stops or usual}


def _config() -> dict[str, Any]:
    pair = {role: _given(role) for role in ("base", "rl")}
    if _asks_for_checkpoints():
        pair["checkpoints"] = listed_folders(_given("checkpoints") or "")
    return {
        "pair": pair,
        "problems": {"path": _given("problems"), "limit": _given("limit")},
        "prompt": _prompt() or None,
        "sampling": {name: _given(name) for name in _SAMPLING},
        "steps": _given("steps"),
    }


def _checked() -> Experiment:
    with naming_fields(FIELDS):
        for name in ("base", "problems", "steps", *["checkpoints"] * _asks_for_checkpoints()):
            if not _given(name):
                raise InputError(f"`{name}` is empty. Fill it in.")
        if st.session_state["new/stop"].strip("\n") and not _given("prompt"):
            raise InputError("`stop` belong to a prompt. Fill in `prompt` too.")
        experiment = parse_without_code(_config())
        for step in experiment.steps:
            if needs_rl(step) and not experiment.pair.rl:
                raise InputError(
                    f"The step '{step.id}' compares two models, and `rl` is empty. Fill it in, or "
                    "take that step out of `steps`."
                )
        require_files(experiment)
    st.session_state[_SUBMITTED] = experiment.resolved()
    return experiment
