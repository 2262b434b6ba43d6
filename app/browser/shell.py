"""The frame of every page: which run, and which page."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import streamlit as st

from ...experiments.registry import built_in
from ...workbench.storage.run import RECORD, Run
from ..jobs import launcher
from ..plots.palette import MODEL_COLOURS
from ..views.styles import markup_style
from ..views.topics import user_pages
from . import address, parts, runs_page
from .behaviours_page import show_behaviours
from .circuits_page import show_circuits
from .cross_sampling_page import show_cross_sampling
from .decisions_page import show_decisions
from .divergence_page import show_divergence
from .export_page import show_export
from .findings_page import show_overview
from .library import Library, never_ran, open_run, readable_run
from .notices import explained, plain, show_complaint
from .playground_page import show_playground
from .run_panel import show_experiment
from .tokens_page import show_tokens
from .user_page import show_user_page

_Page = tuple[str, Callable[[Run], None]]
_HAND_MADE: dict[str, _Page] = {
    "Findings": ("lightbulb", show_overview),
    "Tokens": ("format_ink_highlighter", show_tokens),
    "Divergence": ("bar_chart", show_divergence),
    "Cross-sampling": ("shuffle", show_cross_sampling),
    "Behaviours": ("psychology", show_behaviours),
    "Decisions": ("alt_route", show_decisions),
    "Circuits": ("account_tree", show_circuits),
}
_LAST: dict[str, _Page] = {
    "Export": ("dataset", show_export),
    "Playground": ("edit_note", show_playground),
}
_TOPIC_ICONS = {"Weights": "grid_on", "Trajectory": "timeline", "Representations": "scatter_plot"}
# Streamlit would fetch one of its own icons from the web.
_ICON = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16" fill="none" stroke-width="3">'
    f'<path d="M8 16V9L2 2" stroke="{MODEL_COLOURS["base"]}"/>'
    f'<path d="M8 9l6-7" stroke="{MODEL_COLOURS["rl"]}"/></svg>'
)
_STYLE = markup_style() + Path(__file__).with_suffix(".css").read_text(encoding="utf-8")


def pages(run: Run | None = None) -> dict[str, _Page]:
    """Every built-in topic has one, and so does each topic of the run's users' analyses."""
    topics = [analysis.topic for analysis in built_in().values()]
    plain_topics = [topic for topic in topics if topic not in _HAND_MADE | _LAST]
    plain_pages: dict[str, _Page] = {
        topic: (_TOPIC_ICONS.get(topic, "query_stats"), partial(_show_topic, topic))
        for topic in plain_topics
    }
    custom_pages: dict[str, _Page] = {
        page: ("science", partial(show_user_page, page))
        for page in (user_pages(run) if run else ())
    }
    return _HAND_MADE | plain_pages | custom_pages | _LAST


def _show_topic(topic: str, run: Run) -> None:
    offers = {
        analysis.offer or name: name
        for name, analysis in built_in().items()
        if analysis.topic == topic
    }
    parts.show_topic(run, topic, parts.show_step, offers)


def show_app(root: Path) -> None:
    with address.kept():
        _show(Library(root))


def _show(library: Library) -> None:
    linked = address.get("run")
    folder = library.folders.get(linked or "") or next(iter(library.folders.values()), None)
    of_a_run = pages(readable_run(folder) if folder else None)
    icons = {name: icon for name, (icon, _) in of_a_run.items()} | {"Runs": "play_circle"}
    page = next((name for name in icons if name == address.get("page")), "Findings")
    st.set_page_config(f"{page} · Forkpoint", _ICON, "wide", 250)
    st.html(f"<style>{_STYLE}</style>")
    st.sidebar.html('<div class="fp-brand">Forkpoint</div>')
    if folder is None:
        with st.container(key="notices"):
            show_complaint()
        runs_page.show_welcome(library)
        return
    with st.sidebar:
        name = runs_page.pick_run("Run", list(library.folders), "run")
        _show_pages(icons, page)
    # One place for all that comes and goes above a page, so that the page is not drawn afresh.
    with st.container(key="notices"):
        if linked not in (None, name):
            st.warning(plain(f"There is no run '{linked}' in {library.root}. This is '{name}'."))
        address.fill("run", name)
        show_complaint()
        with explained():
            show_experiment(folder)
    with explained():
        if page == "Runs":
            runs_page.show_runs(library, name)
        elif (folder / RECORD).exists():
            of_a_run[page][1](open_run(folder))
        elif not never_ran(folder):
            st.info("This run has no results yet. Each step's will appear as it ends.")
    if launcher.holds_models():
        st.sidebar.button(
            "Unload models",
            help="Frees their memory, and ends any fork, trace, lens or prompt that is under way.",
            on_click=launcher.release_models,
            type="tertiary",
            icon=":material/eject:",
        )


def _show_pages(icons: dict[str, str], current: str) -> None:
    with st.container(key="pages", gap=None):
        for page, icon in icons.items():
            st.button(
                plain(page),
                key=f"page/{page}",
                on_click=address.go,
                kwargs={"page": page},
                type="secondary" if page == current else "tertiary",
                icon=f":material/{icon}:",
                width="stretch",
            )
