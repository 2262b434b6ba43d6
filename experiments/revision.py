"""Running a config into a run that has results, without losing any of them unasked.

1. The config is planned, which checks it and writes nothing.
2. If a finished step would be computed again or leave the run, that needs consent.
3. The record is set aside, so that a change which fails or is stopped can be withdrawn.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from ..workbench.analysis import Analysis
from ..workbench.core import progress
from ..workbench.core.errors import InputError
from ..workbench.core.processes import interrupted_by_sigterm
from ..workbench.core.values import digest
from ..workbench.storage.files import atomic
from ..workbench.storage.migration import migrated
from ..workbench.storage.record import StepRecord
from ..workbench.storage.run import JOB, RECORD, Run
from ..workbench.storage.writer import exclusive, previous_run, write_record, writing_run
from .config import SECTIONS, Experiment, parse_experiment, parse_without_code
from .needs import needs_checkpoints
from .plan import Plan
from .steps import run_steps
from .stored import finished, unchanged_steps
from .user_analyses import Unloaded

if TYPE_CHECKING:
    from ..workbench.models.spec import PairSpec
    from ..workbench.pair.model_pair import ModelPair
    from ..workbench.workspace import Workspace

_SET_ASIDE = f"{JOB}/before.json"
_OTHER_CAUSE = "an input has changed, such as a reward's file or the release of forkpoint"


class Loss(TypedDict):
    """A finished step whose results a config would not keep."""

    step: str
    seconds: float
    """How long it took."""
    inputs: str | None
    """The hash of what it would be computed from, or None if it would leave the run."""
    cause: str


class NeedsConsent(Exception):
    def __init__(self, losses: list[Loss]) -> None:
        super().__init__(losses)
        self.losses = losses


def revise(
    config: dict[str, Any],
    folder: Path,
    accepted: Sequence[Loss] = (),
    pairs: "dict[PairSpec, ModelPair] | None" = None,
) -> None:
    """Raises `NeedsConsent`, with the run untouched, unless its losses are the `accepted` ones."""
    with interrupted_by_sigterm(), writing_run(folder):
        pairs, previous = {} if pairs is None else pairs, previous_run(folder)
        if previous:
            previous = Run(previous.folder, previous.record | {"config": current_config(previous)})
        unchanged = unchanged_steps(previous, config) if previous else []

        def planned(unloaded: Sequence[str]) -> tuple[Experiment, Plan, list[Loss]]:
            experiment = parse_experiment(config, Path(), unloaded)
            plan = Plan(experiment, folder, pairs)
            return experiment, plan, _losses(previous, experiment, plan) if previous else []

        with progress.phase("Checking the config, the problems and the models"):
            # A user's finished analysis is kept as it is, so adding a step does not need its file.
            experiment, plan, losses = planned(unchanged)
            redone = {loss["step"] for loss in losses if loss["inputs"]}
            if redone and any(isinstance(step, Unloaded) for step in experiment.steps):
                experiment, plan, losses = planned(())  # It may be out of date like the others.
        if losses and losses != list(accepted):
            raise NeedsConsent(losses)
        if previous and (losses or previous.record["config"] != experiment.resolved()):
            _set_aside(folder, experiment)
        # An evaluation reports on what the other steps train on, so it reads its work back.
        kept = {step.id for step in experiment.steps if not step.is_evaluation} & {*unchanged}
        kept -= {loss["step"] for loss in losses}
        run_steps(experiment, folder, make_plan=lambda *_: plan, kept=kept)
        (folder / _SET_ASIDE).unlink(missing_ok=True)


def current_config(run: Run) -> dict[str, Any]:
    """The run's config, with the keys that have been added to forkpoint since it was stored."""
    with suppress(InputError):
        return parse_without_code(run.record["config"]).resolved()
    return run.record["config"]


def before_change(run: Run) -> Run | None:
    """The run as it was before a change that has not finished, if it is in the midst of one."""
    stored = _read_set_aside(run)
    return Run(run.folder, migrated(stored["record"])) if stored else None


def withdraw(folder: Path) -> None:
    """Put back the record from before the change. Shards stay, so no work is lost either way."""
    with exclusive(folder):
        run = Run.open(folder)
        if not (stored := _read_set_aside(run)):
            raise InputError("This run has no unfinished change, so there is nothing to withdraw.")
        for entry in stored["record"]["steps"]:
            # Unlike shards, exports and adapters are written over.
            is_replaced = _file_times(folder, [entry]).items() - stored["file_times"].items()
            if is_replaced and entry not in run.record["steps"]:
                entry["state"] = "interrupted"
        write_record(folder, stored["record"])
        (folder / _SET_ASIDE).unlink()


