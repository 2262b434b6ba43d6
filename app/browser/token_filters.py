"""The filters over a profile's responses, and why they may leave none."""

import streamlit as st

from ...workbench.core.errors import counted
from ...workbench.data.readers.rollout_reader import MARK
from ..views import responses
from ..views.companions import companion
from ..views.profiled import NAMES_IN_TEXT, Profiled
from . import address, parts
from .missing_steps import show_missing

KEYS = ("order", "only_outcome", "only_problem", "only_text")
"""Theirs in the URL."""


def filtered(profile: Profiled) -> list[str]:
    """Draws the filters. Returns the ids of the first responses that pass them."""
    order = address.pick("Sort by", list(responses.ORDERS), "order")
    outcome = address.pick("Outcome", list(responses.outcomes(profile)), "only_outcome")
    problem = address.pick_or_none("Problem", profile.problems.index.tolist(), "only_problem")
    text = address.typed("Text", "only_text", placeholder="In the response or question")
    matches = responses.find(profile, order, outcome, problem, text)
    listed = f", of which the first {parts.MOST_LISTED} are listed" * (
        len(matches) > parts.MOST_LISTED
    )
    st.caption(f"{len(matches):,} of {counted(len(profile.index), 'response')}{listed}")
    return matches.index[: parts.MOST_LISTED].tolist()


def explain_no_match(profile: Profiled) -> None:
    query = responses.outcomes(profile).get(address.get("only_outcome") or "", "")
    index = profile.index
    unscored = [role for role in NAMES_IN_TEXT if index[f"{role}_score"].isna().all()]
    if query and index.score.isna().all():
        st.info(
            "No response is graded, so none has an outcome. Give the problems answers, or set "
            "`grading.reward`, and run the config again."
        )
    elif role := next((role for role in unscored if f"{role}_score" in query), None):
        _show_unsampled(profile, role)
    else:
        st.info("No response passes these filters. Loosen them in the sidebar.")


def _show_unsampled(profile: Profiled, role: str) -> None:
    name = NAMES_IN_TEXT[role]
    if profile.index.rollout_id.str.contains(MARK, regex=False).any():
        st.info(
            f"This outcome compares both models' responses. These are from a file, and no step "
            f"read a file of {name}'s. Add one to `rollouts` with `policy: {role}`, and a step "
            "that reads it, such as `sample`."
        )
        return
    st.info(
        f"This outcome compares both models' responses, and {name} was never sampled with this "
        "profile's models, problems and sampling."
    )
    step = companion(profile.run, profile.step_id, "sample", policy=role)
    show_missing(profile.run, f"responses of {name}", step)
