"""Reading files of responses in a Python call."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from ..core.errors import InputError
from ..data.problem import Problem
from ..data.prompts import Prompt
from ..data.readers.rollout_reader import RolloutSource
from ..data.task import Task
from ..grading.grader import Grading
from .file_pairing import pair_files
from .imported import ImportedRollouts
from .reward_checks import warn_of_rewards

if TYPE_CHECKING:
    from ..pair.model_pair import ModelPair


class Evaluations(NamedTuple):
    task: Task
    """The problems that both files have."""
    base: pd.DataFrame
    rl: pd.DataFrame


def read_rollouts(
    path: str | Path,
    pair: "ModelPair",
    *,
    prompt: Prompt | str | None = None,
    grading: Grading | None = None,
    **options: Any,
) -> pd.DataFrame:
    """A file of responses as the `rollouts` table, with the columns of `rollout_sources` too.

    Options are the config's `rollouts` keys. `prompt` is for a file that has only the questions.
    """
    imported = ImportedRollouts(RolloutSource.of(path=path, **options))
    task = _task_of(imported, prompt, grading)
    imported = imported.readable(pair, task)
    return _graded(imported, pair, replace(task, problems=imported.problems))


def read_evaluations(
    base: str | Path | Mapping[str, Any],
    rl: str | Path | Mapping[str, Any],
    pair: "ModelPair",
    *,
    problems: Sequence[Problem] = (),
    prompt: Prompt | str | None = None,
    grading: Grading | None = None,
) -> Evaluations:
    """Both models' files, on the problems that they share, as `gain_sources` takes them.

    Each is a path, or a mapping of the config's `rollouts` keys. `problems` has the bare questions.
    """
    files = []
    for role, given in (("base", base), ("rl", rl)):
        keys = dict(given) if isinstance(given, Mapping) else {"path": given}
        files.append(ImportedRollouts(RolloutSource.of(**keys | {"policy": role}), problems))
    for warning in pair_files(*files):
        warnings.warn(warning, stacklevel=2)
    files = [file.readable(pair, _task_of(file, prompt, grading)) for file in files]
    shared = files[0].responses.keys() & files[1].responses.keys()
    tasks = [
        replace(
            _task_of(file, prompt, grading), problems=[p for p in file.problems if p.id in shared]
        )
        for file in files
    ]
    first, second = (_graded(file, pair, task) for file, task in zip(files, tasks, strict=True))
    return Evaluations(tasks[0], first, second)


def _task_of(
    imported: ImportedRollouts, prompt: Prompt | str | None, grading: Grading | None
) -> Task:
    if imported.needs_prompt and prompt is None:
        raise InputError(
            f"{imported.name} has questions and no prompts. Pass the `prompt` that was used."
        )
    return Task(
        imported.problems, Prompt.model_validate(prompt or {}), grading=grading or Grading()
    )


def _graded(imported: ImportedRollouts, pair: "ModelPair", task: Task) -> pd.DataFrame:
    encoded = imported.prompted(task, pair).encode(pair)
    prompts = {problem.problem_id: problem.prompt_ids for problem in encoded}
    for warning in imported.warnings(pair, task):
        warnings.warn(warning, stacklevel=3)
    rollouts = warn_of_rewards(task.grading, imported.graded(pair, task, prompts))
    return imported.weighted(rollouts).merge(imported.sources(list(prompts)))
