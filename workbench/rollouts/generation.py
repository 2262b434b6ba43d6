"""Sampling and grading responses: the `rollouts` table."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..core.errors import InputError
from ..data.task import EncodedProblem, Task
from ..engine import sequence
from ..engine.draw_log import DrawLog
from ..engine.policy import SERVER_MARK, Draw, Policy
from ..engine.rng import response_key
from ..engine.stopping import StopRule
from ..grading.grader import grader_for
from ..pair.model_pair import ModelPair
from ..storage.tables import make_table
from .decoding import Group, write
from .verdicts import grade_responses, require_verdicts

Earlier = Mapping[Policy, pd.DataFrame]
"""Responses that are already written on the same draws, which new ones have to agree with."""
_NONE: Earlier = MappingProxyType({})


def roll_out(
    pair: ModelPair, task: Task, policies: Sequence[Policy], earlier: Earlier = _NONE
) -> pd.DataFrame:
    grader_for(task.grading).check()
    problems, delivered = task.encode(pair), dict[Policy, pd.DataFrame]()
    requests = [
        GenerationRequest(problems, policy, partial(delivered.__setitem__, policy), earlier)
        for policy in policies
    ]
    generate(pair, task, requests)
    responses = pd.concat([delivered[policy] for policy in policies])
    return require_verdicts(grade_responses(pair, task, responses))


class GenerationRequest(NamedTuple):
    """Some problems to be answered by one policy, and where its responses go."""

    problems: Sequence[EncodedProblem]
    policy: Policy
    deliver: Callable[[pd.DataFrame], None]
    earlier: Earlier = _NONE


def generate(
    pair: ModelPair,
    task: Task,
    requests: Sequence[GenerationRequest],
    advance: Callable[[int], None] = lambda count: None,
) -> None:
    """Sample on shared draws. A request is delivered, ungraded, once its last response ends."""
    task.require_no_tools("Sampling")
    stop_rule = StopRule(pair.tokenizer, pair.end_tokens, task.prompt.stop)
    write(pair, _groups(pair, task, requests, stop_rule), task.sampling, stop_rule, advance)


def needs_draw_logs(pair: ModelPair, policies: Iterable[Policy]) -> bool:
    """Whether rounding could part these policies' responses before any of them switches."""
    return pair.precision != "float32" and not all(policy.is_plain for policy in policies)


def _groups(
    pair: ModelPair, task: Task, requests: Sequence[GenerationRequest], stop_rule: StopRule
) -> Iterator[Group]:
    sampling, logs = task.sampling, dict[tuple[str, int], DrawLog]()
    policies = {p for request in requests for p in (request.policy, *request.earlier)}
    is_logged = needs_draw_logs(pair, policies)
    for request in requests:
        places = list(product(request.problems, range(sampling.samples)))
        if is_logged and (request.problems[0].problem_id, 0) not in logs:
            logs |= {(problem.problem_id, index): DrawLog() for problem, index in places}
            _add_earlier(logs, request.earlier)
        sequences = [
            sequence.Sequence(
                prompt_ids=problem.prompt_ids,
                policy=request.policy,
                key=response_key(sampling.seed, problem.draw_key, index),
                limit=task.room(pair, problem),
                log=logs.get((problem.problem_id, index)),
            )
            for problem, index in places
        ]
        yield sequences, partial(_deliver, request, places, stop_rule)


def _add_earlier(logs: Mapping[tuple[str, int], DrawLog], earlier: Earlier) -> None:
    for policy, responses in earlier.items():
        # A blend, or a draw on a stream of its own, is not what either model drew there.
        other = next((role for role in policy.roles if Draw(role) == policy.offer), None)
        for row in responses.to_dict("records"):
            switches = dict.fromkeys(map(int, row["switch_positions"]), other)
            logs[row["problem_id"], row["sample_index"]].add(
                policy.primary, row["token_ids"], switches
            )


def _deliver(
    request: GenerationRequest,
    places: list[tuple[EncodedProblem, int]],
    stop_rule: StopRule,
    sequences: list[sequence.Sequence],
) -> None:
    rows = [
        response_row(request.policy, problem, index, response, stop_rule)
        for (problem, index), response in zip(places, sequences, strict=True)
    ]
    request.deliver(make_table("responses", rows))


def response_row(
    policy: Policy,
    problem: EncodedProblem,
    index: int,
    response: sequence.Sequence,
    stop_rule: StopRule,
) -> dict[str, Any]:
    return {
        "rollout_id": f"{SERVER_MARK * policy.on_server}{policy.name}/{problem.problem_id}/{index}",
        "problem_id": problem.problem_id,
        "sample_index": index,
        "policy": policy.name,
        "prompt_ids": problem.prompt_ids,
        "token_ids": response.token_ids,
        "text": stop_rule.text(response.token_ids),
        "finish": response.finish,
        "switch_positions": response.switch_positions,
        "changed_tokens": response.changed_tokens,
        "primary_draws": response.replaced,
    }


def require_scorable(pair: ModelPair, rollouts: pd.DataFrame) -> None:
    """Raise unless the pair can read these rollouts, which may be the user's own."""
    if missing := {"rollout_id", "prompt_ids", "token_ids"} - set(rollouts.columns):
        raise InputError(f"The rollouts have no column '{min(missing)}'. Add it.")
    if rollouts.empty or not rollouts.rollout_id.is_unique:
        raise InputError("The rollouts are empty or share a rollout_id. Give each one its own.")
    for rollout in rollouts.to_dict("records"):
        name, prompt, response = (rollout[key] for key in ("rollout_id", "prompt_ids", "token_ids"))
        if not len(prompt) or not len(response):
            raise InputError(f"Rollout {name} has an empty prompt or response. Leave it out.")
        context = np.asarray(rollout.get("context_positions", 0))
        if context.ndim and not {*context.tolist()} < {*range(len(response))}:
            raise InputError(
                f"The `context_positions` of rollout {name} must be some, and not all, of its "
                f"positions 0 to {len(response) - 1}. Mend them, or leave it out."
            )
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
