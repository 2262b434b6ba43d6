"""The time, tokens and disk that a config needs, from a short pilot."""

import time
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from ..workbench.core import costs, progress
from ..workbench.core.errors import InputError, require_counts
from ..workbench.core.processes import interrupted_by_sigterm

if TYPE_CHECKING:
    from .pilot import PilotPlan

_COUNTS_OF_WORK = ("cases", "decisions", "fixable", "problems", "rows")


def estimate_time(
    config: str | Path | Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    *,
    pilot_problems: int | None = None,
) -> dict[str, Any]:
    """Run each step on a few problems, and scale up. The pilot's files are not kept.

    Returns `seconds`, `tokens` and `disk_bytes` for a new run on this machine, and the same for
    each of its `steps`. Unless it `is_complete`, the totals are too low, and `notes` says why.
    """
    if pilot_problems is not None:
        require_counts(pilot_problems=pilot_problems)
    started = time.perf_counter()  # A run waits for these imports too.
    with interrupted_by_sigterm(), progress.shown(), TemporaryDirectory() as folder:
        with progress.phase("Checking the problems and the models"):
            from .config_file import load_experiment
            from .pilot import PilotPlan

            experiment = load_experiment(config, overrides or {})
            plan = PilotPlan(experiment, Path(folder), pilot_problems)
            plan.check_servers()
        pilot = _Pilot(plan, Path(folder), time.perf_counter() - started)
        with closing(plan.executor):
            rows = [pilot.measure(number) for number in range(len(plan.steps))]
    if experiment.executor.ray:
        pilot.notes.append(
            "These times are for one process. Ray's workers share the sampling and the profiling, "
            "which helps if each has a device of its own."
        )
    measured = [row for row in rows if row["seconds"] is not None]
    totals = {key: sum(row[key] for row in measured) for key in ("seconds", "tokens", "disk_bytes")}
    return totals | {
        "seconds": totals["seconds"] + pilot.start_seconds,
        "start_seconds": pilot.start_seconds,
        "pilot_seconds": time.perf_counter() - started,
        "is_complete": pilot.is_complete,
        "steps": rows,
        "notes": pilot.notes,
    }


class _Pilot:
    def __init__(self, plan: "PilotPlan", folder: Path, start_seconds: float) -> None:
        self._plan, self._folder = plan, folder
        self.start_seconds = start_seconds
        """Imports, checks and the loading of models, which a step's `seconds` leave out."""
        self.notes: list[str] = []
        self.is_complete = True
        self._unmeasured: set[str] = set()

    def measure(self, number: int) -> dict[str, Any]:
        step, _ = self._plan.steps[number]
        taken, whole = self._plan.problem_counts.get(step.id, (None, None))
        row = {"step": step.id, "problems": whole, "pilot_problems": taken}
        if missing := self._plan.trainings_for(step) & self._unmeasured:
            needs = f"It needs the adapter of '{min(missing)}'."
            return row | self._give_up(step.id, needs)
        progress.note(f"Pilot of {step.id}")
        with progress.phase(f"Working on the pilot of {step.id}"):
            return row | self._costs(number)

    def _costs(self, number: int) -> dict[str, Any]:
        from ..workbench.models.devices import is_out_of_memory
        from .extrapolation import whole_bytes, whole_seconds, whole_tokens
        from .steps import out_of_memory, outcome_of

        step, workspace = self._plan.ready(number)
        has_all = len(set(self._plan.problem_counts.get(step.id, ()))) < 2
        earlier_files, earlier_loading = self._files(), workspace.pair.loading_seconds
        try:
            with costs.recorded() as ledger:
                outcome = outcome_of(step, workspace, self._plan.slicing)
        except InputError as error:
            # What stops sampling or loading would stop the run. The rest may need more problems.
            if ledger.failed_in or has_all:
                raise
            return self._give_up(step.id, f"On so few problems it stopped: {error}")
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error):
                raise out_of_memory(step) from error
            raise
        if not has_all and any(outcome.summary.get(name) == 0 for name in _COUNTS_OF_WORK):
            self.is_complete = False
            self.notes.append(
                f"The step '{step.id}' found nothing to work on in the pilot's few problems, so it "
                "may take longer. A larger pilot may show how long."
            )
        loading = workspace.pair.loading_seconds - earlier_loading
        self.start_seconds += loading
        task = workspace.task if workspace.has_problems else None
        growth = self._plan.growth(step, task, outcome)
        return {
            "seconds": whole_seconds(ledger, growth) - loading,
            "tokens": whole_tokens(ledger, growth),
            "disk_bytes": whole_bytes(self._files() - earlier_files, self._folder, growth),
        }

    def _give_up(self, step_id: str, reason: str) -> dict[str, None]:
        self._unmeasured.add(step_id)
        self.is_complete = False
        self.notes.append(f"The step '{step_id}' is not in the total. {reason}")
        return dict.fromkeys(("seconds", "tokens", "disk_bytes"))

    def _files(self) -> set[Path]:
        return {path for path in self._folder.rglob("*") if path.is_file()}
