"""Exporting again from a finished run."""

from pathlib import Path
from typing import Any

import pandas as pd

from ...interventions.export.analysis import Export
from ...interventions.export.card import describe
from ...interventions.export.containers import require_free
from ...interventions.export.gating import gate_shares
from ...interventions.export.tables import CORRECTIONS
from ...workbench.core.errors import InputError, suggest
from ...workbench.storage.run import CHOICES, LIVE, RECORD, Run
from ..config import parse_without_code
from ..runner import execute
from .choices import DatasetChoices, ExportOverrides
from .draft import Draft


def export_run(
    stored: Run,
    out: Path,
    step_id: str | None,
    options: dict[str, Any],
    overwrite: bool,
    with_choices: bool = True,
) -> str:
    """Write the dataset of one of a run's export steps, with some options changed.

    That needs no model if a finished export step has the measure; otherwise the run gets one first.
    Returns the finding.
    """
    reserved = (RECORD, CHOICES, LIVE, "shards", "adapters", "vectors")
    if any(out.resolve().is_relative_to(stored.folder / name) for name in reserved):
        raise InputError(f"{out} is part of the run itself. Give --out a new file's name.")
    require_free(out, overwrite)
    choices = DatasetChoices.read(stored) if with_choices else DatasetChoices()
    first_export = next((step["id"] for step in stored.steps if step["name"] == "export"), None)
    overrides = choices.settings.get(step_id or first_export or "", ExportOverrides())
    from_app = overrides.model_dump(exclude_none=True, exclude=set(options))
    if first_export is None and choices.edits:  # The dataset is what was added in the app.
        draft = Draft(stored, None, choices, "gate" in options)
        step = Export.of(id="export", **from_app | options)
    else:
        stored, step = _finished_step(stored, step_id, from_app | options)
        draft = Draft(stored, step.id, choices, "gate" in options)
    counts = draft.write(out, step.gate, step.format, overwrite)
    notes = [f"The {' and '.join(from_app)} came from the app."] if from_app else []
    notes += draft.repeat_notes()
    if draft.rules.spelt(step.gate) != str(step.gate):
        notes.append(
            "The gate's function has been edited since the step ran, and these are the decisions "
            "that it made then. Run the config again to renew them."
        )
    return " ".join([describe(counts), *notes, *draft.notes])


def preview_run(stored: Run, step_id: str | None, options: dict[str, Any]) -> pd.DataFrame:
    """For an export step's data; or in a run that only trains, for what it trained on."""
    entries = stored.record["steps"]
    trainings = [
        entry["id"]
        for entry in entries
        if entry["name"] == "train" and CORRECTIONS in entry["tables"]
    ]
    has_export = any(entry["name"] == "export" for entry in entries)
    if trainings and not step_id and not has_export:
        step_id = trainings[0]
    if step_id not in trainings:
        stored, step = _finished_step(stored, step_id, options)
        step_id = step.id
    return gate_shares(stored.table(CORRECTIONS, step=step_id))


def _finished_step(stored: Run, step_id: str | None, options: dict[str, Any]) -> tuple[Run, Export]:
    """An export step with these options, and the run once it holds that step's data."""
    config = stored.record["config"]
    exports = {
        entry["export"]["id"]: entry["export"] for entry in config["steps"] if "export" in entry
    }
    if step_id and step_id not in exports:
        advice = suggest(step_id, exports) if exports else "Leave out --step."
        raise InputError(f"This run has no export step '{step_id}'. {advice}")
    configured = exports.get(step_id or next(iter(exports), ""), {})
    [step] = parse_without_code(config | {"steps": [{"export": configured | options}]}).steps
    assert isinstance(step, Export)
    has_rl = (step.pair.rl if step.pair else config["pair"]["rl"]) is not None
    if (
        configured
        and step.reads_rl(has_rl)
        and not Export.model_validate(configured).reads_rl(has_rl)
    ):
        # That step's data was never scored by the RL model, so this needs a step of its own.
        step = step.model_copy(update={"id": f"{step.id}_with_rl"})
        options = configured | options
        configured = exports.get(step.id, {})
    if not any(entry["id"] == step.id and entry["state"] == "done" for entry in stored.steps):
        new_steps = [] if configured else [{"export": options | {"id": step.id}}]
        experiment = parse_without_code(config | {"steps": config["steps"] + new_steps})
        stored = execute(experiment, stored.folder, step.id)
    return stored, step
