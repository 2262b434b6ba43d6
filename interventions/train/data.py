"""From problems to what a training learns from, and what making that cost."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...workbench.data.task import Task
from ...workbench.engine.policy import Policy
from ...workbench.findings.measure import Measure
from ...workbench.rollouts.server_use import server_keys
from ...workbench.rollouts.written_rules import WrittenRules
from ...workbench.stats.authorship import written_mask
from ...workbench.storage.tables import make_table
from ...workbench.workspace import Workspace
from ..export.gating import NothingToKeep, gated, require_mixed
from ..export.rows import by_problem, written_tokens
from ..export.scoring import RolloutScorer
from ..export.selection import mixed_problems, select, thinned
from ..export.tables import FIRST_COSTS
from .examples import TrainingExample, correction_examples, distillation_examples
from .filters import accepted
from .options import TrainOptions


class TrainingSet(NamedTuple):
    problems: list[list[TrainingExample]]
    """The examples of each problem that has any."""
    counts: dict[str, Any]
    """The row of `training_data`."""
    costs: list[dict[Any, Any]]
    """Rows of `training_costs`."""


Scorer = Callable[[pd.DataFrame], tuple[pd.DataFrame, dict[Any, Any]]]
"""Gives selected rollouts what gates look at, and returns them with a row of `training_costs`."""


def training_set(workspace: Workspace, task: Task, options: TrainOptions) -> TrainingSet:
    """`task` is the part of the workspace's task that is to be trained on."""
    rollouts, cost = first_rollouts(workspace, task, options)
    scorer = partial(base_scores, workspace, task, options)
    return training_set_of(rollouts, cost, scorer, workspace, options)


def training_set_of(
    rollouts: pd.DataFrame,
    sampling_cost: dict[Any, Any],
    scorer: Scorer,
    workspace: Workspace,
    options: TrainOptions,
) -> TrainingSet:
    counts, costs = sampling_counts(rollouts, options), [sampling_cost]
    if options.distils:
        groups = rollouts.groupby("problem_id", sort=False)
        problems = [distillation_examples(group) for _, group in groups]
    elif options.method == "rft":
        problems = _accepted_examples(rollouts, options)
    else:
        require_mixed(rollouts)
        kept = thinned(rollouts, options.setting("keep_each"))
        selected = select(kept, options.setting("max_problems"), options.keep_shortest)
        corrections, scoring_cost = scorer(selected)
        problems, gate_counts = _gated_examples(corrections, options, workspace._rules)
        costs.append(scoring_cost)
        counts |= gate_counts
    counts |= {"problems": len(problems), "rollouts": sum(map(len, problems))}
    return TrainingSet(problems, counts, costs)


def sampling_counts(rollouts: pd.DataFrame, options: TrainOptions) -> dict[str, Any]:
    """The columns of `training_data` that describe what was sampled."""
    return {
        "method": options.method,
        "outcome": Measure.of(rollouts).outcome,
        "sampled_problems": rollouts.problem_id.nunique(),
        "mixed_problems": None if options.distils else mixed_problems(rollouts),
    }


def first_rollouts(
    workspace: Workspace, task: Task, options: TrainOptions
) -> tuple[pd.DataFrame, dict[Any, Any]]:
    """The base's responses, or RL's, which the steps of a run share. Also their cost."""
    policy = workspace.pair.alone("rl" if options.distils else "base")

    def sample() -> pd.DataFrame:
        rollouts = _in_one_shard(workspace, task, policy)
        return workspace.sample([policy], only=task.problems) if rollouts is None else rollouts

    return timed(workspace, "sampling", _sampling_key(workspace, task, policy), sample)


def validation_rollouts(workspace: Workspace, task: Task) -> pd.DataFrame:
    """The base's responses to the problems that are set aside, on the student's draws."""
    policy = Policy("base")
    rollouts = _in_one_shard(workspace, task, policy)
    return workspace.sampler().on(task, "validation")[policy] if rollouts is None else rollouts


def timed(
    workspace: Workspace, phase: str, key: Any, work: Callable[[], pd.DataFrame]
) -> tuple[pd.DataFrame, dict[Any, Any]]:
    """The seconds are those of the first time, so shared work counts for all who use it."""
    pair = workspace.pair
    started = time.perf_counter() - pair.loading_seconds
    rollouts = work()
    seconds = time.perf_counter() - pair.loading_seconds - started
    cost = {"phase": phase, "seconds": seconds, "tokens": rollouts.token_ids.map(len).sum()}
    first = workspace.cached(FIRST_COSTS, [phase, key], partial(make_table, FIRST_COSTS, [cost]))
    return rollouts, first.iloc[0].to_dict()


def _sampling_key(workspace: Workspace, task: Task, policy: Policy) -> list[Any]:
    pair, served = workspace.pair, [policy.primary] * policy.on_server
    return [task.fingerprint(pair), pair.fingerprint(policy.primary), *server_keys(pair, served)]


def _in_one_shard(workspace: Workspace, task: Task, policy: Policy) -> pd.DataFrame | None:
    """The `train` function of release 46474df kept all of a task's rollouts under one key."""
    if task.grading.outcome == "reward":  # Those say nothing of an outcome.
        return None
    return workspace.store.load("rollouts", _sampling_key(workspace, task, policy))


def base_scores(
    workspace: Workspace, task: Task, options: TrainOptions, selected: pd.DataFrame
) -> tuple[pd.DataFrame, dict[Any, Any]]:
    """The `Scorer` of the base's responses."""
    # Trainings of release 46474df kept their scores under this key.
    released_key = [
        _sampling_key(workspace, task, workspace.pair.alone("base")),
        workspace.pair.fingerprint(*options.roles),
        selected[["rollout_id", "advantage"]].to_dict("list"),
    ]
    scorer = RolloutScorer(workspace, selected, "rl" in options.roles, released_key)
    return scorer.corrections(), scorer.cost().iloc[0].to_dict()


def _accepted_examples(
    rollouts: pd.DataFrame, options: TrainOptions
) -> list[list[TrainingExample]]:
    rows = accepted(rollouts).assign(correct=True, better=True).to_dict("records")
    if not rows:
        raise NothingToKeep(
            "No response is right, so rft has none to learn from. Take more `samples`, or use "
            "problems that the base sometimes solves."
        )
    for row in rows:
        row["decisions"] = np.flatnonzero(written_mask(row))
    groups = list(by_problem(rows).values())[: options.setting("max_problems")]
    return [correction_examples(group, options) for group in groups]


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
