"""Running an experiment into a folder, or resuming it there.

The imports that take time are made only once there is work to do.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..workbench.core import dependencies, progress
from ..workbench.core.processes import interrupted_by_sigterm
from ..workbench.storage.run import Run
from ..workbench.storage.writer import writing_run
from .receipt import Receipt

if TYPE_CHECKING:
    from .config import Experiment
    from .plan import Plan


def run(
    config: str | Path | Mapping[str, Any],
    out: str | Path,
    overrides: Mapping[str, Any] | None = None,
) -> Run:
    """Run a config, given as a file or a mapping. Work that the folder already holds is reused.

    `overrides` changes keys of the config, as in `{"steps.patch.decisions": 16}`. A mapping's
    `steps` may hold instances of `Analysis`.
    """
    folder, overrides = Path(out).expanduser(), overrides or {}
    with interrupted_by_sigterm(), writing_run(folder), progress.phase("Checking the run's files"):
        receipt = Receipt(folder, config, overrides)
        if receipt.is_current():
            progress.note("This run is finished, and nothing that it depends on has changed.")
            for warning in Run.open(folder).record["warnings"]:
                progress.note(f"Warning: {warning}")
        else:
            from .config_file import load_experiment
            from .steps import run_steps

            with dependencies.recorded_by(receipt):
                run_steps(load_experiment(config, overrides), folder)
            receipt.write()
    return Run.open(folder)


def execute(
    experiment: "Experiment",
    folder: Path,
    only: str | None = None,
    make_plan: "Callable[[Experiment, Path], Plan] | None" = None,
) -> Run:
    """Run every step, or only the one with that id."""
    from .steps import run_steps

    with interrupted_by_sigterm(), writing_run(folder):
        run_steps(experiment, folder, only, make_plan)
    return Run.open(folder)
