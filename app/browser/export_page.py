"""The correction dataset: its gate, its rows, and its download."""

from functools import partial
from pathlib import Path
from typing import cast

import streamlit as st

from ...experiments.curation import choices
from ...experiments.curation.configs import as_written, first_step_options, scored_by_rl
from ...experiments.curation.draft import Draft
from ...experiments.stored import entry_of
from ...interventions.export.card import describe_edits, left_out
from ...interventions.export.choices import ExportOverrides
from ...interventions.export.containers import reward_path, usual_container
from ...interventions.export.formats import Format
from ...interventions.export.usage import export_step, reward_for
from ...workbench.core.errors import counted
from ...workbench.engine.gate import Gate
from ...workbench.storage.record import StepRecord
from ...workbench.storage.run import Run
from ..views import dataset, markup, reproduction, topics
from . import parts
from .export_reproduction import show_reproduction, show_training
from .export_review import offer_adding, show_review
from .export_settings import offer_reset, pick_settings, show_storage
from .missing_steps import offer_more, show_missing
from .notices import explained

_FORMATS = {
    "reasonmaxxer": "whole rollouts, with advantages",
    "sft": "{right} rollouts, labelled at decisions",
    "dpo": "pairs that part at a decision",
    "kto": "labelled completions",
    "decisions": "a row for each decision",
    "verl": "problems, for RL",
}
_CONTAINERS = ("jsonl", "parquet", "json")


def show_export(run: Run) -> None:
    entries, has_step = topics.steps_on(run, "Export"), bool(choices.first_export(run))
    stored = choices.DatasetChoices.read(run)
    # What is added in the app is listed under the id that its step would get.
    unmade = cast(StepRecord, {"id": "export"})
    if not has_step:
        entries = [unmade, *entries] if stored.edits else [*entries, unmade]
    if (entry := parts.pick_step(entries)) is unmade:
        _show_dataset(run, None, stored)
    elif entry["name"] == "export" and entry["state"] == "done":
        parts.show_origin(run, entry)
        _show_dataset(run, entry["id"], stored)
    else:
        parts.show_origin(run, entry)
        parts.show_step(run, entry)
        parts.show_reproduction(run, [entry["id"]])
    if not has_step:
        options = first_step_options(run, stored.settings_of(run, None))
        offer_more(run, {"correction dataset": export_step(**options)})


def _show_dataset(run: Run, step_id: str | None, stored: choices.DatasetChoices) -> None:
    draft, chosen = dataset.draft_of(run, step_id, stored), stored.settings_of(run, step_id)
    with st.container():
        for note in draft.notes(chosen):
            st.info(note)
    if draft.is_empty:
        if step_id:
            parts.show_findings(entry_of(run, step_id))
        st.info("The dataset is empty. Add a response here, or a token on the Tokens page.")
        offer_adding(draft, set())
        return
    gate, format = pick_settings(draft, chosen)
    preview = dataset.preview_of(draft, gate, format)
    with st.container():
        _show_counts(preview)
    with st.container(horizontal=True, vertical_alignment="center"):
        _offer_download(preview)
        offer_reset(draft, gate, format)
    with st.container():
        show_storage(draft, chosen, gate, format)
    with explained():
        show_review(preview)
    offer_adding(draft, set(preview.by_id))
    show_training(preview)
    show_reproduction(preview)
    if not draft.has_rl and run.record["config"]["pair"]["rl"]:
        _offer_rl_gates(draft, chosen, format)


def _offer_rl_gates(draft: Draft, chosen: ExportOverrides, format: Format) -> None:
    gate = chosen.gate if chosen.gate and chosen.gate.needs_rl else Gate(js="p70")
    step = scored_by_rl(draft.step, gate, format)
    if step.id not in (entry["id"] for entry in draft.run.record["steps"]):
        title = "Not in this dataset: gates on JS, KL, log-ratio and disagreement"
        with st.expander(title, on_change="rerun") as part:
            if part.open:
                text = reproduction.step_text(as_written(step))
                show_missing(draft.run, "scores of these rollouts by RL", text)


