"""The decode loop, for one model or two.

Responses with the same tokens so far share one context, whatever their policy, and part when
they pick different tokens. So a prompt, the common start of its samples, and a budget's run up
to its last switch are each computed once. Finished responses make room for waiting ones.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

import torch

from .. import progress
from ..models import placement
from ..models.devices import free_bytes, is_out_of_memory, release_memory, saturating_batch
from ..models.model import Model
from ..models.pair import ModelPair
from ..task import Sampling
from .decoder import Context, decoder_for
from .policy import Policy
from .session import running
from .step import Step
from .stopping import StopRule


@dataclass(eq=False)
class Response:
    """A request, and what has been written for it so far."""

    prompt_ids: tuple[int, ...]
    policy: Policy
    key: int
    limit: int
    token_ids: list[int] = field(default_factory=list)
    """It may start with some, which the models then go on from."""
    switch_at: frozenset[int] = frozenset()
    """For a scripted policy."""
    switch_positions: list[int] = field(default_factory=list)
    replaced: list[int] = field(default_factory=list)
    """What the primary model drew at each switch."""
    finish: Literal["stop", "length"] | None = None
    context: Context = field(init=False)

    @property
    def changed_tokens(self) -> int:
        switches = zip(self.switch_positions, self.replaced, strict=True)
        return sum(self.token_ids[position] != own for position, own in switches)

    def ending(self, stop_rule: StopRule) -> Literal["stop", "length"] | None:
        if stop_rule.stops(self.token_ids):
            return "stop"
        return "length" if len(self.token_ids) >= self.limit else None

    def rewind(self, policy: Policy, length: int) -> None:
        """Draws have no state, so it will write the same tokens again."""
        switches = sum(position < length for position in self.switch_positions)
        del self.token_ids[length:], self.switch_positions[switches:], self.replaced[switches:]
        self.policy = policy

    def drop_spent_policy(self) -> None:
        """Go on with the primary model alone, once no further switch can come."""
        if self.policy.scripted and len(self.token_ids) > max(self.switch_at, default=-1):
            self.policy = Policy(self.policy.primary)
        self.policy = self.policy.after(len(self.switch_positions))


def decode(
    pair: ModelPair,
    responses: Collection[Response],
    sampling: Sampling,
    stop_rule: StopRule,
    on_finish: Callable[[Response], None],
) -> None:
    """Write every response to its end."""
    if not responses:
        return
    # Responses on the same draws queue side by side.
    turn = {key: n for n, key in enumerate(dict.fromkeys(response.key for response in responses))}
    waiting = deque(sorted(responses, key=lambda response: turn[response.key]))
    for response in waiting:
        response.drop_spent_policy()
    roles = sorted({role for response in waiting for role in response.policy.roles})
    if pair.spec.one_at_a_time and len(roles) > 1 and all(r.policy.is_plain for r in waiting):
        for role in sorted(roles, key=pair.is_loaded, reverse=True):
            decode(
                pair,
                [r for r in waiting if r.policy.primary == role],
                sampling,
                stop_rule,
                on_finish,
            )
        return
    models = {role: pair.model(role) for role in roles}
    longest = max(len(response.prompt_ids) + response.limit for response in waiting)
    with running(*models.values(), many_steps=True):
        batch_size = sampling.batch_size or _batch_that_fits(models, waiting, longest)
        while waiting:
            batch_size = min(batch_size, len(waiting))
            _write(models, waiting, batch_size, longest, sampling, stop_rule, on_finish)
            if waiting:
                release_memory()
                batch_size //= 2
                progress.note(f"  Out of memory. Going on with a batch of {batch_size:,}.")


def _write(
    models: dict[str, Model],
    waiting: deque[Response],
    batch_size: int,
    longest: int,
    sampling: Sampling,
    stop_rule: StopRule,
    on_finish: Callable[[Response], None],
) -> None:
    """Empty the queue, unless memory runs out: then those in flight go back to it, as they came."""
    decoders = {role: decoder_for(model, batch_size, longest) for role, model in models.items()}
    live: dict[Response, tuple[Policy, int]] = {}
    while waiting or live:
        # Prompts cost a pass of their own, so wait until several can share one.
        if len(live) <= batch_size * 3 // 4:
            admitted = _admit(waiting, batch_size - len(live))
            live |= {own: (own.policy, len(own.token_ids)) for own in admitted}
        try:
            choices = _choose(Step(models, decoders, [*live], sampling), [*live], models)
        except (RuntimeError, MemoryError) as error:
            if batch_size == 1 or not is_out_of_memory(error):
                raise
            for response, start in reversed(live.items()):
                response.rewind(*start)
                waiting.appendleft(response)
            return
        extend = cache(Context.then)
        for response, (token, switched, own) in zip([*live], choices, strict=True):
            response.context = extend(response.context, token)
            _record(response, token, switched, own, stop_rule)
            if response.finish:
                del live[response]
                on_finish(response)


def _admit(waiting: deque[Response], room: int) -> list[Response]:
    admitted = [waiting.popleft() for _ in range(min(room, len(waiting)))]
    # Responses share work only if they start together, so keep those on the same draws together.
    while waiting and admitted and admitted[0].key != admitted[-1].key == waiting[0].key:
        waiting.appendleft(admitted.pop())
    start = cache(lambda ids: Context(ids, len(ids)))
    for response in admitted:
        response.context = start((*response.prompt_ids, *response.token_ids))
    return admitted


def _choose(step: Step, live: list[Response], models: dict[str, Model]) -> list[list[int]]:
    """Each response's token, whether it was switched, and the primary model's own."""
    home = next(iter(models.values()))
    members = defaultdict(list)
    for index, response in enumerate(live):
        members[response.policy].append(index)
    broken = step.broken()
    table = torch.empty(len(live), 3, dtype=torch.long, device=home.device)
    for policy, indices in members.items():
        rows = home.ids(indices)
        table[rows] = torch.stack(policy.choose(step, rows), 1)
    # The step's one wait for the device.
    results = torch.column_stack([table, *broken.values()]).tolist()
    for response, result in zip(live, results, strict=True):
        for role, is_broken in zip(broken, result[3:], strict=True):
            if is_broken and role in response.policy.roles:
                raise models[role].not_finite(f"at response position {len(response.token_ids)}")
    return [result[:3] for result in results]


def _record(response: Response, token: int, switched: int, own: int, stop_rule: StopRule) -> None:
    if switched:
        response.switch_positions.append(len(response.token_ids))
        response.replaced.append(own)
    response.token_ids.append(token)
    response.drop_spent_policy()
    response.finish = response.ending(stop_rule)


def _batch_that_fits(
    models: dict[str, Model], responses: Collection[Response], longest: int
) -> int:
    """How many responses fit even if none shares a context and all run to their limit."""
    sizes = {
        role: placement.response_bytes(own.cache_bytes_per_token, own.vocab_size, longest)
        for role, own in models.items()
    }
    places = {role: own.shares for role, own in models.items()}
    each = placement.by_device(sizes, places, in_turn=False)
    fits = placement.responses_that_fit(each, lambda name: free_bytes(torch.device(name)))
    # Policies on the same draws mostly share a context, so it takes more of them to fill a step.
    policies = len(responses) // len({response.key for response in responses})
    wanted = min(
        len(responses), policies * max(saturating_batch(torch.device(name)) for name in each)
    )
    if fits < wanted // policies:
        progress.note(
            f"  Free memory holds {max(1, fits)} responses of {longest:,} tokens at a time. "
            "A lower sampling.max_new_tokens allows more."
        )
    return max(1, min(fits, wanted))
