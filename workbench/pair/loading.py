"""Turning a checkpoint into a transformers model, with nothing left to chance."""

import copy
from functools import partial
from typing import Any

import torch
from transformers.utils import logging

from ..core.errors import InputError, first_line
from ..models import quantisation
from ..models.checkpoint import Checkpoint
from ..weights.derived import Derived
from ..weights.in_memory import InMemory
from ..weights.tensors import TensorFiles
from .adapters import apply_adapter
from .steered import apply_vectors


def load_module(
    checkpoint: Checkpoint,
    dtype: torch.dtype | str,
    device: torch.device,
    device_map: Any = None,
    base: Any = None,
) -> Any:
    """`base` is a module for an adapter to go on, whose tensors it may share and never changes."""
    if isinstance(device_map, dict) and "disk" in device_map.values():
        raise InputError("A `device_map` cannot offload to disk. Use GPUs, and `cpu` for the rest.")
    if isinstance(checkpoint, InMemory):
        return checkpoint.view()
    if checkpoint.adapted and checkpoint.is_steered:
        unsteered = base or load_module(checkpoint.adapted, dtype, device, device_map)
        return apply_vectors(unsteered, checkpoint.vectors)
    module = base or _load_whole(checkpoint.adapted or checkpoint, dtype, device, device_map)
    if checkpoint.adapted:
        # Half precision or quantised weights would round part of the update away.
        merge = dtype == torch.float32 and not getattr(module, "hf_quantizer", None)
        module = apply_adapter(module, checkpoint, merge, is_shared=base is not None)
    return module.eval().requires_grad_(False)


def _load_whole(
    checkpoint: Checkpoint, dtype: torch.dtype | str, device: torch.device, device_map: Any
) -> Any:
    if isinstance(checkpoint, InMemory):  # An adapter may be merged into it, so this is a copy.
        return copy.deepcopy(checkpoint.view())
    if isinstance(checkpoint, Derived):
        assert isinstance(dtype, torch.dtype)
        home = "cpu" if device_map else device
        tensors = {key: tensor.to(home) for key, tensor in checkpoint.weights.each(dtype)}
        given = {"config": copy.deepcopy(checkpoint.skeleton.config), "state_dict": tensors}
        load = partial(type(checkpoint.skeleton).from_pretrained, None, **given)
    else:
        TensorFiles.of(checkpoint)  # Fetches the files, and names a damaged one.
        if refusal := checkpoint.quantisation_refusal:
            raise InputError(refusal)
        given = quantisation.expanding(checkpoint.config)
        load = partial(checkpoint.auto_class.from_pretrained, checkpoint.folder, **given)
    capped = getattr(checkpoint.config.get_text_config(), "attn_logit_softcapping", None)
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        module, report = load(
            dtype=dtype,
            device_map=device_map or {"": device},
            attn_implementation="eager" if capped else None,
            use_safetensors=not checkpoint.is_pickled,
            trust_remote_code=checkpoint.spec.trust_remote_code,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    except ValueError as error:
        if not device_map:
            raise
        raise InputError(
            f"The `device_map` does not fit {checkpoint.spec}: {first_line(error)}. Give every "
            "module a device, or use `auto`."
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
    # transformers fills such tensors with random numbers and carries on.
    mismatched = [key for key, *_ in report["mismatched_keys"]]
    if absent := sorted([*report["missing_keys"], *mismatched]):
        raise InputError(
            f"{len(absent)} tensors that the config of {checkpoint.spec} calls for are missing "
            f"or have another shape, such as {absent[0]}. Save the whole model again."
        )
    return module
