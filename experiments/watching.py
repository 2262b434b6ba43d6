"""Running a config again and again, as a training writes its checkpoints."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from ..interventions.forecast import Forecast
from ..probes.trajectory import Trajectory
from ..workbench.analysis import Analysis
from ..workbench.core import progress
from ..workbench.core.errors import InputError
from ..workbench.core.processes import interrupted_by_sigterm
from ..workbench.core.values import Value
from ..workbench.models.checkpoint_list import listed_by
from ..workbench.storage.run import Run
from ..workbench.storage.writer import previous_run, write_record, writing_run
from .arrivals import Arrival, Arrivals
from .config import Experiment
from .config_file import load_experiment
from .needs import require_files
from .plan import Plan
from .steps import run_steps


class _Options(Value):
    until: int | None = Field(ge=1)
    patience: float | None = Field(ge=0)
    interval: float = Field(gt=0)


def watch(
    config: str | Path | Mapping[str, Any],
    out: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    until: int | None = None,
    patience: float | None = None,
    interval: float = 5.0,
) -> Run:
    """`run`, each time that the glob in `pair.checkpoints` gains a whole checkpoint.

    It looks every `interval` seconds. It ends at the training step `until`, at the last step of
    transformers' trainer, or after `patience` seconds in which nothing was written.
    """
    options = _Options.of(until=until, patience=patience, interval=interval)
    folder, arrivals = Path(out).expanduser(), Arrivals()
    # A learning rate that warms up from 0 leaves the first checkpoint as it was.
    overrides = {**(overrides or {}), "pair.allow_identical": True}
    with interrupted_by_sigterm(), writing_run(folder):
        experiment = _experiment(config, overrides, arrivals)
        require_files(experiment)
        base, patterns = experiment.pair.base, ", ".join(arrivals.whole)
        progress.note(f"Watching {patterns}. Press Ctrl-C to stop.")
        taken: set[Arrival] = set()
        last_change = time.monotonic()
        while True:
            whole = arrivals.look(base)
            if set(whole) - taken and all(arrivals.whole.values()):
                try:
                    _take(_experiment(config, overrides, arrivals), folder)
                except (InputError, OSError):
                    if not set(whole) <= set(arrivals.look(base)):
                        progress.note("A checkpoint changed or went away while it was read.")
                    elif arrivals.set_aside_diverged(set(whole) - taken, base):
                        taken = set()  # So that the steps that failed run again.
                    else:
                        raise
                    continue
                taken, last_change = set(whole), time.monotonic()
            newest = max(taken, key=lambda one: one.step, default=None)
            if arrivals.is_changing:
                last_change = time.monotonic()
            elif _has_ended(newest, time.monotonic() - last_change, options):
                break
            after = f" after step {newest.step:,}" if newest else ""
            with progress.phase(f"Waiting for a checkpoint{after}"):
                time.sleep(options.interval)
        if not taken:
            reasons = "".join(f" {reason}" for reason in list(arrivals.skipped.values())[-1:])
            raise InputError(
                f"No whole checkpoint came in {patterns}. Check the glob, or raise the patience."
                + reasons
            )
    return Run.open(folder)


def _has_ended(newest: Arrival | None, idle_seconds: float, options: _Options) -> bool:
    if options.patience is not None and idle_seconds >= options.patience:
        return True
    if newest is None:
        return False
    return newest.is_last if options.until is None else newest.step >= options.until


def _experiment(config: Any, overrides: Mapping[str, Any], arrivals: Arrivals) -> Experiment:
    """Over the checkpoints that are whole, of which the newest is the RL model."""
    with listed_by(arrivals.entries):
        experiment = load_experiment(config, overrides)
    pair = experiment.pair
    if not arrivals.whole or not pair.checkpoints:
        raise InputError(
            "Watching needs a glob of folders in `pair.checkpoints`, such as "
            "`output/checkpoint-*` or `output/global_step_*`. Add one."
        )
    if pair.rl != pair.checkpoints[-1]:
        raise InputError("While watching, the newest checkpoint is the RL model. Remove `pair.rl`.")
    return experiment.model_copy(update={"steps": tuple(map(_on_fixed_text, experiment.steps))})


def _on_fixed_text(step: Analysis) -> Analysis:
    if isinstance(step, Forecast):
        raise InputError(
            f"{step.name_in_messages} needs a finished training's checkpoints. Remove it while "
            "you watch, and run it afterwards."
        )
    if not isinstance(step, Trajectory):
        return step
    if step.reference == "rl" and "reference" in step.model_fields_set:
        raise InputError(
            f"{step.name_in_messages} has `reference: rl`, so each new checkpoint would move its "
            "earlier points. Remove that while you watch."
        )
    return step.model_copy(update={"reference": "base"})


def _take(experiment: Experiment, folder: Path) -> None:
    """New points are measured first, so that the record goes on showing the curve meanwhile."""
    from ..workbench.models.devices import release_memory

    previous, plan = previous_run(folder), Plan(experiment, folder)
    spent = {e["id"]: e["seconds"] for e in previous.record["steps"]} if previous else {}
    seconds = {}
    for number, (step, _) in enumerate(plan.steps):
        if isinstance(step, Trajectory) and step.id in spent:
            started = time.perf_counter()
            with progress.phase(f"Working on {step.id}", step.id):
                step.run(plan.ready(number)[1])
            seconds[step.id] = spent[step.id] + time.perf_counter() - started
    run_steps(experiment, folder, make_plan=lambda *_: plan)
    record = Run.open(folder).record
    for entry in record["steps"]:
        entry["seconds"] = seconds.get(entry["id"], entry["seconds"])
    write_record(folder, record)
    for _, workspace in plan.steps:  # The training may need the memory until the next one.
        workspace.pair.unload()
    release_memory()
