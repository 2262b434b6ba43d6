"""The URL, which holds what is on the screen. It says what to show, and never starts work."""

from collections.abc import Callable, Sequence
from typing import Any

import streamlit as st

# Another value of a key makes those beneath it meaningless.
_BENEATH = {
    "run": ("profile", "step", "play", "other"),
    "page": ("step", "show", "row", "at"),
    "profile": ("response",),
    "response": ("token",),
    "play": ("at",),
    "step": ("row",),
    "row": ("at",),
}


def get(key: str) -> str | None:
    return st.query_params.get(key)


def go(**changes: object) -> None:
    """None removes a key."""
    before = st.query_params.to_dict()
    given = {key: None if value is None else str(value) for key, value in changes.items()}
    stale = [key for key, value in given.items() if value != before.get(key)]
    for key in stale:
        stale += _BENEATH.get(key, ())
    after = {key: value for key, value in before.items() if key not in stale} | given
    _replace({key: value for key, value in after.items() if value is not None})


def fill(**shown: object) -> None:
    """Write in what was chosen by default, so that a link opens the same view later."""
    _replace(st.query_params.to_dict() | {key: str(value) for key, value in shown.items()})


def pick(
    label: str, options: Sequence[str], key: str, name: Callable[[str], str] = str, **style: Any
) -> str:
    """A select box over one key of the URL."""
    widget = f"pick/{key}"
    st.session_state[widget] = get(key) if get(key) in options else options[0]
    return st.selectbox(
        label,
        options,
        format_func=name,
        key=widget,
        on_change=lambda: go(**{key: st.session_state[widget]}),
        **style,
    )


def step_through(label: str, names: dict[str, str], key: str) -> str:
    """The same with buttons for the previous option and the next, for a horizontal container."""
    options = list(names)
    chosen = pick(label, options, key, names.__getitem__, label_visibility="collapsed")
    for text, way in (("Previous", -1), ("Next", 1)):
        st.button(
            text,
            key=f"{key}/{text}",
            on_click=go,
            kwargs={key: options[(options.index(chosen) + way) % len(options)]},
            disabled=len(options) == 1,
        )
    fill(**{key: chosen})
    return chosen


def _replace(params: dict[str, str]) -> None:
    if params != st.query_params.to_dict():
        st.query_params.from_dict(params)
