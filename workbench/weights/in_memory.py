"""A model that has no files, because its owner holds it in memory and may go on changing it."""

import copy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..core.errors import InputError
from ..core.values import digest, listed
from ..models import wrappers
from ..models.checkpoint import Checkpoint
from .tensors import ALL, Weights

_WIRING = "_forkpoint_wiring"


@dataclass(frozen=True, kw_only=True)
class InMemory(Checkpoint):
    """Its methods import `live_module` late, as peft takes seconds that most pairs need not pay."""

    module: Any
    own_tokenizer: Any
    adapter_off: bool = False

    @cached_property
    def config(self) -> Any:
        config = copy.deepcopy(self.module.config)
        config.dtype = self.module.dtype
        config._attn_implementation = None
        return config

    @cached_property
    def tokenizer(self) -> Any:
        return self.own_tokenizer

    @cached_property
    def tokenizer_key(self) -> str:
        return digest(self.tokenizer.get_vocab())

    @cached_property
    def is_steered(self) -> bool:
        return False

    @property
    def end_tokens(self) -> set[int]:
        generation = getattr(self.module, "generation_config", None)
        named = listed(getattr(generation, "eos_token_id", None))
        return super().end_tokens | {token for token in named if token is not None}

    @property
    def quantisation_refusal(self) -> None:
        """It has been loaded, so it can be."""

    def weight_files(self) -> list[Path]:
        raise InputError(
            f"This needs the files of {self.spec}, which is a model in memory. Save it, and use "
            "`ModelPair.load`."
        )

    @property
    def fingerprint(self) -> str:
        """Of the weights as they are now. It is never kept, so it is never out of date."""
        from ..models import live_module

        tensors = live_module.tensors_of(self.module, self.adapter_off)
        hashes = {tensor: live_module.content_hash(tensor) for tensor in set(tensors.values())}
        settings = live_module.settings_of(self.module, self.adapter_off)
        return digest(settings, {key: hashes[tensor] for key, tensor in tensors.items()})

    def view(self) -> Any:
        """A module for the engine, over the owner's tensors. It sees every update in place."""
        from ..models import live_module

        if self.module.dtype != self.config.dtype:
            raise InputError(f"{self.spec} has changed its dtype. Make the pair again.")
        if self.adapter_off and (reason := live_module.why_no_base_within(self.module)):
            raise InputError(f"The model no longer holds its base: {reason}. Undo that.")
        with torch.inference_mode(False):
            view = live_module.view_of(self.module, self.adapter_off)
        vars(view)[_WIRING] = self._wiring()
        return view

    def is_seen_by(self, view: Any) -> bool:
        """False once the owner has put other tensors in place, or switched an adapter."""
        return vars(view).get(_WIRING) == self._wiring()

    def _wiring(self) -> str:
        from ..models import live_module

        tensors = live_module.tensors_of(self.module, self.adapter_off)
        places = {key: [tensor.data_ptr(), *tensor.shape] for key, tensor in tensors.items()}
        return digest(places, live_module.settings_of(self.module, self.adapter_off))


class LiveWeights(Weights):
    """Under the plain model's names. An adapter is merged into a copy of one layer at a time."""

    def __init__(self, model: InMemory) -> None:
        from ..models import live_module

        self._view = view = model.view()
        tensors = live_module.tensors_of(view, adapter_off=True)
        self._adapted = set(live_module.adapter_layers(view))
        skeleton, prefix = model.skeleton, f"{view.base_model_prefix}."
        is_wrapped = wrappers.is_wrapper(model.config)

        def name_of(key: str) -> str:
            return wrappers.text_name(key) if is_wrapped else key.removeprefix(prefix)

        of_text = wrappers.text_keys(tensors, skeleton) if is_wrapped else list(tensors)
        self.keys = {name_of(key): key for key in of_text}
        self.other_keys = sorted({*tensors} - {*of_text})
        self.shapes = {name: tuple(tensors[key].shape) for name, key in self.keys.items()}
        names = {part: name_of(name) for name, part in skeleton.named_modules()}
        self.embedding = f"{names[skeleton.get_input_embeddings()]}.weight"
        self.head = f"{names[skeleton.get_output_embeddings()]}.weight"
        is_tied = getattr(model.config, "tie_word_embeddings", False)
        self.is_tied = is_tied and torch.equal(self.read(self.embedding), self.read(self.head))

    def read(self, name: str, rows: slice = ALL) -> Tensor:
        return self.read_other(self.keys[name], rows)

    @torch.no_grad()
    def read_other(self, key: str, rows: slice = ALL) -> Tensor:
        path, _, attribute = key.rpartition(".")
        layer = self._view.get_submodule(path)
        if layer in self._adapted and not layer.disable_adapters:
            layer = copy.deepcopy(layer).float()
            while hasattr(layer, "base_layer"):  # Adapters on a stack of experts are nested.
                if not layer.merged:
                    layer.merge()
                layer = layer.base_layer
        tensor = getattr(layer, attribute)
        # A copy on the host, as a file gives: a reader may work on it in place.
        return (tensor if rows == ALL else tensor[rows]).to("cpu", copy=True)
