"""Triton kernels, for the jobs that torch has no single one for. Only a CUDA device takes them."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from ...models.fallbacks import attempt

AttentionKernel = Callable[..., Tensor]
NucleusKernel = Callable[[Tensor, float], None]


class Kernels(NamedTuple):
    attend: AttentionKernel
    keep_nucleus: NucleusKernel
    compare: Callable[[Tensor, Tensor], Tensor]
    rank: Callable[[Tensor, Tensor], Tensor]
    rotate: Callable[[Tensor, Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]
    swiglu: Callable[[Tensor, Tensor], Tensor]


def for_device(device: torch.device) -> Kernels | None:
    """The kernels, not yet checked, if this device can have them."""
    return load() if device.type == "cuda" and _has_triton() else None


@cache
def load() -> Kernels:
    from .divergence import compare, rank
    from .layers import rotate, swiglu
    from .nucleus import keep_nucleus
    from .paged_attention import attend

    return Kernels(attend, keep_nucleus, compare, rank, rotate, swiglu)


@cache
def _has_triton() -> bool:
    return attempt("Triton", lambda: bool(load()))
