"""The selected token's place in the dataset, and the button that changes it."""

from collections.abc import Callable

import streamlit as st

from ...experiments.curation import choices
from ...experiments.curation.draft import Draft
from ...interventions.export.rows import CorrectionRow, by_reward, is_better
from ...interventions.export.stored import would_raise
from ..views import dataset
from ..views.profiled import Profiled, Response
from .notices import attempt
from .token_panel import selected_now

_KEY = "keep"


def offer_keeping(profile: Profiled, response: Response, position: int) -> None:
    run, rollout = profile.run, response.rollout
    stored = choices.DatasetChoices.read(run)
    draft = dataset.usual_draft(run, stored)
    if draft.may_hold(rollout["rollout_id"]) and not draft.is_empty:
        preview = dataset.preview_of(draft, *draft.settings(stored.settings_of(run, draft.step_id)))
        if row := preview.row_of(rollout):
            _offer_changing(preview, row, position, profile.step_id)
            return
    _offer_adding(draft, profile, response)


def _offer_changing(
    preview: dataset.Preview, row: CorrectionRow, position: int, profile: str
) -> None:
    """For a response that the dataset has."""
    draft = preview.draft
    if row["removal"] == "dropped":
        st.button(
            "Dropped from the dataset: keep the response again",
            key=_KEY,
            help="That brings back all of its decisions.",
            on_click=attempt(choices.keep_rollout, draft.run, row, True, step_id=draft.step_id),
            icon=":material/undo:",
        )
        return
    toggle = attempt(lambda: preview.toggle(row, selected_now(), profile))
    if position not in row["decisions"]:
        _adding_button(row, is_better(row), row["advantage"] != 0, toggle)
        return
    is_used = row["rollout_id"] in preview.sheet.rollout_ids and preview.format != "verl"
    cause = "The gate picks this token" if position in row["picked"] else "You added this token"
    of_step = f" of the step `{draft.step_id}`" if draft.step_id else ""
    st.button(
        "In the dataset: remove" if is_used else f"Marked, but unused as {preview.format}: remove",
        key=_KEY,
        help=f"{cause} for the dataset{of_step}. The Export page shows the rest.",
        on_click=toggle,
        icon=":material/check:",
    )


def _offer_adding(draft: Draft, profile: Profiled, response: Response) -> None:
    run, rollout = draft.run, response.rollout
    problem = dataset.problems_of(run, profile.step_id)[rollout["problem_id"]]
    if not draft.shares_tokens_with(profile.step_id):
        _refuse("Not the dataset's tokenizer", "This profile's models have another tokenizer")
        return
    if not draft.may_add(rollout["rollout_id"], problem):
        _refuse("Kept for evaluation", "This problem is kept for evaluation")
        return

    def add() -> None:
        choices.keep_token(run, rollout, selected_now(), True, profile.step_id, draft.step_id)

    _adding_button(rollout, would_raise(run, profile.step_id, rollout), True, attempt(add))


def _refuse(label: str, cause: str) -> None:
    reason = f"{cause}, so the response cannot go into the dataset."
    st.button(label, key=_KEY, help=reason, disabled=True, icon=":material/block:")


def _adding_button(
    rollout: CorrectionRow, is_raised: bool | None, has_advantage: bool, add: Callable[[], None]
) -> None:
    fault = "has a low reward" if by_reward(rollout) else "is wrong"
    effect = "raise it" if is_raised else f"lower it, as this response {fault}"
    if not has_advantage:
        effect = "not move it by its advantage, which is 0"
    st.button(
        "Add to dataset" + ", as a mistake" * (is_raised is False),
        key=_KEY,
        help=f"Make this token a decision of the Export page's dataset. Training will {effect}.",
        on_click=add,
        icon=":material/add:",
    )
