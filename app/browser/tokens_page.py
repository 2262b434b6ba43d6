"""Responses as coloured text, and what each model thought at each token."""

from typing import Any

import pandas as pd
import streamlit as st

from ...workbench.core.errors import counted
from ...workbench.storage.run import Run
from ...workbench.storage.tables import to_frame
from ..views import markup, responses
from ..views.profiled import Profiled, profile_ids, profiled
from ..views.spelling import pieces
from ..views.token_view import response_view
from . import address, parts
from .missing_steps import show_missing
from .notices import plain
from .token_actions import show_actions, show_context
from .token_panel import token_panel


def show_tokens(run: Run) -> None:
    if not (ids := profile_ids(run)):
        show_missing(run, "token profile", "profile")
        return
    with st.sidebar:
        profile = profiled(run, address.pick("Profile", ids, "profile") if ids[1:] else ids[0])
        rollout_ids = _filtered(profile)
    if not rollout_ids:
        st.info("No response passes these filters. Loosen them in the sidebar.")
        return
    with st.container():
        chosen = _pick_response(profile, rollout_ids)
    response = profile.response(chosen)
    st.html(markup.question(response.problem, response.rollout))
    about = f"{run.folder}/{profile.step_id}/{chosen}"
    position = token_panel(
        response_view(profile, chosen), about, response.length, response.most_divergent
    )
    show_actions(profile, response, position)
    show_context(profile, response)
    step = f"step={profile.step_id!r}"
    python = [
        f'tokens = run.table("tokens", {step}, where={{"rollout_id": {chosen!r}}})',
        f"print(tokens[tokens.position == {position}].T)",
        f"fp.token_view(run, {chosen!r}, {step})  # in a notebook",
    ]
    parts.show_reproduction(run, [profile.step_id], python)
    parts.offer_csv("tokens", lambda: _spelt_tokens(profile, chosen), "response")


def _filtered(profile: Profiled) -> list[str]:
    def forget_response() -> None:
        address.go(response=None)

    kept: dict[str, Any] = {"on_change": forget_response, "persist_state": "session"}
    key, questions = profile.run.folder, profile.problems.question
    order = st.selectbox("Sort by", list(responses.ORDERS), key=f"{key}/order", **kept)
    outcomes = list(responses.outcomes(profile))
    outcome = st.selectbox("Outcome", outcomes, key=f"{key}/outcome", **kept)
    problem = st.selectbox(
        "Problem",
        questions.index.tolist(),
        index=None,
        placeholder="Any",
        key=f"{key}/problem",
        **kept,
    )
    text = st.text_input(
        "Text", placeholder="In the response or question", key=f"{key}/text", **kept
    )
    matches = responses.find(profile, order, outcome, problem, text or "")
    listed = f", of which the first {parts.MOST_LISTED} are listed" * (
        len(matches) > parts.MOST_LISTED
    )
    st.caption(f"{len(matches):,} of {counted(len(profile.index), 'response')}{listed}")
    linked, ids = address.get("response") or "", matches.index[: parts.MOST_LISTED].tolist()
    return [linked, *ids] if linked in profile.index.index and linked not in ids else ids


def _pick_response(profile: Profiled, ids: list[str]) -> str:
    if (linked := address.get("response")) and linked not in ids:
        st.warning(plain(f"This profile has no response '{linked}'. This is its first."))
    rows = profile.index.loc[ids].to_dict("records")
    names = {row["rollout_id"]: responses.describe(profile, row) for row in rows}
    with st.container(horizontal=True, wrap=False):
        return address.step_through("Response", names, "response")


def _spelt_tokens(profile: Profiled, rollout_id: str) -> pd.DataFrame:
    tokens = to_frame(profile.response(rollout_id).tokens)
    tokens.insert(2, "text", pieces(profile.spell(tokens.token_id)))
    return tokens
