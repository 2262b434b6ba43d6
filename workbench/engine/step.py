"""One decoding step: what the models say about each live response's next token.

Logits, draws and measures are computed once for each distinct context, and only when a policy
asks. They stay on the device.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from .. import divergence, measures
from ..gate import Gate
from ..models.devices import rows_at_once, send
from ..models.model import Model
from ..task import Sampling
from .decoder import Context, Decoder
from .draws import Stream, uniform
from .picking import pick
from .policy import AnyOfTop, Blend, Policy

if TYPE_CHECKING:
    from .loop import Response


class Step:
    """A result has an entry for every response, arbitrary where its policy has no use for it."""

    def __init__(
        self,
        models: Mapping[str, Model],
        decoders: Mapping[str, Decoder],
        responses: Sequence["Response"],
        sampling: Sampling,
    ) -> None:
        self._responses, self._sampling = responses, sampling
        self._home = next(iter(models.values()))
        self._rows: dict[str, dict[Context, int]] = {}
        self._logits: dict[str, Float[Tensor, "context vocab"]] = {}
        self._results: dict[Any, Tensor] = {}
        for role, model in models.items():
            if rows := _numbered([r.context for r in responses if role in r.policy.roles]):
                self._rows[role] = rows
                hidden = decoders[role].advance(list(rows))
                self._logits[role] = model.logits(hidden).to(self._home.device)

    def draw(self, source: str | Blend, stream: Stream = Stream.TOKEN) -> Int[Tensor, " response"]:
        """The token that a model, or a blend of them, picks with each response's draw."""
        if (source, stream) not in self._results:
            if isinstance(source, Blend):
                rows = self._contexts(lambda policy: policy.instead == source)
                anchor, base, rl = (self._of(own, rows) for own in (source.anchor, *source.shift))
                logits = anchor.add_(rl.sub_(base), alpha=source.weight)
            else:
                rows, logits = self._rows[source], self._logits[source]
            settings = self._sampling.temperature, self._sampling.top_p, self._sampling.top_k
            self._results[source, stream] = pick(
                logits, self._lookup(rows), self._uniforms(stream), *settings
            )
        return self._results[source, stream]

    def any_of_top(self, role: str, count: int) -> Int[Tensor, " response"]:
        if (key := (role, AnyOfTop(count))) not in self._results:
            rows = self._contexts(lambda policy: (policy.primary, policy.instead) == key)
            top = divergence.top_tokens(self._of(role, rows), count)
            place = (self._uniforms(Stream.REDRAW) * top.shape[1]).long()
            self._results[key] = top[self._lookup(rows), place]
        return self._results[key]

    def measure(self, gate: Gate, writer: str) -> Float[Tensor, " response"]:
        """What a gate looks at, at temperature 1 over the whole vocabulary."""
        key = (gate.kind, writer if gate.judges_the_token else None)
        if key not in self._results:
            is_random = gate.kind == "random"
            self._results[key] = (
                self._uniforms(Stream.GATE) if is_random else self._reduce(gate, writer)
            )
        return self._results[key]

    def is_scripted(self) -> Bool[Tensor, " response"]:
        return self._home.ids([len(r.token_ids) in r.switch_at for r in self._responses]).bool()

    def broken(self) -> dict[str, Tensor]:
        """For each model, which responses it gave a NaN or infinite logit."""
        return {
            role: ~logits.amax(-1).isfinite()[self._lookup(self._rows[role])]
            for role, logits in self._logits.items()
        }

    def _reduce(self, gate: Gate, writer: str) -> Float[Tensor, " response"]:
        kind, by_token = gate.kind, gate.judges_the_token
        # Responses with one context share a measure, unless it depends on their own draws.
        cases = [(r.context, r.key if by_token else 0) for r in self._responses]
        asking = {
            cases[index]: index
            for index, policy in enumerate(r.policy for r in self._responses)
            if policy.gate
            and policy.gate.kind == kind
            and (policy.primary == writer or not by_token)
        }
        roles = measures.roles_for(kind, writer)
        rows = [self._home.ids([self._rows[role][c] for c, _ in asking]) for role in roles]
        tokens = self.draw(writer)[self._home.ids(list(asking.values()))]
        values = self._logits[writer].new_empty(len(asking))
        size = rows_at_once(self._logits[writer])
        for chunk in (slice(start, start + size) for start in range(0, len(asking), size)):
            sides = {
                role: divergence.distribution(self._logits[role].index_select(0, own[chunk]))
                for role, own in zip(roles, rows, strict=True)
            }
            values[chunk] = measures.of_token(kind, sides, writer, tokens[chunk])
        place = {case: number for number, case in enumerate(asking)}
        return values[self._home.ids([place.get(case, 0) for case in cases])]

    def _contexts(self, wanted: Callable[[Policy], bool]) -> dict[Context, int]:
        return _numbered([r.context for r in self._responses if wanted(r.policy)])

    def _of(self, role: str, contexts: dict[Context, int]) -> Float[Tensor, "context vocab"]:
        """A copy of one model's logits after these contexts."""
        return self._logits[role][self._home.ids([self._rows[role][c] for c in contexts])]

    def _lookup(self, rows: dict[Context, int]) -> Int[Tensor, " response"]:
        return self._home.ids([rows.get(response.context, 0) for response in self._responses])

    def _uniforms(self, stream: Stream) -> Float[Tensor, " response"]:
        keys = [response.key for response in self._responses]
        positions = [len(response.token_ids) for response in self._responses]
        return send(torch.from_numpy(uniform(keys, positions, stream)), self._home.device)


def _numbered(contexts: list[Context]) -> dict[Context, int]:
    return {context: row for row, context in enumerate(dict.fromkeys(contexts))}
