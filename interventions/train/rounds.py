"""`train.rounds`: sampling again from the corrected model, so that other problems become mixed.

1. Take the problems that have been sampled least often, but none that was always solved.
2. Share the round's responses out among them. The latest model writes them, on new draws.
3. Gate them by that model's own entropy, and train it further, lowering less than it raises.
"""

from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from torch import Tensor

from ...workbench.core import progress
from ...workbench.core.errors import counted
from ...workbench.core.values import digest
from ...workbench.data.problems import question_key
from ...workbench.data.task import Task
from ...workbench.engine.comparison import compare
from ...workbench.engine.measures import of_token
from ...workbench.engine.policy import Policy
from ...workbench.engine.scoring import per_rollout
from ...workbench.models.model import Model
from ...workbench.models.spec import ModelSpec
from ...workbench.storage.tables import make_table
from ...workbench.workspace import Workspace
from ..export.gating import NothingToKeep
from .data import (
    Scorer,
    TrainingSet,
    base_scores,
    first_rollouts,
    sampling_counts,
    timed,
    training_set_of,
)
from .filters import always_solved
from .history import History
from .options import TrainOptions
from .tables import ROUND_SCORES

_MOST_EXTRA_SAMPLES = 2
"""How many times its usual samples a problem may get, when others need none."""


def train_in_rounds(
    workspace: Workspace, task: Task, options: TrainOptions, history: History
) -> None:
    """`task` is the part of the workspace's task that is to be trained on."""
    times_sampled, solved, rounds = Counter[str](), set[str](), options.rounds or 1
    for number in range(1, rounds + 1):
        counts: dict[str, Any] = {"round": number, "solved_problems": len(solved)}
        if len(solved) == len(task.problems):
            counts |= {"method": options.method, "outcome": task.grading.outcome}
            nothing = ("sampled_problems", "sampled_rollouts", "problems", "rollouts")
            history.train_on(TrainingSet([], counts | dict.fromkeys(nothing, 0), []))
            break
        if options.samples_again:
            progress.note(f"  Round {number} of {options.rounds}")
        asked = round_task(task, options.setting("max_problems"), times_sampled, solved)
        rollouts, data, why_empty = _round_data(
            workspace, asked, options, history.latest_adapter, number
        )
        counts["sampled_rollouts"] = len(rollouts)
        history.train_on(data._replace(counts=data.counts | counts))
        times_sampled.update(problem.id for problem in asked.problems)
        solved |= always_solved(rollouts)
        if why_empty and len(times_sampled) == len(task.problems):
            break
    if why_empty and history.latest_adapter is None:
        raise why_empty


def round_task(
    task: Task, max_problems: int, times_sampled: Counter[str], solved: set[str]
) -> Task:
    """One round's problems and samples. It never has more responses than the first round's."""
    unsolved = [problem for problem in task.problems if problem.id not in solved]
    # By hash among equals, since files are often sorted by topic or by difficulty.
    unsolved.sort(key=lambda problem: (times_sampled[problem.id], question_key(problem.question)))
    taken = {problem.id for problem in unsolved[:max_problems]}
    usual = task.sampling.samples
    budget = usual * min(max_problems, len(task.problems))
    problems = [problem for problem in task.problems if problem.id in taken]
    samples = min(budget // len(problems), _MOST_EXTRA_SAMPLES * usual)
    return replace(task, problems=problems).sampled(samples=samples)


def _round_data(
    workspace: Workspace, task: Task, options: TrainOptions, adapter: Path | None, number: int
) -> tuple[pd.DataFrame, TrainingSet, NothingToKeep | None]:
    """A round's rollouts, and what is learnt from them, or why nothing is.

    There is no `adapter` until a round has learnt something.
    """
    if adapter is None:
        rollouts, cost = first_rollouts(workspace, task, options)
        scorer: Scorer = partial(base_scores, workspace, task, options)
        return rollouts, *_data_or_reason(rollouts, cost, scorer, workspace, options)

    name = f"round_{number - 1}"
    task = task.sampled(seed=int(digest(task.sampling.seed, number)[:8], 16))
    pair = workspace.pair.with_model(name, ModelSpec(path=str(adapter.resolve())))
    with_adapter = Workspace(pair, task, workspace.setting)
    sampler = with_adapter.sampler().on(task, f"round {number}")
    key = [task.fingerprint(pair), pair.fingerprint(name)]
    rollouts, cost = timed(with_adapter, "sampling", key, lambda: sampler[Policy(name)])
    scorer = partial(_adapter_scores, with_adapter, name)
    try:
        data, why_empty = _data_or_reason(
            rollouts, cost, scorer, workspace, options.for_later_rounds()
        )
    finally:
        pair.unload(name)
    if gate := data.counts.get("gate"):
        data.counts["gate"] = gate.replace("base entropy", "the trained model's entropy")
    return rollouts, data, why_empty


def _data_or_reason(
    rollouts: pd.DataFrame,
    cost: dict[Any, Any],
    scorer: Scorer,
    workspace: Workspace,
    options: TrainOptions,
) -> tuple[TrainingSet, NothingToKeep | None]:
    try:
        return training_set_of(rollouts, cost, scorer, workspace, options), None
    except NothingToKeep as reason:
        counts = sampling_counts(rollouts, options) | {"problems": 0, "rollouts": 0}
        return TrainingSet([], counts, [cost]), reason


def _adapter_scores(
    workspace: Workspace, name: str, selected: pd.DataFrame
) -> tuple[pd.DataFrame, dict[Any, Any]]:
    """The `Scorer` of a later round, whose model scores what it wrote itself."""
    pair = workspace.pair
    key = [pair.fingerprint(name), selected[["prompt_ids", "token_ids"]].to_dict("list")]

    def scored() -> pd.DataFrame:
        scores = workspace.cached(ROUND_SCORES, key, lambda: _scores(pair.model(name), selected))
        columns = {column: scores[column].to_numpy() for column in ("entropies", "surprisal")}
        return selected.assign(**columns, top_rl=None)

    return timed(workspace, "scoring", key, scored)


def _scores(model: Model, rollouts: pd.DataFrame) -> pd.DataFrame:
    def metrics(tokens: Tensor, logits: Tensor) -> dict[str, Tensor]:
        sides = compare({"base": logits})
        surprisal = of_token("surprisal", sides, "base", tokens)
        return {"entropies": sides.entropy("base"), "surprisal": surprisal}

    with progress.task(f"Scoring {counted(len(rollouts), 'rollout')}"):
        scores = per_rollout(model, rollouts, metrics)
    rows = [
        {"rollout_id": name} | row for name, row in zip(rollouts.rollout_id, scores, strict=True)
    ]
    return make_table(ROUND_SCORES, rows)
