"""Fewer launches in each layer on a GPU: one each for a norm, for RoPE and for the MLP's gate.

transformers writes these as about thirty small operations. A part is replaced only if its code is
Llama's, instruction for instruction, as Qwen's and Mistral's is. The projections stay modules, so
adapters and hooks still apply.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from types import FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import SiLUActivation
from transformers.models.llama import modeling_llama as llama

from ..models.fallbacks import TOLERANCES, close, passes_check
from ..models.model import Model
from . import kernels

_ROPE = "apply_rotary_pos_emb"


@contextmanager
def fused_layers(model: Model) -> Iterator[None]:
    """A model that is spread over devices is left as it is."""
    available = kernels.for_device(model.device) if len(model.shares) == 1 else None
    with ExitStack() as undo:
        for module in model.module.modules() if available else ():
            if "forward" not in vars(module) and (fused := _fused(module, model, available)):
                vars(module)["forward"] = MethodType(fused, module)
                undo.callback(vars(module).pop, "forward")
        yield


def _fused(module: Any, model: Model, available: Any) -> Callable[..., Any] | None:
    forward, case = type(module).forward, (model.device, model.dtype)
    if _is_same(forward, llama.LlamaRMSNorm.forward):
        is_right = passes_check("The fused norm", case, partial(_norm_agrees, *case))
        return _norm if is_right else None
    if _is_same(forward, llama.LlamaMLP.forward) and type(module.act_fn) in (
        nn.SiLU,
        SiLUActivation,
    ):
        agrees = partial(_swiglu_agrees, available.swiglu, *case)
        is_right = passes_check("The MLP's gate kernel", case, agrees)
        return partial(_mlp, available.swiglu) if is_right else None
    return _with_fused_rope(forward, available.rotate) if _has_llamas_rope(forward) else None


@cache
def _is_same(function: Any, reference: Any) -> bool:
    def instructions(some: Any) -> Any:
        code = getattr(some, "__code__", None)
        return code and (
            code.co_code,
            code.co_names,
            [constant for constant in code.co_consts if constant is not some.__doc__],
        )

    return instructions(function) is not None and instructions(function) == instructions(reference)


def _norm(module: Any, hidden_states: Tensor) -> Tensor:
    weight = module.weight
    if hidden_states.dtype != weight.dtype:
        return type(module).forward(module, hidden_states)
    return nn.functional.rms_norm(hidden_states, weight.shape, weight, module.variance_epsilon)


def _mlp(swiglu: Callable[..., Tensor], module: Any, x: Tensor) -> Tensor:
    if torch.is_grad_enabled():  # The kernels would cut a gradient off without a word.
        return type(module).forward(module, x)
    return module.down_proj(swiglu(module.gate_proj(x), module.up_proj(x)))


@cache
def _has_llamas_rope(forward: Any) -> bool:
    if not isinstance(forward, FunctionType) or _ROPE not in forward.__code__.co_names:
        return False
    rope = forward.__globals__.get(_ROPE)
    return _is_same(rope, llama.apply_rotary_pos_emb) and _is_same(
        getattr(rope, "__globals__", {}).get("rotate_half"), llama.rotate_half
    )


@cache
def _with_fused_rope(forward: FunctionType, rotate: Callable[..., Any]) -> FunctionType:
    """A copy that finds another function under RoPE's name, so that no other model is touched."""
    names = forward.__globals__ | {_ROPE: partial(_rope, rotate, forward.__globals__[_ROPE])}
    copy = FunctionType(forward.__code__, names, None, forward.__defaults__, forward.__closure__)
    copy.__kwdefaults__ = forward.__kwdefaults__
    return copy


def _rope(rotate: Callable[..., Any], plain: Callable[..., Any], *inputs: Any, **more: Any) -> Any:
    if len(inputs) == 4 and not more and not torch.is_grad_enabled():
        query, key, cos, _ = inputs
        batch, heads, *sizes = query.shape
        case = query.device, query.dtype, heads, key.shape[1], query.shape[-1]
        is_usual = (
            cos.shape in ((1, *sizes), (batch, *sizes))
            and key.shape[2:] == query.shape[2:]
            and key.dtype == cos.dtype == query.dtype
        )
        if is_usual and passes_check("The RoPE kernel", case, partial(_rope_agrees, rotate, *case)):
            return rotate(*inputs)
    return plain(*inputs, **more)


def _random(device: torch.device, dtype: torch.dtype, *shapes: tuple[int, ...]) -> list[Tensor]:
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(device, dtype) for shape in shapes]


def _norm_agrees(device: torch.device, dtype: torch.dtype) -> bool:
    """With activations whose squares float16 cannot hold."""
    hidden, weight = _random(device, dtype, (3, 96), (96,))
    wide = (3000 * hidden).float()
    plain = weight * wide * wide.square().mean(-1, keepdim=True).rsqrt()
    fused = nn.functional.rms_norm(3000 * hidden, weight.shape, weight, 1e-6)
    return close(fused, plain, TOLERANCES[dtype])


def _swiglu_agrees(swiglu: Callable[..., Tensor], device: torch.device, dtype: torch.dtype) -> bool:
    gate, up = _random(device, dtype, (3, 1200), (3, 1200))
    return close(swiglu(4 * gate, up), nn.functional.silu(4 * gate.float()) * up, TOLERANCES[dtype])


def _rope_agrees(
    rotate: Callable[..., Any],
    device: torch.device,
    dtype: torch.dtype,
    heads: int,
    kv_heads: int,
    width: int,
) -> bool:
    angles = (1, 3, width)
    inputs = _random(device, dtype, (2, heads, 3, width), (2, kv_heads, 3, width), angles, angles)
    plain = llama.apply_rotary_pos_emb(*(tensor.float() for tensor in inputs))
    return close(torch.cat(rotate(*inputs), 1), torch.cat(plain, 1), TOLERANCES[dtype])
