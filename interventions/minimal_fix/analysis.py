"""The minimal fix: the few of RL's tokens that turn one of the base's failures into a success.

1. Decode both models greedily, and take the problems that the base fails and RL solves.
2. Let the base take RL's top token wherever the two disagree, which reproduces RL's response.
3. Shrink that set of switches by delta debugging. The text after a dropped switch changes, so each
   candidate is replayed from where it leaves the texts so far. What is left is minimal, in that no
   member can be dropped; it need not be the smallest.
4. Sample on from each fix, and from the base's own token at the first switch. Any switch starts a
   new text, and the search keeps the luckiest of many, but a fix by luck does no better here.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

from pydantic import Field

from ...workbench.analysis import GradedAnalysis
from ...workbench.core import limits
from ...workbench.core.errors import InputError
from ...workbench.data.readers.rollout_reader import MARK
from ...workbench.data.task import Task
from ...workbench.engine.policy import Policy
from ...workbench.findings.outcome import Outcome
from ...workbench.storage.tables import make_table
from .findings import describe
from .result import MINIMAL_FIXES, MinimalFixResult, fixable

if TYPE_CHECKING:
    from ...workbench.pair.model_pair import ModelPair
    from ...workbench.workspace import Workspace

_MAX_REPLAYS = 500
_CONFIRM = 8
_REPLAYS_PER_ROUND = 8


class MinimalFix(GradedAnalysis):
    topic: ClassVar[str] = "Decisions"

    problem: str | None = Field(None, coerce_numbers_to_str=True)
    """Take only the problem with this id. `file/p3` is the prompt `p3` of `rollouts`."""
    max_problems: int | None = Field(None, ge=1)
    """Of the problems that the base fails and RL solves, fix only the first this many."""
    max_replays: int = Field(_MAX_REPLAYS, ge=1)
    """A problem's search ends with the round that reaches this."""
    confirm: int = Field(_CONFIRM, ge=1, le=limits.SAMPLES)
    """Sampled continuations with each fix, and without it."""

    @property
    def named_rollouts(self) -> tuple[str, ...]:
        return (self.problem,) if self.problem else ()

    def adapted_task(self, task: Task) -> Task:
        if self.problem is None:
            return task.greedy()
        by_id = {problem.id: problem for problem in task.problems}
        chosen = by_id.get(self.problem) or by_id.get(self.problem.removeprefix(MARK))
        if not chosen:
            raise InputError(
                f"{self.name_in_messages} has no problem with the id '{self.problem}'. Give one of "
                f"its ids, such as '{task.problems[0].id}'."
            )
        return replace(task, problems=[chosen]).greedy()

    def run(self, workspace: "Workspace") -> MinimalFixResult:
        from .search import find_fixes

        rollouts = workspace.sample([Policy("base"), Policy("rl")])
        failures = fixable(rollouts)[: self.max_problems]
        if failures.empty:
            return MinimalFixResult(make_table(MINIMAL_FIXES, []), rollouts)
        fixes = workspace.rollout_cache.map_shards(
            MINIMAL_FIXES,
            "Shrinking fixes",
            find_fixes,
            failures,
            _REPLAYS_PER_ROUND,
            self.max_replays,
            self.confirm,
            implied=["base_ids"],
        )
        return MinimalFixResult(fixes, rollouts)

    def report(self, result: MinimalFixResult, workspace: "Workspace") -> Outcome:
        return describe(result, workspace.pair.tokenizer, workspace.task.grading)


def minimal_fix(
    pair: "ModelPair",
    task: Task,
    *,
    max_problems: int | None = None,
    max_replays: int = _MAX_REPLAYS,
    confirm: int = _CONFIRM,
) -> MinimalFixResult:
    """Find a fix for each problem that greedy base gets wrong and greedy RL gets right.

    A problem's search ends with the round that reaches `max_replays`. Each fix is then tried with
    `confirm` sampled continuations.
    """
    analysis = MinimalFix.of(max_problems=max_problems, max_replays=max_replays, confirm=confirm)
    return analysis.apply(pair, task)
