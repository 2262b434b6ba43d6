"""Sampling and grading responses: the `rollouts` table."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import pandas as pd

from .engine.draws import response_key
from .engine.loop import Response, decode
from .engine.policy import Policy
from .engine.stopping import StopRule
from .grading.grader import grader_for
from .models.pair import ModelPair
from .models.spec import Role
from .storage.tables import make_table
from .task import EncodedProblem, Task


def sample(pair: ModelPair, task: Task, policy: Role = "rl") -> pd.DataFrame:
    """Sample and grade one model's responses. Returns the `rollouts` table."""
    return roll_out(pair, task, [Policy(policy)])


def roll_out(pair: ModelPair, task: Task, policies: Sequence[Policy]) -> pd.DataFrame:
    grader_for(task.grading).check()
    delivered: list[pd.DataFrame] = []
    generate(pair, task, [Order(task.encode(pair), policies, delivered.append)])
    return grade_responses(task, delivered[0])


class Order(NamedTuple):
    """Some problems to be answered by some policies, and where their responses go."""

    problems: Sequence[EncodedProblem]
    policies: Sequence[Policy]
    deliver: Callable[[pd.DataFrame], None]

    def requests(self, samples: int) -> Iterator[tuple[EncodedProblem, int, Policy]]:
        return product(self.problems, range(samples), self.policies)


def generate(
    pair: ModelPair,
    task: Task,
    orders: Sequence[Order],
    advance: Callable[[int], None] = lambda count: None,
) -> None:
    """Sample on shared draws. An order is delivered, ungraded, once its last response ends.

    All orders go through one loop, so the batch stays full while one waits for a long response.
    """
    sampling = task.sampling
    stop_rule = StopRule(pair.tokenizer, pair.end_tokens, task.prompt.stop)
    responses = {
        number: [
            Response(
                prompt_ids=problem.prompt_ids,
                policy=policy,
                key=response_key(sampling.seed, problem.draw_key, index),
                limit=min(sampling.max_new_tokens, pair.context_length - len(problem.prompt_ids)),
            )
            for problem, index, policy in order.requests(sampling.samples)
        ]
        for number, order in enumerate(orders)
    }
    order_of = {response: number for number, own in responses.items() for response in own}
    unfinished = Counter(order_of.values())

    def on_finish(response: Response) -> None:
        advance(1)
        unfinished[number := order_of.pop(response)] -= 1
        if not unfinished[number]:
            requests = orders[number].requests(sampling.samples)
            orders[number].deliver(_as_table(requests, responses.pop(number), stop_rule))

    if order_of:
        decode(pair, deque(order_of), sampling, stop_rule, on_finish)


def _as_table(
    requests: Iterator[tuple[EncodedProblem, int, Policy]],
    responses: list[Response],
    stop_rule: StopRule,
) -> pd.DataFrame:
    rows = [
        {
            "rollout_id": f"{policy.name}/{problem.problem_id}/{index}",
            "problem_id": problem.problem_id,
            "sample_index": index,
            "policy": policy.name,
            "prompt_ids": problem.prompt_ids,
            "token_ids": response.token_ids,
            "text": stop_rule.text(response.token_ids),
            "finish": response.finish,
            "switch_positions": response.switch_positions,
            "changed_tokens": response.changed_tokens,
        }
        for (problem, index, policy), response in zip(requests, responses, strict=True)
    ]
    return make_table("responses", rows)


def grade_responses(task: Task, responses: pd.DataFrame) -> pd.DataFrame:
    grader, problems = grader_for(task.grading), {p.id: p for p in task.problems}
    rows = []
    for row in responses.to_dict("records"):
        problem = problems[row["problem_id"]]
        verdict = grader.grade(
            row["text"], problem.answer, problem.question, truncated=row["finish"] == "length"
        )
        rows.append(row | verdict._asdict())
    return make_table("rollouts", rows)
