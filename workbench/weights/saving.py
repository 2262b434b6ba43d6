"""Writing a derived model as an ordinary checkpoint, a shard at a time."""

import json
import shutil
import warnings
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from ..core import progress
from ..core.errors import InputError
from ..models.checkpoint import Checkpoint
from ..storage.files import already_there, atomic_folder
from .derived import Derived
from .provenance import PROVENANCE

RECIPE = "forkpoint_recipe.json"
# Servers do not load a multimodal wrapper without these.
_PROCESSORS = (
    "preprocessor_config.json",
    "processor_config.json",
    "video_preprocessor_config.json",
)
_BYTES_PER_SHARD = 2 << 30
_DTYPES = ("float32", "bfloat16", "float16")


def save_model(model: Derived, tokenizer: Any, out: Path, dtype: str, overwrite: bool) -> Path:
    """Only a folder that this function wrote is ever replaced."""
    if dtype not in _DTYPES:
        raise InputError(f"`dtype` is {dtype!r}. Use one of: {', '.join(_DTYPES)}.")
    out = out.expanduser().resolve()
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        if not (out / RECIPE).exists():
            raise InputError(
                f"{out} holds something that forkpoint did not save. Choose a new or empty folder."
            )
        if any(source.folder.resolve().is_relative_to(out) for source in model.stored_sources()):
            raise InputError(f"{out} holds a model that this one is made from. Choose another.")
        if not overwrite:
            raise already_there(out)
    if dtype != "float32":
        warnings.warn(f"Saving in {dtype} can round much of a small update away.", stacklevel=3)
    with atomic_folder(out, unlocked=True) as folder:
        _write_weights(model, folder, getattr(torch, dtype))
        config = deepcopy(model.config)
        config.dtype = dtype
        config.save_pretrained(folder)
        if tokenizer:
            tokenizer.save_pretrained(folder)
        for source in filter(None, (model.like.adapted, model.like)):
            for name in ("generation_config.json", PROVENANCE, *_PROCESSORS):
                if (source.folder / name).exists():
                    shutil.copyfile(source.folder / name, folder / name)
        (folder / RECIPE).write_text(_note(model, dtype), encoding="utf-8")
    return out


def is_saved(model: Derived, out: Path, dtype: str) -> bool:
    return (out / RECIPE).exists() and (out / RECIPE).read_text("utf-8") == _note(model, dtype)


def _note(model: Derived, dtype: str) -> str:
    return json.dumps(_described(model) | {"dtype": dtype}, indent=1) + "\n"


def _described(model: Checkpoint) -> dict[str, Any]:
    if isinstance(model, Derived):
        return model.recipe | {"made_from": [_described(source) for source in model.sources]}
    return {"source": str(model.spec), "fingerprint": model.fingerprint}


def _write_weights(model: Derived, folder: Path, dtype: torch.dtype) -> None:
    files, size = dict[str, str](), 0
    with progress.task("Saving the weights", len(model.weights.keys)) as advance:
        for number, shard in enumerate(_shards(model.weights.each(dtype)), 1):
            name = f"model-{number:05}.safetensors"
            try:
                save_file(shard, folder / name, {"format": "pt"})
            except SafetensorError as error:
                raise OSError(str(error)) from error
            files |= dict.fromkeys(shard, name)
            size += sum(tensor.nbytes for tensor in shard.values())
            advance(len(shard))
            shard.clear()
    if number == 1:
        (folder / name).rename(folder / "model.safetensors")
    else:
        index = {"metadata": {"total_size": size}, "weight_map": files}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=1))


def _shards(tensors: Iterator[tuple[str, Tensor]]) -> Iterator[dict[str, Tensor]]:
    shard, size = dict[str, Tensor](), 0
    for key, tensor in tensors:
        if shard and size + tensor.nbytes > _BYTES_PER_SHARD:
            yield shard
            shard, size = {}, 0
        shard[key], size = tensor.cpu().contiguous(), size + tensor.nbytes
    yield shard
