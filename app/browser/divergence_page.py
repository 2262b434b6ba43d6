"""How divergence is spread, and the positions behind any bin or token."""

import numpy as np
import streamlit as st

from ...workbench.core.errors import counted
from ...workbench.findings.charts import Bounds
from ...workbench.storage.record import StepRecord
from ...workbench.storage.run import Run
from ..plots.targets import Target
from ..views import markup
from ..views.examples import example_markup, examples
from ..views.profiled import Profiled, profile_holding, profiled
from ..views.spelling import label
from . import address, parts

_MOST_TOKENS_LISTED = 3000
_STEPS = {"token profile": "profile", "reranking": "reranking"}


def show_divergence(run: Run) -> None:
    parts.show_topic(run, "Divergence", _show_step, _STEPS)


def _show_step(run: Run, entry: StepRecord) -> None:
    if entry["name"] == "profile" and entry["state"] == "done":
        _show_profile(profiled(run, entry["id"]), entry)
    else:
        parts.show_step(run, entry)


def _show_profile(profile: Profiled, entry: StepRecord) -> None:
    def show_point(chart: parts.StoredChart, target: Target) -> None:
        series = chart["series"][target.series]
        named = f" ({series['name']})" if len(chart["series"]) > 1 else ""
        about = f"{chart['x_title']}: {series['x'][target.point]}{named}"
        _show_examples(profile, series["examples"][target.point], about, "point")

    noise_floor = [text for text in entry["findings"] if "noise floor" in text.lower()]
    parts.show_findings(entry, at_once=[entry["key_finding"], *noise_floor])
    groups = list(dict.fromkeys(chart.get("group") or "Charts" for chart in entry["charts"]))
    group = address.pick_segment("Charts", groups, "charts")
    charts = [chart for chart in entry["charts"] if (chart.get("group") or "Charts") == group]
    clicks = parts.Clicks(entry["id"], _has_examples, "to read its examples", show_point)
    parts.show_charts(charts, f"{profile.run.folder}/{entry['id']}", clicks)
    if group == "Tokens":
        _show_any_token(profile)


def _has_examples(chart: parts.StoredChart) -> bool:
    return any(series.get("examples") for series in chart["series"])


def _show_any_token(profile: Profiled) -> None:
    every = profile.run.table("token_changes", step=profile.step_id)
    box, search = st.columns([2, 1])
    with search:
        text = address.typed("List only tokens that contain", "token_text")
    matches = every[every.text.str.contains(text, regex=False)]
    is_linked = matches.token_id.astype(str) == address.get("token_id")
    rows = matches[is_linked | (np.arange(len(matches)) < _MOST_TOKENS_LISTED)]
    names = {
        str(row["token_id"]): f"{label(spelt)}   changed at {row['changed']:,} of "
        f"{row['positions']:,}   (id {row['token_id']})"
        for row, spelt in zip(rows.to_dict("records"), profile.spell(rows.token_id), strict=True)
    }
    with box:
        chosen = address.pick_or_none(
            "Any token", list(names), "token_id", names.__getitem__, "Choose a token"
        )
    if len(rows) < len(matches):
        st.caption(
            f"Of {len(matches):,} tokens, the {_MOST_TOKENS_LISTED:,} most changed are listed."
        )
    if chosen is not None:
        about = f"the token {label(profile.spell([token := int(chosen)])[0])}"
        _show_examples(profile, {"token_id": (token - 1, token)}, about, "any_token")


def _show_examples(profile: Profiled, bounds: Bounds, about: str, key: str) -> None:
    with st.container(border=True):
        with st.spinner("Searching the profile"):
            total, rows = examples(profile, bounds)
        some = f", of which {len(rows)} are drawn at random" * (total > len(rows))
        st.html(
            markup.tag("b", "", markup.escaped(f"{about}. {counted(total, 'position')}{some}."))
        )
        step_id = profile_holding(profile.run, profile.step_id)
        for number, row in enumerate(rows.to_dict("records")):
            place = {"profile": step_id, "response": row["rollout_id"], "token": row["position"]}
            with st.container(horizontal=True, wrap=False, vertical_alignment="center"):
                st.button(
                    "Open",
                    key=f"{key}/example/{number}",
                    on_click=address.go,
                    kwargs={"page": "Tokens", **place},
                    size="small",
                )
                st.html(example_markup(row))
        if total:
            parts.offer_csv("examples", lambda: rows, key)
