"""Exporting again from a finished run."""

from pathlib import Path
from typing import Any

from ..interventions.formats import export
from ..workbench.errors import InputError, suggest
from ..workbench.storage.run import RECORD, Run
from .config import parse_experiment
from .runner import execute
from .steps.export import Export, describe


def export_run(stored: Run, out: Path, step_id: str | None, options: dict[str, Any]) -> str:
    """Write the dataset of one of a run's export steps, with some options changed.

    That needs no model if a finished export step has the measure; otherwise the run gets one first.
    Returns the finding.
    """
    if out.is_dir() or out.resolve() == stored.folder / RECORD:
        raise InputError(
            f"{out} is a folder or the run's own record. Give --out a new file's name."
        )
    config = stored.record["config"]
    entries = {
        entry["export"]["id"]: entry["export"] for entry in config["steps"] if "export" in entry
    }
    if step_id and step_id not in entries:
        advice = suggest(step_id, entries) if entries else "Leave out --step."
        raise InputError(f"This run has no export step '{step_id}'. {advice}")
    own = entries.get(step_id or next(iter(entries), ""), {})
    [step] = parse_experiment(config | {"steps": [{"export": own | options}]}, Path()).steps
    assert isinstance(step, Export)
    if own and "rl" in step.roles and "rl" not in Export.model_validate(own).roles:
        # That step's data was never scored by the RL model, so this gate needs a step of its own.
        options = own | options | {"id": f"{step.id}_with_rl"}
        step, own = step.model_copy(update={"id": options["id"]}), entries.get(options["id"], {})
    if not any(s["id"] == step.id and s["state"] == "done" for s in stored.steps):
        steps = config["steps"] + ([] if own else [{"export": options | {"id": step.id}}])
        stored = execute(
            parse_experiment(config | {"steps": steps}, Path()), stored.folder, step.id
        )
    counts = export(stored.table("corrections", step=step.id), out, step.gate, format=step.format)
    return describe(counts, step.gate)
