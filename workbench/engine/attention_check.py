"""The attention kernel against the plain path, on a layer's own shape and settings."""

from functools import partial

import numpy as np
import torch

from ..models.fallbacks import TOLERANCES, close, passes_check
from .attention import AttentionCall
from .kernels import AttentionKernel
from .kv_cache import LayerCache
from .page_table import PAGE_SIZE, pages_for
from .paged_attention import PagedAttention

# Around a page's edge, and with more pages than the kernel has programs for a row.
_LENGTHS = (2200, 300, PAGE_SIZE + 1, PAGE_SIZE, PAGE_SIZE - 1, 1)


def kernel_serves(kernel: AttentionKernel, call: AttentionCall, batch: int) -> bool:
    """The batch's size decides how the kernel divides its work, so each is tried."""
    shapes = [(tensor.shape[1], tensor.shape[-1]) for tensor in (call.query, call.key, call.value)]
    settings = call.window, call.soft_cap, call.sinks is None, call.query.dtype, call.query.device
    case = *shapes, *settings, batch
    return passes_check("The paged attention kernel", case, partial(_agrees, kernel, call, batch))


def _agrees(kernel: AttentionKernel, call: AttentionCall, batch: int) -> bool:
    generator = torch.Generator().manual_seed(0)

    def random(*shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=generator).to(call.query)

    lengths = [*([call.window + 45] if call.window else []), *_LENGTHS]
    positions = np.array([*lengths, *range(2, batch + 2)][:batch]) - 1
    rows, pages = np.arange(len(positions))[::-1].copy(), pages_for(int(positions.max()) + 1)
    table = np.stack([np.random.default_rng(row).permutation(pages) for row in rows], dtype="int32")
    (_, heads, _, width), (_, kv_heads, _, value_width) = call.query.shape, call.value.shape
    cache = LayerCache(
        random(pages, kv_heads, width, PAGE_SIZE), random(pages, kv_heads, PAGE_SIZE, value_width)
    )
    # Scores of this size bend under the cap, and the sinks take a real share of the attention.
    spread = min(call.soft_cap or 2, 20) / (call.score_scale * width**0.5)
    sinks = None if call.sinks is None else 3 * random(heads)
    trial = call._replace(query=spread * random(len(rows), heads, 1, width), sinks=sinks)

    indices = (torch.from_numpy(array).to(call.query.device) for array in (table, rows, positions))
    settings = call.score_scale, call.window, call.soft_cap, sinks
    fast = kernel(trial.query[:, :, 0], *cache, *indices, *settings)
    widened = LayerCache(cache.keys.float(), cache.values.float())
    plain = PagedAttention(table, rows, positions)(trial, widened)[:, 0]
    return close(fast.flatten(1), plain.flatten(1), TOLERANCES[call.query.dtype])
