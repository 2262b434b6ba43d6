"""The token view on a page, with its selected token in the URL."""

from pathlib import Path

import streamlit as st

from ..views.styles import asset, token_script
from . import address

_KEY, _SENT = "token_view", "token_view/sent"
_SCRIPT = token_script() + Path(__file__).with_suffix(".js").read_text(encoding="utf-8")


def token_panel(view: str, about: str, length: int, default: int, param: str = "token") -> int:
    """Draw a view of the text that `about` names. Returns the selected position."""
    wanted = address.get(param) or ""
    is_valid = wanted.isdecimal() and len(wanted) < 12 and int(wanted) < length
    position = int(wanted) if is_valid else default
    address.fill(param, position)

    # The selection goes to the browser only when the app moves it, so that no click is undone.
    sent, content = st.session_state.setdefault(_SENT, {"move": 0}), f"{about}/{hash(view)}"
    is_mounted = _KEY in st.session_state
    if not is_mounted or (sent.get("about"), sent.get("position")) != (about, position):
        sent |= {"about": about, "param": param, "position": position, "move": sent["move"] + 1}
    # A long response is megabytes. Once the browser has answered from it, it is not sent again.
    if not is_mounted or sent.get("held") != content:
        sent["held"] = None

    component = st.components.v2.component(
        "token_view", html='<div class="host"></div>', css=asset("token_view.css"), js=_SCRIPT
    )
    data = {"content": content, "about": about, "start": position, "move": sent["move"]}
    component(
        key=_KEY, data=data | {"view": None if sent["held"] else view}, on_choice_change=_hear
    )
    return position


def selected_now() -> int:
    """For a callback: its button may have been clicked before the page showed the last token."""
    _hear()
    return st.session_state[_SENT]["position"]


def _hear() -> None:
    sent, choice = st.session_state[_SENT], st.session_state.get(_KEY, {}).get("choice")
    if choice and choice["about"] == sent["about"] and choice["at"] != sent.get("heard"):
        sent |= {"heard": choice["at"], "position": choice["position"], "held": choice["content"]}
        address.go(**{sent["param"]: choice["position"]})
