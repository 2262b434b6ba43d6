"""A response as coloured, clickable tokens."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import streamlit as st

from ..spelling import pieces


class Measure(NamedTuple):
    column: str
    ceiling: float
    """The value with the fullest colour. It is fixed, so that responses can be compared."""
    colour: str


MEASURES = {
    "JS divergence": Measure("js", math.log(2), "204 121 167"),
    "base entropy": Measure("entropy_base", 4.0, "0 114 178"),
    "RL entropy": Measure("entropy_rl", 4.0, "213 94 0"),
}
_HTML = (
    '<div class="tokens"></div>'
    '<div class="legend">0<span class="ramp"></span><span class="ceiling"></span></div>'
)


def token_text(tokens: pd.DataFrame, vocabulary: Sequence[bytes], measure: str, key: str) -> int:
    """Draw the tokens. Returns the position last clicked, and at first the most divergent one."""
    source = Path(__file__)
    component = st.components.v2.component(
        "token_text",
        html=_HTML,
        css=source.with_suffix(".css").read_text(encoding="utf-8"),
        js=source.with_suffix(".js").read_text(encoding="utf-8"),
    )
    clicked = st.session_state.get(key, {}).get("position")
    selected = int(tokens.js.argmax()) if clicked is None else clicked
    data = MEASURES[measure]._asdict() | {
        "measure": measure,
        "pieces": pieces([vocabulary[token] for token in tokens.token_id]),
        "values": tokens[MEASURES[measure].column].tolist(),
        "selected": selected,
    }
    component(key=key, data=data, on_position_change=lambda: None)
    return selected