def _set_aside(folder: Path, experiment: Experiment) -> None:
    """A change to an unfinished change goes back to before both."""
    run = Run.open(folder)
    stored = _read_set_aside(run) or {
        "record": json.loads((folder / RECORD).read_bytes()),
        "file_times": _file_times(folder, run.record["steps"]),
        "configs": [],
    }
    stored["configs"].append(digest(experiment.resolved()))
    with atomic(folder / _SET_ASIDE) as partial:
        partial.write_text(json.dumps(stored), encoding="utf-8")


def _read_set_aside(run: Run) -> dict[str, Any] | None:
    """None also if the run has been finished or given another config since, as from a shell."""
    if len(finished(run)) < len(run.record["steps"]):
        with suppress(OSError, ValueError, KeyError):
            stored = json.loads((run.folder / _SET_ASIDE).read_bytes())
            return stored if digest(run.record["config"]) in stored["configs"] else None
    return None


def _file_times(folder: Path, entries: Sequence[StepRecord]) -> dict[str, int]:
    paths = {name: folder / name for entry in entries for name in entry["files"]}
    return {name: path.stat().st_mtime_ns if path.exists() else 0 for name, path in paths.items()}


def _losses(previous: Run, experiment: Experiment, plan: Plan) -> list[Loss]:
    from .record import new_record

    done = {entry["id"]: entry for entry in finished(previous)}
    entries = new_record(experiment, plan, previous.record["steps"])["steps"]
    before, after = previous.record["config"], experiment.resolved()
    losses: dict[str, Loss] = {}
    for entry, (step, workspace) in zip(entries, plan.steps, strict=True):
        if not (stored := done.pop(step.id, None)):
            continue
        sources = losses.keys() & {*plan.trainings_for(step), getattr(step, "data", None)}
        if sources and not isinstance(step, Unloaded):
            cause = f"the results of '{min(sources)}' change"
        elif needs_checkpoints(step) and _checkpoints(before, step) != _checkpoints(after, step):
            cause = "the checkpoints change"
        elif entry["state"] == "done":
            continue
        elif _settings(before, step) != _settings(after, step):
            cause = "the settings change"
        else:
            cause = _changed_problems(previous, step, workspace)
            if not plan.trainings_for(step):  # Its models are stand-ins until its turn.
                cause = cause or _changed_models(stored, entry)
        losses[step.id] = _loss(stored, entry["inputs"], cause or _OTHER_CAUSE)
    removed = [_loss(entry, None, "the new config has no such step") for entry in done.values()]
    return [*losses.values(), *removed]


def _loss(entry: StepRecord, inputs: str | None, cause: str) -> Loss:
    return {"step": entry["id"], "seconds": entry["seconds"], "inputs": inputs, "cause": cause}


def _settings(config: dict[str, Any], step: Analysis) -> dict[str, Any]:
    """The step's options, with the shared sections that apply to it."""
    steps = (options for entry in config["steps"] for options in entry.values())
    options = next(options for options in steps if options["id"] == step.id)
    shared = {key: config.get(key) for key in (*SECTIONS, "prompt", "grading", "rollouts")}
    models = {name: config["models"].get(name) for name in step.model_names}
    return options | {"shared": {k: v for k, v in shared.items() if not options.get(k)} | models}


def _checkpoints(config: dict[str, Any], step: Analysis) -> Any:
    """They are not among a step's `inputs`."""
    settings = _settings(config, step)
    return (settings.get("pair") or config["pair"]).get("checkpoints")


def _changed_problems(previous: Run, step: Analysis, workspace: "Workspace") -> str:
    if not step.needs_problems:
        return ""
    with suppress(InputError):  # It stored none.
        rows = (row for part in previous.scan("problems", step=step.id) for row in part.to_pylist())
        stored = {(row["question"], row["answer"]) for row in rows}
        now = {(problem.question, problem.answer) for problem in workspace.task.problems}
        if stored - now:
            return f"the problems have changed ({len(stored - now):,} gone or altered)"
        if now - stored and not step.makes_training_data:  # That may use only some of them.
            return f"the problems have changed ({len(now - stored):,} added)"
    return ""


def _changed_models(stored: StepRecord, entry: StepRecord) -> str:
    for role, model in entry["models"].items():
        if stored["models"].get(role, model)["fingerprint"] != model["fingerprint"]:
            return f"the files of {model['source']} have changed"
    return ""
