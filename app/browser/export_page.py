"""The correction dataset: its gate, its rows, and its download."""

import json
import shlex
from functools import partial
from pathlib import Path
from typing import Any, get_args

import streamlit as st

from ...experiments.curation import choices
from ...experiments.stored import finished, options_of
from ...interventions.export.analysis import Export
from ...interventions.export.card import describe_edits, left_out
from ...interventions.export.containers import reward_path, usual_container
from ...interventions.export.formats import Format
from ...interventions.export.measured import measured_gain
from ...interventions.export.usage import export_step, reward_for, training_step
from ...workbench.core.errors import counted
from ...workbench.engine.gate import Gate
from ...workbench.storage.run import Run
from ..views import dataset, markup, reproduction, topics
from . import parts
from .export_review import offer_adding, show_review
from .gate_picker import pick_gate
from .missing_steps import offer_more, show_missing
from .notices import attempt, explained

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
    entries = topics.steps_on(run, "Export")
    entry = parts.pick_step(entries) if entries else None
    if entry and (entry["name"] != "export" or entry["state"] != "done"):
        parts.show_step(run, entry)
        parts.show_reproduction(run, [entry["id"]])
    else:
        _show_dataset(run, entry["id"] if entry else None)
    if entry and not any(other["name"] == "export" for other in entries):
        _show_dataset(run, None)
    offer_more(run, {"correction dataset": export_step()})


def _show_dataset(run: Run, step_id: str | None) -> None:
    stored = choices.DatasetChoices.read(run)
    draft = dataset.draft_of(run, step_id, stored)
    for note in draft.notes + draft.repeat_notes():
        st.info(note)
    if draft.corrections.empty and not draft.curation.added_rollouts:
        for entry in finished(run, "export"):
            if entry["id"] == step_id:
                parts.show_findings(entry)
        st.info("The dataset is empty. Add a response here, or a token on the Tokens page.")
        offer_adding(run, set())
        return
    export = Export.model_validate(options_of(run, step_id) if step_id else {"id": "export"})
    key = f"{run.folder}/{step_id}"
    chosen = stored.settings.get(step_id or "", choices.ExportOverrides())
    stored_now = {"gate": chosen.gate or export.gate, "format": chosen.format or export.format}
    # A tab keeps its own gate and format, so that it downloads what it shows.
    tab = st.session_state.setdefault(f"{key}/tab", stored_now | {"levels": {}, "resets": 0})
    controls, widgets = (
        st.columns([2, 2, 6, 2], vertical_alignment="bottom"),
        f"{key}/{tab['resets']}",
    )
    tab["levels"] = (
        {export.gate.kind: export.gate} | tab["levels"] | {tab["gate"].kind: tab["gate"]}
    )
    gate = pick_gate(draft, tab["gate"].kind, tab["levels"], widgets, controls)
    formats = get_args(Format)
    format = controls[3].selectbox(
        "Format", formats, formats.index(tab["format"]), key=f"{widgets}/format"
    )
    if changed := {n: now for n, now in (("gate", gate), ("format", format)) if now != tab[n]}:
        tab |= changed
        with explained():
            choices.choose(run, step_id or "", **changed)
            stored_now |= changed

    def reset() -> None:
        tab.update(gate=export.gate, format=export.format, levels={}, resets=tab["resets"] + 1)
        choices.choose(run, step_id or "", gate=None, format=None)

    preview = dataset.preview_of(draft, gate, format)
    _show_counts(preview)
    with st.container(horizontal=True, vertical_alignment="center"):
        _offer_download(preview)
        if (gate, format) != (export.gate, export.format):
            st.button(
                "Back to the step's gate and format",
                key="reset",
                on_click=attempt(reset),
                type="tertiary",
            )
    st.caption(_storage_note(run, step_id, stored_now, gate, format))
    st.caption(_training_note(format, {"gate": str(gate), **draft.selection}))
    with explained():
        show_review(preview)
    offer_adding(run, {row["rollout_id"] for row in preview.rollouts})
    _show_command(run, step_id, gate, format)
    if not draft.has_rl and run.record["config"]["pair"]["rl"]:
        _offer_rl_gates(run, export)


