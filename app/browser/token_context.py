"""What stands beside a response: the other model's, and the minimal fix of its problem."""

from pathlib import Path
from typing import Any

import pandas as pd
import streamlit as st

from ...experiments import live
from ...experiments.stored import entry_of
from ...workbench.data.readers.rollout_reader import MARK
from ...workbench.engine.policy import SERVER_MARK
from ...workbench.storage.run import Run
from ..views import fixes, obstacles, responses, switches
from ..views.profiled import NAMES_IN_TEXT, Profiled, Response
from . import address, parts, token_filters
from .job_panel import ask, live_result
from .library import open_run, status_of
from .notices import attempt, plain

_CHARACTERS_SHOWN_AT_ONCE = 3000


def show_counterpart(profile: Profiled, response: Response) -> None:
    if not (counterpart := profile.counterpart(response.rollout["rollout_id"])):
        return
    is_from_engine = not any(mark in counterpart["rollout_id"] for mark in (MARK, SERVER_MARK))
    alike = "random draws" if is_from_engine else "sample index"
    title = f"What {NAMES_IN_TEXT[counterpart['policy']]} wrote, with the same {alike}"
    is_short = len(counterpart["text"]) < _CHARACTERS_SHOWN_AT_ONCE
    with st.expander(title, is_short, on_change="rerun") as part:
        if part.open:
            st.html(switches.plain_column(counterpart))


def show_fix(profile: Profiled, response: Response) -> None:
    run, problem_id = profile.run, response.rollout["problem_id"]
    goal = "reach the pass mark" if profile.measure.is_reward else "right"
    st.markdown(
        f"**Minimal fix:** the fewest tokens of RL's that make the base's greedy answer {goal}"
    )
    search = fixes.searches_for(profile).get(problem_id)
    if search and (search.has_fix or search.has_none):
        parts.show_origin(run, entry_of(run, search.step_id))
        _show_search(profile, run, search, problem_id)
        return
    request = live.fix_of(run, profile.step_id, response.rollout)
    state = status_of(folder := live.folder_of(run, request)).state
    reason = "" if state == "done" else obstacles.to_fixing(profile, response)
    if state == "new" or reason:
        with st.container(horizontal=True, vertical_alignment="center"):
            st.button(
                "Find it",
                key="fix",
                disabled=bool(reason),
                on_click=attempt(ask, run, request),
                icon=":material/build:",
            )
            if reason:
                st.caption(plain(reason))
    elif result := live_result(folder):
        _show_search(profile, result, _live_search(folder), problem_id)


def _live_search(folder: Path) -> fixes.Search:
    [search] = fixes.searches(open_run(folder), "minimal_fix").values()
    return search


def _show_search(profile: Profiled, source: Run, search: fixes.Search, problem_id: str) -> None:
    if search.has_fix:
        st.html(switches.fix_markup(source, search.step_id, problem_id))
        return
    st.html(fixes.why_none(source, search, problem_id))
    if not (better := _likeliest_with_a_fix(profile)):
        st.caption("No other problem of this profile has one either.")
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        st.button(
            plain(f"Open problem {better['problem_id']}"),
            key="likelier_fix",
            on_click=address.go,
            kwargs=dict.fromkeys(token_filters.KEYS) | {"response": better["rollout_id"]},
            icon=":material/arrow_forward:",
        )
        st.caption(plain(_promise(profile, better["problem_id"])))


def _likeliest_with_a_fix(profile: Profiled) -> dict[Any, Any] | None:
    """A response to the best problem that no step and no click has found to have none."""
    ranked = responses.find(profile, responses.OPENING_ORDER).drop_duplicates("problem_id")
    for row in ranked[ranked.known >= 0].to_dict("records"):
        folder = live.folder_of(profile.run, live.fix_of(profile.run, profile.step_id, row))
        if status_of(folder).state != "done" or _live_search(folder).has_fix:
            return row
    return None


def _promise(profile: Profiled, problem_id: str) -> str:
    signs, measure = fixes.prospects(profile).to_dict("index")[problem_id], profile.measure
    if signs["known"] > 0:
        return "There, decoding greedily, the base fails and RL succeeds."
    levels = [
        f"{name} {measure.verb} {measure.value(score, 0)}"
        for role, name in NAMES_IN_TEXT.items()
        if pd.notna(score := signs[f"{role}_score"])
    ]
    evidence = f" Over its sampled responses, {' and '.join(levels)}." if levels else ""
    return f"Of the others, it is the likeliest to have one.{evidence}"
