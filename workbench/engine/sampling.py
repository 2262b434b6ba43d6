"""From logits and a uniform draw to a token, by inverse CDF in the order of token ids.

That order is the same for every model, so two models that nearly agree mostly pick alike.
"""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from ..models.devices import rows_at_once
from .nucleus import keep_nucleus

_BLOCK = 256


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
            ids = top_ids(chunk, top_k)
            kept = out.gather(-1, ids)
            out.zero_().scatter_(-1, ids, kept)
        if top_p < 1:
            keep_nucleus(out, top_p)
    # First the block and then the token in it: two short running sums in place of one long one.
    blocks = weights.view(count, -1, _BLOCK)
    block, rest = _invert(blocks.sum(-1)[contexts], uniforms)
    offset, _ = _invert(blocks[contexts, block], rest)
    return block * _BLOCK + offset


def top_ids(logits: Float[Tensor, "context vocab"], count: int) -> Int[Tensor, "context top"]:
    """The likeliest tokens, best first, with ties to the lower id. It never waits for a result."""
    ids, blocks = torch.arange(logits.shape[-1], device=logits.device), logits.shape[-1] // _BLOCK
    if blocks <= 2 * count:
        return _best_places(logits, ids, count)
    # They lie in the blocks with the largest peaks, or in what is left past the last block.
    in_blocks = slice(blocks * _BLOCK)
    peaks = logits[:, in_blocks].unflatten(1, (blocks, _BLOCK)).amax(-1)
    contenders = ids[in_blocks].view(blocks, _BLOCK)[_best_places(peaks, ids[:blocks], count)]
    ids = torch.cat([contenders.flatten(1), ids[in_blocks.stop :].expand(len(logits), -1)], 1)
    return ids.gather(-1, _best_places(logits.gather(-1, ids), ids, count))


def _best_places(
    values: Float[Tensor, "context n"], ids: Int[Tensor, "*#context n"], count: int
) -> Int[Tensor, "context top"]:
    bits = (values + 0.0).view(torch.int32)  # Adding 0 turns -0.0 into 0.0.
    ordered = torch.where(bits < 0, bits ^ 0x7FFFFFFF, bits).long()
    return ((ordered << 32) - ids).topk(min(count, values.shape[-1])).indices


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
