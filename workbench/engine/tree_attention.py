"""Attention over a tree of tokens: each node sees itself and the nodes above it.

Queries go in blocks. In depth-first order a block needs only its own keys and those above its
first node, so the work is that of separate sequences, and no mask is nodes × nodes.
A GPU attends much faster without a mask, so there each long branch is read as a plain text.
"""

from typing import NamedTuple

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Bool, Float, Int
from torch import Tensor

from ..models.devices import work_scale
from .attention import AttentionCall
from .dense_attention import Keys, Queries, attend, attend_causally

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
        self._block = _BLOCK * work_scale(device)
        self._branches = [] if self._first else _long_branches(depth, end, device)
        self._above = {
            start: torch.as_tensor(np.flatnonzero(end[:start] > start), device=device)
            for start in range(self._first, len(end), self._block)
        }

    def __call__(self, call: AttentionCall) -> Float[Tensor, "batch pos head d"]:
        key, value = (rearrange(t, "b kv pos d -> kv (b pos) d") for t in (call.key, call.value))
        query = rearrange(call.query, "b (kv group) pos d -> kv group (b pos) d", kv=len(key))
        if self._known:
            known_key, known_value = self._known[call.layer]
            key, value = torch.cat([known_key, key], 1), torch.cat([known_value, value], 1)

        count = key.shape[1]
        if self._is_chain:
            output = attend_causally(call, query, key, value)
        elif self._branches and count == len(self._nodes):
            output = torch.cat(
                [branch.attend(call, query, key, value) for branch in self._branches], 2
            )
        else:
            blocks = []
            for start in range(self._first, count, self._block):
                stop = min(start + self._block, count)
                seen, mask = self._seen(start, stop, call.window)
                queries = query.narrow(2, start - self._first, stop - start)
                keys, values = key.index_select(1, seen), value.index_select(1, seen)
                blocks.append(attend(call, queries, keys, values, mask))
            output = torch.cat(blocks, 2)
        return rearrange(output, "kv group (b pos) d -> b pos (kv group) d", b=len(call.query))

    def _seen(
        self, start: int, stop: int, window: int | None
    ) -> tuple[Int[Tensor, " key"], Bool[Tensor, "query key"]]:
        """The nodes whose keys a block of queries needs, and which of them each query sees."""
        queries = self._nodes[start:stop]
        seen = torch.cat([self._above[start], queries])
        mask = (seen <= queries[:, None]) & (queries[:, None] < self._end[seen])
        if window:
            mask &= self._depth[queries, None] - self._depth[seen] < window
        return seen, mask


class _Branch(NamedTuple):
    """A run of nodes, each the child of the one before."""

    path: Int[Tensor, " node"]
    """From the root to its last node."""
    shared: int
    """How many of those belong to earlier branches."""

    def attend(self, call: AttentionCall, query: Queries, key: Keys, value: Keys) -> Queries:
        """The shared nodes are queried again, which makes the scores a plain triangle."""
        inputs = (tensor.index_select(-2, self.path) for tensor in (query, key, value))
        return attend_causally(call, *inputs)[:, :, self.shared :]


def _long_branches(
    depth: Int[np.ndarray, " node"], end: Int[np.ndarray, " node"], device: torch.device
) -> list[_Branch]:
    """All of the tree's branches, or none if they are short or would repeat too much."""
    starts = np.flatnonzero(np.diff(depth, prepend=-2) != 1)
    stops = np.append(starts[1:], len(depth))
    scores, needed = ((depth[stops - 1] + 1) ** 2).sum() / 2, (depth + 1).sum()
    if work_scale(device) == 1 or len(depth) < _BLOCK * len(starts) or scores > 2 * needed:
        return []
    branches = []
    for start, stop in zip(starts, stops, strict=True):
        path = np.concatenate([np.flatnonzero(end[:start] > start), np.arange(start, stop)])
        branches.append(_Branch(torch.as_tensor(path, device=device), int(depth[start])))
    return branches