def _offer_rl_gates(run: Run, export: Export) -> None:
    options = export.model_dump(mode="json", exclude_defaults=True)
    options |= {"id": f"{export.id}_with_rl", "gate": {"js": "p70"}}
    if options["id"] not in (entry["id"] for entry in run.record["steps"]):
        step = reproduction.step_text({"export": options})
        title = "Not in this dataset: gates on JS, KL, log-ratio and disagreement"
        with st.expander(title, on_change="rerun") as part:
            if part.open:
                show_missing(run, "scores of these rollouts by RL", step)


def _show_counts(preview: dataset.Preview) -> None:
    problems = counted(len({row["problem_id"] for row in preview.kept}), "problem")
    edits = describe_edits(preview.draft.curation.counts()).strip()
    rows = f"{'' if preview.is_exact else 'at most '}{preview.rows:,}"
    share = f"{preview.decisions / (preview.tokens or 1):.1%} of {preview.tokens:,} tokens"
    sheet = preview.sheet
    layout = _FORMATS[preview.format].format(right="better" if sheet.by_reward else "right")
    reasons = left_out(sheet.left_out, sheet.by_reward, sheet.context_tokens).strip()
    if sheet.context_tokens:
        share += " that the model wrote"
    cards = [
        markup.card("Decisions kept", f"{preview.decisions:,}", [share, preview.gate.describe()]),
        markup.card("Rollouts", f"{len(preview.kept):,}", [f"from {problems}", edits]),
        markup.card(f"Rows as {preview.format}", rows, [layout, reasons]),
    ]
    kept = " ".join(
        f"{markup.mark(text, 'here')}&nbsp;{n:,}&ensp;" for text, n in preview.commonest
    )
    st.html(markup.cards(cards))
    st.html(markup.tag("div", "fp-note", f"Kept most often: {kept or 'none'}"))
    if scored := dataset.evaluated_problems(preview):
        st.caption(
            f":material/warning: Other steps of this run also measure on {scored:,} of these "
            "problems. Score a model that is trained on this dataset on other ones."
        )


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


def _training_note(format: Format, settings: dict[str, Any]) -> str:
    gain = measured_gain(format, settings)
    if format != "reasonmaxxer":
        return f"{gain} The card shows how to use the file."
    return f"To train on the download, add the step `{training_step('FILE')}`. {gain}"


def _storage_note(
    run: Run, step_id: str | None, stored: dict[str, Any], gate: Gate, format: str
) -> str:
    is_first = step_id in (None, *(entry["id"] for entry in finished(run, "export")[:1]))
    command = "`forkpoint export`" if is_first else f"`forkpoint export --step {step_id}`"
    if stored == {"gate": gate, "format": format}:
        return (
            f"The gate, the format and your edits are stored with the run, and {command} uses them."
        )
    stored_choice = f"`{stored['gate']}` and `{stored['format']}`"
    return f"Another tab has since stored {stored_choice}, which {command} uses."


def _show_command(run: Run, step_id: str | None, gate: Gate, format: str) -> None:
    as_typed = gate.model_dump(mode="json", exclude_none=True)
    command = ["forkpoint", "export", str(run.folder), "--out", "corrections.jsonl"]
    command += ["--step", step_id] if step_id else []
    if len(as_typed) > 1 or not gate.is_measure:
        command += ["--gate", json.dumps(as_typed)]
    else:
        command += ["--gate", gate.kind + ("" if gate.disagree else f"={as_typed[gate.kind]}")]
    python = [
        f"# With the rows and tokens chosen here:\n#   {shlex.join([*command, '--format', format])}"
    ]
    if step_id and format != "verl":  # That one needs the task.
        given = ", ".join(f"{'not_' if n == 'not' else n}={v!r}" for n, v in as_typed.items())
        more = f", format={format!r}"
        python += ["# From the gate alone:", f'data = run.table("corrections", step={step_id!r})']
        if format not in ("reasonmaxxer", "sft") or not gate.is_measure:
            python.append(reproduction.pair_line(run))
            more += ", pair=pair"
        if options_of(run, step_id)["verify"]:
            more += f', evidence=run.table("decision_evidence", step={step_id!r})'
        python.append(f'fp.export(data, "corrections.jsonl", fp.Gate({given}){more})')
    parts.show_reproduction(run, [step_id] if step_id else [], python)
