"""The controls of an export's gate."""

from typing import Any

import numpy as np
import streamlit as st

from ...experiments.curation.draft import Draft
from ...workbench.engine.gate import GATE_KINDS, MEASURE_NAMES, ONE_MODEL_KINDS, Gate
from ..views import dataset

_FIRST_LEVELS = {"disagree": True, "random": 0.3, "log_ratio": "p30"}


def pick_gate(draft: Draft, last: str, levels: dict[str, Gate], key: str, columns: Any) -> Gate:
    """Three columns get its measure, how its level is set, and that level.

    `last` is the kind to start on, and `levels` has where each kind was left.
    """
    # A gate on meaning comes from a config, and can be chosen but not changed here.
    names = {kind: gate.describe() for kind, gate in levels.items() if not gate.is_measure}
    names |= {
        kind: MEASURE_NAMES[kind] for kind in (GATE_KINDS if draft.has_rl else ONE_MODEL_KINDS)
    }
    first = next((number for number, kind in enumerate(names) if kind == last), 0)
    kind = columns[0].selectbox("Gate", list(names), first, names.__getitem__, key=f"{key}/kind")
    start = levels.get(kind) or Gate.of(**{kind: _FIRST_LEVELS.get(kind, "p70")})
    if kind == "disagree" or not start.is_measure:
        return start
    if kind == "random":
        with columns[2]:
            return Gate(random=_slider("Probability", 0, 1, start.threshold, 0.01, f"{key}/random"))
    ways = ["percentile", "value"]
    way = columns[1].selectbox(
        "Set by", ways, int(start.percentile is None), key=f"{key}/{kind}/by"
    )
    with columns[2]:
        level = (_percentile if way == "percentile" else _value)(
            dataset.measures(draft, kind), start, f"{key}/{kind}/{way}"
        )
    return Gate.of(**{kind: level}, up_to=start.up_to)


def _percentile(values: np.ndarray, start: Gate, key: str) -> str:
    now = start.percentile
    if now is None:
        now = round(100 * float((values <= start.threshold).mean()))
    return f"p{_slider(f'{_keeps(start)} this percentile', 0, 100, now, 1, key):g}"


def _value(values: np.ndarray, start: Gate, key: str) -> float:
    least, most = np.floor(values.min()), np.floor(100 * values.max() + 1) / 100
    now = start.calibrated(values).threshold
    if start.percentile is not None or not np.isfinite(now):
        now = round(np.clip(now, least, most), 2)
    label = _keeps(start) + ("" if start.kind == "surprisal" else " (nats)")
    return _slider(label, min(least, now), max(most, now), now, 0.01, key)


def _keeps(gate: Gate) -> str:
    return f"Keep tokens {'at or below' if gate.kind == 'log_ratio' else 'above'}"


def _slider(label: str, least: float, most: float, now: float, step: float, key: str) -> float:
    st.session_state.setdefault(key, float(now))
    return st.slider(label, float(least), float(most), step=float(step), format="%g", key=key)
