"""One decoding step: what the models say about each live response's next token.

Logits, draws and measures are computed once for each distinct context, and only when a policy
asks. They stay on the device.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import torch
from jaxtyping import Float, Int
from torch import Tensor

from .. import divergence
from ..gate import GateKind
from ..models.devices import rows_at_once, send
from ..models.model import Model
from ..models.spec import Role
from ..task import Sampling
from .decoder import Context, Decoder
from .draws import Stream, uniform
from .picking import pick

if TYPE_CHECKING:
    from .loop import Response


class Step:
    """A result has an entry for every response, arbitrary where its policy has no use for it."""

    def __init__(
        self,
        models: Mapping[Role, Model],
        decoders: Mapping[Role, Decoder],
        responses: Sequence["Response"],
        sampling: Sampling,
    ) -> None:
        self._responses, self._sampling = responses, sampling
        self._home = next(iter(models.values()))
        self._rows: dict[Role, dict[Context, int]] = {}
        self._logits: dict[Role, Float[Tensor, "context vocab"]] = {}
        self._results: dict[str, Tensor] = {}
        for role, model in models.items():
            if rows := _numbered([r.context for r in responses if role in r.policy.roles]):
                self._rows[role] = rows
                hidden = decoders[role].advance(list(rows))
                self._logits[role] = model.logits(hidden).to(self._home.device)

    def draw(self, role: Role) -> Int[Tensor, " response"]:
        """The token that this model picks with each response's draw."""
        if role not in self._results:
            self._results[role] = pick(
                self._logits[role],
                self._lookup(self._rows[role]),
                self._uniforms(Stream.TOKEN),
                self._sampling.temperature,
                self._sampling.top_p,
            )
        return self._results[role]

    def measure(self, kind: GateKind) -> Float[Tensor, " response"]:
        """What a gate looks at, at temperature 1 over the whole vocabulary."""
        if kind not in self._results:
            random = kind == "random"
            self._results[kind] = self._uniforms(Stream.GATE) if random else self._reduce(kind)
        return self._results[kind]

    def broken(self) -> dict[Role, Tensor]:
        """For each model, which responses it gave a NaN or infinite logit."""
        return {
            role: ~logits.amax(-1).isfinite()[self._lookup(self._rows[role])]
            for role, logits in self._logits.items()
        }

    def _reduce(self, kind: GateKind) -> Float[Tensor, " response"]:
        gated = _numbered(
            [r.context for r in self._responses if r.policy.gate and r.policy.gate.kind == kind]
        )
        roles: tuple[Role, ...] = ("base", "rl") if kind == "js" else ("base",)
        rows = self._home.ids([[self._rows[role][context] for context in gated] for role in roles])
        values, step = (
            self._logits["base"].new_empty(len(gated)),
            rows_at_once(self._logits["base"]),
        )
        for chunk, out in zip(rows.split(step, dim=1), values.split(step), strict=True):
            sides = [
                divergence.distribution(self._logits[role].index_select(0, own))
                for role, own in zip(roles, chunk, strict=True)
            ]
            out.copy_(divergence.js(*sides) if kind == "js" else divergence.entropy(*sides))
        return values[self._lookup(gated)]

    def _lookup(self, rows: dict[Context, int]) -> Int[Tensor, " response"]:
        return self._home.ids([rows.get(response.context, 0) for response in self._responses])

    def _uniforms(self, stream: Stream) -> Float[Tensor, " response"]:
        keys = [response.key for response in self._responses]
        positions = [len(response.token_ids) for response in self._responses]
        return send(torch.from_numpy(uniform(keys, positions, stream)), self._home.device)


def _numbered(contexts: list[Context]) -> dict[Context, int]:
    return {context: row for row, context in enumerate(dict.fromkeys(contexts))}
