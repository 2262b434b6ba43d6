"""A model that its owner goes on using, as a trainer does. It is read, and never changed.

The engine swaps attention, adds hooks and needs eval mode. It does that to a view: a second tree of
modules whose tensors are the owner's own memory.
"""

import copy
from collections import OrderedDict
from functools import cache
from itertools import chain
from typing import Any

import torch
import xxhash
from peft import PeftModel
from peft.tuners.tuners_utils import BaseTunerLayer
from peft.utils.other import AuxiliaryTrainingWrapper
from torch import Tensor, nn
from torch.nn.parallel import DataParallel, DistributedDataParallel
from transformers import PreTrainedModel

from ..core.errors import InputError
from ..core.values import digest

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
# Trainers and savers rewrite these, and they change no logit.
_INCIDENTAL = {"use_cache", "architectures", "dtype", "transformers_version", "_name_or_path"}
_INCIDENTAL |= {"bos_token_id", "eos_token_id", "pad_token_id"}
_WORDS_AT_ONCE = 1 << 22


def unwrapped(model: Any) -> Any:
    """The transformers or PEFT model under `torch.compile` and data parallelism."""
    while isinstance(model, DataParallel | DistributedDataParallel) or hasattr(model, "_orig_mod"):
        model = model._orig_mod if hasattr(model, "_orig_mod") else model.module
    if isinstance(model, nn.Module) and _is_sharded(model):
        raise InputError(
            "This model's weights are sharded over processes, as by FSDP or ZeRO-3, or offloaded, "
            "so no process holds them all. Follow its checkpoints: `forkpoint run --watch`."
        )
    if not isinstance(inner(model), PreTrainedModel) or not inner(model).get_output_embeddings():
        raise InputError(
            f"A {type(model).__name__} is not a causal language model of transformers or PEFT. "
            "Give one, or for a folder or a hub id, use `ModelPair.load`."
        )
    if isinstance(model, PeftModel) and model.active_peft_config.is_prompt_learning:
        raise InputError(
            "This adapter adds virtual tokens, so the two models would not read the same ids. Use "
            "an adapter that changes weights, such as LoRA."
        )
    return model


def _is_sharded(model: nn.Module) -> bool:
    return any("FullySharded" in type(part).__name__ for part in model.modules()) or any(
        hasattr(weight, "ds_id") or hasattr(weight, "device_mesh") or weight.is_meta
        for weight in model.parameters()
    )


def inner(model: Any) -> Any:
    """The transformers model, with any adapter's layers in it."""
    return model.get_base_model() if isinstance(model, PeftModel) else model


def why_no_base_within(model: Any) -> str | None:
    """Why switching its adapter off does not give the model that training began with."""
    if not adapter_layers(model):
        return "it has no adapter"
    if any(layer.merged for layer in adapter_layers(model)):
        return "its adapter is merged into the weights"
    for config in model.peft_config.values():
        if getattr(config, "bias", "none") != "none":
            return "its adapter trains the base's own biases"
        start = getattr(config, "init_lora_weights", True)
        if start not in (True, False, "gaussian", "eva", "orthogonal"):
            return f"its adapter's initialisation, {start}, rewrites the base's weights"
    if any(tensor.requires_grad for tensor in tensors_of(model, adapter_off=True).values()):
        return "weights outside its adapter are trained too"
    return None


def adapter_layers(model: Any) -> list[Any]:
    return [part for part in model.modules() if isinstance(part, BaseTunerLayer)]


def has_users_hooks(model: Any) -> bool:
    hooks = (
        hook
        for part in model.modules()
        for hook in chain(part._forward_hooks.values(), part._forward_pre_hooks.values())
    )
    return any(
        not str(getattr(hook, "__module__", "")).startswith("transformers") for hook in hooks
    )


def tensors_of(model: Any, adapter_off: bool) -> dict[str, Tensor]:
    """All that a checkpoint would hold. With the adapter off, the keys are the plain model's."""

    def within(part: nn.Module, prefix: str) -> dict[str, Tensor]:
        part = _unadapted(part) if adapter_off else part
        held = chain(part.named_parameters(recurse=False), part.named_buffers(recurse=False))
        unsaved = part._non_persistent_buffers_set
        tensors: dict[str, Tensor] = {prefix + n: t for n, t in held if n not in unsaved}
        for name, child in part.named_children():
            tensors |= within(child, f"{prefix}{name}.")
        return tensors

    return within(inner(model), "")


def _unadapted(part: Any) -> Any:
    if isinstance(part, AuxiliaryTrainingWrapper):
        return _unadapted(part.original_module)
    return part.get_base_layer() if isinstance(part, BaseTunerLayer) else part


def settings_of(model: Any, adapter_off: bool) -> str:
    """All but its tensors that decides its logits."""
    config = {k: v for k, v in inner(model).config.to_dict().items() if k not in _INCIDENTAL}
    layers = [
        [layer.merged_adapters]
        if adapter_off
        else [layer.active_adapters, layer.disable_adapters, getattr(layer, "scaling", None)]
        for layer in adapter_layers(model)
        if layer.merged or not adapter_off
    ]
    return digest(repr(sorted(config.items())), repr(layers))


def view_of(model: Any, adapter_off: bool) -> Any:
    """In eval mode, and without gradients, hooks or a trainer's mixed precision."""
    module = inner(model)
    shared: dict[int, Any] = {id(buffer): buffer for buffer in module.buffers()}
    for weight in module.parameters():
        is_plain = type(weight) is nn.Parameter  # A quantised one is frozen, and has more state.
        shared[id(weight)] = nn.Parameter(weight.data, requires_grad=False) if is_plain else weight
    for part in module.modules():
        shared |= {id(getattr(part, name)): OrderedDict() for name in _HOOKS}
    view = copy.deepcopy(module, shared)
    for patched in ("forward", "_original_forward", "_old_forward", "_hf_hook"):
        vars(view).pop(patched, None)
    for part in list(view.modules()):
        vars(part).pop("_output_capturing_hooks_installed", None)
    if adapter_off:
        _remove_adapters(view)
    if getattr(view.config.get_text_config(), "attn_logit_softcapping", None):
        view.config._attn_implementation = "eager"
    elif view.config._attn_implementation not in ("eager", "sdpa"):  # Those need half precision.
        view.config._attn_implementation = "sdpa" if view._supports_sdpa else "eager"
    return view.eval()


def _remove_adapters(part: nn.Module) -> None:
    vars(part).pop("peft_config", None)
    for name, child in list(part.named_children()):
        setattr(part, name, _unadapted(child))
        _remove_adapters(getattr(part, name))


def content_hash(tensor: Tensor) -> str:
    """Of every byte, since a write through `.data` leaves no other trace."""
    raw = tensor.detach().contiguous().reshape(-1).view(torch.uint8)
    if not raw.is_cpu:
        raw = weighted_sums(raw).cpu()
    return xxhash.xxh3_128_hexdigest(raw.numpy().data)


def weighted_sums(raw: Tensor) -> Tensor:
    """Some bytes as a few numbers, made on their device. Each word has its own odd multiplier."""
    is_aligned = len(raw) % 4 == 0 and raw.storage_offset() % 4 == 0
    words, multipliers = raw.view(torch.int32) if is_aligned else raw, _multipliers(raw.device)
    parts = words.split(_WORDS_AT_ONCE)
    return torch.stack([(part * multipliers[: len(part)]).sum() for part in parts])


@cache
def _multipliers(device: torch.device) -> Tensor:
    draws = torch.Generator().manual_seed(0)
    return (torch.randint(1 << 62, (_WORDS_AT_ONCE,), generator=draws) | 1).to(device)
