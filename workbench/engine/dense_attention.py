"""Attention of many queries over keys that lie side by side, with soft caps and sinks."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ..models.devices import work_scale
from .attention import AttentionCall

Queries = Float[Tensor, "kv_head group query d"]
Keys = Float[Tensor, "kv_head key d"]
_BLOCK = 128
_CUDA_TILE = 32
"""Every tile of queries in torch's masked attention is a multiple of this."""


def attend(
    call: AttentionCall, query: Queries, key: Keys, value: Keys, mask: Bool[Tensor, "query key"]
) -> Queries:
    """`call` gives the layer's settings, and `mask` all that each query sees."""
    if _is_plain(call):
        return _fused(call, query, key, value, mask)
    scores = torch.einsum("hgqd,hkd->hgqk", query.float(), key.float()) * call.score_scale
    if call.soft_cap:
        scores = torch.tanh(scores / call.soft_cap) * call.soft_cap
    scores = scores.masked_fill(~mask, -torch.inf)
    if call.sinks is not None:
        sinks = call.sinks.float().view(*query.shape[:2], 1, 1).expand(*scores.shape[:3], 1)
        scores = torch.cat([scores, sinks], -1)
    weights = scores.softmax(-1)[..., : key.shape[1]]
    return torch.einsum("hgqk,hkd->hgqd", weights.to(value.dtype), value)


def attend_causally(call: AttentionCall, query: Queries, key: Keys, value: Keys) -> Queries:
    """The queries are those of one sequence's last tokens. No mask or score is length × length."""
    length = key.shape[1]
    first, window = length - query.shape[2], call.window or length
    if not first and length <= window and _is_plain(call):
        return _fused(call, query, key, value, None)
    positions, blocks = torch.arange(length, device=key.device), []
    size = _BLOCK * work_scale(key.device) * (4 if _is_plain(call) else 1)
    for start in range(first, length, size):
        seen = slice(max(0, start + 1 - window), start + size)
        behind = positions[start : start + size, None] - positions[seen]
        queries = query[:, :, start - first : start - first + size]
        mask = (behind >= 0) & (behind < window)
        blocks.append(attend(call, queries, key[:, seen], value[:, seen], mask))
    return torch.cat(blocks, 2)


def _is_plain(call: AttentionCall) -> bool:
    return not call.soft_cap and call.sinks is None


def _fused(
    call: AttentionCall, query: Queries, key: Keys, value: Keys, mask: Tensor | None
) -> Queries:
    # A group of query heads shares one copy of its keys, through a stride of 0.
    key, value = (t[:, None].expand(-1, query.shape[1], -1, -1) for t in (key, value))
    if mask is not None and len(mask) > 1 and len(mask) % _CUDA_TILE == 1:
        # With that stride, torch's CUDA kernel gives a query that is alone in the last tile the
        # mask's first row (see `bias_strideM` in its kernel_forward.h).
        key, value = key.contiguous(), value.contiguous()
    return scaled_dot_product_attention(
        query, key, value, mask, is_causal=mask is None, scale=call.scale
    )
