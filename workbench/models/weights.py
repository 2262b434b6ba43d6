"""Whether two checkpoints hold the same weights, read one tensor at a time."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from ..errors import InputError
from .checkpoint import Checkpoint


@contextmanager
def open_tensors(checkpoint: Checkpoint) -> Iterator[dict[str, Any]]:
    """Each tensor's name, with a slice that reads it when indexed."""
    with ExitStack() as stack:
        slices: dict[str, Any] = {}
        for path in checkpoint.weight_files():
            try:
                file = stack.enter_context(safe_open(path, framework="pt"))
            except SafetensorError as error:
                raise InputError(
                    f"{path} is damaged or incomplete ({error}). Copy or download it again."
                ) from error
            slices |= {name: file.get_slice(name) for name in list(file.keys())}
        yield slices


def why_identical(base: Checkpoint, rl: Checkpoint, dtype: torch.dtype) -> str | None:
    """The reason that the two would load as one and the same model, or None if they differ."""
    if base.fingerprint == rl.fingerprint:
        return "both name the same files"
    if rl.adapted and not base.adapted:
        return _why_inert(rl)
    if base.adapted:
        return None
    with open_tensors(base) as first, open_tensors(rl) as second:
        # Savers differ in whether they keep the trunk's prefix, tied tensors and buffers.
        first, second = _without_prefix(first), _without_prefix(second)
        names = first.keys() & second.keys()
        rounded = False
        for name in sorted(names, key=lambda name: "embed" in name):
            a, b = first[name][...], second[name][...]
            if not torch.equal(a.to(dtype), b.to(dtype)):
                return None
            rounded |= not torch.equal(a.float(), b.float())
    if not names or _layers(base) != _layers(rl):
        return None
    return f"{dtype} rounds all their differences away" if rounded else "every tensor is equal"


def _why_inert(adapter: Checkpoint) -> str | None:
    config = adapter.adapter_config
    with open_tensors(adapter) as tensors:
        if not all(".lora_A." in name or ".lora_B." in name for name in tensors):
            return None
        if config.get("lora_alpha") == 0 and not config.get("alpha_pattern"):
            return "the adapter's lora_alpha is 0"
        if not any(tensors[name][...].any() for name in tensors if ".lora_B." in name):
            return "the adapter is untrained: its lora_B matrices are all zero"
    return None


def _without_prefix(tensors: dict[str, Any]) -> dict[str, Any]:
    return {k.removeprefix("model.").removeprefix("transformer."): v for k, v in tensors.items()}


def _layers(checkpoint: Checkpoint) -> int:
    return checkpoint.config.get_text_config().num_hidden_layers
