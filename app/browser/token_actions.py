"""What one click does with the selected token."""

from collections import defaultdict

import streamlit as st

from ...experiments import live
from ...experiments.stored import finished
from ...workbench.core.errors import InputError
from ...workbench.storage.run import Run
from ..views import fork_cells, markup, obstacles
from ..views.profiled import Profiled, Response
from . import address, parts
from .circuits_page import show_circuit_step
from .job_panel import ask, live_result
from .library import status_of
from .notices import attempt, explained, plain
from .token_keeping import offer_keeping
from .token_panel import selected_now

_ACTIONS = {
    "fork": ("Fork", "alt_route", "Force each model's token here, and let each model go on."),
    "trace": ("Trace", "account_tree", "Patch each head and MLP of RL into the base, here."),
    "lens": ("Lens", "search", "Read both models' choice off each layer."),
}
# A trace has a lens too, which is there for its heads' attention.
_STEPS_SHOWN = {
    "trace": {"patch": "Total effects", "path_patch": "Direct effects on the logits"},
    "lens": {"lens": "Lenses"},
}


def show_actions(profile: Profiled, response: Response, position: int) -> None:
    run, wanted = profile.run, address.get("show")
    if response.is_context(position):
        st.caption(f"Token {position:,} is context. Choose one of the model's own to act on it.")
        return

    def request_for(action: str, at: int = position) -> live.Request:
        return live.at_token(run, profile.step_id, response.rollout, response.row(at), action)

    def obstacle_to(action: str, at: int = position) -> str:
        """A stored result needs nothing to be shown."""
        if status_of(live.folder_of(run, request_for(action, at))).state == "done":
            return ""
        return obstacles.at_token(profile, response, at, action)

    def start(action: str) -> None:
        if reason := obstacle_to(action, at := selected_now()):
            raise InputError(reason)
        ask(run, request_for(action, at), show=action)

    folders = {action: live.folder_of(run, request_for(action)) for action in _ACTIONS}
    states = {action: status_of(folder).state for action, folder in folders.items()}
    reasons = {action: obstacle_to(action) for action in _ACTIONS}
    started = [action for action, state in states.items() if state != "new" and not reasons[action]]
    shown = wanted if wanted in started else next(iter(started), None)
    with st.container(key="actions", horizontal=True, vertical_alignment="center"):
        for action, (name, icon, meaning) in _ACTIONS.items():
            st.button(
                name,
                key=action,
                help=plain(reasons[action]) or meaning,
                disabled=bool(reasons[action]),
                on_click=attempt(start, action),
                type="primary" if action == shown else "secondary",
                icon=f":material/{'check' if states[action] == 'done' else icon}:",
            )
        with explained():
            offer_keeping(profile, response, position)
        st.caption(f"Token {position:,}. Keys: ← → a token, **n** **p** a decision.")
    with st.container(), explained():
        _show_reasons(reasons)
        if shown and (result := live_result(folders[shown])):
            with st.container(border=True):
                if models_agree := fork_cells.models_agree(row := response.row(position)):
                    said = markup.escaped(fork_cells.stand_ins(profile, row))
                    st.html(markup.tag("p", "fp-sentence", said))
                if shown == "fork":
                    _show_fork(result, profile, is_decision=not models_agree)
                else:
                    _show_inside(result, _STEPS_SHOWN[shown])
                parts.show_reproduction(result, [entry["id"] for entry in result.record["steps"]])


def _show_reasons(reasons: dict[str, str]) -> None:
    """A tooltip alone is easy to miss on a disabled button."""
    names = defaultdict[str, list[str]](list)
    for action, reason in reasons.items():
        names[reason].append(_ACTIONS[action][0])
    for reason in filter(None, names):
        st.caption(f"**{', '.join(names[reason])}:** {plain(reason)}")


def _show_inside(result: Run, titles: dict[str, str]) -> None:
    for entry in finished(result, *titles):
        st.markdown(f"**{titles[entry['name']]}**")
        show_circuit_step(result, entry)


def _show_fork(result: Run, profile: Profiled, is_decision: bool) -> None:
    if worth := fork_cells.worth(result, is_decision):
        st.markdown(worth)
    whole = st.toggle("Every continuation", key="whole_fork")
    for row in fork_cells.rows_of_cells(result, profile, is_decision, whole):
        st.html(row)
