"""Sampling and grading responses: the `rollouts` table."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .engine.draws import response_key
from .engine.loop import Response, decode
from .engine.policy import Policy
from .engine.stopping import StopRule
from .errors import InputError
from .grading.grader import grader_for
from .models.pair import ModelPair
from .models.spec import Role
from .storage.tables import make_table
from .task import EncodedProblem, Task


def sample(
    pair: ModelPair, task: Task, policy: Role = "rl", *, prefix: Sequence[int] = ()
) -> pd.DataFrame:
    """Sample and grade one model's responses. Returns the `rollouts` table.

    Every response starts with the token ids in `prefix`.
    """
    if len(prefix):
        from .continuations import go_on_from

        return go_on_from(pair, task, Policy(policy), prefix)
    return roll_out(pair, task, [Policy(policy)])


def roll_out(pair: ModelPair, task: Task, policies: Sequence[Policy]) -> pd.DataFrame:
    grader_for(task.grading).check()
    problems, delivered = task.encode(pair), dict[Policy, pd.DataFrame]()
    generate(pair, task, [Order(problems, p, partial(delivered.__setitem__, p)) for p in policies])
    responses = pd.concat([delivered[policy] for policy in policies])
    return require_verdicts(grade_responses(pair, task, responses))


class Order(NamedTuple):
    """Some problems to be answered by one policy, and where its responses go."""

    problems: Sequence[EncodedProblem]
    policy: Policy
    deliver: Callable[[pd.DataFrame], None]


def generate(
    pair: ModelPair,
    task: Task,
    orders: Sequence[Order],
    advance: Callable[[int], None] = lambda count: None,
) -> None:
    """Sample on shared draws. An order is delivered, ungraded, once its last response ends.

    All orders go through one loop, so that policies share work, and the batch stays full while one
    order waits for a long response.
    """
    sampling = task.sampling
    stop_rule = StopRule(pair.tokenizer, pair.end_tokens, task.prompt.stop)
    responses = {
        number: [
            Response(
                prompt_ids=problem.prompt_ids,
                policy=order.policy,
                key=response_key(sampling.seed, problem.draw_key, index),
                limit=task.room(pair, problem),
            )
            for problem, index in product(order.problems, range(sampling.samples))
        ]
        for number, order in enumerate(orders)
    }
    order_of = {response: number for number, own in responses.items() for response in own}
    unfinished = Counter(order_of.values())

    def on_finish(response: Response) -> None:
        advance(1)
        unfinished[number := order_of.pop(response)] -= 1
        if not unfinished[number]:
            order = orders[number]
            order.deliver(_as_table(order, sampling.samples, responses.pop(number), stop_rule))

    decode(pair, order_of, sampling, stop_rule, on_finish)


def _as_table(
    order: Order, samples: int, responses: list[Response], stop_rule: StopRule
) -> pd.DataFrame:
    requests = zip(product(order.problems, range(samples)), responses, strict=True)
    rows = [response_row(order.policy, *request, own, stop_rule) for request, own in requests]
    return make_table("responses", rows)


def response_row(
    policy: Policy, problem: EncodedProblem, index: int, response: Response, stop_rule: StopRule
) -> dict[str, Any]:
    return {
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


def grade_responses(
    pair: ModelPair, task: Task, responses: pd.DataFrame, table: str = "rollouts"
) -> pd.DataFrame:
    grader, problems = grader_for(task.grading), {p.id: p for p in task.problems}
    rows = []
    for row in responses.to_dict("records"):
        problem, text, truncated = (
            problems[row["problem_id"]],
            row["text"],
            row["finish"] == "length",
        )
        # Some chat templates open the thinking themselves, so a response cut off in it has no tag.
        prompt_end = pair.tokenizer.decode(row["prompt_ids"][-12:]).rstrip()
        if truncated and not task.grading.reward and prompt_end.endswith("<think>"):
            text = f"<think>{text}"
        verdict = grader.grade(text, problem.answer, problem.question, truncated)
        rows.append(row | verdict._asdict())
    return make_table(table, rows)


def require_scorable(pair: ModelPair, rollouts: pd.DataFrame) -> None:
    """Raise unless the pair can read these rollouts, which may be the user's own."""
    if missing := {"rollout_id", "prompt_ids", "token_ids"} - set(rollouts.columns):
        raise InputError(f"The rollouts have no column '{min(missing)}'. Add it.")
    if rollouts.empty or not rollouts.rollout_id.is_unique:
        raise InputError("The rollouts are empty or share a rollout_id. Give each one its own.")
    for name, prompt, response in zip(
        rollouts.rollout_id, rollouts.prompt_ids, rollouts.token_ids, strict=True
    ):
        if not len(prompt) or not len(response):
            raise InputError(f"Rollout {name} has an empty prompt or response. Leave it out.")
        ids = np.concatenate([prompt, response])
        if len(ids) > pair.context_length:
            raise InputError(
                f"Rollout {name} has {len(ids):,} tokens, and the models' context holds "
                f"{pair.context_length:,}. Shorten it."
            )
        if ids.min() < 0 or ids.max() >= pair.vocab_size:
            raise InputError(
                f"Rollout {name} has ids outside the {pair.vocab_size:,} of the vocabulary. "
                "Tokenise it with `pair.tokenizer`."
            )


def require_verdicts(rollouts: pd.DataFrame) -> pd.DataFrame:
    if rollouts.grade_error.notna().all():
        raise InputError(
            f"The grader failed on every response ({rollouts.grade_error.iloc[0]}). A reward "
            "function must return a number in time: mend it, or raise `grading.timeout`."
        )
    return rollouts
