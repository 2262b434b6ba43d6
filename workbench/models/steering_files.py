"""The folder of a steered model: vectors for its layers, and the base that they go on."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxtyping import Float
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from ..core.errors import InputError, first_line
from ..storage.files import atomic
from .spec import ModelSpec

VECTORS = "steering_vectors.safetensors"
CONFIG = "steering_config.json"
# A file may not grant itself `trust_remote_code` or `allow_pickle`.
_BASE_KEYS = {"path", "revision", "subfolder", "lora_alpha"}

Vectors = Mapping[int, Float[Tensor, " d"]]
"""By layer, what is added to its output at every position."""


def write_vectors(folder: Path, vectors: Vectors, base: ModelSpec, method: str) -> None:
    tensors = {f"layers.{layer}": vector.float().cpu().clone() for layer, vector in vectors.items()}
    config = {"base": base.model_dump(include=_BASE_KEYS, exclude_none=True), "method": method}
    with atomic(folder / CONFIG) as config_path, atomic(folder / VECTORS) as vectors_path:
        config_path.write_text(json.dumps(config, indent=1) + "\n", encoding="utf-8")
        save_file(tensors, vectors_path, {"format": "pt"})


def named_base(folder: Path) -> ModelSpec | None:
    """The model that the vectors were made for. Vectors from elsewhere may name none."""
    if not (path := folder / CONFIG).exists():
        return None
    try:
        base = json.loads(path.read_bytes())["base"]
        return ModelSpec(**{key: base[key] for key in _BASE_KEYS & base.keys()})
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f'{path} is damaged. It should hold {{"base": {{"path": MODEL}}}}. Mend it, or delete '
            "it and give the base as `pair.base`."
        ) from error


def read_vectors(folder: Path, base_config: Any) -> Vectors:
    """Raises unless they fit a model with that config."""
    path, config = folder / VECTORS, base_config.get_text_config()
    try:
        tensors = load_file(path)
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path} is damaged ({first_line(error)}). Copy it again.") from error
    if not tensors:
        raise InputError(f"{path} holds no vector. Save one for a layer, as `layers.0`.")
    vectors = {}
    for key, vector in tensors.items():
        if not (match := re.fullmatch(r"layers\.(0|[1-9]\d*)", key)):
            raise InputError(f"{path} has the tensor '{key}'. Name each as in `layers.0`.")
        if int(match[1]) >= config.num_hidden_layers or vector.shape != (config.hidden_size,):
            raise InputError(
                f"The vectors in {folder} do not fit the base model: '{key}' has the shape "
                f"{list(vector.shape)}, and the base has {config.num_hidden_layers} layers of "
                f"width {config.hidden_size}. Use the base that they were made for."
            )
        if not vector.isfinite().all():
            raise InputError(f"In {path}, '{key}' is not finite. Make the vectors again.")
        vectors[int(match[1])] = vector.float()
    return dict(sorted(vectors.items()))
