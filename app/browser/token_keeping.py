"""The selected token's place in the dataset, and the button that changes it."""

import streamlit as st

from ...experiments.curation import choices
from ...experiments.curation.draft import would_raise
from ...interventions.export.rows import by_reward
from ..views.profiled import Profiled, Response
from .notices import attempt
from .token_panel import selected_now


def offer_keeping(profile: Profiled, response: Response, position: int) -> None:
    run, rollout = profile.run, response.rollout
    added = choices.DatasetChoices.read(run).edit_of(rollout).added

    def toggle() -> None:
        at = selected_now()
        choices.keep_token(run, rollout, at, None if at in added else True, profile.step_id)

    is_wrong = not would_raise(run, profile.step_id, rollout)
    fault = "has a low reward" if by_reward(rollout) else "is wrong"
    st.button(
        "In the dataset: undo"
        if position in added
        else "Add to dataset" + ", as a mistake" * is_wrong,
        key="keep",
        help="Make this token a decision of the dataset on the Export page. Training will "
        + (f"lower it, as this response {fault}." if is_wrong else "raise it."),
        on_click=attempt(toggle),
        icon=f":material/{'check' if position in added else 'add'}:",
    )
