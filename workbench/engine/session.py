"""Models held for the engine: one thread at a time, no gradients, and each device's best kernels.

Nothing of this outlives the `with` block, so weights can be edited between calls, and other
libraries see an ordinary model.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..core import costs
from ..models.devices import has_onednn
from ..models.model import Model
from .cpu_linear import faster_products
from .fused_layers import fused_layers

# cuDNN plans anew for every shape, and has given wrong sums on long texts and NaN gradients.
_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_HALF_SUMS = ("allow_fp16_reduced_precision_reduction", "allow_bf16_reduced_precision_reduction")


@contextmanager
def held(*models: Model) -> Iterator[list[Model]]:
    """The loaded models that these run, kept from other threads. Gradients are still possible."""
    parts = sorted({part for model in models for part in model.parts}, key=lambda part: part.name)
    with costs.of_models(), ExitStack() as stack:
        for part in parts:
            stack.enter_context(part.lock)
        if any(part.device.type == "cuda" for part in parts):
            stack.enter_context(cuda_settings())
        yield parts


@contextmanager
def running(*models: Model, many_steps: bool = False) -> Iterator[None]:
    """`many_steps` makes it worth copying the weights into a kernel's own layout."""
    with held(*models) as parts, torch.inference_mode(), ExitStack() as stack:
        for model in parts:
            stack.enter_context(fused_layers(model))
            if has_onednn(model.device):
                with costs.charged_to("once") if many_steps else nullcontext():
                    stack.enter_context(faster_products(model, many_steps))
        yield


@contextmanager
def cuda_settings() -> Iterator[None]:
    """No attention through cuDNN, and no sums in half precision."""
    matmul = torch.backends.cuda.matmul
    with sdpa_kernel(_ATTENTION), ExitStack() as undo:
        for name in _HALF_SUMS:
            undo.callback(setattr, matmul, name, getattr(matmul, name))
            setattr(matmul, name, False)
        yield
