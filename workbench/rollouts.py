"""Sampling and grading responses: the `rollouts` table."""

from collections.abc import Callable, Sequence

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
    return grade_responses(task, generate(pair, task, task.encode(pair), policies))


def generate(
    pair: ModelPair,
    task: Task,
    problems: Sequence[EncodedProblem],
    policies: Sequence[Policy],
    advance: Callable[[int], None] = lambda count: None,
) -> pd.DataFrame:
    """Every policy's responses to some of a task's problems, on shared draws, ungraded."""
    sampling = task.sampling
    stop_rule = StopRule(pair.tokenizer, pair.end_tokens, task.prompt.stop)
    requests = [
        (problem, index, policy)
        for problem in problems
        for index in range(sampling.samples)
        for policy in policies
    ]
    responses = [
        Response(
            prompt_ids=problem.prompt_ids,
            policy=policy,
            key=response_key(sampling.seed, problem.draw_key, index),
            limit=min(sampling.max_new_tokens, pair.context_length - len(problem.prompt_ids)),
        )
        for problem, index, policy in requests
    ]
    decode(pair, responses, sampling, stop_rule, advance)
    return make_table(
        "responses",
        [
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
        ],
    )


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
