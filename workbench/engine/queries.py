"""Answering what policies ask of the models' logits: draws, and the measures that gates look at.

Each query is computed once for each distinct context of the sequences that ask it. The answers
stay on the device until all are there, and then come to the host together.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from ..models.devices import rows_at_once, send
from . import measures
from .clusters import NearestCluster
from .comparison import compare
from .draw_log import LOGGED_ROLES, UNDRAWN
from .graphs import Graphs
from .model_runner import ModelRunner
from .policy import Blend, Draw, DrawAmongTop, Measure, Policy, Query
from .rng import RESOLUTION, Stream, uniform
from .sampling import pick, top_ids
from .scheduler import Batch
from .settings import Sampling

Answers = dict[Query | str, Float[np.ndarray, " sequence"]]
"""By query, and by model its largest logit. An entry is arbitrary where no policy asked for it."""
Column = Int[Tensor, " sequence"]
Contexts = Int[Tensor, " context"]


class _SharedInputs(NamedTuple):
    """What a step's queries have in common. Each array has an entry for each sequence."""

    keys: np.ndarray
    contexts: Mapping[str, np.ndarray]
    random_numbers: Callable[[Stream], np.ndarray]
    logged: Mapping[Query, np.ndarray]


class Queries:
    def __init__(
        self,
        runners: Mapping[str, ModelRunner],
        policies: Iterable[Policy],
        sampling: Sampling,
        batch_size: int,
    ) -> None:
        self._runners, self._batch_size = runners, batch_size
        self._settings = sampling.temperature, sampling.top_p, sampling.top_k
        device = next(iter(runners.values())).model.device
        self._graphs = Graphs(device)
        self._logits = {role: runner.logits.to(device) for role, runner in runners.items()}
        names = dict.fromkeys([*runners, *(query for p in policies for query in p.queries)])
        self._centres = {
            query: send(torch.tensor(query.centres, dtype=torch.float32), device)
            for query in names
            if isinstance(query, NearestCluster)
        }
        self._states = {
            role: runners[role].keep_context_states(centres.shape[1]).to(device)
            for query, centres in list(self._centres.items())[:1]
            for role in _roles_of(query)
        }
        # Float32 holds any token's id exactly.
        self._table = torch.zeros(len(names), batch_size, device=device)
        self._answers: dict[Query | str, Tensor] = dict(zip(names, self._table, strict=True))

    def answer(self, batch: Batch, contexts: Mapping[str, Int[np.ndarray, " sequence"]]) -> Answers:
        """`contexts` are each sequence's row of each model's logits."""
        for role, rows in contexts.items():
            self._fetch_logits(role, rows)
        askers: dict[Query, list[np.ndarray]] = {}
        for policy, members in batch.members.items():
            for query in policy.queries:
                askers.setdefault(query, []).append(members)
        shared = _SharedInputs(
            batch.keys, contexts, cache(partial(_random_numbers, batch)), _logged(batch)
        )
        # A measure may read a draw, so draws go first.
        for query in sorted(askers, key=lambda query: isinstance(query, Measure)):
            self._ask(query, np.concatenate(askers[query]), shared)
        self._graphs.join()
        table = self._table.cpu().numpy()[:, : len(batch.sequences)]  # The step's one wait.
        return dict(zip(self._answers, table, strict=True))

    def _fetch_logits(self, role: str, contexts: Int[np.ndarray, " sequence"]) -> None:
        runner, used = self._runners[role], self._graphs.padded(np.arange(contexts.max() + 1))
        runner.graphs.join()
        if runner.logits is not self._logits[role]:
            self._logits[role][: len(used)] = runner.logits[: len(used)]
        if role in self._states and runner.context_states is not self._states[role]:
            assert runner.context_states is not None
            self._states[role][: len(used)] = runner.context_states[: len(used)]
        self._run(role, partial(self._largest, role), [used], [contexts.clip(0)])

    def _ask(self, query: Query, askers: np.ndarray, shared: _SharedInputs) -> None:
        # Sequences with one context share an answer, unless it depends on their own draws.
        cases = [shared.contexts[role][askers] for role in _roles_of(query)]
        by_token = isinstance(query, Measure) and query.generating_policy
        draws = [np.unique(shared.keys[askers], return_inverse=True)[1]] if by_token else []
        first, inverse = _distinct(*cases, *draws)
        case_of = np.zeros(len(shared.keys), np.int64)
        case_of[askers] = inverse
        by_case = [self._graphs.padded(column[first]) for column in cases]
        if isinstance(query, Measure):
            drawers = self._graphs.padded(askers[first])
            self._run(query, partial(self._measure, query), [drawers, *by_case], [case_of])
        elif isinstance(query, NearestCluster):
            self._run(query, partial(self._nearest_cluster, query), by_case, [case_of])
        elif isinstance(query, DrawAmongTop):
            numbers = shared.random_numbers(Stream.REDRAW)
            self._run(query, partial(self._among_top, query), by_case, [case_of, numbers])
        else:
            logged = shared.logged.get(query, np.full_like(case_of, UNDRAWN))
            by_sequence = [case_of, shared.random_numbers(query.stream), logged]
            self._run(query, partial(self._draw, query), by_case, by_sequence)

    def _run(
        self, name: Query | str, compute: partial[Tensor], by_case: list, by_sequence: list
    ) -> None:
        """`compute` gets the arrays with an entry for each sequence, and then the others."""

        def part(*tensors: Tensor) -> None:
            self._answers[name][: len(tensors[0])] = compute(*tensors)

        whole = [self._graphs.padded(column, size=self._batch_size) for column in by_sequence]
        self._graphs.run(name, part, self._answers[name], *whole, *by_case)

    def _largest(self, role: str, context_of: Column, used: Contexts) -> Tensor:
        return self._logits[role][: len(used)].amax(-1)[context_of]

    def _draw(
        self, query: Draw, case_of: Column, numbers: Column, logged: Column, *contexts: Contexts
    ) -> Column:
        logits, *shift = (
            self._logits[role].index_select(0, rows)
            for role, rows in zip(_roles_of(query), contexts, strict=True)
        )
        if isinstance(query.source, Blend):
            logits.add_(shift[1].sub_(shift[0]), alpha=query.source.weight)
        tokens = pick(logits, case_of, numbers / RESOLUTION, *self._settings)
        return torch.where(logged == UNDRAWN, tokens, logged)

    def _among_top(
        self, query: DrawAmongTop, case_of: Column, numbers: Column, contexts: Contexts
    ) -> Column:
        top = top_ids(self._logits[query.role].index_select(0, contexts), query.count)
        return top[case_of, (numbers / RESOLUTION * top.shape[1]).long()]

    def _nearest_cluster(
        self, query: NearestCluster, case_of: Column, base: Contexts, rl: Contexts
    ) -> Column:
        shifts = self._states["rl"].index_select(0, rl) - self._states["base"].index_select(0, base)
        return (shifts @ self._centres[query].T).argmax(-1)[case_of]

    def _measure(
        self, query: Measure, case_of: Column, drawers: Contexts, *contexts: Contexts
    ) -> Float[Tensor, " sequence"]:
        roles, generating_policy = _roles_of(query), query.generating_policy or "base"
        values = self._table.new_empty(len(drawers))
        size = rows_at_once(self._logits[roles[0]])
        for chunk in (slice(start, start + size) for start in range(0, len(drawers), size)):
            logits = {
                role: self._logits[role].index_select(0, rows[chunk])
                for role, rows in zip(roles, contexts, strict=True)
            }
            sides = compare(logits)
            if query.generating_policy:
                tokens = self._answers[Draw(generating_policy)][drawers[chunk]].long()
                tokens = tokens.clamp_max(logits[generating_policy].shape[-1] - 1)
                values[chunk] = measures.of_token(query.kind, sides, generating_policy, tokens)
            else:
                values[chunk] = measures.of_context(query.kind, sides)
        return values[case_of]


