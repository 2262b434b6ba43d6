"""Whether two checkpoints hold the same weights, read one tensor at a time."""

import torch

from ..models.checkpoint import Checkpoint
from .derived import Derived
from .in_memory import InMemory
from .tensors import StoredWeights, TensorFiles


def why_identical(base: Checkpoint, rl: Checkpoint, dtype: torch.dtype) -> str | None:
    """The reason that the two would load as one and the same model, or None if they differ."""
    if isinstance(base, InMemory) and isinstance(rl, InMemory):
        return _why_identical_in_memory(base, rl)
    if base.fingerprint == rl.fingerprint:
        return "both name the same files"
    if isinstance(rl, Derived):
        if rl.sources[0].fingerprint != base.fingerprint:
            return None
        is_void = rl.spec.edit and not rl.spec.edit.scale
        return "the edit's scale is 0" if is_void else why_identical(base, rl.like, dtype)
    if rl.is_steered:
        is_void = rl.adapted == base and not any(vector.any() for vector in rl.vectors.values())
        return "the steering vectors are all zero" if is_void else None
    if rl.adapted and not base.adapted:
        return _why_inert(rl)
    if base.adapted:
        return None
    first, second = StoredWeights(base), StoredWeights(rl)
    if base.quantisation != rl.quantisation:  # They may have no matrix under the same name.
        return None
    names = first.keys.keys() & second.keys.keys()
    rounded = False
    for name in sorted(names, key=lambda name: (name in (first.embedding, first.head), name)):
        in_base, in_rl = first.read(name), second.read(name)
        if not torch.equal(in_base.to(dtype), in_rl.to(dtype)):
            return None
        rounded |= not torch.equal(in_base.float(), in_rl.float())
    if not names or _layers(base) != _layers(rl):
        return None
    if rounded:
        return f"{dtype} rounds all their differences away"
    return f"every tensor{' of the language model' if first.other_keys else ''} is equal"


def _why_identical_in_memory(base: InMemory, rl: InMemory) -> str | None:
    if not base.adapter_off:
        return "every tensor is equal" if base.fingerprint == rl.fingerprint else None
    of_base = {weight.data_ptr() for weight in base.view().parameters()}
    added = {key: w for key, w in rl.module.named_parameters() if w.data_ptr() not in of_base}
    if all(".lora_A." in key or (".lora_B." in key and not w.any()) for key, w in added.items()):
        return "the adapter is untrained: its lora_B matrices are all zero"
    return None


def _why_inert(adapter: Checkpoint) -> str | None:
    files = TensorFiles.of(adapter)
    if not all(".lora_A." in key or ".lora_B." in key for key in files.shapes):
        return None
    if not any(files.read(key).any() for key in files.shapes if ".lora_B." in key):
        return "the adapter is untrained: its lora_B matrices are all zero"
    return None


def _layers(checkpoint: Checkpoint) -> int:
    return checkpoint.config.get_text_config().num_hidden_layers
