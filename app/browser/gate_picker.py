"""The controls of an export's gate. They show the gate that they are given, and report a change."""

from collections.abc import Callable
from typing import Any

import numpy as np
import streamlit as st

from ...experiments.curation.draft import Draft
from ...workbench.engine.gate import GATE_KINDS, MEASURE_NAMES, ONE_MODEL_KINDS, Gate
from ..views import dataset
from .notices import attempt

_FIRST_LEVELS = {"disagree": True, "random": 0.3, "log_ratio": "p30"}
_WAYS = ("percentile", "value")


def pick_gate(
    draft: Draft, gate: Gate, key: str, columns: Any, choose: Callable[[Gate], None]
) -> None:
    """Three columns get its measure, how its level is set, and that level."""
    usual = draft.step.chosen_gate
    # Where each kind was left in this tab.
    levels: dict[str, Gate] = st.session_state.setdefault(f"{key}/levels", {usual.kind: usual})
    has_moved, levels[gate.kind] = levels.get(gate.kind) != gate, gate
    # A gate on meaning comes from a config, and can be chosen but not changed here.
    names = {kind: each.describe() for kind, each in levels.items() if not each.is_measure}
    names |= {
        kind: MEASURE_NAMES[kind] for kind in (GATE_KINDS if draft.has_rl else ONE_MODEL_KINDS)
    }

    def choose_kind(kind: str) -> None:
        choose(levels.get(kind) or Gate.of(**{kind: _FIRST_LEVELS.get(kind, "p70")}))

    def choose_level(level: float | str) -> None:
        choose(Gate.of(**{gate.kind: level}, up_to=gate.up_to))

    shown = showing(f"{key}/kind", gate.kind, choose_kind)
    columns[0].selectbox("Gate", list(names), format_func=names.__getitem__, **shown)
    if gate.kind == "disagree" or not gate.is_measure:
        return
    key = f"{key}/{gate.kind}"
    if gate.kind == "random":
        with columns[2]:
            _slider("Probability", 0, 1, 0.01, showing(key, gate.threshold, choose_level))
        return
    # The other way only shows the same gate. It is the slider that changes it.
    if has_moved or f"{key}/by" not in st.session_state:
        st.session_state[f"{key}/by"] = _WAYS[gate.percentile is None]
    way = columns[1].selectbox("Set by", _WAYS, key=f"{key}/by")
    with columns[2]:
        show = _percentile if way == "percentile" else _value
        show(dataset.measures(draft, gate.kind), gate, f"{key}/{way}", choose_level)


def showing(key: str, value: Any, choose: Callable[[Any], None]) -> dict[str, Any]:
    """The arguments of a widget whose value lives elsewhere."""
    if st.session_state.get(key) != value:
        st.session_state[key] = value
    return {"key": key, "on_change": attempt(lambda: choose(st.session_state[key]))}


def _percentile(values: np.ndarray, gate: Gate, key: str, choose: Callable[[str], None]) -> None:
    now = gate.percentile
    if now is None:
        now = round(100 * float((values <= gate.threshold).mean()))
    shown = showing(key, float(now), lambda percentile: choose(f"p{percentile:g}"))
    _slider(f"{_keeps(gate)} this percentile", 0, 100, 1, shown)


def _value(values: np.ndarray, gate: Gate, key: str, choose: Callable[[float], None]) -> None:
    least, most = np.floor(values.min()), np.floor(100 * values.max() + 1) / 100
    now = gate.calibrated(values).threshold
    if gate.percentile is not None or not np.isfinite(now):
        now = round(np.clip(now, least, most), 2)
    label = _keeps(gate) + ("" if gate.kind == "surprisal" else " (nats)")
    _slider(label, min(least, now), max(most, now), 0.01, showing(key, float(now), choose))


def _keeps(gate: Gate) -> str:
    return f"Keep tokens {'at or below' if gate.kind == 'log_ratio' else 'above'}"


def _slider(label: str, least: float, most: float, step: float, shown: dict[str, Any]) -> None:
    st.slider(label, float(least), float(most), step=float(step), format="%g", **shown)
