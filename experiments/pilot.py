"""A config made small: a few of its problems, and little of each step's own work."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..workbench.analysis import Analysis
from ..workbench.data.problem import Problem
from ..workbench.data.task import Task
from ..workbench.findings.outcome import Outcome
from ..workbench.selection.decisions import DecisionAnalysis
from .config import Experiment
from .executors.options import ExecutorOptions
from .extrapolation import Growth
from .plan import Plan
from .user_analyses import is_users

if TYPE_CHECKING:
    from ..workbench.pair.model_pair import ModelPair

_LEAST_PROBLEMS = 4
_RESPONSES_ON_A_CPU = 32
_RESPONSES_ON_A_SERVER = 256  # What vLLM decodes at once by default.
_DECISIONS = 2
# Options mean the same in every built-in analysis that has them.
_SMALL_OPTIONS = {"rollouts": 4, "verify": 4, "validation": 2}


class PilotPlan(Plan):
    """Each step is checked on all of its problems, and then gets a few. All run in this process."""

    def __init__(self, experiment: Experiment, folder: Path, problems: int | None) -> None:
        self._asked, self._whole_steps = problems, {step.id: step for step in experiment.steps}
        self.problem_counts: dict[str, tuple[int, int]] = {}
        """By step, how many it has in the pilot and in the whole run."""
        changes = {"steps": tuple(map(_small, experiment.steps)), "executor": ExecutorOptions()}
        super().__init__(experiment.model_copy(update=changes), folder)

    def growth(self, step: Analysis, task: Task | None, outcome: Outcome) -> Growth:
        taken, whole = self.problem_counts.get(step.id, (1, 1))
        growth = whole / taken
        if is_users(step):  # Nothing says what its own work grows with.
            return {"once": 1, "problems": growth, "step": growth, "other": growth}
        of_step = (
            _step_growth(self._whole_steps[step.id], step, task, outcome, growth) if task else 1
        )
        return {"once": 1, "problems": growth, "step": of_step, "other": 1}

    def _problems_for(self, step: Analysis, pair: "ModelPair") -> list[Problem]:
        problems = super()._problems_for(step, pair)
        if not self._problems.prompts_for(step):
            self._task(step, pair, problems, None).encode(pair)
        samples = (step.sampling or self._experiment.sampling).samples
        count = self._asked or max(_LEAST_PROBLEMS, math.ceil(_responses_for(pair) / samples))
        chosen = _spread(problems, count) | _named(problems, step.named_rollouts)
        self.problem_counts[step.id] = len(chosen), len(problems)
        return [problem for problem in problems if problem.id in chosen]


def _responses_for(pair: "ModelPair") -> int:
    """A GPU takes hardly longer over a full batch than over a few responses."""
    from ..workbench.models.devices import saturating_batch

    if pair.servers:
        return _RESPONSES_ON_A_SERVER
    device = pair.devices["base"]
    return _RESPONSES_ON_A_CPU if device.type == "cpu" else saturating_batch(device)


def _spread(problems: Sequence[Problem], count: int) -> set[str]:
    """At even steps through the order of length, which prompts and responses tend to follow."""
    by_length = sorted(problems, key=lambda problem: len(problem.question))
    count = min(count, len(problems))
    return {by_length[(2 * n + 1) * len(problems) // (2 * count)].id for n in range(count)}


def _named(problems: Sequence[Problem], names: Sequence[str]) -> set[str]:
    """Those of the responses or problems that a step's options name."""
    return {p.id for p in problems if any(f"/{p.id}/" in f"/{name}/" for name in names)}


def _small(step: Analysis) -> Analysis:
    if is_users(step):
        return step
    if smaller := step._for_pilot():
        return smaller[0]
    changes: dict[str, Any] = {
        name: min(most, getattr(step, name))
        for name, most in _SMALL_OPTIONS.items()
        if name in type(step).model_fields
    }
    if count := _decisions_of(step):
        changes |= {"decisions": min(count, _DECISIONS), "skip": 0}
    return step.model_copy(update=changes)


def _decisions_of(step: Analysis) -> int | None:
    if isinstance(step, DecisionAnalysis) and step.needs_problems and not step.at:
        return step.decisions or step.usual_decisions
    return None


def _step_growth(whole: Any, small: Any, task: Task, outcome: Outcome, growth: float) -> float:
    """It grows with the problems, up to the option that caps it."""
    if smaller := whole._for_pilot():
        return smaller[1]
    if isinstance(whole, DecisionAnalysis) or whole.named_rollouts:
        return (_decisions_of(whole) or 1) / (_decisions_of(small) or 1)
    if getattr(whole, "verify", 0):  # Its forks cost far more than the rest.
        return whole.verify / small.verify
    responses = len(task.problems) * task.sampling.samples
    # `max_problems` caps only those that the step can use.
    usable = outcome.summary.get("fixable") or outcome.summary.get("problems")
    problems = usable or len(task.problems)
    for name, there in {
        "rollouts": responses,
        "responses": responses,
        "max_problems": problems,
    }.items():
        if cap := getattr(whole, name, None):
            return min(cap, there * growth) / min(getattr(small, name), there)
    return growth
