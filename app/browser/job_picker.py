"""A select box over a key of the URL that starting a job also moves."""

from collections.abc import Mapping
from typing import Any

import streamlit as st

from . import address


def pick_job(label: str, names: Mapping[str, str], key: str, **style: Any) -> str:
    """Each choice has a widget of its own.

    A job's progress reruns the page with whatever the browser holds. One widget that still held
    the earlier choice would look as if the user had just chosen that again.
    """
    linked = address.get(key)
    shown = linked if linked is not None and linked in names else next(iter(names))
    st.session_state[widget := f"pick/{key}/{shown}"] = shown

    def move() -> None:
        # Streamlit also calls this when the browser still sends a widget that is gone.
        if (chosen := st.session_state.get(widget, shown)) != shown:
            address.go(**{key: chosen})

    options = list(names)
    st.selectbox(label, options, format_func=names.__getitem__, key=widget, on_change=move, **style)
    return shown
