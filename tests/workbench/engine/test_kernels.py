"""The Triton kernels against float64: on a GPU, or else in Triton's interpreter."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy import special, stats
from scipy.spatial.distance import jensenshannon

from forkpoint.workbench.engine import dense_attention, kernels
from forkpoint.workbench.engine.attention import AttentionCall
from forkpoint.workbench.engine.comparison import Streamed
from forkpoint.workbench.engine.kv_cache import LayerCache
from forkpoint.workbench.engine.page_table import PAGE_SIZE
from forkpoint.workbench.engine.paged_attention import PagedAttention, _Reads
from forkpoint.workbench.engine.session import cuda_settings

pytest.importorskip("triton")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
on_a_gpu_too = pytest.mark.cuda if torch.cuda.is_available() else lambda test: test


def by_the_book(query, cache, pages, length, window, cap, sinks):
    keys = cache.keys[pages].double().permute(1, 0, 3, 2).flatten(1, 2)[:, :length]
    values = cache.values[pages].double().transpose(0, 1).flatten(1, 2)[:, :length]
    outputs = []
    for head, vector in enumerate(query.double()):
        group = head // (len(query) // len(keys))
        scores = 0.3 * keys[group, -(window or length) :] @ vector
        weights = (cap * torch.tanh(scores / cap) if cap else scores).exp()
        total = weights.sum() + (0 if sinks is None else sinks[head].double().exp())
        outputs.append(weights @ values[group, -(window or length) :] / total)
    return torch.stack(outputs)


@on_a_gpu_too
@pytest.mark.parametrize("path", ["triton", "bags", "gathered"])
@pytest.mark.parametrize(
    ("heads", "kv_heads", "width", "window", "cap", "has_sinks", "dtype", "programs"),
    [
        (7, 1, 128, None, None, False, torch.float32, 8),
        (4, 2, 24, 40, 3.0, False, torch.float32, 16),
        (2, 2, 8, 33, None, True, torch.float32, 1),
        (6, 1, 64, None, None, True, torch.float16, 16),
    ],
)
def test_each_row_attends_over_its_own_pages(
    monkeypatch, path, heads, kv_heads, width, window, cap, has_sinks, dtype, programs
):
    monkeypatch.setattr("forkpoint.workbench.engine.kernels.paged_attention._PROGRAMS", programs)
    torch.manual_seed(0)
    device = "cpu" if path == "bags" else DEVICE
    lengths = np.array([1, PAGE_SIZE, PAGE_SIZE + 1, 5 * PAGE_SIZE - 3])
    table, rows = torch.randint(12, (6, 5), dtype=torch.int32), np.array([4, 0, 5, 2])
    shapes = (4, heads, width), (12, kv_heads, width, PAGE_SIZE), (12, kv_heads, PAGE_SIZE, width)
    query, *pools = (torch.randn(shape).to(device, dtype) for shape in shapes)
    cache, sinks = LayerCache(*pools), torch.randn(heads).to(device, dtype) if has_sinks else None
    if path == "triton":
        step = (torch.as_tensor(array).to(device) for array in (table, rows, lengths - 1))
        output = kernels.load().attend(query, *cache, *step, 0.3, window, cap, sinks)
    else:
        if path == "gathered":
            monkeypatch.setattr(_Reads, "_key_bags", None)
            monkeypatch.setattr(_Reads, "_value_bags", None)
        call = AttentionCall(0, query[:, :, None], query, query, 0.3, window, cap, sinks)
        widened = cache._replace(keys=cache.keys.float())
        output = PagedAttention(table.numpy(), rows, lengths - 1)(call, widened)[:, 0]
    for index, (row, length) in enumerate(zip(rows, lengths, strict=True)):
        exact = by_the_book(query[index], cache, table[row].to(device), length, window, cap, sinks)
        tolerance = 1e-5 if dtype == torch.float32 else 4e-3
        torch.testing.assert_close(output[index].double(), exact, atol=tolerance, rtol=0)


@on_a_gpu_too
@pytest.mark.parametrize("top_p", [0.001, 0.55, 0.95])
def test_the_top_p_kernel_keeps_what_a_stable_sort_keeps(top_p):
    torch.manual_seed(0)
    logits = torch.randn(4, 9001) * torch.tensor([0.2, 3, 3, 9])[:, None]
    logits[2], logits[3, :5000] = logits[2].round(), -torch.inf
    weights = (logits - logits.amax(-1, keepdim=True)).exp()
    padded = torch.ones(4, 9216, device=DEVICE)
    padded[:, :9001] = weights
    kernels.load().keep_nucleus(padded[:, :9001], top_p)
    for row, kept in zip(weights.double().numpy(), padded.cpu().numpy(), strict=True):
        order = np.argsort(-row, kind="stable")
        row[order[np.searchsorted(row[order].cumsum(), top_p * row.sum()) + 1 :]] = 0
        assert kept.tolist() == [*row, *[1] * 215]


@on_a_gpu_too
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # The interpreter's, at infinities.
def test_the_divergence_kernel_gives_scipys_values():
    torch.manual_seed(0)
    base = torch.randn(6, 9001) * torch.tensor([0.2, 3, 3, 9, 3, 3])[:, None] + 20
    rl = base + torch.randn(6, 9001) * torch.tensor([1, 1e-2, 1, 5, 0, 1])[:, None]
    base[2], rl[3, :5000], rl[5, 7] = base[2].round(), -torch.inf, torch.nan
    padded = torch.cat([torch.stack([base, rl]), torch.full((2, 6, 215), 99)], -1).to(DEVICE)
    sides = Streamed({"base": padded[0, :, :9001], "rl": padded[1, :, :9001]}, kernels.load())
    p, q = (special.softmax(logits[:5].double().numpy(), -1) for logits in (base, rl))
    tokens = torch.tensor([0, 9000, 4500, 6000, 17, 3], device=DEVICE)
    for fast, exact in [
        (sides.js(), jensenshannon(p, q, axis=-1) ** 2),
        (sides.kl("base"), stats.entropy(p, q, axis=-1)),
        (sides.kl("rl"), stats.entropy(q, p, axis=-1)),
        (sides.entropy("base"), stats.entropy(p, axis=-1)),
        (sides.entropy("rl"), stats.entropy(q, axis=-1)),
        (sides.log_probs("rl", tokens[:, None])[:, 0], np.log(q[range(5), tokens[:5].tolist()])),
    ]:
        assert fast[:5].tolist() == pytest.approx(exact, rel=1e-5, abs=1e-6)
    assert sides.js()[4] == sides.kl("rl")[4] == 0
    assert sides.log_probs("rl", tokens[:, None])[5].isnan()
    orders = np.argsort(-base.numpy(), kind="stable").tolist()
    assert sides.top("base", 10).tolist() == [order[:10] for order in orders]
    ranks = [order.index(token) + 1 for order, token in zip(orders, tokens.tolist(), strict=True)]
    assert sides.rank("base", tokens, None).tolist() == ranks


@on_a_gpu_too
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-6), (torch.float16, 1e-3)])
@pytest.mark.parametrize("angle_rows", [1, 2])
def test_rope_is_a_complex_product_and_the_gate_is_silu(dtype, error, angle_rows):
    torch.manual_seed(0)
    query, key = (
        torch.randn(2, 3, heads, 24).to(DEVICE, dtype).transpose(1, 2) for heads in (6, 1)
    )
    angles = 9 * torch.rand(angle_rows, 3, 12, device=DEVICE)
    cos, sin = (part.to(dtype) for part in (angles.cos(), angles.sin()))
    turns = torch.complex(cos.double(), sin.double())[:, None]
    rotated = kernels.load().rotate(query, key, cos.repeat(1, 1, 2), sin.repeat(1, 1, 2))
    for fast, given in zip(rotated, (query, key), strict=True):
        exact = torch.complex(*given.double().chunk(2, -1)) * turns
        exact = torch.cat([exact.real, exact.imag], -1)
        torch.testing.assert_close(fast.double(), exact, rtol=error, atol=1e-6)
    gate, up = (8 * torch.randn(2, 3, 999, device=DEVICE)).to(dtype)
    exact = gate.double() / (1 + (-gate.double()).exp()) * up
    fast = kernels.load().swiglu(gate, up)
    torch.testing.assert_close(fast.double(), exact, rtol=2 * error, atol=1e-6)


@on_a_gpu_too
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-5), (torch.float16, 4e-3)])
@pytest.mark.parametrize(("count", "width"), [(1, 64), (64, 64), (65, 64), (129, 128), (33, 256)])
def test_a_last_query_that_is_alone_in_its_tile_keeps_its_mask(
    monkeypatch, dtype, error, count, width
):
    def as_on_cuda(query, key, value, mask, **options):
        if key.stride(1) == 0 and len(mask) % (32 if width > 128 else 64) == 1:
            mask = torch.cat([mask[:-1], mask[:1]])
        return torch.nn.functional.scaled_dot_product_attention(query, key, value, mask, **options)

    if DEVICE == "cpu":
        monkeypatch.setattr(dense_attention, "scaled_dot_product_attention", as_on_cuda)
    torch.manual_seed(0)
    query = torch.randn(2, 3, count, width).to(DEVICE, dtype)
    key, value = torch.randn(2, 2, count + 5, width).to(DEVICE, dtype)
    with cuda_settings():
        call = AttentionCall(0, query, key, value, None, None)
        output = dense_attention.attend_causally(call, query, key, value)
    scores = query.double() @ key.double()[:, None].mT / width**0.5
    weights = scores.exp().tril(5)
    exact = weights @ value.double()[:, None] / weights.sum(-1, keepdim=True)
    torch.testing.assert_close(output.double(), exact, atol=error, rtol=0)


COMPILE = """
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from forkpoint.workbench.engine.kernels import divergence, layers, nucleus, paged_attention

