"""The only place that names a device."""

import gc
import math
from typing import Any

import numpy as np
import psutil
import torch

from ..core.errors import InputError

_CACHE_LINE = 64


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = _best_device_name()
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(
            f"This machine's torch has no device '{name}'. Use `auto`, or one that it has, "
            "such as cpu, cuda:0 or mps."
        ) from error


def _best_device_name() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def with_float64(device: torch.device) -> torch.device:
    """This device, or the host if it has no float64."""
    return torch.device("cpu") if device.type == "mps" else device


def total_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    if device.type == "mps":
        return torch.mps.recommended_max_memory()
    return psutil.virtual_memory().total


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        reusable = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + reusable
    if device.type == "mps":
        return total_bytes(device) - torch.mps.current_allocated_memory()
    return psutil.virtual_memory().available


def is_out_of_memory(error: BaseException) -> bool:
    marks = ("out of memory", "can't allocate memory")  # MPS and the CPU raise plain errors.
    is_plain = isinstance(error, RuntimeError) and any(mark in str(error) for mark in marks)
    return is_plain or isinstance(error, MemoryError | torch.OutOfMemoryError)


def release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def send(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy from the host without waiting for queued work, which only CUDA does safely."""
    return values.to(device, non_blocking=device.type == "cuda")


def has_onednn(device: torch.device) -> bool:
    """Whether this is an x86 CPU whose torch has oneDNN's linear kernels."""
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return device.type == "cpu" and is_x86 and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def rows_at_once(logits: torch.Tensor) -> int:
    """Rows of logits to reduce together: a CPU wants them in cache, a GPU wants few launches."""
    return max(1, (1 << 20 if logits.is_cpu else 1 << 27) // logits.shape[-1])


def saturating_batch(device: torch.device) -> int:
    """Past this many rows, a step is limited by arithmetic and more only cost memory."""
    return 128 if device.type == "cpu" else 512


def work_scale(device: torch.device) -> int:
    """How many times a CPU's share of work to give one operation, as a GPU wants few launches."""
    return 4 if device.type == "cuda" else 1


def zeros(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """On a CPU, the system backs each part with memory only when it is first written."""
    if device.type != "cpu":
        return torch.zeros(shape, dtype=dtype, device=device)
    size = math.prod(shape) * dtype.itemsize
    block = torch.from_numpy(np.zeros(size + _CACHE_LINE, np.uint8))
    start = -block.data_ptr() % _CACHE_LINE
    return block[start : start + size].view(dtype).view(shape)


def key_dtype(dtype: torch.dtype, device: torch.device) -> torch.dtype:
    """Of cached keys. A CPU's kernel gives scores in the keys' dtype, and they need float32."""
    return torch.float32 if device.type == "cpu" else dtype


def describe(device: torch.device) -> dict[str, Any]:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    return {"device": str(device), "name": name, "memory_bytes": total_bytes(device)}


def kv_bytes_per_token(config: Any, dtype: torch.dtype, device: torch.device) -> int:
    """What one token adds to one model's KV cache."""
    config = config.get_text_config()
    heads = getattr(config, "num_attention_heads", 1)
    kv_heads = getattr(config, "num_key_value_heads", None) or heads
    width = getattr(config, "head_dim", None) or config.hidden_size // heads
    sizes = key_dtype(dtype, device).itemsize + dtype.itemsize
    return max(1, config.num_hidden_layers - recurrent_layers(config)) * kv_heads * width * sizes


def recurrent_layers(config: Any) -> int:
    """How many layers of a hybrid mix positions without attention."""
    kinds = getattr(config.get_text_config(), "layer_types", None) or ()
    return sum(kind in ("linear_attention", "conv", "mamba") for kind in kinds)