def _show_counts(preview: dataset.Preview) -> None:
    sheet, is_gated = preview.sheet, preview.format != "verl"
    problems = counted(len(preview.problem_ids), "problem")
    edits = describe_edits(preview.edits).strip()
    rows = f"{'' if preview.is_exact else 'at most '}{preview.rows:,}"
    share = f"{preview.decisions / (preview.tokens or 1):.1%} of {preview.tokens:,} tokens"
    layout = _FORMATS[preview.format].format(right="better" if sheet.by_reward else "right")
    reasons = left_out(sheet.left_out, sheet.by_reward, sheet.context_tokens).strip()
    if sheet.context_tokens:
        share += " that the model wrote"
    idle = sum(not row["decisions"] for row in preview.kept)
    if preview.format == "reasonmaxxer" and preview.rows and idle:
        reasons = f"The gate picks no token in {idle:,} of them, which only anchor to the base."
    cards = [
        markup.card("Decisions kept", f"{preview.decisions:,}", [share, preview.gate.describe()]),
        markup.card("Rollouts", f"{len(preview.kept):,}", [f"from {problems}", edits]),
        markup.card(f"Rows as {preview.format}", rows, [layout, reasons]),
    ]
    st.html(markup.cards(cards if is_gated else cards[1:]))
    if is_gated:
        kept = " ".join(
            f"{markup.mark(text, 'here')}&nbsp;{n:,}&ensp;" for text, n in preview.commonest
        )
        st.html(markup.tag("div", "fp-note", f"Kept most often: {kept or 'none'}"))
    for note in _notes_on_the_gate(preview):
        st.info(note)
    for warning in _warnings(preview):
        st.caption(f":material/warning: {warning}")


def _notes_on_the_gate(preview: dataset.Preview) -> list[str]:
    """Why moving it may change nothing."""
    if preview.format == "verl":
        return ["The format verl takes whole problems, so the gate and single tokens play no part."]
    if (evidence := preview.draft.evidence) is None:
        return []
    picked = sum(len(row["picked"]) for row in preview.rollouts)
    return [
        f"This step has `verify`. It forked at {counted(len(evidence), 'token')} and confirmed "
        f"{evidence.confirmed.sum():,}, of which this gate picks {picked:,}. A gate picks only "
        "among the confirmed tokens, so widening it adds no others. To try more, run the step with "
        "a higher `verify`."
    ]


def _warnings(preview: dataset.Preview) -> list[str]:
    warnings = []
    if preview.unopposed_problems and preview.format != "verl":
        warnings.append(
            f"The edits left {counted(preview.unopposed_problems, 'problem')} with one "
            f"{'reward' if preview.sheet.by_reward else 'outcome'}, where every advantage is now 0."
        )
    if scored := dataset.evaluated_problems(preview):
        warnings.append(
            f"Other steps of this run also measure on {scored:,} of these problems. Score a model "
            "that is trained on this dataset on other ones."
        )
    return warnings


def _offer_download(preview: dataset.Preview) -> None:
    run = preview.draft.run
    container = st.segmented_control(
        "File type",
        _CONTAINERS,
        default=usual_container(preview.format),
        required=True,
        key=f"container/{preview.format}",
        label_visibility="collapsed",
    )
    name = f"{run.folder.name}.{preview.format}.{container}"
    for text, is_card in (("Download dataset", False), ("Its card", True)):
        st.download_button(
            text,
            partial(preview.file, name, is_card),
            f"{name}.md" if is_card else name,
            key=text,
            on_click="ignore",
            type="secondary" if is_card else "primary",
            icon=":material/download:",
            disabled=not preview.rows,
        )
    if reward := reward_for(preview.format, preview.draft.origin):
        reward_name = reward_path(Path(name)).name
        st.download_button(
            "Its reward",
            reward,
            reward_name,
            key="reward",
            on_click="ignore",
            icon=":material/download:",
        )
    if not preview.rows:
        st.caption("Nothing is left to train on. Widen the gate, or choose another format.")
