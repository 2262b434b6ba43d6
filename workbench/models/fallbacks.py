"""A path that only a GPU takes is held against the plain one before any result depends on it."""

import warnings
from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from ..core.errors import first_line
from .devices import is_out_of_memory

TOLERANCES = {torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}
"""For `close`, between a kernel in that dtype and a plain computation in float32."""
notes: list[str] = []
"""Every fallback that this process has taken."""
_verdicts: dict[tuple[str, Hashable], bool] = {}


class FallbackWarning(RuntimeWarning):
    """A fast path failed its check. Results are right, and take longer."""


def passes_check(path: str, case: Hashable, agrees: Callable[[], bool]) -> bool:
    """Whether a path gives the plain one's result. Each `case` is tried once in a process."""
    if (path, case) not in _verdicts:
        _verdicts[path, case] = attempt(path, agrees)
    return _verdicts[path, case]


def attempt(path: str, agrees: Callable[[], bool]) -> bool:
    """Run a check, and leave a note if it fails or raises."""
    try:
        if agrees():
            return True
        cause = "its result differed from the plain path's"
    except Exception as error:  # Compilers and drivers have errors of their own.
        if is_out_of_memory(error):
            raise
        cause = first_line(error)
    note = f"{path} failed its check ({cause}), so the plain path is used, which is slower."
    if note not in notes:
        notes.append(note)
        warnings.warn(note, FallbackWarning, stacklevel=2)
    return False


def close(fast: Tensor, plain: Tensor, tolerance: float) -> bool:
    """Whether each row's error is within that share of its norm. NaN is never close."""
    error = torch.linalg.vector_norm(fast.float() - plain.float(), dim=-1)
    return bool((error <= tolerance * torch.linalg.vector_norm(plain.float(), dim=-1)).all())
