"""Handing a pair's sequences to the decode loop, or to their models' servers."""

from collections import Counter
from collections.abc import Callable, Iterable

from ..engine.loop import decode
from ..engine.sequence import Sequence
from ..engine.settings import Sampling
from ..engine.stopping import StopRule
from ..pair.model_pair import ModelPair

Group = tuple[list[Sequence], Callable[[list[Sequence]], None]]
"""Some sequences, and what receives them once the last has ended."""


def write(
    pair: ModelPair,
    groups: Iterable[Group],
    sampling: Sampling,
    stop_rule: StopRule,
    advance: Callable[[int], None] = lambda count: None,
) -> None:
    """All go through one loop, so that they share work, and none waits for another group's end."""
    pending = dict(enumerate(groups))
    group_of = {s: n for n, (sequences, _) in pending.items() for s in sequences if not s.finish}
    unfinished = Counter(group_of.values())

    def deliver(number: int) -> None:
        sequences, receive = pending.pop(number)
        receive(sequences)

    def on_finish(sequence: Sequence) -> None:
        advance(1)
        unfinished[number := group_of.pop(sequence)] -= 1
        if not unfinished[number]:
            deliver(number)

    for number in [number for number in pending if not unfinished[number]]:
        deliver(number)
    local = [sequence for sequence in group_of if not sequence.policy.on_server]
    if not (served := [sequence for sequence in group_of if sequence.policy.on_server]):
        _decode(pair, local, sampling, stop_rule, on_finish)
        return
    from ..servers.writing import writing_on_servers  # Its client takes a second to import.

    with writing_on_servers(pair, served, sampling, stop_rule, on_finish) as servers:

        def on_local_finish(sequence: Sequence) -> None:
            on_finish(sequence)
            servers.collect(wait=False)

        _decode(pair, local, sampling, stop_rule, on_local_finish)


def _decode(
    pair: ModelPair,
    sequences: list[Sequence],
    sampling: Sampling,
    stop_rule: StopRule,
    on_finish: Callable[[Sequence], None],
) -> None:
    roles = sorted({role for sequence in sequences for role in sequence.policy.roles})
    if pair.spec.one_at_a_time and all(sequence.policy.is_plain for sequence in sequences):
        for role in sorted(roles, key=pair.is_loaded, reverse=True):
            turn = [sequence for sequence in sequences if sequence.policy.primary == role]
            decode({role: pair.model(role)}, turn, sampling, stop_rule, on_finish)
    elif roles:
        decode(
            {role: pair.model(role) for role in roles}, sequences, sampling, stop_rule, on_finish
        )
