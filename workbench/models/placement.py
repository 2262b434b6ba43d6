"""Where a pair's models go, what they need there, and the dtype in which they fit."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch

from .checkpoint import Checkpoint
from .spec import PairSpec

SHARE_FOR_WEIGHTS = 0.6
"""Caches and logits need the rest of a device's memory."""
# Of what the weights leave free. Other programs need the host's memory too.
_SHARE_FOR_CACHES = {"cuda": 0.75, "other": 0.5}
_SHARE_FOR_ROWS = 0.12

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
        return _shares_by_map(device_map, model)
    gpus = torch.cuda.device_count() if gpus is None else gpus
    if device_map and gpus:
        return {f"cuda:{number}": 1 / gpus for number in range(gpus)}
    return {model.spec.device or pair.device: 1}


def _shares_by_map(device_map: Mapping[str, int | str], model: Checkpoint) -> dict[str, float]:
    device_of = {
        module: f"cuda:{device}" if isinstance(device, int) else device
        for module, device in device_map.items()
    }
    host_last = sorted(device_of.values(), key=lambda device: device == "cpu")
    sizes = dict.fromkeys(host_last, 1)
    for key, tensor in model.skeleton.named_parameters():
        holders = [
            module for module in device_of if not module or f"{key}.".startswith(f"{module}.")
        ]
        if holders:
            innermost = max(holders, key=len)
            sizes[device_of[innermost]] += tensor.numel()
    return {device: size / sum(sizes.values()) for device, size in sizes.items()}


def by_device(sizes: Mapping[str, float], places: Places, in_turn: bool) -> dict[str, float]:
    """What each device holds of these models: all together, or the largest if they take turns."""
    held = Counter[str]()
    for role, size in sizes.items():
        of_model: Any = Counter({name: size * share for name, share in places[role].items()})
        held = held | of_model if in_turn else held + of_model
    return dict(held)


def is_on_gpu(places: Places) -> bool:
    return any(device.startswith("cuda") for shares in places.values() for device in shares)


def choose_precision(
    pair: PairSpec, models: Mapping[str, Checkpoint], places: Places, room: Callable[[str], float]
) -> str:
    """From sizes alone. On a GPU, a trial of the weights may then put float16 for bfloat16."""
    if pair.dtype != "auto":
        return pair.dtype
    if is_on_gpu(places):
        return "bfloat16"
    needed = by_device(
        weight_bytes(pair, models, places, torch.float32), places, pair.one_at_a_time
    )
    fits = all(size <= SHARE_FOR_WEIGHTS * room(device) for device, size in needed.items())
    return "float32" if fits else "bfloat16"


def weight_bytes(
    pair: PairSpec, models: Mapping[str, Checkpoint], places: Places, dtype: torch.dtype
) -> dict[str, int]:
    """What each model adds. An adapter's own few weights are not counted."""
    sizes = {}
    for role, model in models.items():
        is_beside = places[role] == places["base"]
        is_shared = shares_base(pair, model, models["base"], is_beside, dtype)
        sizes[role] = 0 if is_shared else model.parameter_count * dtype.itemsize
    return sizes


def shares_base(
    pair: PairSpec, model: Checkpoint, base: Checkpoint, is_beside: bool, dtype: torch.dtype
) -> bool:
    """Whether a model is an adapter or steering vectors on the loaded base's own tensors.

    In float32 an adapter is merged, which is faster, and needs a copy.
    """
    if model.adapted != base or not is_beside or pair.one_at_a_time:
        return False
    if device_map_of(pair, model) or device_map_of(pair, base):
        return False
    if model.is_steered:
        return True
    config = model.adapter_config
    # Other initialisations, such as PiSSA's, rewrite the weights that they adapt.
    is_plain = config.get("init_lora_weights", True) in (True, False, "gaussian")
    return config.get("peft_type") == "LORA" and is_plain and dtype != torch.float32


def cache_tokens(bytes_per_token: Mapping[str, float], free: Callable[[str], float]) -> int:
    """How many tokens the caches of some models can hold, given what one takes on each device."""

    def tokens_on(device: str) -> int:
        share = _SHARE_FOR_CACHES["cuda" if device.startswith("cuda") else "other"]
        return int(share * free(device) / bytes_per_token[device])

    return max(0, min(map(tokens_on, bytes_per_token)))


def rows_that_fit(vocabularies: Collection[int], state_bytes: int, free: float) -> int:
    """A row has each model's logits, two copies to draw from, and any recurrent state."""
    row_bytes = 4 * (sum(vocabularies) + 2 * max(vocabularies)) + state_bytes
    return max(1, int(_SHARE_FOR_ROWS * free / row_bytes))
