"""From logits and a uniform draw to a token, by inverse CDF in the order of token ids.

That order is the same for every model, so two models that nearly agree mostly pick alike.
"""

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from ..divergence import top_tokens
from ..models.devices import rows_at_once

_BLOCK = 256
_PARTIAL_SORTS = (64, 2048)


def pick(
    logits: Float[Tensor, "context vocab"],
    contexts: Int[Tensor, " draw"],
    uniforms: Float[Tensor, " draw"],
    temperature: float,
    top_p: float,
    top_k: int | None = None,
) -> Int[Tensor, " draw"]:
    """A token for each draw, from the row of logits that `contexts` names."""
    if temperature == 0:
        return logits.argmax(-1)[contexts]
    count, vocab = logits.shape
    weights = logits.new_empty(count, -(-vocab // _BLOCK) * _BLOCK)
    weights[:, vocab:] = 0
    step = rows_at_once(logits)
    for chunk, out in zip(logits.split(step), weights[:, :vocab].split(step), strict=True):
        torch.sub(chunk, chunk.amax(-1, keepdim=True), out=out).div_(temperature).exp_()
        if top_k:
            ids = top_tokens(chunk, top_k)
            kept = out.gather(-1, ids)
            out.zero_().scatter_(-1, ids, kept)
        if top_p < 1:
            keep_nucleus(out, top_p)
    # First the block and then the token in it: two short running sums in place of one long one.
    blocks = weights.view(count, -1, _BLOCK)
    block, rest = _invert(blocks.sum(-1)[contexts], uniforms)
    offset, _ = _invert(blocks[contexts, block], rest)
    return block * _BLOCK + offset


def keep_nucleus(weights: Float[Tensor, "context vocab"], top_p: float) -> None:
    """Zero all but the fewest likeliest tokens with `top_p` of the mass. Ties keep the lower id."""
    needed = top_p * weights.sum(-1, keepdim=True)
    # Trying a partial sort means looking at its result, which would stall a GPU.
    for width in _PARTIAL_SORTS if weights.is_cpu else ():
        values, ids = weights.topk(min(width, weights.shape[-1]))
        kept = values.cumsum(-1) - values < needed
        tie_at_edge = (kept[:, :-1] & ~kept[:, 1:] & (values[:, :-1] == values[:, 1:])).any()
        if not kept[:, -1].any() and not tie_at_edge:
            weights.zero_().scatter_(-1, ids, values * kept)
            return
    # Only values are sorted. On a CPU, NumPy does that many times faster than torch.
    ascending = torch.from_numpy(np.sort(weights.numpy())) if weights.is_cpu else weights.sort()[0]
    values = ascending.flip(-1)
    count = (values.cumsum(-1) - values < needed).sum(-1, keepdim=True).clamp_min(1)
    edge = values.gather(-1, count - 1)
    above, tied = weights > edge, weights == edge
    room = count - above.sum(-1, keepdim=True)
    weights.mul_(above | (tied & (tied.cumsum(-1, dtype=torch.int32) <= room)))


def _invert(
    weights: Float[Tensor, "draw bin"], uniforms: Float[Tensor, " draw"]
) -> tuple[Int[Tensor, " draw"], Float[Tensor, " draw"]]:
    """The bin that each draw falls in, and how far through that bin it lies."""
    upper = weights.cumsum(-1)
    # Strictly under the total, so that rounding never lands on a bin of weight 0.
    target = uniforms[:, None].clamp(0, 1 - 2**-23) * upper[:, -1:]
    index = (upper <= target).sum(-1, keepdim=True).clamp_max(weights.shape[-1] - 1)
    rest = 1 - (upper.gather(-1, index) - target) / weights.gather(-1, index)
    return index[:, 0], rest[:, 0]
