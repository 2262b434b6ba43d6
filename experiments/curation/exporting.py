"""Exporting again from a finished run."""

from pathlib import Path
from typing import Any

import pandas as pd

from ...interventions.export.analysis import Export
from ...interventions.export.card import describe
from ...interventions.export.choices import ExportOverrides
from ...interventions.export.containers import require_free
from ...interventions.export.gating import gate_shares
from ...interventions.export.tables import CORRECTIONS
from ...workbench.core.errors import InputError, suggest
from ...workbench.storage.run import CHOICES, LIVE, RECORD, Run
from ..config import parse_without_code
from ..runner import execute
from ..stored import finished, options_of
from .choices import DatasetChoices, first_export
from .configs import as_written, first_step_options, reads_rl, scored_by_rl
from .draft import Draft


def export_run(
    stored: Run,
    out: Path,
    step_id: str | None,
    options: dict[str, Any],
    overwrite: bool,
    with_choices: bool = True,
) -> str:
    """Write the dataset of one of a run's export steps. `options` may have a `gate` and a `format`.

    That needs no model if a finished export step has the measure; otherwise the run gets one first.
    Returns the finding.
    """
    reserved = (RECORD, CHOICES, LIVE, "shards", "adapters", "vectors")
    if any(out.resolve().is_relative_to(stored.folder / name) for name in reserved):
        raise InputError(f"{out} is part of the run itself. Give --out a new file's name.")
    require_free(out, overwrite)
    choices = DatasetChoices.read(stored) if with_choices else DatasetChoices()
    step_id = step_id or first_export(stored)
    asked, in_app = ExportOverrides.of(**options), choices.settings_of(stored, step_id)
    chosen = ExportOverrides(gate=asked.gate or in_app.gate, format=asked.format or in_app.format)
    if step_id or not choices.edits:  # Otherwise the dataset is what was added in the app.
        step = _step(stored, step_id, chosen)
        chosen = chosen.model_copy(update={"format": chosen.format or step.chosen_format})
        stored, step_id = _finished(stored, step, asked)
    draft = Draft(stored, step_id, choices, has_new_gate=bool(asked.gate))
    gate, format = draft.settings(chosen)
    notes = [describe(draft.write(out, gate, format, overwrite))]
    used = {"gate": gate, "format": format}
    if from_app := [name for name, value in in_app if value == used[name] and name not in options]:
        notes.append(f"The {' and '.join(from_app)} came from the app.")
    if draft.rules.spelt(gate) != str(gate):
        notes.append(
            "The gate's function has been edited since the step ran, and these are the decisions "
            "that it made then. Run the config again to renew them."
        )
    return " ".join([*notes, *draft.notes(chosen)])


def preview_run(stored: Run, step_id: str | None, options: dict[str, Any]) -> pd.DataFrame:
    """For an export step's data; or in a run that only trains, for what it trained on."""
    trainings = [
        entry["id"]
        for entry in stored.record["steps"]
        if entry["name"] == "train" and CORRECTIONS in entry["tables"]
    ]
    step_id = step_id or first_export(stored) or next(iter(trainings), None)
    if step_id not in trainings:
        asked = ExportOverrides.of(**options)
        stored, step_id = _finished(stored, _step(stored, step_id, asked), asked)
    return gate_shares(stored.table(CORRECTIONS, step=step_id))


def _step(stored: Run, step_id: str | None, chosen: ExportOverrides) -> Export:
    """That export step, or else the one that the run would get."""
    exports = [entry["id"] for entry in stored.record["steps"] if entry["name"] == "export"]
    if step_id is None:
        return Export.of(id="export", **first_step_options(stored, chosen))
    if step_id not in exports:
        advice = suggest(step_id, exports) if exports else "Leave out --step."
        raise InputError(f"This run has no export step '{step_id}'. {advice}")
    return Export.model_validate(options_of(stored, step_id))


def _finished(stored: Run, step: Export, asked: ExportOverrides) -> tuple[Run, str]:
    """The run once a step holds the data that was asked for, and that step's id."""
    if asked.gate and asked.gate.needs_rl and not reads_rl(stored, step):
        step = scored_by_rl(step, asked.gate, asked.format or step.chosen_format)
    if step.id not in (entry["id"] for entry in finished(stored)):
        config = stored.record["config"]
        is_new = step.id not in (entry["id"] for entry in stored.record["steps"])
        steps = config["steps"] + [as_written(step)] * is_new
        stored = execute(parse_without_code(config | {"steps": steps}), stored.folder, step.id)
    return stored, step.id
