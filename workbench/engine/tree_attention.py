"""Attention over a tree of tokens: each node sees itself and the nodes above it.

Queries go in blocks. In depth-first order a block needs only its own keys and those above its
first node, so the work is that of separate sequences, and no mask is nodes × nodes.
"""

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from .attention import AttentionCall

KeysValues = tuple[Float[Tensor, "kv_head node d"], Float[Tensor, "kv_head node d"]]
_BLOCK = 128


class TreeAttention:
    """Takes the nodes as the batch's tokens, row after row. A call may stop short of the last."""

    def __init__(
        self,
        depth: Int[np.ndarray, " node"],
        end: Int[np.ndarray, " node"],
        device: torch.device,
        known: dict[int, KeysValues] | None = None,
    ) -> None:
        """`known` holds, by layer, the keys and values of the first nodes, which are not run."""
        self._known = known or {}
        self._first = next(iter(self._known.values()))[0].shape[1] if self._known else 0
        self._is_chain = not self._first and bool((end == len(end)).all())
        self._depth, self._end = (torch.as_tensor(array, device=device) for array in (depth, end))
        self._nodes = torch.arange(len(end), device=device)
        self._above = {
            start: torch.as_tensor(np.flatnonzero(end[:start] > start), device=device)
            for start in range(self._first, len(end), _BLOCK)
        }

    def __call__(self, call: AttentionCall) -> Float[Tensor, "batch pos head d"]:
        key, value = (rearrange(t, "b kv pos d -> kv (b pos) d") for t in (call.key, call.value))
        query = rearrange(call.query, "b (kv group) pos d -> kv group (b pos) d", kv=len(key))
        if self._known:
            known_key, known_value = self._known[call.layer]
            key, value = torch.cat([known_key, key], 1), torch.cat([known_value, value], 1)

        def attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
            # A group of query heads shares one copy of its keys, through a stride of 0.
            key, value = (t[:, None].expand(-1, query.shape[1], -1, -1) for t in (key, value))
            return scaled_dot_product_attention(
                query, key, value, mask, is_causal=mask is None, scale=call.scale
            )

        count = key.shape[1]
        if self._is_chain and count <= (call.window or count):
            output = attend(query, key, value, None)
        else:
            blocks = []
            for start in range(self._first, count, _BLOCK):
                own = self._nodes[start : min(start + _BLOCK, count)]
                seen = torch.cat([self._above[start], own])
                mask = (seen <= own[:, None]) & (own[:, None] < self._end[seen])
                if call.window:
                    mask &= self._depth[own, None] - self._depth[seen] < call.window
                queries = query.narrow(2, start - self._first, len(own))
                keys, values = key.index_select(1, seen), value.index_select(1, seen)
                blocks.append(attend(queries, keys, values, mask))
            output = torch.cat(blocks, 2)
        return rearrange(output, "kv group (b pos) d -> b pos (kv group) d", b=len(call.query))
