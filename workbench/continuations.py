"""Finishing responses that are partly written, and searches that need many rounds of that."""

from collections.abc import Callable, Generator, Sequence
from itertools import islice
from numbers import Integral
from typing import Any, NamedTuple, TypeVar

import pandas as pd

from .engine.draws import response_key
from .engine.loop import Response, decode
from .engine.policy import Policy
from .engine.stopping import StopRule
from .errors import InputError
from .grading.grader import grader_for
from .models.pair import ModelPair
from .rollouts import grade_responses, response_row
from .storage.tables import make_table
from .task import EncodedProblem, Task
from .values import digest

Question = TypeVar("Question")
Answer = TypeVar("Answer")
Found = TypeVar("Found")


class Start(NamedTuple):
    """One response to finish."""

    problem: EncodedProblem
    prefix: Sequence[int]
    policy: Policy
    sample_index: int = 0
    fork: Any = None
    """Names draws of its own. Without one, the draws are those of that sample of the problem."""
    switch_at: frozenset[int] = frozenset()

    def response(self, seed: int, limit: int) -> Response:
        own = self.problem.draw_key
        draws = own if self.fork is None else digest(own, self.fork)
        return Response(
            self.problem.prompt_ids,
            self.policy,
            response_key(seed, draws, self.sample_index),
            limit,
            [int(token) for token in self.prefix],
            self.switch_at,
        )


def finish(pair: ModelPair, task: Task, starts: Sequence[Start]) -> pd.DataFrame:
    """A graded row for each start, in order. `token_ids` and `text` include the prefix.

    The columns are those of `rollouts`, and `replaced`: the primary model's token at each switch.
    """
    grader_for(task.grading).check()
    sampling, stop_rule = task.sampling, StopRule(pair.tokenizer, pair.end_tokens, task.prompt.stop)
    responses = [s.response(sampling.seed, task.room(pair, s.problem)) for s in starts]
    for response in responses:
        if response.token_ids:
            response.finish = response.ending(stop_rule)
    decode(pair, [r for r in responses if not r.finish], sampling, stop_rule, lambda response: None)
    rows = [
        response_row(start.policy, start.problem, start.sample_index, response, stop_rule)
        for start, response in zip(starts, responses, strict=True)
    ]
    graded = grade_responses(pair, task, make_table("responses", rows))
    return graded.assign(replaced=pd.Series([response.replaced for response in responses]))


def go_on_from(pair: ModelPair, task: Task, policy: Policy, prefix: Sequence[int]) -> pd.DataFrame:
    """The `rollouts` table of responses that all start with a prefix."""
    if not all(isinstance(own, Integral) and 0 <= own < pair.vocab_size for own in prefix):
        raise InputError("`prefix` is a list of token ids. Make it with `pair.tokenizer.encode`.")
    problems, samples = task.encode(pair), range(task.sampling.samples)
    if len(prefix) > (room := min(task.room(pair, problem) for problem in problems)):
        raise InputError(
            f"The prefix has {len(prefix):,} tokens, and a response may have {room:,}. Shorten "
            "it, or raise `max_new_tokens`."
        )
    starts = [Start(problem, prefix, policy, n) for problem in problems for n in samples]
    return finish(pair, task, starts).drop(columns="replaced")


def problems_of(pair: ModelPair, task: Task, rows: pd.DataFrame) -> list[EncodedProblem]:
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


def in_rounds(
    searches: Sequence[Generator[list[Question], list[Answer], Found]],
    answer: Callable[[list[tuple[int, Question]]], list[Answer]],
) -> list[Found]:
    """Run searches side by side, so that each round of all their questions is one batch.

    A search yields questions, and is sent their answers. `answer` gets (search's number, question).
    """
    found: dict[int, Found] = {}
    replies: dict[int, Any] = dict.fromkeys(range(len(searches)))
    while replies:
        asked = {}
        for number, reply in replies.items():
            try:
                asked[number] = searches[number].send(reply)
            except StopIteration as end:
                found[number] = end.value
        batch = [(number, question) for number, own in asked.items() for question in own]
        answers = iter(answer(batch) if batch else ())
        replies = {number: list(islice(answers, len(own))) for number, own in asked.items()}
    return [found[number] for number in range(len(searches))]
