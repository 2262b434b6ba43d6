"""Maps of heads and MLPs, the circuit, lenses, and the evidence on memorisation."""

from functools import partial

import pandas as pd
import streamlit as st

from ...workbench.core.errors import counted
from ...workbench.stats.intervals import Estimate
from ...workbench.storage.record import StepRecord
from ...workbench.storage.run import Run
from ..plots.maps import cells
from ..plots.targets import Target
from ..views import attention, markup, sites
from ..views.companions import companion
from . import address, parts
from .missing_steps import show_missing
from .notices import plain

_STEPS = {
    "patching": "patch",
    "path patching": "path_patch",
    "circuit": "circuit",
    "lenses": "lens",
    "test of memorisation": "memorisation: {problems: {limit: 16}}",
}
_CHOICE_OF_CASES = ("decisions", "skip", "at", "between", "policy", "contrasts", "bos", "model")


def show_circuits(run: Run) -> None:
    parts.show_topic(run, "Circuits", show_circuit_step, _STEPS)


def show_circuit_step(run: Run, entry: StepRecord) -> None:
    if "memory_evidence" in entry["tables"]:
        parts.show_findings(entry, at_once=[entry["key_finding"]])
        st.html(markup.table(_evidence(run.table("memory_evidence", step=entry["id"]))))
    else:
        unfolded = 2 if entry["name"] == "circuit" else 4
        if not parts.show_findings(entry, at_once=entry["findings"][:unfolded]):
            return
    shown = partial(_show_head, run, entry["id"])
    clicks = parts.Clicks(entry["id"], sites.is_head_map, "to see all that is known of it", shown)
    parts.show_charts(entry["charts"], f"{run.folder}/{entry['id']}", clicks)


def _show_head(run: Run, step_id: str, chart: parts.StoredChart, target: Target) -> None:
    layer, number, value = cells(chart)[target.point]
    head = sites.Head(layer, number, chart["y_title"] == "key-value head")
    with st.container(border=True):
        st.markdown(f"**{head}:** {chart['value_title']} {value:+z.3f}")
        if len(effects := sites.head_effects(run, step_id, head)):
            st.html(markup.table(effects))
        _show_attention(run, step_id, head)
        parts.show_charts(sites.head_charts(run, step_id, head), f"{run.folder}/{step_id}/head")


def _show_attention(run: Run, step_id: str, head: sites.Head) -> None:
    if head.is_key_value:
        st.caption(
            "Attention belongs to the heads that read this one. Click one in a map of heads."
        )
        return
    if not (cases := attention.cases_of(run, step_id)):
        st.caption(
            "This step is over whole responses, so there is no one text to show attention on."
        )
        return
    seen = attention.seen_by_lenses(run, step_id)
    changes = {
        name: rows[0]["js"]
        for name, case in seen.items()
        if (rows := attention.patterns(run, case, head.layer, head.number))
    }
    if names := sorted(changes, key=changes.__getitem__, reverse=True):
        some = f" (a lens has read {len(seen)} of {counted(len(cases), 'case')})"
        label = "Its attention at a case, most changed first" + some * (len(seen) < len(cases))
        name = address.pick(plain(label), names, "case", width=420) if len(cases) > 1 else names[0]
        st.html(attention.over_text(run, seen[name], head.layer, head.number))
    if len(seen) < len(cases):
        lens = companion(run, step_id, "lens", _CHOICE_OF_CASES)
        show_missing(run, "attention at these cases", lens)


def _evidence(signs: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "sign": row["sign"],
            "what is measured": row["meaning"],
            "figure": None if pd.isna(row["value"]) else Estimate.of(row, "value", "").plain(),
            "threshold": f"{row['threshold']:g}",
            "holds": "not measured" if pd.isna(row["holds"]) else "yes" if row["holds"] else "no",
        }
        for row in signs.to_dict("records")
    )
