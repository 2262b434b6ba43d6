"""Where a pair's models go, what they need there, and the dtype in which they fit."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import torch

from .checkpoint import Checkpoint
from .spec import PairSpec

SHARE_FOR_WEIGHTS = 0.6
"""Caches and logits need the rest of a device's memory."""
SHARE_FOR_CACHES = 0.5
"""Of what the weights leave free."""

Places = Mapping[str, Mapping[str, float]]
"""By model and device's name, the share of it that lies there."""


def device_map_of(pair: PairSpec, model: Checkpoint) -> Any:
    """What transformers takes, or None for a model on one device."""
    given = model.spec.device_map or (None if model.spec.device else pair.device_map)
    return dict(given) if isinstance(given, tuple) else given


def shares_of(pair: PairSpec, model: Checkpoint, gpus: int | None = None) -> dict[str, float]:
    """By device, its share of a model. The first computes what a map leaves on the host."""
    device_map = device_map_of(pair, model)
    if isinstance(device_map, dict):
        names = {
            key: f"cuda:{own}" if isinstance(own, int) else own for key, own in device_map.items()
        }
        sizes = dict.fromkeys(sorted(names.values(), key=lambda name: name == "cpu"), 1)
        for key, tensor in model.skeleton.named_parameters():
            if holders := [own for own in names if not own or f"{key}.".startswith(f"{own}.")]:
                sizes[names[max(holders, key=len)]] += tensor.numel()
        return {name: size / sum(sizes.values()) for name, size in sizes.items()}
    gpus = torch.cuda.device_count() if gpus is None else gpus
    if device_map and gpus:
        return {f"cuda:{number}": 1 / gpus for number in range(gpus)}
    return {model.spec.device or pair.device: 1}


def by_device(sizes: Mapping[str, float], places: Places, in_turn: bool) -> dict[str, float]:
    """What each device holds of these models: all together, or the largest if they take turns."""
    held = Counter[str]()
    for role, size in sizes.items():
        own: Any = Counter({name: size * share for name, share in places[role].items()})
        held = held | own if in_turn else held + own
    return dict(held)


def choose_precision(
    pair: PairSpec, models: Mapping[str, Checkpoint], places: Places, room: Callable[[str], float]
) -> str:
    if pair.dtype != "auto":
        return pair.dtype
    sizes = {role: 4 * model.parameter_count for role, model in models.items()}
    needed = by_device(sizes, places, pair.one_at_a_time)
    fits = all(size <= SHARE_FOR_WEIGHTS * room(device) for device, size in needed.items())
    return "float32" if fits else "bfloat16"


def response_bytes(cache_bytes_per_token: int, vocab_size: int, tokens: int) -> int:
    """One model's cache for a response in flight, and a step's logits."""
    return tokens * cache_bytes_per_token + 3 * 4 * vocab_size


def responses_that_fit(each: Mapping[str, float], free: Callable[[str], float]) -> int:
    return min(int(SHARE_FOR_CACHES * free(device) / size) for device, size in each.items())
