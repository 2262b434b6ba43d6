"""The URL, which holds what is on the screen. It says what to show, and never starts work."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import streamlit as st

# Another value of a key makes those beneath it meaningless.
_BENEATH = {
    "run": ("profile", "step", "play", "other"),
    "page": ("step", "show", "row", "at"),
    "profile": ("response", "order", "only_outcome", "only_problem", "only_text"),
    **dict.fromkeys(("order", "only_outcome", "only_problem", "only_text"), ("response",)),
    "response": ("token",),
    **dict.fromkeys(("token", "show"), ("chart", "case")),
    "charts": ("chart", "token_text"),
    "token_text": ("token_id",),
    "chart": ("point",),
    "play": ("at",),
    "step": ("charts", "case", "fix", "row", "arm", "control", "turn", "asked", "mixed"),
    "turn": ("mixed",),
    "asked": ("mixed",),
    "row": ("at",),
    "group": ("from",),
}
_SHOWN, _MOVED = "address", "address/moved"


@contextmanager
def kept() -> Iterator[None]:
    """Around a page. Each write is an entry in the browser's history, so there is one for a move.

    A page that was only opened writes none, or Back would land on it and be sent forward again.
    """
    if not st.session_state.get(_MOVED):
        st.session_state[_SHOWN] = st.query_params.to_dict()
    yield
    if (
        st.session_state.pop(_MOVED, False)
        and st.session_state[_SHOWN] != st.query_params.to_dict()
    ):
        st.query_params.from_dict(st.session_state[_SHOWN])


def get(key: str) -> str | None:
    return st.session_state[_SHOWN].get(key)


def go(**changes: object) -> None:
    """For a callback. None removes a key."""
    _change(changes)
    st.session_state[_MOVED] = True


def fill(key: str, shown: object) -> None:
    """Note what is shown, which may be a default or stand in for what a link named."""
    if get(key) is None:
        st.session_state[_SHOWN][key] = str(shown)
    else:
        _change({key: shown})


def pick(
    label: str, options: Sequence[str], key: str, name: Callable[[str], str] = str, **style: Any
) -> str:
    """A select box over one key of the URL."""
    shown = next((option for option in options if option == get(key)), options[0])
    st.selectbox(label, options, format_func=name, **_bound_afresh(key, shown), **style)
    return shown


def pick_or_none(
    label: str,
    options: Sequence[str],
    key: str,
    name: Callable[[str], str] = str,
    empty: str = "Any",
) -> str | None:
    """The same for a choice that can be left empty."""
    shown = get(key) if get(key) in options else None
    st.selectbox(label, options, None, name, placeholder=empty, **_bound_afresh(key, shown))
    return shown


def pick_segment(label: str, options: Sequence[str], key: str) -> str:
    """The same as a row of buttons."""
    widget = _bound(key, chosen := next((name for name in options if name == get(key)), options[0]))
    st.segmented_control(label, options, required=True, label_visibility="collapsed", **widget)
    return chosen


def typed(label: str, key: str, **style: Any) -> str:
    """A text box over one key of the URL."""
    return st.text_input(label, **_bound(key, get(key) or ""), **style) or ""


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
    fill(key, chosen)
    return chosen


def _bound(key: str, shown: str | None) -> dict[str, Any]:
    """The arguments of a widget that shows this, and moves the URL when it is changed."""
    widget = f"pick/{key}"
    st.session_state[widget] = shown
    return {"key": widget, "on_change": lambda: go(**{key: st.session_state[widget] or None})}


def _bound_afresh(key: str, shown: str | None) -> dict[str, Any]:
    """The same with a widget for each choice, since buttons and jobs move these keys too.

    A job's progress reruns the page with whatever the browser holds. One widget that still held
    the earlier choice would look as if the user had just chosen that again.
    """
    st.session_state[widget := f"pick/{key}/{shown}"] = shown

    def move() -> None:
        # Streamlit also calls this when the browser still sends a widget that is gone.
        if (chosen := st.session_state.get(widget, shown)) != shown:
            go(**{key: chosen})

    return {"key": widget, "on_change": move}


def _change(changes: dict[str, object]) -> None:
    before = st.session_state[_SHOWN]
    given = {key: None if value is None else str(value) for key, value in changes.items()}
    stale = [key for key, value in given.items() if value != before.get(key)]
    for key in stale:
        stale += _BENEATH.get(key, ())
    after = {key: value for key, value in before.items() if key not in stale} | given
    st.session_state[_SHOWN] = {key: value for key, value in after.items() if value is not None}
