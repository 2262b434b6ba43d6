"""Where verl keeps a model: its step folders, and the adapter beside an unchanged base."""

import json
import shlex
from pathlib import Path

from ..core import dependencies
from ..core.errors import InputError

_WEIGHTS = ("model.safetensors", "model.safetensors.index.json")
_ADAPTER = "lora_adapter"
_META = "lora_train_meta.json"
_EXPORTS = ("huggingface", "model/huggingface")
_MARKS = {
    "megatron": ("dist_ckpt", "model/dist_ckpt", "model/mp_rank_*", "ckpt_contents.json"),
    "fsdp": ("fsdp_config.json", "model_world_size_*_rank_*.pt"),
}


def model_within(folder: Path, is_base: bool) -> Path:
    """The folder that holds the trained weights. For any other layout, that is `folder`."""
    dependencies.on_path(actor := _actor_of(folder))
    exports = [actor / name for name in _EXPORTS]
    places = folder, actor, *exports
    whole = [place for place in places if any((place / name).exists() for name in _WEIGHTS)]
    adapters = [
        place / _ADAPTER for place in places if (place / _ADAPTER / "adapter_config.json").exists()
    ]
    # Where there is an adapter, the whole weights beside it are the untrained base's.
    candidates = whole + adapters if is_base else adapters + whole
    # Megatron exports a LoRA in place of the whole weights.
    exported = [place / "adapter" for place in exports]
    candidates += [place for place in exported if (place / "adapter_config.json").exists()]
    if candidates:
        return candidates[0]
    if backend := _backend(actor):
        flags = ["--local_dir", str(actor), "--target_dir", str(actor.parent / "merged")]
        raise InputError(
            f"{actor} holds verl's pickled shards, which are not loaded, and no whole weights. "
            f"Merge them, and use the result: python -m verl.model_merger merge --backend "
            f"{backend} " + shlex.join(flags)
        )
    return folder


def trained_alpha(adapter: Path) -> float | None:
    """verl's merger writes a `lora_alpha` of 0. Training may have saved the real one nearby."""
    above = list(adapter.parents)[:2] if adapter.name == _ADAPTER else []
    for folder in (adapter, *above, *(parent / "actor" for parent in above)):
        dependencies.on_path(path := folder / _META)
        if path.exists():
            try:
                return float(json.loads(path.read_bytes())["lora_alpha"]) or None
            except (ValueError, KeyError, TypeError) as error:
                raise InputError(
                    f"{path} gives no `lora_alpha`. Set it: {{path: ..., lora_alpha: N}}."
                ) from error
    return None


def tokenizer_folder(model: Path) -> Path:
    """Where verl keeps the tokenizer that goes with an adapter."""
    is_exported = (model.parent.name, model.name) == ("huggingface", "adapter")
    dependencies.on_path(folder := model.parent if is_exported else model.parent / "huggingface")
    return folder


def _actor_of(folder: Path) -> Path:
    if (folder / "actor").is_dir():
        return folder / "actor"
    for inner in ("model/huggingface", "huggingface", "model"):
        if folder.match(inner) and _backend(actor := folder.parents[inner.count("/")]):
            return actor
    return folder


def _backend(actor: Path) -> str | None:
    """What wrote an actor's folder, or None for any other folder."""
    for backend, marks in _MARKS.items():
        if any(any(actor.glob(mark)) for mark in marks):
            return backend
    return None
