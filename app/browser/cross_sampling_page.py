"""Recovery curves, and the mixed responses behind them."""

import streamlit as st

from ...workbench.findings.measure import Measure
from ...workbench.storage.record import StepRecord
from ...workbench.storage.run import Run
from ..views import markup, switches
from ..views.catalog import listed
from ..views.verdicts import verdict
from . import parts

_STEPS = {
    "cross-sampling": "cross_sample: {gates: {js: [p70, p85, p95]}, control: replacements}",
    "extrapolation": "extrapolate",
    "prefix transfer": "prefix_transfer",
}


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
    with findings, st.container(height=400, border=False):
        parts.show_findings(entry, with_details=False)
    for detail in entry["details"]:
        st.html(markup.detail(detail))
    _show_responses(run, entry)


def _show_responses(run: Run, entry: StepRecord) -> None:
    arms = {
        row["policy"]: f"{'Control: ' * row['control']}{row['policy']} · "
        f"{row['switched_share']:.1%} switched"
        for row in entry["summary"]["curve"]
    }
    first, second = st.columns(2)
    key = f"{run.folder}/{entry['id']}"
    policy = first.selectbox("Mixed policy", list(arms), 0, arms.__getitem__, key=f"{key}/policy")
    rows = switches.triples(run, entry["id"], policy).head(parts.MOST_LISTED).to_dict("records")
    measure = Measure.of(listed(run, entry["id"]))
    names = {
        (row["problem_id"], row["sample_index"]): f"{row['problem_id']}/{row['sample_index']} · "
        f"base {verdict(row['base'], measure)}, mixed {verdict(row['mixed'], measure)}, "
        f"RL {verdict(row['rl'], measure)}"
        for row in rows
    }
    problem_id, sample_index = second.selectbox(
        "Problem and sample, those that the switches turned first",
        list(names),
        format_func=names.__getitem__,
        key=f"{key}/{policy}/response",
    )
    st.html(switches.three_ways(run, entry["id"], policy, problem_id, sample_index))
