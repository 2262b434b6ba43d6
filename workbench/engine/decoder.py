"""One model's side of decoding: the hidden state after each context, a token at a time."""

import copy
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from typing import Any, Protocol

import torch
from einops import rearrange
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ..models.model import Model
from .attention import AttentionCall, forward
from .kv_cache import KVCache
from .scoring import final_states
from .tree import Tree, passes


@dataclass(frozen=True, eq=False)
class Context:
    """One distinct token sequence: a whole prompt, or a context of the last step and one token."""

    new_tokens: tuple[int, ...]
    length: int
    parent: int | None = None
    id: int = field(default_factory=count().__next__)

    def then(self, token: int) -> "Context":
        return Context((token,), self.length + 1, self.id)


class Decoder(Protocol):
    def advance(self, contexts: Sequence[Context]) -> Float[Tensor, "context d"]:
        """Each context's final state. What the last call held and this one drops is forgotten."""


def decoder_for(model: Model, most_contexts: int, most_length: int) -> Decoder:
    return (
        PlainDecoder(model)
        if model.slow_because
        else BatchedDecoder(model, most_contexts, most_length)
    )


class BatchedDecoder:
    """Keeps the live contexts in the first rows of one cache, so no finished row is computed."""

    def __init__(self, model: Model, most_contexts: int, most_length: int) -> None:
        self._model = model
        self._cache = KVCache(most_contexts, most_length)
        self._row_of: dict[int | None, int] = {}

    def advance(self, contexts: Sequence[Context]) -> Float[Tensor, "context d"]:
        prompts = [context for context in contexts if context.parent is None]
        self._cache.reserve(len(contexts), max(context.length for context in contexts))
        continued = self._seat([context for context in contexts if context.parent is not None])
        states = [self._step(continued)] if continued else []
        seated = continued
        for group in passes([prompt.new_tokens for prompt in prompts]):
            states.append(self._prefill([prompts[i] for i in group], first_row=len(seated)))
            seated = seated + [prompts[i] for i in group]
        self._row_of = {context.id: row for row, context in enumerate(seated)}
        return torch.cat(states)[self._model.ids([self._row_of[c.id] for c in contexts])]

    def _seat(self, contexts: list[Context]) -> list[Context]:
        """The contexts by row. One keeps its parent's row if it can; the others get a copy."""
        seats: dict[int, Context] = {}
        movers = []
        for context in contexts:
            row = self._row_of[context.parent]
            if row >= len(contexts) or seats.setdefault(row, context) is not context:
                movers.append(context)
        if movers:
            free = [row for row in range(len(contexts)) if row not in seats]
            seats |= dict(zip(free, movers, strict=True))
            sources = [self._row_of[context.parent] for context in movers]
            length = max(context.length for context in movers) - 1
            self._cache.copy(self._model.ids(sources), self._model.ids(free), length)
        return [seats[row] for row in range(len(contexts))]

    def _step(self, contexts: list[Context]) -> Float[Tensor, "context d"]:
        model, length = self._model.after_prompt, max(context.length for context in contexts)
        positions = model.ids([context.length - 1 for context in contexts])

        @cache
        def places(device: torch.device) -> tuple[Tensor, Tensor]:
            """A sharded model's layers attend on several devices."""
            return torch.arange(len(contexts), device=device), positions.to(device)

        @cache
        def mask(window: int | None, device: torch.device) -> Float[Tensor, "context 1 1 pos"]:
            behind = places(device)[1][:, None] - torch.arange(length, device=device)
            seen = (behind >= 0) & (behind < (window or length))
            return torch.where(seen, 0, -torch.inf).to(model.dtype)[:, None, None]

        def attend(call: AttentionCall) -> Tensor:
            keys, values = self._cache.layer(call.layer, call.key, call.value)
            rows, columns = places(keys.device)
            keys[rows, :, columns] = call.key[:, :, 0]
            values[rows, :, columns] = call.value[:, :, 0]
            # A group's heads go in as one head's queries, so that its keys are read once.
            output = scaled_dot_product_attention(
                rearrange(call.query, "row (kv group) 1 d -> row kv group d", kv=keys.shape[1]),
                keys[: len(rows), :, :length],
                values[: len(rows), :, :length],
                mask(call.window, keys.device),
                scale=call.scale,
            )
            return rearrange(output, "row kv group d -> row 1 (kv group) d")

        tokens = model.ids([context.new_tokens for context in contexts])
        return forward(model, tokens, positions[:, None], attend)[:, 0]

    def _prefill(self, prompts: list[Context], first_row: int) -> Float[Tensor, "prompt d"]:
        model, tree = self._model, Tree.of([prompt.new_tokens for prompt in prompts])
        length = max(prompt.length for prompt in prompts)
        # A short prompt's row is padded with its last node, which the mask then hides.
        nodes = model.ids([[*path, *[path[-1]] * (length - len(path))] for path in tree.paths])

        def store(call: AttentionCall) -> None:
            slabs = self._cache.layer(call.layer, call.key, call.value)
            for slab, new in zip(slabs, (call.key, call.value), strict=True):
                own = new[0][:, nodes.to(new.device)].transpose(0, 1)
                slab[first_row : first_row + len(prompts), :, :length] = own

        return final_states(model, tree, store)[nodes[:, -1]]


class PlainDecoder:
    """The model's own attention and cache, one context at a time. Right for any architecture."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._caches: dict[int | None, Any] = {}

    def advance(self, contexts: Sequence[Context]) -> Float[Tensor, "context d"]:
        children = Counter(context.parent for context in contexts)
        caches: dict[int | None, Any] = {}
        states = []
        for context in contexts:
            children[context.parent] -= 1
            past = self._caches.get(context.parent)
            reader = self._model if context.parent is None else self._model.after_prompt
            output = reader.run(
                self._model.ids([context.new_tokens]),
                past_key_values=copy.deepcopy(past) if children[context.parent] else past,
                use_cache=True,
            )
            caches[context.id] = output.past_key_values
            states.append(output.last_hidden_state[0, -1])
        self._caches = caches
        return torch.stack(states)
