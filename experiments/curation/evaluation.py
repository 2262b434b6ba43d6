"""What a stored run keeps for evaluation, for a dataset that grows after its step has run."""

from functools import lru_cache
from typing import Any, NamedTuple

from ...interventions.export.stored import stored_problems
from ...workbench.analysis import TrainingAnalysis
from ...workbench.core.errors import InputError
from ...workbench.data.problem import Problem
from ...workbench.data.problems import ProblemSource
from ...workbench.storage.run import Run
from ..config import parse_without_code
from ..excerpt import reserved_by
from ..problem_sets import held_out_parts
from ..stored import entry_of


class Reserved(NamedTuple):
    problems: list[Problem]
    unread: list[str]
    """The files that are gone, and the hub datasets. Showing a run fetches nothing."""


@lru_cache(maxsize=4)
def reserved_in(run: Run, exclude: tuple[ProblemSource, ...]) -> Reserved:
    """What is kept from a step of the run that has this `exclude`."""
    experiment, reserved = parse_without_code(run.record["config"]), Reserved([], [])
    sources = [*exclude, *held_out_parts([experiment.problems])]
    for step in experiment.steps:
        if step.is_evaluation and "problems" in entry_of(run, step.id)["tables"]:
            reserved.problems.extend(stored_problems(run, step.id).values())
            sources += held_out_parts([step.problems])
        else:
            sources += reserved_by(experiment, [step])
    for source in dict.fromkeys(one for each in sources for one in each.members.values()):
        if problems := _read_here(source):
            reserved.problems.extend(problems)
        else:
            reserved.unread.append(str(source.path or source.dataset))
    return reserved


def exclusions(run: Run) -> dict[str, Any]:
    """The options by which the run's steps keep problems out, for a step that joins them."""
    steps = parse_without_code(run.record["config"]).steps
    learners = [step for step in steps if isinstance(step, TrainingAnalysis)]
    sources = dict.fromkeys(source for step in learners for source in step.exclude)
    options = {
        "exclude": [source.model_dump(mode="json", exclude_defaults=True) for source in sources],
        "drop_near_repeats": any(step.drop_near_repeats for step in learners),
    }
    return {name: value for name, value in options.items() if value}


def _read_here(source: ProblemSource) -> list[Problem]:
    try:
        return source.read() if source.path else []
    except InputError:
        return []
