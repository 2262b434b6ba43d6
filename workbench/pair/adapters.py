"""Putting a PEFT adapter on a loaded model."""

import copy
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from safetensors.torch import save_file
from torch import nn

from ..core.errors import InputError, first_line
from ..models.checkpoint import Checkpoint
from ..weights.adapter_files import AdapterFiles, module_key
from ..weights.tensors import with_rows


def apply_adapter(module: Any, adapter: Checkpoint, merge: bool, is_shared: bool) -> Any:
    """`is_shared` says that another model has the same tensors, which must not change."""
    from peft import PeftConfig, PeftModel

    stored = AdapterFiles(adapter)
    if is_shared:
        _copy_parameters(module, {module_key(key) for key in stored.keys.values()})
    if stored.vocab_size != module.config.get_text_config().vocab_size:
        _resize_vocabulary(module, stored.vocab_size)
    try:
        with _as_peft_expects(adapter, stored) as folder, warnings.catch_warnings():
            config = PeftConfig.from_pretrained(folder)
            if alpha := adapter.adapter_config.get("lora_alpha"):
                config.lora_alpha = alpha
            if config.is_prompt_learning:
                raise InputError(
                    f"{adapter.spec} adds virtual tokens, so the two models would not read the "
                    "same ids. Use an adapter that changes weights, such as LoRA."
                )
            warnings.filterwarnings("ignore", "Unsupported layer type")
            # Otherwise peft skips a tensor that it has no place for, and keeps a fresh one where
            # none is stored.
            tuned = PeftModel.from_pretrained(
                module, folder, config=config, strict_adapter_check="error"
            )
    except InputError:
        raise
    except (ValueError, RuntimeError, KeyError, TypeError) as error:
        raise adapter.misfit(_cause(error)) from error
    if not merge:
        return tuned.get_base_model()
    head, embedding = module.get_output_embeddings(), module.get_input_embeddings()
    for layer in (head, embedding):
        # Merging into one of two tied matrices would change the other as well.
        if hasattr(layer, "lora_A") and head.weight is embedding.weight:
            layer.base_layer.weight = nn.Parameter(layer.weight.detach().clone())
    return tuned.merge_and_unload()


@contextmanager
def _as_peft_expects(adapter: Checkpoint, stored: AdapterFiles) -> Iterator[str]:
    """The adapter's folder, or a copy under this model's names, since peft reads only folders."""
    if not stored.has_wrapper:
        yield str(adapter.folder)
        return
    with TemporaryDirectory() as folder:
        Path(folder, "adapter_config.json").write_text(json.dumps(stored.config), encoding="utf-8")
        tensors = {new: stored.files.read(old).clone() for old, new in stored.keys.items()}
        save_file(tensors, Path(folder, "adapter_model.safetensors"))
        yield folder


def _cause(error: Exception) -> str:
    if "adapter keys" in str(error) and (keys := re.findall(r"'(base_model\.[^']+)'", str(error))):
        return f"{len(keys):,} tensors have no counterpart, such as {keys[0]}"
    return first_line(error).rstrip(":")


def _copy_parameters(module: Any, names: set[str]) -> None:
    """peft writes in place what an adapter stores of its base, such as biases or embeddings."""
    parameters = dict(module.named_parameters(remove_duplicate=False))
    _replace(module, {p: copy.deepcopy(p) for name, p in parameters.items() if name in names})


def _resize_vocabulary(module: Any, size: int) -> None:
    """transformers' own would write into shared tensors, and draw the new rows at random."""
    embedding, head = module.get_input_embeddings(), module.get_output_embeddings()
    by_token = {*embedding.parameters(), *head.parameters()}
    _replace(module, {p: nn.Parameter(with_rows(p.detach(), size).clone()) for p in by_token})
    embedding.num_embeddings = head.out_features = size
    if (embedding.padding_idx or 0) >= size:
        embedding.padding_idx = None
    module.config.get_text_config().vocab_size = size


def _replace(module: Any, replacements: dict[Any, Any]) -> None:
    """Under every name that a parameter has, so that tied ones stay tied."""
    for name, parameter in list(module.named_parameters(remove_duplicate=False)):
        if parameter in replacements:
            owner, _, attribute = name.rpartition(".")
            setattr(module.get_submodule(owner), attribute, replacements[parameter])
