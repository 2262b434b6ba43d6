"""Multimodal wrappers, of which only the language model is used.

Savers put its tensors under different prefixes: `model.` for a text-only model, and
`model.language_model.` or `language_model.model.` for a wrapper. Without the prefix they agree.
"""

import copy
import re
from collections.abc import Collection
from typing import Any

from torch import nn

_PREFIX = re.compile(r"^(model\.|language_model\.)+")
# The same in one of peft's patterns, which may be a regular expression.
_PREFIX_IN_PATTERN = re.compile(r"^\^?((model|language_model)\\?\.)+")


def is_wrapper(config: Any) -> bool:
    return config.get_text_config() is not config


def are_wrapped(keys: Collection[str]) -> bool:
    return any("language_model." in key for key in keys)


def text_name(key: str) -> str:
    return _PREFIX.sub("", key)


def text_pattern(pattern: str) -> str:
    return _PREFIX_IN_PATTERN.sub("", pattern)


def text_trunk(module: Any) -> Any:
    """The language model, without its head."""
    # Llama 4's class for text names a prefix that only its wrapper has.
    trunk = module.model if module.base_model is module else module.base_model
    return getattr(trunk, "language_model", trunk)


def text_modules(module: Any) -> dict[str, str]:
    """The path of each module of the language model and of the head, by its name."""
    trunk: nn.Module = text_trunk(module)
    parts = {*trunk.modules(), module.get_output_embeddings()} - {trunk}
    return {text_name(path): path for path, part in module.named_modules() if part in parts}


def text_keys(keys: Collection[str], module: Any) -> list[str]:
    """Those that are not of a vision tower, a projector or the like."""
    roots = {name.split(".")[0] for name in text_modules(module)}
    roots |= {name for name, _ in text_trunk(module).named_parameters(recurse=False)}
    return [key for key in keys if text_name(key).split(".")[0] in roots]


def wrapped_like(config: Any, other: Any) -> Any:
    """A copy of `config`, in a wrapper exactly if `other` is."""
    if is_wrapper(config) == is_wrapper(other):
        return copy.deepcopy(config)
    text = copy.deepcopy(config.get_text_config())
    if not is_wrapper(other):
        text.architectures = other.architectures
        return text
    wrapper = copy.deepcopy(other)
    wrapper.text_config = text
    return wrapper
