"""Responses as coloured text, and what each model thought at each token."""

import pandas as pd
import streamlit as st

from ...experiments.stored import entry_of
from ...workbench.storage.run import Run
from ...workbench.storage.tables import to_frame
from ..views import markup, responses
from ..views.profiled import Profiled, profile_ids, profiled
from ..views.spelling import pieces
from ..views.token_view import response_view
from . import address, parts, token_filters
from .missing_steps import show_missing
from .notices import plain
from .token_actions import show_actions
from .token_context import show_counterpart, show_fix
from .token_panel import token_panel


def show_tokens(run: Run) -> None:
    if not (ids := profile_ids(run)):
        show_missing(run, "token profile", "profile")
        return
    with st.sidebar:
        profile = profiled(run, address.pick("Profile", ids, "profile") if ids[1:] else ids[0])
        rollout_ids = token_filters.filtered(profile)
    if (linked := address.get("profile")) not in (None, profile.step_id):
        st.warning(plain(f"This run has no profile '{linked}'. This is '{profile.step_id}'."))
    if (linked := address.get("response")) in profile.index.index and linked not in rollout_ids:
        rollout_ids.insert(0, str(linked))
    if not rollout_ids:
        token_filters.explain_no_match(profile)
        return
    with st.container():
        parts.show_origin(run, entry_of(run, profile.step_id))
        chosen = _pick_response(profile, rollout_ids)
    response = profile.response(chosen)
    st.html(markup.question(response.problem, response.rollout))
    about = f"{run.folder}/{profile.step_id}/{chosen}"
    position = token_panel(
        response_view(profile, chosen), about, response.length, response.main_decision
    )
    show_actions(profile, response, position)
    show_counterpart(profile, response)
    show_fix(profile, response)
    step = f"step={profile.step_id!r}"
    python = [
        f'tokens = run.table("tokens", {step}, where={{"rollout_id": {chosen!r}}})',
        f"print(tokens[tokens.position == {position}].T)",
        f"fp.token_view(run, {chosen!r}, {step})  # in a notebook",
    ]
    parts.show_reproduction(run, [profile.step_id], python, chosen)
    parts.offer_csv("tokens", lambda: _spelt_tokens(profile, chosen), "response")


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
