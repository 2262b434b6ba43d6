"""Some steps of a config as a config of their own, in which they give the same results.

A step depends on others in four ways. It uses a model that one trains, or data that one makes. Its
training data leaves out the problems that others keep for evaluation. A comparison looks through
all training data for near repeats. And the first step says who wrote a file that names no model.
"""

from collections.abc import Collection
from typing import Any

from ..interventions.export import Export
from ..workbench.analysis import Analysis, TrainingAnalysis
from ..workbench.data.problems import ProblemSource
from .config import Experiment, parse_without_code
from .problem_sets import held_out_parts, source_of, usual_writer
from .user_analyses import Unloaded


def excerpt(config: dict[str, Any], step_ids: Collection[str]) -> dict[str, Any]:
    """With those steps and the ones that they need. What the others reserved is in `exclude`."""
    experiment = parse_without_code(config)
    needed = needed_by(experiment, step_ids)
    reserved = reserved_by(experiment, [s for s in experiment.steps if s.id not in needed])
    steps = [
        step.model_copy(update={"exclude": tuple(dict.fromkeys([*step.exclude, *reserved]))})
        if isinstance(step, TrainingAnalysis)
        else step
        for step in experiment.steps
        if step.id in needed
    ]
    changes: dict[str, Any] = {"steps": tuple(steps)}
    if len(files := experiment.rollout_files) == 1 and not files[0].policy:
        changes["rollouts"] = files[0].model_copy(update={"policy": usual_writer(experiment)})
    return experiment.model_copy(update=changes).resolved()


def needed_by(experiment: Experiment, step_ids: Collection[str]) -> set[str]:
    """The ids of those steps, and of all that they cannot do without."""
    by_id = {step.id: step for step in experiment.steps}
    needed = list(dict.fromkeys(step_ids))
    for step_id in needed:
        needed += sorted(_inputs_of(by_id[step_id], experiment) & by_id.keys() - {*needed})
    return set(needed)


def reserved_by(experiment: Experiment, steps: Collection[Analysis]) -> list[ProblemSource]:
    """What these steps keep for evaluation, beyond what the config's own `problems` do."""
    evaluated = (source_of(experiment, step) for step in steps if step.is_evaluation)
    sources = [*filter(None, evaluated), *held_out_parts(map(_own_problems, steps))]
    anyway = held_out_parts([experiment.problems])
    return [source for source in dict.fromkeys(sources) if source not in anyway]


def _inputs_of(step: Analysis, experiment: Experiment) -> set[Any]:
    """Names, of which some are no step's."""
    names: set[Any] = {*step.model_names, getattr(step, "data", None)}
    if isinstance(step, Unloaded):
        names.add(((step.options.get("pair") or {}).get("rl") or {}).get("path"))
    if isinstance(step, Export):
        names |= {edit.profile for edit in step.choices.edits}
    if step._reads_steps:
        names |= {other.id for other in experiment.steps[: experiment.steps.index(step)]}
    for other in experiment.steps:
        learns = other.makes_training_data or other.adapter_folder
        # The prompts of a file of responses are no source that `exclude` could name.
        evaluates_a_file = other.is_evaluation and not (other.problems or experiment.problems)
        if (step.is_evaluation and learns) or (step.makes_training_data and evaluates_a_file):
            names.add(other.id)
    return names


def _own_problems(step: Analysis) -> ProblemSource | None:
    given = step.options.get("problems") if isinstance(step, Unloaded) else step.problems
    return ProblemSource.model_validate(given) if given else None
