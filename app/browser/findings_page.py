"""The answer, its headline figures, and the two charts that back it."""

import streamlit as st

from ...workbench.storage.run import Run
from ..views import markup, overview, scope, slices, topics
from ..views.captions import INTERVALS
from ..views.report import report_html
from . import address, parts
from .missing_steps import show_missing
from .notices import explained, plain
from .paper_files import offer_paper_files


def show_overview(run: Run) -> None:
    with st.container(horizontal=True):
        if answer := overview.answer(run):
            st.html(answer)
        st.download_button(
            "Report",
            lambda: report_html(run),
            f"{run.folder.name}.html",
            "text/html",
            help="The findings, figures and token views as one file that works offline.",
            on_click="ignore",
            icon=":material/download:",
        )
        offer_paper_files(run, "findings")
    if example := overview.worked_example(run):
        st.html(example)
    for warning in run.record["warnings"]:
        st.warning(plain(warning), icon=":material/warning:")
    if cards := overview.highlight_cards(run):
        st.html(cards + markup.note(INTERVALS))
    summaries = overview.summaries(run)
    at_k = None if summaries else _show_main_charts(run)
    for entry in summaries:
        st.html("".join(map(markup.detail, entry["details"])))
        parts.show_findings(entry, at_once=(), with_details=False)
        parts.show_charts(entry["charts"], entry["id"])
    _show_key_findings(run)
    for step_id in slices.sliced_steps(run):
        st.html(slices.slice_tables(run, step_id))
    for entry in (entry for entry in topics.steps_on(run, "Findings") if entry not in summaries):
        st.subheader(plain(entry["id"]), anchor=False)
        parts.show_origin(run, entry)
        if parts.show_findings(entry):
            gave_first = at_k is not None and at_k.step_ids == [entry["id"]]
            parts.show_charts(entry["charts"][1:] if gave_first else entry["charts"], entry["id"])
    python = "print(run.headline)", "figures = fp.figures(run)", 'fp.report(run, "report.html")'
    parts.show_reproduction(run, (), python)


def _show_main_charts(run: Run) -> overview.MainChart | None:
    """Returns that of pass@k."""
    recovery, passing = st.columns(2)
    with recovery:
        if curve := overview.recovery_chart(run):
            _show_main_chart(run, curve, "recovery")
        else:
            step = "cross_sample: {gates: {js: [p70, p85, p95]}, control: replacements}"
            show_missing(run, "recovery curve", step)
    with passing, explained():
        if at_k := overview.pass_at_k_chart(run):
            _show_main_chart(run, at_k, "pass@k")
            return at_k
        show_missing(run, "pass@k", "gain_sources: {sampling: {samples: 8, temperature: 0.6}}")
    return None


def _show_main_chart(run: Run, main: overview.MainChart, key: str) -> None:
    if origin := scope.origin_if_mixed(run, *main.step_ids):
        st.html(origin)
    parts.show_chart(main.chart, key)


def _show_key_findings(run: Run) -> None:
    for entry, sentence in overview.key_findings(run):
        if (page := topics.page_of(run, entry)) != "Findings":
            with st.container(horizontal=True, wrap=False):
                st.button(
                    plain(entry["id"]),
                    key=f"open/{entry['id']}",
                    on_click=address.go,
                    kwargs={"page": page, "step": entry["id"]},
                    width=150,
                    size="small",
                )
                said = markup.tag("div", "fp-sentence", markup.escaped(sentence))
                st.html(scope.origin_if_mixed(run, entry["id"]) + said)
