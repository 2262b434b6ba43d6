"""Running an experiment's steps in a folder that this process holds."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ..workbench.analysis import Analysis, NothingToAnalyse
from ..workbench.core import dependencies, progress
from ..workbench.core.errors import InputError, first_line
from ..workbench.findings.outcome import Outcome
from ..workbench.storage.record import RunRecord
from ..workbench.storage.writer import as_json, previous_run, write_record
from .config import Experiment
from .executors.ray_cluster import require_ray
from .naming import name_rl
from .plan import Plan
from .slicing import Slicing
from .user_analyses import Unloaded, is_users

if TYPE_CHECKING:
    from ..workbench.workspace import Workspace


def run_steps(
    experiment: Experiment,
    folder: Path,
    only: str | None = None,
    make_plan: Callable[[Experiment, Path], Plan] | None = None,
    kept: Collection[str] = (),
) -> None:
    """The finished steps in `kept` are not even read back."""
    if experiment.executor.ray:
        require_ray()
    if any(map(is_users, experiment.steps)):
        dependencies.on_unknown()
    with progress.phase("Checking the problems and the models"):
        plan = (make_plan or Plan)(experiment, folder)
        # These import torch, which a mistake in the config or the problems should not wait for.
        from .executors.ray_executor import remove_marks
        from .record import new_record, warnings_of

        for warning in warnings_of(plan):
            progress.note(f"Warning: {warning}")
        remove_marks(folder)
        previous = previous_run(folder)
        record = new_record(experiment, plan, previous.record["steps"] if previous else [])
        plan.check_servers()
    with closing(plan.executor):
        for number, (step, _) in enumerate(plan.steps):
            if only in (None, step.id) and step.id not in kept and not isinstance(step, Unloaded):
                with progress.phase(f"Working on {step.id}", step.id):
                    _run_step(plan, number, record, folder)
                record["warnings"] = warnings_of(plan)
        write_record(folder, record)


def _run_step(plan: Plan, number: int, record: RunRecord, folder: Path) -> None:
    from ..workbench.models.devices import is_out_of_memory
    from .record import models_of, record_outcome

    step, workspace = plan.ready(number)
    entry, pair = record["steps"][number], workspace.pair
    if plan.trainings_for(step):
        entry["models"], entry["dtype"] = models_of(workspace), pair.precision
    progress.note(step.id)
    started = time.perf_counter() - pair.loading_seconds
    try:
        write_record(folder, record)
        outcome = outcome_of(step, workspace, plan.slicing)
    except BaseException as error:
        entry["state"] = "failed" if isinstance(error, Exception) else "interrupted"
        with suppress(InputError):  # A full disk, which the first error has named.
            write_record(folder, record)
        if is_out_of_memory(error):
            raise out_of_memory(step) from error
        raise
    # Reading finished work back says nothing about what it cost.
    if workspace.store.computed or entry["state"] != "done":
        entry["seconds"] = time.perf_counter() - pair.loading_seconds - started
    record_outcome(entry, outcome, workspace)
    if not is_users(step):
        name_rl(entry, record, _users_words(step, workspace, plan.slicing))


def _users_words(step: Analysis, workspace: "Workspace", slicing: Slicing) -> Iterator[str]:
    """Lazily, since a run of one trained model never asks for them."""
    yield step.model_dump_json(exclude={"pair", "problems"})
    yield from slicing.words(step)
    if workspace.has_problems:
        yield from (problem.id for problem in workspace.task.problems)


def outcome_of(step: Analysis, workspace: "Workspace", slicing: Slicing) -> Outcome:
    try:
        result = step.run(workspace)
        outcome = slicing.added_to(step.report(result, workspace), step, result)
    except NothingToAnalyse as reason:
        return Outcome(summary=reason.summary, findings=[str(reason)])
    if not isinstance(outcome, Outcome):
        raise InputError(
            f"{step.name_in_messages} returned a {type(outcome).__name__}. End its `run` with "
            "`return fp.Outcome(findings=[...], tables={...})`."
        )
    try:
        as_json([outcome.summary, outcome.charts, outcome.highlights])
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{step.name_in_messages} has a summary or a chart that cannot be stored "
            f"({first_line(error)}). Use numbers, text, lists and mappings there, and put frames "
            "in `tables`."
        ) from error
    for table, frame in outcome.tables.items():
        workspace.save(table, frame)
    return outcome


def out_of_memory(step: Analysis) -> InputError:
    return InputError(
        f"{step.name_in_messages} ran out of memory. Lower `sampling.max_new_tokens` or "
        "`pair.dtype`, or place the models otherwise: `forkpoint check CONFIG` says what fits. "
        "Finished work is kept."
    )
