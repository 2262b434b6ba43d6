"""The answer, its headline figures, and the two charts that back it."""

import streamlit as st

from ...workbench.storage.run import Run
from ..views import markup, overview, slices, topics
from ..views.captions import INTERVALS
from ..views.report import report_html
from . import address, parts
from .missing_steps import show_missing
from .notices import explained, plain


def show_overview(run: Run) -> None:
    with st.container(horizontal=True):
        st.html(overview.answer(run))
        st.download_button(
            "Report",
            lambda: report_html(run),
            f"{run.folder.name}.html",
            "text/html",
            help="The findings, figures and token views as one file that works offline.",
            on_click="ignore",
            icon=":material/download:",
        )
    if example := overview.worked_example(run):
        st.html(example)
    for warning in run.record["warnings"]:
        st.warning(plain(warning), icon=":material/warning:")
    if overview.highlights(run):
        st.html(overview.highlight_cards(run) + markup.note(INTERVALS))
    recovery, passing = st.columns(2)
    with recovery:
        if chart := overview.recovery_chart(run):
            parts.show_chart(chart, "recovery")
        else:
            show_missing(
                run,
                "recovery curve",
                "cross_sample: {gates: {js: [p70, p85, p95]}, control: replacements}",
            )
    with passing, explained():
        if chart := overview.pass_at_k_chart(run):
            parts.show_chart(chart, "pass@k")
        else:
            step = "gain_sources: {sampling: {samples: 8, temperature: 0.6}}"
            show_missing(run, "pass@k", step)
    _show_key_findings(run)
    for step_id in slices.sliced_steps(run):
        st.html(slices.slice_tables(run, step_id))
    for entry in topics.steps_on(run, "Findings"):
        st.subheader(plain(entry["id"]), anchor=False)
        if parts.show_findings(entry):
            others = [
                other for other in entry["charts"] if other is not overview.pass_at_k_chart(run)
            ]
            parts.show_charts(others, entry["id"])
    python = "print(run.headline)", "figures = fp.figures(run)", 'fp.report(run, "report.html")'
    parts.show_reproduction(run, (), python)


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
                st.html(markup.tag("div", "fp-sentence", markup.escaped(sentence)))
