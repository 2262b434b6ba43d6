"""The gate and the format on the Export page. The URL holds them, and a change is stored too."""

from typing import Any, get_args

import streamlit as st

from ...experiments.curation import choices
from ...experiments.curation.draft import Draft
from ...interventions.export.choices import ExportOverrides
from ...interventions.export.formats import Format
from ...workbench.core.errors import InputError
from ...workbench.engine.gate import Gate
from ..views.gate_text import parse_gate, typed
from . import address
from .gate_picker import pick_gate, showing
from .notices import attempt, plain

_WIDTHS = (190, 140, 360, 170)
"""In pixels. In a narrow window the controls wrap, where columns would cut their words off."""


def pick_settings(draft: Draft, stored: ExportOverrides) -> tuple[Gate, Format]:
    key = _key(draft)
    # A URL that names none goes on meaning those that this page was opened with, so that Back
    # returns to them, and no other tab changes what this one downloads.
    if f"{key}/format" not in st.session_state:
        st.session_state[f"{key}/opened"] = stored
    gate, format = draft.settings(st.session_state[f"{key}/opened"])
    # Those of another run or step, or from before this step was added, do not carry over.
    if address.get("dataset") in (None, _name(draft)):
        with st.container():
            gate = _linked_gate(draft, [gate, draft.settings(stored)[0]]) or gate
            format = _linked_format() or format
    for name, shown_now in _in_url(draft, gate, format).items():
        address.fill(name, shown_now)

    def choose(**changed: Any) -> None:
        in_url = {name: typed(now) if name == "gate" else now for name, now in changed.items()}
        address.go(**in_url)
        choices.choose(draft.run, draft.step_id, **changed)

    controls = st.container(horizontal=True, vertical_alignment="bottom")
    columns = [controls.container(width=width) for width in _WIDTHS]
    pick_gate(draft, gate, key, columns, lambda gate: choose(gate=gate))
    shown = showing(f"{key}/format", format, lambda format: choose(format=format))
    columns[3].selectbox("Format", get_args(Format), **shown)
    return gate, format


def offer_reset(draft: Draft, gate: Gate, format: Format) -> None:
    usual_gate, usual_format = draft.settings(ExportOverrides())

    def reset() -> None:
        st.session_state.pop(f"{_key(draft)}/levels", None)
        address.go(**_in_url(draft, usual_gate, usual_format))
        choices.choose(draft.run, draft.step_id, gate=None, format=None)

    if (gate, format) != (usual_gate, usual_format):
        whose = "step's" if draft.step_id else "usual"
        label = f"Back to the {whose} gate and format"
        st.button(label, key="reset", on_click=attempt(reset), type="tertiary")


def show_storage(draft: Draft, stored: ExportOverrides, gate: Gate, format: Format) -> None:
    """Whether `forkpoint export` would write what the page shows."""
    is_first = draft.step_id in (None, choices.first_export(draft.run))
    command = "`forkpoint export`" if is_first else f"`forkpoint export --step {draft.step_id}`"
    stored_gate, stored_format = draft.settings(stored)
    if (stored_gate, stored_format) == (gate, format):
        st.caption(
            f"The gate, the format and your edits are stored with the run, and {command} uses them."
        )
        return
    st.warning(
        f"This gate and format are not those stored with the run. {command} uses the gate "
        f"{plain(typed(stored_gate))} and the format {stored_format}. The download is as shown."
    )
    store = attempt(choices.choose, draft.run, draft.step_id, gate=gate, format=format)
    st.button("Store this gate and format", key="store", on_click=store)


def _key(draft: Draft) -> str:
    return f"{draft.run.folder}/{draft.step_id}"


def _name(draft: Draft) -> str:
    return f"{address.get('run')}/{draft.step_id or ''}"


def _in_url(draft: Draft, gate: Gate, format: Format) -> dict[str, str]:
    return {"dataset": _name(draft), "gate": typed(gate), "format": format}


def _linked_gate(draft: Draft, known: list[Gate]) -> Gate | None:
    if not (text := address.get("gate")):
        return None
    try:
        gate = parse_gate(text)
        # A gate on meaning may name a function, so a link cannot bring in a new one.
        if gate in (draft.step.chosen_gate, *known) or (gate.is_measure and draft.can_use(gate)):
            return gate
    except InputError:
        pass
    st.warning(plain(f"This dataset cannot use the gate '{text}' that the link names."))
    return None


def _linked_format() -> Format | None:
    linked = address.get("format")
    format = next((format for format in get_args(Format) if format == linked), None)
    if linked and not format:
        st.warning(plain(f"There is no format '{linked}', which the link names."))
    return format
