"""A model's tensors, read from its files one at a time. No model is loaded."""

import re
from abc import ABC, abstractmethod
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from ..core.errors import InputError
from ..models import wrappers
from ..models.checkpoint import Checkpoint

ALL = slice(None)
# Older savers store these buffers, and newer ones do not.
_BUFFER = re.compile(r"\.(inv_freq|masked_bias|attn\.bias|attention\.bias)$")


class TensorFiles:
    """Files of weights. Each read maps its file anew, so that no page stays in memory."""

    def __init__(self, paths: list[Path], is_pickled: bool = False) -> None:
        self._is_pickled = is_pickled
        self._paths: dict[str, Path] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        for path in paths:
            if is_pickled:
                shapes = {key: tuple(tensor.shape) for key, tensor in _unpickled(path).items()}
            else:
                with _opened(path) as file:
                    shapes = {k: tuple(file.get_slice(k).get_shape()) for k in list(file.keys())}
            self.shapes |= shapes
            self._paths |= dict.fromkeys(shapes, path)

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "TensorFiles":
        return cls(checkpoint.weight_files(), checkpoint.is_pickled)

    def read(self, key: str, rows: slice = ALL) -> Tensor:
        if self._is_pickled:
            tensor = _unpickled(self._paths[key])[key].contiguous()
            return tensor if rows == ALL else tensor[rows]
        with _opened(self._paths[key]) as file:
            return file.get_tensor(key) if rows == ALL else file.get_slice(key)[rows]


def _opened(path: Path) -> Any:
    try:
        return safe_open(path, framework="pt")
    except (SafetensorError, OSError) as error:
        raise InputError(
            f"{path} is damaged or incomplete ({error}). Copy or download it again."
        ) from error


def _unpickled(path: Path) -> dict[str, Tensor]:
    try:
        return torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except (UnpicklingError, RuntimeError, OSError, EOFError) as error:
        raise InputError(
            f"{path} is damaged, very old, or holds more than tensors. Save the model again, as "
            "safetensors."
        ) from error


def with_rows(tensor: Tensor, count: int) -> Tensor:
    """Cut short, or extended with its mean row, around which transformers starts a new token."""
    if count <= len(tensor):
        return tensor[:count]
    mean = tensor.mean(0, dtype=torch.float32).to(tensor.dtype)
    return torch.cat([tensor, mean.expand(count - len(tensor), *mean.shape)])


class Weights(ABC):
    """The language model's tensors by name: a key without the prefix, in which savers differ."""

    keys: dict[str, str]
    """Each name's key in the checkpoint."""
    shapes: dict[str, tuple[int, ...]]
    embedding: str
    head: str
    is_tied: bool
    """Whether the head is the embedding. It can be read under either name."""
    other_keys: list[str]
    """Those of a multimodal wrapper that text never passes through."""

    @property
    def by_token(self) -> set[str]:
        """The names of the tensors that have a row for each token."""
        return {self.embedding, self.head, self.head.removesuffix("weight") + "bias"} & {*self.keys}

    @abstractmethod
    def read(self, name: str, rows: slice = ALL) -> Tensor:
        """As it is stored, or in float32 if it has to be computed."""

    @abstractmethod
    def read_other(self, key: str) -> Tensor:
        """One of `other_keys`."""

    def origin(self, name: str) -> object:
        """Equal for two models only if they read this tensor from the same place."""
        return self

    def laid_out_like(self, other: "Weights") -> None:
        self.keys, self.shapes, self.is_tied = other.keys, other.shapes, other.is_tied
        self.embedding, self.head, self.other_keys = other.embedding, other.head, other.other_keys


class StoredWeights(Weights):
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._files, self._folder = TensorFiles.of(checkpoint), checkpoint.folder
        skeleton = checkpoint.skeleton
        self._prefix = f"{skeleton.base_model_prefix}."
        keys = [key for key in self._files.shapes if not _BUFFER.search(key)]
        self._is_wrapped = wrappers.is_wrapper(checkpoint.config) or wrappers.are_wrapped(keys)
        of_text = wrappers.text_keys(keys, skeleton) if self._is_wrapped else keys
        self.keys = {self.name_of(key): key for key in of_text}
        self.other_keys = sorted({*keys} - {*of_text})
        self.shapes = {name: self._files.shapes[key] for name, key in self.keys.items()}
        names = {part: self.name_of(name) for name, part in skeleton.named_modules()}
        self.embedding = f"{names[skeleton.get_input_embeddings()]}.weight"
        self.head = f"{names[skeleton.get_output_embeddings()]}.weight"
        self._stored = dict(self.keys)
        self.is_tied = bool(getattr(skeleton.config, "tie_word_embeddings", False))
        stored = [name for name in (self.embedding, self.head) if name in self.keys]
        if self.is_tied and len(stored) == 2:
            self.is_tied = torch.equal(*map(self.read, stored))
        elif self.is_tied and stored:
            [absent] = {self.embedding, self.head} - set(stored)
            self.keys[absent] = absent if absent == self.head else self._prefix + absent
            self.shapes[absent] = self.shapes[stored[0]]
            self._stored[absent] = self.keys[stored[0]]

    def read(self, name: str, rows: slice = ALL) -> Tensor:
        return self._files.read(self._stored[name], rows)

    def read_other(self, key: str) -> Tensor:
        return self._files.read(key)

    def name_of(self, key: str) -> str:
        return wrappers.text_name(key) if self._is_wrapped else key.removeprefix(self._prefix)

    def origin(self, name: str) -> object:
        return self._folder
