"""The dataset's rollouts, one at a time: read them, drop them, add others, and toggle tokens."""

import numpy as np
import streamlit as st

from ...experiments.curation import choices
from ...experiments.curation.draft import Draft
from ...interventions.export.gating import fires_in, measure_of
from ...interventions.export.rows import CorrectionRow, by_reward, reward_of, standing
from ...workbench.core.errors import counted
from ...workbench.engine.gate import MEASURE_NAMES
from ...workbench.stats.authorship import written_mask
from ..views import markup, responses
from ..views.dataset import Preview, problems_of
from ..views.profiled import profile_ids, profiled
from ..views.token_view import gate_view
from . import address, parts
from .notices import attempt, plain
from .token_panel import selected_now, token_panel

_REMOVALS = {
    "dropped": "This rollout is dropped, so none of its tokens is in the dataset.",
    "emptied": "This rollout has no decision left, so it is out of the dataset until it gets one.",
}


def show_review(preview: Preview) -> None:
    draft, run = preview.draft, preview.draft.run
    added = draft.curation.added_ids
    ordered = sorted(preview.rollouts, key=lambda row: row["rollout_id"] not in added)
    names = {row["rollout_id"]: _describe(preview, row) for row in ordered}
    with st.container():
        if (linked := address.get("row")) and linked not in names:
            st.warning(plain(f"The dataset has no rollout '{linked}'. This is its first."))
    with st.container(horizontal=True, wrap=False):
        row = preview.by_id[chosen := address.step_through("Rollout", names, "row")]
        is_dropped = row["removal"] == "dropped"
        st.button(
            "Keep it again" if is_dropped else "Drop it",
            key=f"drop/{chosen}",
            on_click=attempt(choices.keep_rollout, run, row, is_dropped, step_id=draft.step_id),
            icon=f":material/{'undo' if is_dropped else 'delete'}:",
        )
    problem = draft.problems[row["problem_id"]]
    st.html(markup.question({"question": problem.question, "answer": problem.answer}))
    length, first = len(row["token_ids"]), next(iter(row["decisions"]), 0)
    position = token_panel(_view(preview, row), f"{run.folder}/row/{chosen}", length, first, "at")
    with st.container(horizontal=True, vertical_alignment="center"):
        _offer_toggle(preview, row, position)
        _offer_forgetting(draft)
        if row["removal"]:
            st.caption(_REMOVALS[row["removal"]])


def _view(preview: Preview, row: CorrectionRow) -> str:
    gate, is_written = preview.gate, written_mask(row)
    measure = (
        measure_of(row, gate.kind) if gate.is_measure else fires_in(row, gate, preview.draft.rules)
    )
    is_shown = row["removal"] != "dropped"
    edit = preview.draft.curation.edits.get(row["rollout_id"]) if is_shown else None
    has_unit = gate.kind in ("js", "kl", "entropy", "log_ratio")
    return gate_view(
        preview.spell(row["token_ids"]),
        np.where(is_written, measure, 0),
        MEASURE_NAMES.get(gate.kind, "the gate") + " (nats)" * has_unit,
        gate.threshold if np.isfinite(gate.threshold) and not gate.disagree else None,
        row["decisions"] if is_shown else [],
        edit.added if edit else (),
        edit.removed if edit else (),
        np.flatnonzero(~is_written),
    )


def _offer_toggle(preview: Preview, row: CorrectionRow, position: int) -> None:
    obstacle = None
    if row["removal"] == "dropped":
        obstacle = "Keep the rollout again before you change its tokens."
    elif not written_mask(row)[position]:
        obstacle = "A tool or a user wrote it, so it is context."
    is_kept = position in row["decisions"] and not row["removal"]
    st.button(
        f"{'Remove' if is_kept else 'Keep'} token {position:,}",
        key=f"toggle/{row['rollout_id']}",
        on_click=attempt(lambda: preview.toggle(row, selected_now())),
        icon=f":material/{'remove' if is_kept else 'add'}:",
        disabled=bool(obstacle),
        help=obstacle,
    )


def _offer_forgetting(draft: Draft) -> None:
    stored = draft.choices.by_rollout.keys()
    here = stored & {(name, edit.text) for name, edit in draft.curation.edits.items()}
    with st.popover("Undo all changes", type="tertiary", disabled=not stored):
        if here:
            st.button(
                f"Forget the changes to {counted(len(here), 'rollout')} of this dataset",
                key="forget",
                on_click=attempt(choices.forget_edits, draft.run, here),
            )
        if elsewhere := stored - here:
            st.button(
                f"Forget those to {counted(len(elsewhere), 'rollout')} that it does not have",
                key="forget_others",
                on_click=attempt(choices.forget_edits, draft.run, elsewhere),
            )


def offer_adding(draft: Draft, present: set[str]) -> None:
    if not (ids := list(filter(draft.shares_tokens_with, profile_ids(run := draft.run)))):
        return
    with st.expander("Add a profiled response", key="adding", on_change="rerun") as part:
        if not part.open:
            return
        with st.container(horizontal=True):
            profile = profiled(run, st.selectbox("From", ids) if ids[1:] else ids[0])
            text = st.text_input("With this text in it or in its question", key="adding/text")
            matches = responses.find(profile, text=text)
            matches = matches[~matches.rollout_id.isin(present)]
            rows = matches[_pick_part(len(matches))].to_dict("records")
        names = {row["rollout_id"]: responses.describe(profile, row) for row in rows}

        def add(rollout_id: str) -> None:
            rollout = profile.response(rollout_id).rollout
            choices.keep_rollout(run, rollout, True, profile.step_id, draft.step_id)
            address.go(row=rollout_id)

        with st.container(horizontal=True, wrap=False, vertical_alignment="bottom"):
            label = "The gate will pick its tokens"
            chosen = st.selectbox(label, list(names), 0, names.__getitem__, key="adding/response")
            may_add = bool(chosen) and draft.may_add(
                chosen, problems_of(run, profile.step_id)[profile.index.problem_id[chosen]]
            )
            st.button("Add", key="add_row", on_click=attempt(add, chosen), disabled=not may_add)
        if chosen and not may_add:
            st.caption("Its problem is kept for evaluation, so it cannot go into the dataset.")


def _pick_part(count: int) -> slice:
    """Of a list that is too long for one select box."""
    size = parts.MOST_LISTED
    starts = range(0, count, size)
    names = {n: f"{n + 1:,} to {min(n + size, count):,} of {count:,}" for n in starts}
    start = 0
    if len(starts) > 1:
        start = st.selectbox("Responses", starts, 0, names.__getitem__, key="adding/part")
    return slice(start, start + size)


def _describe(preview: Preview, row: CorrectionRow) -> str:
    curation, rollout_id = preview.draft.curation, row["rollout_id"]
    about = [f"reward {reward_of(row):.3g}"] if by_reward(row) else []
    about.append(standing(row))
    if row["removal"]:
        about.insert(0, row["removal"])
    else:
        edit = curation.edits.get(rollout_id)
        if rollout_id in curation.added_ids or (edit and (edit.added or edit.removed)):
            about.insert(0, "added" if rollout_id in curation.added_ids else "edited")
        about += [f"advantage {row['advantage']:+.2f}", counted(len(row["decisions"]), "decision")]
        if rollout_id not in preview.sheet.rollout_ids:
            about.append(f"unused as {preview.format}")
    question = responses.shortened(preview.draft.problems[row["problem_id"]].question)
    return " · ".join([rollout_id, *about, question])
