"""Filling in run.json: before the steps run, and as each one ends."""

import os
import platform
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from ..workbench.analysis import Analysis
from ..workbench.core.values import digest
from ..workbench.findings.outcome import Outcome
from ..workbench.models import fallbacks
from ..workbench.models.devices import choose_device, describe
from ..workbench.rollouts.server_use import server_keys
from ..workbench.storage.record import ModelRecord, RunRecord, StepRecord
from ..workbench.workspace import Workspace
from .config import Experiment
from .plan import Plan
from .user_analyses import Unloaded, name_in_record

_PACKAGES = (
    "forkpoint",
    "torch",
    "transformers",
    "peft",
    "transformer-lens",
    "math-verify",
    "pyarrow",
)


def new_record(experiment: Experiment, plan: Plan, earlier: list[StepRecord]) -> RunRecord:
    """A step whose inputs have not changed keeps its results until it has run again."""
    finished = {entry["inputs"]: entry for entry in earlier if entry["state"] == "done"}
    by_id = {entry["id"]: entry for entry in earlier}
    steps: list[StepRecord] = []
    for step, workspace in plan.steps:
        # A step over adapters is planned with stand-ins, so their trainings stand for them here.
        used = [e for e in steps if step._reads_steps or e["id"] in plan.trainings_for(step)]
        pending = _pending(step, workspace, [entry["inputs"] for entry in used])
        kept = by_id.get(step.id) if isinstance(step, Unloaded) else finished.get(pending["inputs"])
        steps.append(kept or pending)
    devices = {
        device
        for _, workspace in plan.steps
        for shares in workspace.pair.places.values()
        for device in shares
    }
    return {
        "config": experiment.resolved(),
        "packages": {name: version(name) for name in _PACKAGES}
        | {"python": platform.python_version()},
        "hardware": {
            "system": f"{platform.system()} {platform.machine()}",
            "cpu_cores": os.cpu_count(),
            "devices": [describe(choose_device(name)) for name in sorted(devices)],
        },
        "engine": plan.engine,
        "warnings": warnings_of(plan),
        "steps": steps,
    }


def record_outcome(entry: StepRecord, outcome: Outcome, workspace: Workspace) -> None:
    entry["state"] = "done"
    entry["summary"] = dict(outcome.summary)
    entry["findings"] = [*outcome.findings, *workspace._origins(), *workspace.notes]
    entry["key_finding"] = outcome.key_finding
    entry["headline"] = outcome.headline
    entry["takeaway"] = outcome.takeaway
    entry["details"] = [asdict(detail) for detail in outcome.details]
    entry["example"] = asdict(outcome.example) if outcome.example else None
    entry["speaks_for"] = list(outcome.speaks_for)
    entry["files"] = list(outcome.files)
    entry["charts"] = [asdict(chart) for chart in outcome.charts]
    entry["highlights"] = [asdict(highlight) for highlight in outcome.highlights]
    entry["tables"] = dict(workspace.store.tables)


def warnings_of(plan: Plan) -> list[str]:
    """One that holds for only some of the trained models names them."""
    concerned: dict[str, dict[str | None, None]] = {}
    for step, workspace in plan.steps:
        for warning in workspace.pair.warnings:
            concerned.setdefault(warning, {})[plan.rl_name(step)] = None
    trained = {plan.rl_name(step) for step, _ in plan.steps} - {None}
    from_pairs = []
    for warning, names in concerned.items():
        is_general = None in names or trained <= names.keys()
        from_pairs.append(
            warning if is_general else f"With {', '.join(map(str, names))}: {warning}"
        )
    return list(dict.fromkeys(from_pairs + plan.warnings + fallbacks.notes))


def models_of(workspace: Workspace) -> dict[str, ModelRecord]:
    return {
        role: {"source": str(model.spec), "commit": model.commit, "fingerprint": model.fingerprint}
        for role, model in workspace.pair.members.items()
    }


def _pending(step: Analysis, workspace: Workspace, trainings: list[str]) -> StepRecord:
    pair, prompt = workspace.pair, None
    if step.needs_problems:
        asked = workspace.task.prompt
        chat_template = pair.tokenizer.chat_template if asked.chat else None
        prompt = asked.model_dump(mode="json") | {"chat_template": chat_template}
    return {
        "id": step.id,
        "name": name_in_record(step),
        "state": "pending",
        "inputs": _inputs(step, workspace, trainings),
        "models": models_of(workspace),
        "dtype": pair.precision,
        "prompt": prompt,
        "has_chat_template": pair.has_tokenizer and bool(pair.tokenizer.chat_template),
        "seconds": 0.0,
        "topic": step.topic,
        "leads_headline": step.leads_headline,
        "makes_training_data": step.makes_training_data,
        "usual_part": step.usual_part,
        "adapter": step.adapter_folder,
        "summary": {},
        "findings": [],
        "key_finding": "",
        "headline": "",
        "takeaway": "",
        "details": [],
        "example": None,
        "files": [],
        "charts": [],
        "highlights": [],
        "tables": {},
    }


def _inputs(step: Analysis, workspace: Workspace, trainings: list[str]) -> str:
    pair, setting = workspace.pair, workspace.setting
    prompts = workspace.task.encode(pair) if step.needs_problems else []
    inputs: list[Any] = [step.name, step, pair.fingerprint(*pair.members), prompts, *trainings]
    for imported, _ in setting.files.values():
        inputs += [imported.fingerprint, *imported.rows_key(workspace.task.grading)]
    if step.needs_problems:
        task = workspace.task
        inputs += [
            [problem.answer for problem in task.problems],
            [problem.formula for problem in task.problems],
            task.prompt,
            task.sampling.unbatched,
            task.grading_key(),
        ]
    inputs += server_keys(pair, pair.members)
    if setting.code_fingerprint:
        inputs.append(setting.code_fingerprint)
    return digest(inputs)
