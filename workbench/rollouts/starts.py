"""Where a response that is partly written goes on from."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from ..core.errors import InputError
from ..core.values import digest
from ..data.task import EncodedProblem, Task
from ..engine import sequence
from ..engine.draw_log import DrawLog
from ..engine.policy import Policy
from ..engine.rng import response_key

if TYPE_CHECKING:
    from ..pair.model_pair import ModelPair


class Start(NamedTuple):
    """One response to finish."""

    problem: EncodedProblem
    prefix: Sequence[int]
    policy: Policy
    sample_index: int = 0
    fork: Any = None
    """Names draws of its own. Without one, the draws are those of that sample of the problem."""
    switch_at: frozenset[int] = frozenset()
    log: DrawLog | None = None
    """What earlier responses on the same draws have drawn, from the end of the prefix on."""
    replaced: Mapping[int, int] | None = None
    """If the policy itself wrote the prefix: at each switch in it, the primary model's token."""

    def response(self, seed: int, limit: int) -> sequence.Sequence:
        problem_key = self.problem.draw_key
        draws = problem_key if self.fork is None else digest(problem_key, self.fork)
        response = sequence.Sequence(
            self.problem.prompt_ids,
            self.policy,
            response_key(seed, draws, self.sample_index),
            limit,
            np.asarray(self.prefix, np.int64).tolist(),
            self.switch_at,
            self.log,
            list(self.replaced or ()),
            list((self.replaced or {}).values()),
        )
        if self.replaced is not None:  # A model that is edited after the prompt is so here too.
            response.given = len(self.problem.prompt_ids)
        return response


def problems_of(pair: "ModelPair", task: Task, rows: pd.DataFrame) -> list[EncodedProblem]:
    """The task's problem for each rollout or decision. Raises if one came from another task."""
    problems = {problem.problem_id: problem for problem in task.encode(pair)}
    for row in rows.to_dict("records"):
        ids = row.get("prompt_ids")
        if ids is None:
            ids = row["context_ids"][: len(row["context_ids"]) - row["position"]]
        problem = problems.get(row["problem_id"])
        if problem is None or tuple(ids) != problem.prompt_ids:
            raise InputError(
                f"{row['rollout_id']} does not answer this task's prompt for problem "
                f"{row['problem_id']}. Pass the task that it was sampled from."
            )
    return [problems[problem_id] for problem_id in rows.problem_id]
