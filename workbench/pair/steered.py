"""Putting steering vectors on a loaded model, for as long as it lives."""

from functools import cache, wraps
from typing import Any

from torch import nn

from ..models.layout import find_layout
from ..models.steering_files import Vectors


def apply_vectors(module: Any, vectors: Vectors) -> Any:
    """Each vector is a buffer of its layer, so that a copy of the module is steered too."""
    blocks = find_layout(module).blocks
    for layer, vector in vectors.items():
        block: Any = blocks[layer]
        device = next(block.parameters()).device
        # A layer that is offloaded has no device of its own.
        placed = vector.to("cpu" if device.type == "meta" else device, module.dtype)
        block.register_buffer("steering_vector", placed, persistent=False)
        if "forward" in vars(block):  # A `device_map` has bound it, so a new class would be unused.
            block.register_forward_hook(lambda hooked, _, output: _plus_vector(hooked, output))
        else:
            block.__class__ = _steered_class(block.__class__)
    return module


@cache
def _steered_class(kind: Any) -> type:
    """nnsight reads a layer's output before any hook, so the layer itself must add the vector."""

    @wraps(kind.forward)
    def forward(block: nn.Module, *args: Any, **keywords: Any) -> Any:
        return _plus_vector(block, kind.forward(block, *args, **keywords))

    return type(kind.__name__, (kind,), {"forward": forward, "__module__": kind.__module__})


def _plus_vector(block: nn.Module, output: Any) -> Any:
    residual = output[0] if isinstance(output, tuple) else output
    steered = residual + block.get_buffer("steering_vector").to(residual)
    return (steered, *output[1:]) if isinstance(output, tuple) else steered
