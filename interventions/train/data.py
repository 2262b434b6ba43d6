"""From problems to what a training learns from, and what making that cost."""

import time
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from ...workbench.data.task import Task
from ...workbench.engine.policy import Policy
from ...workbench.rollouts.server_use import server_keys
from ...workbench.rollouts.written_rules import WrittenRules
from ...workbench.storage.tables import make_table
from ...workbench.workspace import Workspace
from ..export.gating import NothingToKeep, gated, require_mixed
from ..export.rows import by_problem, written_tokens
from ..export.scoring import RolloutScorer
from ..export.selection import mixed_problems, select
from ..export.tables import FIRST_COSTS
from .examples import TrainingExample, correction_examples, distillation_examples
from .options import TrainOptions


class TrainingSet(NamedTuple):
    problems: list[list[TrainingExample]]
    """The examples of each problem that has any."""
    counts: dict[str, Any]
    """The row of `training_data`."""
    costs: list[dict[Any, Any]]
    """Rows of `training_costs`."""


def training_set(workspace: Workspace, task: Task, options: TrainOptions) -> TrainingSet:
    """`task` is the part of the workspace's task that is to be trained on."""
    policy = workspace.pair.alone("rl" if options.distils else "base")
    rollouts, sampling_cost = _timed_rollouts(workspace, task, policy)
    counts: dict[str, Any] = {"method": options.method, "sampled_problems": len(task.problems)}
    counts["outcome"] = task.grading.outcome
    costs = [sampling_cost]
    if options.distils:
        groups = rollouts.groupby("problem_id", sort=False)
        problems = [distillation_examples(group) for _, group in groups]
    else:
        require_mixed(rollouts)
        scorer = _scorer(workspace, task, rollouts, options)
        problems, gate_counts = _gated_examples(scorer.corrections(), options, workspace._rules)
        costs.append(scorer.cost().iloc[0].to_dict())
        counts |= gate_counts
        counts["mixed_problems"] = mixed_problems(rollouts)
    counts |= {"problems": len(problems), "rollouts": sum(map(len, problems))}
    return TrainingSet(problems, counts, costs)


def validation_rollouts(workspace: Workspace, task: Task) -> pd.DataFrame:
    """The base's responses to the problems that are set aside, on the student's draws."""
    policy = Policy("base")
    rollouts = _in_one_shard(workspace, task, policy)
    return workspace.sampler().on(task, "validation")[policy] if rollouts is None else rollouts


def _timed_rollouts(
    workspace: Workspace, task: Task, policy: Policy
) -> tuple[pd.DataFrame, dict[Any, Any]]:
    """The seconds are those of the first time, so shared work counts for all who use it."""
    pair = workspace.pair
    started = time.perf_counter() - pair.loading_seconds
    rollouts = _in_one_shard(workspace, task, policy)
    if rollouts is None:
        rollouts = workspace.sample([policy], only=task.problems)
    seconds = time.perf_counter() - pair.loading_seconds - started
    cost = {"phase": "sampling", "seconds": seconds, "tokens": rollouts.token_ids.map(len).sum()}
    key = ["sampling", _sampling_key(workspace, task, policy)]
    first_cost = workspace.cached(FIRST_COSTS, key, partial(make_table, FIRST_COSTS, [cost]))
    return rollouts, first_cost.iloc[0].to_dict()


def _sampling_key(workspace: Workspace, task: Task, policy: Policy) -> list[Any]:
    pair, served = workspace.pair, [policy.primary] * policy.on_server
    return [task.fingerprint(pair), pair.fingerprint(policy.primary), *server_keys(pair, served)]


def _in_one_shard(workspace: Workspace, task: Task, policy: Policy) -> pd.DataFrame | None:
    """The `train` function of release 46474df kept all of a task's rollouts under one key."""
    if task.grading.outcome == "reward":  # Those say nothing of an outcome.
        return None
    return workspace.store.load("rollouts", _sampling_key(workspace, task, policy))


def _scorer(
    workspace: Workspace, task: Task, rollouts: pd.DataFrame, options: TrainOptions
) -> RolloutScorer:
    selected = select(rollouts, options.max_problems, options.keep_shortest)
    # Trainings of release 46474df kept their scores under this key.
    released_key = [
        _sampling_key(workspace, task, workspace.pair.alone("base")),
        workspace.pair.fingerprint(*options.roles),
        selected[["rollout_id", "advantage"]].to_dict("list"),
    ]
    return RolloutScorer(workspace, selected, "rl" in options.roles, released_key)


def _gated_examples(
    corrections: pd.DataFrame, options: TrainOptions, rules: WrittenRules
) -> tuple[list[list[TrainingExample]], dict[str, Any]]:
    """Each problem's examples, and the columns of `training_data` that describe the gate."""
    rows, gate = gated(corrections, options.gate, rules=rules)
    problems = []
    for problem_rows in by_problem(rows).values():
        if examples := correction_examples(problem_rows, options):
            problems.append(examples)
    if not problems:
        raise NothingToKeep(
            "No gated token has an advantage to learn from. Raise `keep_shortest` or "
            "`samples`, or widen the gate."
        )
    share = sum(len(row["decisions"]) for row in rows) / written_tokens(rows)
    return problems, {"gate": gate.describe(), "gated_share": share}
