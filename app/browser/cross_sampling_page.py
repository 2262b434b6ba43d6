"""Recovery curves, and the mixed responses behind them."""

import pandas as pd
import streamlit as st

from ...interventions.cross_sample.sweep import CONTROL_LABELS, Row
from ...workbench.findings.measure import Measure
from ...workbench.storage.record import StepRecord
from ...workbench.storage.run import Run
from ..views import markup, sweeps, switches
from ..views.catalog import listed
from ..views.responses import shortened
from ..views.styles import asset
from ..views.verdicts import verdict
from . import address, parts
from .notices import plain

_STEPS = {
    "cross-sampling": "cross_sample: {gates: {js: [p70, p85, p95]}, control: replacements}",
    "extrapolation": "extrapolate",
    "prefix transfer": "prefix_transfer",
}
_ASKED = "pick/asked"


def show_cross_sampling(run: Run) -> None:
    parts.show_topic(run, "Cross-sampling", _show_step, _STEPS, _python)


def _python(step_id: str) -> list[str]:
    return [
        f"figures = fp.figures(run, {step_id!r})",
        f'rollouts = run.table("rollouts", step={step_id!r})  # with `switch_positions`',
    ]


def _show_step(run: Run, entry: StepRecord) -> None:
    if entry["name"] != "cross_sample" or entry["state"] != "done":
        parts.show_step(run, entry)
        return
    chart, findings = st.columns(2)
    with chart:
        parts.show_chart(entry["charts"][0], entry["id"])
    with findings:
        up_to_key = entry["findings"].index(entry["key_finding"]) + 1
        parts.show_findings(entry, entry["findings"][:up_to_key], with_details=False)
    for detail in entry["details"]:
        st.html(markup.detail(detail))
    _show_responses(run, entry["id"])


def _show_responses(run: Run, step_id: str) -> None:
    st.subheader("Responses", anchor=False)
    row = _pick_policy(run, step_id)
    policy = row["policy"]
    every = sweeps.responses_of(run, step_id, policy)
    matching = _filter(every, policy)
    # A response that was chosen stays through a change of policy, whatever it becomes there.
    chosen = address.get("mixed")
    if chosen is not None and chosen not in every.index:
        st.warning(plain(f"The step '{step_id}' has no response '{chosen}'."))
        chosen = None
    if chosen is None and matching.empty:
        st.info("No response passes these filters.")
        return
    chosen = chosen or matching.index[0]
    address.fill("mixed", chosen)
    _pick_response(every, matching.index.tolist(), chosen, Measure.of(listed(run, step_id)))
    problem_id, sample_index = every.loc[chosen, ["problem_id", "sample_index"]]
    st.html(switches.three_ways(run, step_id, policy, problem_id, sample_index))
    st.html(f"<script>{asset('marks.js')}</script>", unsafe_allow_javascript=True)


def _pick_policy(run: Run, step_id: str) -> Row:
    """An arm's row of the curve, or that of one of its controls."""
    arms, (first, second) = sweeps.arms_of(run, step_id), st.columns(2)
    with first:
        linked = address.get("arm")
        policy = address.pick("Gate", list(arms), "arm", sweeps.arm_names(arms).__getitem__)
    gated, controls = arms[policy]
    rows = {"none": gated} | {control["control_kind"]: control for control in controls}
    if (asked := address.get("control")) not in (None, *rows):
        st.warning(plain(f"This gate has no control '{asked}'. This is the gate itself."))
    names = {kind: f"Control: {name.lower()}" for kind, name in CONTROL_LABELS.items()}
    with second:
        kind = address.pick(
            "The gate or its control",
            list(rows),
            "control",
            lambda kind: names.get(kind, "The gate itself"),
        )
    if linked not in (None, policy):
        st.warning(plain(f"The step '{step_id}' has no arm '{linked}'. This is '{policy}'."))
    address.fill("arm", policy)
    row = rows[kind]
    text = f"{row['switched_share']:.1%} of tokens switched, {row['changed_share']:.1%} replaced."
    if row["policy"] == switches.primary_of(policy):
        text += " The gate replaced nothing, so this control is the generating model alone."
    st.html(markup.note(f"{row['policy']}: {text}"))
    return row


def _filter(rows: pd.DataFrame, policy: str) -> pd.DataFrame:
    first, second = st.columns(2)
    st.session_state[_ASKED] = address.get("asked") or ""
    text = second.text_input(
        "Problem",
        key=_ASKED,
        placeholder="Its id, ID/SAMPLE, or words of its question",
        on_change=lambda: address.go(asked=st.session_state[_ASKED].strip() or None),
    )
    rows = sweeps.asking(rows, text) if text else rows
    names = sweeps.turn_names(rows, policy)
    with first:
        return sweeps.matching(
            rows, address.pick("Outcome", list(names), "turn", names.__getitem__)
        )


def _pick_response(every: pd.DataFrame, matching: list[str], chosen: str, measure: Measure) -> None:
    """The list holds the stretch of `matching` in which the chosen one lies."""
    if chosen not in matching:
        st.html(markup.note(f"Under this policy, {chosen} does not pass the filters."))
        matching = [chosen, *matching]
    at = matching.index(chosen)
    start = at - at % parts.MOST_LISTED
    names = {
        name: f"{name} · base {verdict(row['base'], measure)}, "
        f"mixed {verdict(row['mixed'], measure)}, RL {verdict(row['rl'], measure)} · "
        f"{shortened(row['question'])}"
        for name, row in every.loc[matching[start : start + parts.MOST_LISTED]]
        .to_dict("index")
        .items()
    }
    with st.container(horizontal=True, vertical_alignment="bottom"):
        label = "Problem and sample, those that the switches turned first"
        address.pick(label, list(map(str, names)), "mixed", names.__getitem__)
        for text, way in (("Previous", -1), ("Next", 1)):
            st.button(
                text,
                key=f"mixed/{text}",
                on_click=address.go,
                kwargs={"mixed": matching[(at + way) % len(matching)]},
                disabled=len(matching) == 1,
            )
    if len(names) < len(matching):
        st.caption(
            f"The list holds {start + 1:,} to {start + len(names):,} of {len(matching):,} "
            "responses. "
            "The filters reach any of them, and Previous and Next go past its ends."
        )