def _roles_of(query: Query) -> tuple[str, ...]:
    if isinstance(query, Measure):
        return measures.roles_for(query.kind, query.generating_policy or "base")
    if isinstance(query, NearestCluster):
        return "base", "rl"
    if isinstance(query, DrawAmongTop):
        return (query.role,)
    source = query.source
    return (source.anchor, *source.shift) if isinstance(source, Blend) else (source,)


def _distinct(first: np.ndarray, *others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct row of these columns first stands, and each row's number among those."""
    combined = first  # At most three columns, each of numbers within a batch.
    for column in others:
        combined = (combined << 20) | column
    return np.unique(combined, return_index=True, return_inverse=True)[1:]


def _logged(batch: Batch) -> dict[Query, Int[np.ndarray, " sequence"]]:
    """Each model's token where a sequence has already drawn it, and elsewhere `UNDRAWN`."""
    table = np.full((len(batch.sequences), len(LOGGED_ROLES)), UNDRAWN)
    for index, sequence in enumerate(batch.sequences if batch.has_logs else ()):
        if sequence.log and (drawn := sequence.log.drawn()):
            table[index] = drawn
    return {Draw(role): tokens for role, tokens in zip(LOGGED_ROLES, table.T, strict=True)}


def _random_numbers(batch: Batch, stream: Stream) -> Int[np.ndarray, " sequence"]:
    return (uniform(batch.keys, batch.positions, stream) * RESOLUTION).astype(np.int64)