def build(kernel, types, warps=4, **constants):
    signature = dict(zip(kernel.arg_names, types.split() + ["constexpr"] * len(constants)))
    source = ASTSource(kernel, signature, constants)
    built = triton.compile(source, target=GPUTarget("cuda", 90, 32), options={"num_warps": warps})
    assert built.asm["cubin"] and built.metadata.shared < 100_000, built.metadata.shared

wide = {"VALUE_WIDTH": 128, "VALUE_BLOCK": 128}
for kind, extras in (("bf16", False), ("fp16", True)):
    types = f"*{kind} " * 3 + "*i32 *i64 *i64 *fp32 *fp32 *fp32 i32 fp32 i32 fp32"
    shape = {"GROUP": 7, "GROUP_BLOCK": 16, "WIDTH": 128, "WIDTH_BLOCK": 128, "PAGE": 32}
    build(paged_attention.attend_split, types, **shape, **wide, IS_CAPPED=extras)
    types = f"*fp32 *fp32 *fp32 *{kind} *{kind}"
    build(paged_attention.merge_splits, types, **wide, SPLITS=64 if extras else 1, HAS_SINKS=extras)
build(nucleus.cut_row, "*fp32 i32 fp32", 16, VOCAB=151_665, BLOCK=4096)
build(divergence.compare_row, "*fp32 *fp32 *fp32 i32 i32", 16, VOCAB=151_665, BLOCK=4096)
build(divergence.rank_in_row, "*fp32 *i64 *i64 i32", 16, VOCAB=151_665, BLOCK=4096)
heads = {"HEADS": 28, "HEAD_BLOCK": 32, "KV_HEADS": 4, "KV_HEAD_BLOCK": 4}
build(layers.rotate_token, "*bf16 " * 6 + "i32", **heads, HALF=64, HALF_BLOCK=64)
build(layers.gate_block, "*bf16 *bf16 *bf16 i32", BLOCK=2048)
"""


def test_the_kernels_compile_for_an_h100(tmp_path):
    settings = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-P", "-c", COMPILE]
    result = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
