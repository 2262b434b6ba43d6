"""The dataset's rollouts, one at a time: read them, drop them, add others, and toggle tokens."""

from typing import Any

import numpy as np
import streamlit as st

from ...experiments.curation import choices
from ...interventions.export.gating import fires_in, measure_of
from ...interventions.export.rows import by_reward, reward_of, standing
from ...workbench.core.errors import counted
from ...workbench.engine.gate import MEASURE_NAMES
from ...workbench.stats.authorship import written_mask
from ...workbench.storage.run import Run
from ..views import markup, responses
from ..views.dataset import Preview
from ..views.profiled import profile_ids, profiled
from ..views.token_view import gate_view
from . import address, parts
from .notices import attempt, plain
from .token_panel import selected_now, token_panel


def show_review(preview: Preview) -> None:
    draft, gate, run = preview.draft, preview.gate, preview.draft.run
    added = {row["rollout_id"] for row in draft.curation.added_rollouts}
    ordered = sorted(preview.rollouts, key=lambda row: row["rollout_id"] not in added)
    rows = {row["rollout_id"]: row for row in ordered}
    names = {rollout_id: _describe(preview, row) for rollout_id, row in rows.items()}
    with st.container():
        if (linked := address.get("row")) and linked not in rows:
            st.warning(plain(f"The dataset has no rollout '{linked}'. This is its first."))
    with st.container(horizontal=True, wrap=False):
        chosen = address.step_through("Rollout", names, "row")
        row, is_dropped = rows[chosen], chosen in preview.dropped
        st.button(
            "Keep it again" if is_dropped else "Drop it",
            key=f"drop/{chosen}",
            on_click=attempt(choices.keep_rollout, run, row, is_dropped),
            icon=f":material/{'undo' if is_dropped else 'delete'}:",
        )
    problem = draft.problems[row["problem_id"]]
    st.html(markup.question({"question": problem.question, "answer": problem.answer}))
    edit, decisions = draft.choices.edit_of(row), row["decisions"]
    is_written = written_mask(row)
    fired = fires_in(row, gate, draft.rules)
    measure = np.where(is_written, measure_of(row, gate.kind) if gate.is_measure else fired, 0)
    has_unit = gate.kind in ("js", "kl", "entropy", "log_ratio")
    view = gate_view(
        preview.spell(row["token_ids"]),
        measure,
        MEASURE_NAMES.get(gate.kind, "the gate") + " (nats)" * has_unit,
        gate.threshold if np.isfinite(gate.threshold) and not gate.disagree else None,
        decisions,
        edit.added,
        edit.removed,
        np.flatnonzero(~is_written),
    )
    length, first = len(row["token_ids"]), next(iter(decisions), 0)
    position = token_panel(view, f"{run.folder}/row/{chosen}", length, first, "at")

    def toggle() -> None:
        at = selected_now()
        is_gated = (edit.gated or chosen not in added) and fired[at]
        is_as_gated = draft.evidence is None and (at not in decisions) == is_gated
        choices.keep_token(run, row, at, None if is_as_gated else at not in decisions)

    with st.container(horizontal=True):
        st.button(
            f"{'Remove' if position in decisions else 'Keep'} token {position:,}",
            key=f"toggle/{chosen}",
            on_click=attempt(toggle),
            icon=f":material/{'remove' if position in decisions else 'add'}:",
            disabled=not is_written[position],
            help=None if is_written[position] else "A tool or a user wrote it, so it is context.",
        )
        with st.popover("Undo all changes", type="tertiary", disabled=not draft.choices.edits):
            st.button(
                f"Forget the changes to {counted(len(draft.choices.edits), 'rollout')}",
                key="forget",
                on_click=attempt(choices.forget_edits, run),
            )


def offer_adding(run: Run, present: set[str]) -> None:
    if not profile_ids(run):
        return
    with st.expander("Add a profiled response", key="adding", on_change="rerun") as part:
        if not part.open:
            return
        ids = profile_ids(run)
        profile = profiled(run, st.selectbox("From", ids) if ids[1:] else ids[0])
        profiled_rows = responses.find(profile)
        rows = (
            profiled_rows[~profiled_rows.rollout_id.isin(present)]
            .head(parts.MOST_LISTED)
            .to_dict("records")
        )
        names = {row["rollout_id"]: responses.describe(profile, row) for row in rows}

        def add(rollout_id: str) -> None:
            choices.keep_rollout(run, profile.response(rollout_id).rollout, True, profile.step_id)
            address.go(row=rollout_id)

        with st.container(horizontal=True, wrap=False, vertical_alignment="bottom"):
            chosen = st.selectbox(
                "The gate will pick its tokens", list(names), 0, names.__getitem__
            )
            st.button("Add", key="add_row", on_click=attempt(add, chosen), disabled=not chosen)


def _describe(preview: Preview, row: dict[Any, Any]) -> str:
    edit = preview.draft.curation.edits.get(row["rollout_id"])
    state = (
        [] if not edit else ["dropped" if edit.dropped else "added" if edit.profile else "edited"]
    )
    question = responses.shortened(preview.draft.problems[row["problem_id"]].question)
    rewarded = [f"reward {reward_of(row):.3g}"] if by_reward(row) else []
    about = [*rewarded, standing(row), f"advantage {row['advantage']:+.2f}"]
    return " · ".join(
        [row["rollout_id"], *state, *about, counted(len(row["decisions"]), "decision"), question]
    )
