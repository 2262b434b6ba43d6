"""JS between two distributions after each is cut to its top-p, as published profiles take it."""

from collections.abc import Mapping

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from ..engine.comparison import Comparison, compare
from ..engine.nucleus import candidates, cut_by_sorting, keep_nucleus
from ..stats import divergence

_MOST_TOP = 32
_TINY = 1e-30


def truncated_js(
    sides: Comparison, tops: Mapping[str, Int[Tensor, "pos top"]], top_p: float
) -> Float[Tensor, " pos"]:
    """Most nuclei lie within the top tokens, and need no pass over the vocabulary."""
    base_ids, rl_ids = (ids[:, :_MOST_TOP] for ids in (tops["base"], tops["rl"]))
    in_base, base_fits = _cut(sides.probs("base", base_ids), top_p)
    in_rl, rl_fits = _cut(sides.probs("rl", rl_ids), top_p)
    same = base_ids[:, :, None] == rl_ids[:, None, :]
    # Over the base's top tokens, and then those of RL's that are not among them.
    first = torch.cat([in_base, torch.zeros_like(in_rl)], -1)
    second = torch.cat([(same * in_rl[:, None]).sum(-1), in_rl * ~same.any(1)], -1)
    result = _js(first, second)
    if (wide := ~(base_fits & rl_fits)).any():
        result[wide] = _js_of_nuclei({role: sides.whole_rows(role, wide) for role in tops}, top_p)
    return result


def _js_of_nuclei(
    sides: Mapping[str, Float[Tensor, "pos vocab"]], top_p: float
) -> Float[Tensor, " pos"]:
    if not sides["base"].is_cpu:
        for probs in sides.values():
            keep_nucleus(probs, top_p)
        return compare({role: probs.log_() for role, probs in sides.items()}).js()
    _, contenders = candidates(list(sides.values()), top_p)
    for probs, some in zip(sides.values(), contenders, strict=True):
        cut_by_sorting(some, top_p * probs.sum(-1, keepdim=True))
    return _js(*contenders)


def _cut(
    top_probs: Float[Tensor, "pos top"], top_p: float
) -> tuple[Float[Tensor, "pos top"], Bool[Tensor, " pos"]]:
    """The probabilities within the nucleus, and whether that is all of it."""
    mass = top_probs.cumsum(-1)
    return top_probs * (mass - top_probs < top_p), mass[:, -1] >= top_p


def _js(*weights: Float[Tensor, "pos token"]) -> Float[Tensor, " pos"]:
    """Most of the weights are 0, whose logarithm is many times slower than a tiny number's."""
    probs = [side.div_(side.sum(-1, keepdim=True)).clamp_min_(_TINY) for side in weights]
    return divergence.js_of_probs(*probs)
