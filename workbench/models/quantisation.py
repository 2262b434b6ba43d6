"""Checkpoints whose weights were rounded to 8 bits or fewer."""

import copy
from typing import Any

from ..core.errors import first_line

_EXPANDED = ("fp8", "mxfp4")
"""transformers turns these into ordinary weights as it loads them, on any device."""


def settings_of(config: Any) -> dict[str, Any]:
    given = (getattr(part, "quantization_config", None) for part in _holders(config))
    return next(filter(None, given), {})


def method_of(config: Any) -> str | None:
    """Such as `fp8` or `awq`. None for a model that is not quantised."""
    if not (settings := settings_of(config)):
        return None
    is_bitsandbytes = settings.get("load_in_4bit") or settings.get("load_in_8bit")
    return settings.get("quant_method") or ("bitsandbytes" if is_bitsandbytes else "unnamed")


def why_unloadable(config: Any) -> str | None:
    from transformers.quantizers import AutoHfQuantizer

    if method_of(config) in (None, *_EXPANDED):
        return None
    try:
        quantiser = AutoHfQuantizer.from_config(dict(settings_of(config)), pre_quantized=True)
        quantiser.validate_environment(device_map=None, weights_only=True)
    except Exception as error:  # Each method reports what it lacks in its own way.
        return "transformers does not know it" if "Unknown" in str(error) else first_line(error)
    return None


def expanding(config: Any) -> dict[str, Any]:
    """Keywords for `from_pretrained`. A GPU's own kernels would round the activations too."""
    if method_of(config) not in _EXPANDED:
        return {}
    config = copy.deepcopy(config)
    settings_of(config)["dequantize"] = True
    return {"config": config}


def _holders(config: Any) -> tuple[Any, Any]:
    return config, config.get_text_config()
