"""Two parts of a Llama-like layer, each in one launch and with one rounding."""

import torch
import triton
import triton.language as tl
from jaxtyping import Float
from torch import Tensor

_BLOCK = 2048


def rotate(
    query: Float[Tensor, "batch head pos d"],
    key: Float[Tensor, "batch kv_head pos d"],
    cos: Float[Tensor, "#batch pos d"],
    sin: Float[Tensor, "#batch pos d"],
) -> tuple[Float[Tensor, "batch head pos d"], Float[Tensor, "batch kv_head pos d"]]:
    """RoPE, in which dimension `i` is paired with `i + d / 2`."""
    batch, heads, length, width = query.shape
    inputs = [tensor.transpose(1, 2).contiguous() for tensor in (query, key)]
    outputs = [torch.empty_like(tensor) for tensor in inputs]
    with torch.cuda.device_of(query):
        rotate_token[(batch * length,)](
            *(*inputs, *outputs, cos.contiguous(), sin.contiguous(), len(cos) * length),
            HEADS=heads,
            HEAD_BLOCK=triton.next_power_of_2(heads),
            KV_HEADS=key.shape[1],
            KV_HEAD_BLOCK=triton.next_power_of_2(key.shape[1]),
            HALF=width // 2,
            HALF_BLOCK=triton.next_power_of_2(width // 2),
        )
    return outputs[0].transpose(1, 2), outputs[1].transpose(1, 2)


def swiglu(gate: Float[Tensor, "*pos d"], up: Float[Tensor, "*pos d"]) -> Float[Tensor, "*pos d"]:
    gate, size = gate.contiguous(), gate.numel()
    output = torch.empty_like(gate)
    with torch.cuda.device_of(gate):
        gate_block[(triton.cdiv(size, _BLOCK),)](gate, up.contiguous(), output, size, BLOCK=_BLOCK)
    return output


@triton.jit(do_not_specialize=["angle_count"])
def rotate_token(
    query, key, new_query, new_key, cos, sin, angle_count,
    HEADS: tl.constexpr, HEAD_BLOCK: tl.constexpr,
    KV_HEADS: tl.constexpr, KV_HEAD_BLOCK: tl.constexpr,
    HALF: tl.constexpr, HALF_BLOCK: tl.constexpr,
):  # fmt: skip
    token = tl.program_id(0).to(tl.int64)
    angles = token % angle_count * 2 * HALF
    cos, sin = cos + angles, sin + angles
    _rotate_heads(query, new_query, cos, sin, token, HEADS, HEAD_BLOCK, HALF, HALF_BLOCK)
    _rotate_heads(key, new_key, cos, sin, token, KV_HEADS, KV_HEAD_BLOCK, HALF, HALF_BLOCK)


@triton.jit
def _rotate_heads(
    source, target, cos, sin, token,
    HEADS: tl.constexpr, HEAD_BLOCK: tl.constexpr, HALF: tl.constexpr, HALF_BLOCK: tl.constexpr,
):  # fmt: skip
    heads, dims = tl.arange(0, HEAD_BLOCK)[:, None], tl.arange(0, HALF_BLOCK)[None, :]
    places, is_dim = (token * HEADS + heads) * 2 * HALF + dims, dims < HALF
    is_real = (heads < HEADS) & is_dim
    low = tl.load(source + places, is_real).to(tl.float32)
    high = tl.load(source + places + HALF, is_real).to(tl.float32)
    new_low = low * tl.load(cos + dims, is_dim) - high * tl.load(sin + dims, is_dim)
    new_high = high * tl.load(cos + dims + HALF, is_dim) + low * tl.load(sin + dims + HALF, is_dim)
    tl.store(target + places, new_low.to(target.dtype.element_ty), is_real)
    tl.store(target + places + HALF, new_high.to(target.dtype.element_ty), is_real)


@triton.jit
def gate_block(gate, up, output, size, BLOCK: tl.constexpr):
    places = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    gates = tl.load(gate + places, places < size).to(tl.float32)
    product = gates * tl.sigmoid(gates) * tl.load(up + places, places < size)
    tl.store(output + places, product.to(output.dtype.element_ty), places < size)
