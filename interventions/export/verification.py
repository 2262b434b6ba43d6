"""Does a gated token change the outcome? Force it and its rival, and let the base go on."""

from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import stdtrit

from ...workbench.core import progress
from ...workbench.core.errors import InputError, counted
from ...workbench.data.task import EncodedProblem, Task
from ...workbench.engine.gate import Gate
from ...workbench.engine.tree import shared_length
from ...workbench.pair.model_pair import ModelPair
from ...workbench.rollouts.continuations import finish
from ...workbench.rollouts.starts import Start, problems_of
from ...workbench.stats.authorship import require_no_tools
from ...workbench.stats.intervals import UNDEFINED, Estimate, share_difference, wilson
from ...workbench.stats.scores import measures_reward, outcomes
from ...workbench.storage.tables import make_table
from ...workbench.workspace import Workspace
from .findings import VERIFYING
from .gating import NothingToKeep, gated
from .rows import CorrectionRow, by_problem, is_better
from .tables import DECISION_EVIDENCE

_CONTINUATIONS_PER_SHARD = 512


class _Fork(NamedTuple):
    """One token to try against its rival. The fields, in this order, name its shard."""

    problem: EncodedProblem
    prefix: tuple[int, ...]
    token: int
    rival: int
    holders: list[tuple[str, bool | None]]
    """The rollouts that have this token here, and whether each is right, or better."""


def gather_evidence(
    workspace: Workspace, corrections: pd.DataFrame, gate: Gate, decisions: int, samples: int
) -> pd.DataFrame:
    """The `decision_evidence` table: `samples` continuations a side, at this many decisions."""
    pair, task = workspace.pair, workspace.task
    require_no_tools(corrections, VERIFYING)
    if not task.sampling.temperature:
        raise InputError("Verifying compares chances, so it needs a temperature above 0.")
    rows, _ = gated(corrections, gate, rules=workspace._rules)
    by_reward = measures_reward(corrections)
    if by_reward != (task.grading.outcome == "reward"):
        raise InputError(
            f"The task has `grading.outcome: {task.grading.outcome}`, and these corrections were "
            "selected by the other outcome. Pass the task that they were sampled from."
        )
    forks = _most_promising(rows, problems_of(pair, task, corrections), decisions)
    if not forks:
        raise NothingToKeep("The gate fires in no better or worse rollout. Widen it.")
    size = max(1, _CONTINUATIONS_PER_SHARD // (2 * samples))
    shared_inputs = [pair.fingerprint("base"), task.fingerprint(pair), samples]
    servers = workspace.rollout_cache.servers
    shared_inputs += ["reward"] * by_reward + servers.use("base")

    def try_forks(chunk: list[_Fork]) -> pd.DataFrame:
        with servers.checked("base"):
            return _try_forks(pair, task, chunk, samples)

    shards = []
    with progress.task(f"Forking at {counted(len(forks), 'decision')}", len(forks)) as advance:
        for start in range(0, len(forks), size):
            chunk = forks[start : start + size]
            compute = partial(try_forks, chunk)
            shards.append(workspace.cached(DECISION_EVIDENCE, [shared_inputs, chunk], compute))
            advance(len(chunk))
    return pd.concat(shards, ignore_index=True)


def _most_promising(
    rows: list[CorrectionRow], problems: list[EncodedProblem], count: int
) -> list[_Fork]:
    """First where a better and a worse rollout part, and then by entropy."""
    siblings, ranked = by_problem(rows), []
    for number, row in enumerate(rows):
        if (better := is_better(row)) is None:  # It is neither raised nor lowered.
            continue
        partings = {
            shared_length(row["token_ids"], sibling["token_ids"])
            for sibling in siblings[row["problem_id"]]
            if is_better(sibling) == (not better)
        }
        for position in row["decisions"]:
            ranked.append((position not in partings, -row["entropies"][position], number, position))

    forks: dict[tuple[str, tuple[int, ...], int], _Fork] = {}
    for *_, number, position in sorted(ranked):
        row = rows[number]
        fork = _fork_at(row, position, problems[number], siblings[row["problem_id"]])
        forks[row["problem_id"], fork.prefix, fork.token] = fork
        if len(forks) == count:
            break
    return list(forks.values())


def _fork_at(
    row: CorrectionRow, position: int, problem: EncodedProblem, siblings: list[CorrectionRow]
) -> _Fork:
    """The rival is RL's top token if that is another, and otherwise the base's best other."""
    text = tuple(map(int, row["token_ids"][: position + 1]))
    prefix, token = text[:-1], text[-1]
    rl_differs = row["top_rl"] is not None and row["top_rl"][position] != token
    rival = row["top_rl" if rl_differs else "rivals"][position]
    holders = [
        (sibling["rollout_id"], is_better(sibling))
        for sibling in siblings
        if shared_length(sibling["token_ids"], text) == len(text)
        and position in sibling["decisions"]
        and is_better(sibling) is not None
    ]
    return _Fork(problem, prefix, token, int(rival), holders)


def _try_forks(pair: ModelPair, task: Task, forks: list[_Fork], samples: int) -> pd.DataFrame:
    starts = [
        Start(
            fork.problem, [*fork.prefix, token], pair.alone("base"), index, ("verify", fork.prefix)
        )
        for fork in forks
        for token, index in product((fork.token, fork.rival), range(samples))
    ]
    sides = outcomes(finish(pair, task, starts)).to_numpy().reshape(len(forks), 2, samples)
    rows = []
    for fork, both_sides in zip(forks, sides, strict=True):
        after_token, after_rival = (side[~np.isnan(side)] for side in both_sides)
        change = mean_difference(after_token, after_rival)
        evidence = {
            "problem_id": fork.problem.problem_id,
            "position": len(fork.prefix),
            "token_id": fork.token,
            "rival_id": fork.rival,
            "chance": after_token.mean() if len(after_token) else np.nan,
            "chance_rival": after_rival.mean() if len(after_rival) else np.nan,
            **change.columns("change", ""),
            "n": min(len(after_token), len(after_rival)),
        }
        for rollout_id, better in fork.holders:
            confirmed = change.low > 0 if better else change.high < 0
            rows.append(evidence | {"rollout_id": rollout_id, "confirmed": bool(confirmed)})
    return make_table(DECISION_EVIDENCE, rows)


def mean_difference(
    after: Float[np.ndarray, " after"], before: Float[np.ndarray, " before"]
) -> Estimate:
    """Of two sets of independent outcomes, by Welch's interval.

    Outcomes of only two values often show no variance by chance, so they get Newcombe's.
    """
    values = np.unique(np.concatenate([after, before]))
    if not len(after) or not len(before):
        return UNDEFINED
    if len(values) <= 2:
        low, high = (0, 1) if np.isin(values, (0, 1)).all() else (values[0], values[-1])
        shares = [wilson(int((side == high).sum()), len(side)) for side in (after, before)]
        return Estimate(*((high - low) * end for end in share_difference(*shares)))
    change, sizes = after.mean() - before.mean(), np.array([len(after), len(before)])
    if sizes.min() < 2:
        return Estimate(change, np.nan, np.nan)
    squared_errors = np.array([after.var(ddof=1), before.var(ddof=1)]) / sizes
    freedom = squared_errors.sum() ** 2 / (squared_errors**2 / (sizes - 1)).sum()
    half = stdtrit(freedom, 0.975) * squared_errors.sum() ** 0.5
    return Estimate(change, change - half, change + half)
