"""Sums over the vocabulary that only read the logits, and so need no memory of their own."""

import torch
import triton
import triton.language as tl
from jaxtyping import Float, Int
from torch import Tensor

_MOST_BLOCK = 4096
_SUMS = 9


def compare(
    first: Float[Tensor, "pos vocab"], second: Float[Tensor, "pos vocab"]
) -> Float[Tensor, "sum pos"]:
    """For float32 logits whose rows are contiguous.

    Each side's largest logit, log-sum-exp less that, entropy and KL from the other; and then JS.
    """
    sums = first.new_empty(_SUMS, len(first))
    with torch.cuda.device_of(first):
        compare_row[(len(first),)](
            first, second, sums, first.stride(0), second.stride(0), **_sizes(first)
        )
    return sums


def rank(logits: Float[Tensor, "pos vocab"], tokens: Int[Tensor, " pos"]) -> Int[Tensor, " pos"]:
    """Each token's rank, from 1. Ties go to the lower id."""
    ranks = tokens.new_empty(len(tokens))
    with torch.cuda.device_of(logits):
        rank_in_row[(len(logits),)](
            logits, tokens.contiguous(), ranks, logits.stride(0), **_sizes(logits)
        )
    return ranks


def _sizes(logits: Float[Tensor, "pos vocab"]) -> dict[str, int]:
    block = min(_MOST_BLOCK, triton.next_power_of_2(logits.shape[-1]))
    return {"VOCAB": logits.shape[-1], "BLOCK": block, "num_warps": 16}


@triton.jit
def compare_row(
    first, second, sums, first_stride, second_stride, VOCAB: tl.constexpr, BLOCK: tl.constexpr
):
    row, count, lanes = tl.program_id(0).to(tl.int64), tl.num_programs(0), tl.arange(0, BLOCK)
    first, second = first + row * first_stride, second + row * second_stride

    # Each lane keeps its own running softmax. A finite start spares it -inf less -inf.
    peaks_p, totals_p = tl.full([BLOCK], -3e38, tl.float32), tl.zeros([BLOCK], tl.float32)
    peaks_q, totals_q = tl.full([BLOCK], -3e38, tl.float32), tl.zeros([BLOCK], tl.float32)
    for start in range(0, VOCAB, BLOCK):
        peaks_p, totals_p = _running_softmax(peaks_p, totals_p, _load(first, start + lanes, VOCAB))
        peaks_q, totals_q = _running_softmax(peaks_q, totals_q, _load(second, start + lanes, VOCAB))
    peak_p, peak_q = tl.max(peaks_p, 0), tl.max(peaks_q, 0)
    log_total_p = tl.log(tl.sum(totals_p * tl.exp(peaks_p - peak_p), 0))
    log_total_q = tl.log(tl.sum(totals_q * tl.exp(peaks_q - peak_q), 0))

    entropy_p, kl_p = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    entropy_q, kl_q = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    js = tl.zeros([BLOCK], tl.float32)
    for start in range(0, VOCAB, BLOCK):
        log_p = _load(first, start + lanes, VOCAB) - peak_p - log_total_p
        log_q = _load(second, start + lanes, VOCAB) - peak_q - log_total_q
        p, q, log_ratio = tl.exp(log_p), tl.exp(log_q), log_p - log_q
        entropy_p -= tl.where(p > 0, p * log_p, 0.0)
        entropy_q -= tl.where(q > 0, q * log_q, 0.0)
        kl_p += tl.where(p > 0, p * log_ratio, 0.0)
        kl_q -= tl.where(q > 0, q * log_ratio, 0.0)
        # ln(mean / larger). From the logs, so that it is exactly 0 where they are equal.
        gap, smaller = tl.abs(log_ratio), tl.minimum(p, q)
        log_mean = tl.log(0.5 + 0.5 * tl.exp(-gap))
        js -= tl.where(p + q > 0, (p + q) * log_mean, 0.0)
        js -= tl.where(smaller > 0, smaller * gap, 0.0)

    tl.store(sums + row, peak_p)
    tl.store(sums + count + row, log_total_p)
    tl.store(sums + 2 * count + row, tl.sum(entropy_p, 0))
    tl.store(sums + 3 * count + row, tl.maximum(tl.sum(kl_p, 0), 0.0))
    tl.store(sums + 4 * count + row, peak_q)
    tl.store(sums + 5 * count + row, log_total_q)
    tl.store(sums + 6 * count + row, tl.sum(entropy_q, 0))
    tl.store(sums + 7 * count + row, tl.maximum(tl.sum(kl_q, 0), 0.0))
    tl.store(sums + 8 * count + row, tl.maximum(tl.sum(js, 0) / 2, 0.0))


@triton.jit
def _load(logits, ids, VOCAB: tl.constexpr):
    return tl.load(logits + ids, ids < VOCAB, float("-inf"))


@triton.jit
def _running_softmax(peaks, totals, logits):
    new_peaks = tl.maximum(peaks, logits)
    return new_peaks, totals * tl.exp(peaks - new_peaks) + tl.exp(logits - new_peaks)


@triton.jit
def rank_in_row(logits, tokens, ranks, stride, VOCAB: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    logits, token = logits + row * stride, tl.load(tokens + row)
    token_logit, ahead = tl.load(logits + token), tl.zeros([BLOCK], tl.int32)
    for start in range(0, VOCAB, BLOCK):
        ids = start + tl.arange(0, BLOCK)
        block = _load(logits, ids, VOCAB)
        ahead += ((block > token_logit) | ((block == token_logit) & (ids < token))).to(tl.int32)
    tl.store(ranks + row, tl.sum(ahead, 0) + 1)
