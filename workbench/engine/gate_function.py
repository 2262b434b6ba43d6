"""A user's function as a gate: how a config names it, and what it is given."""

import runpy
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationInfo

from ..core import dependencies
from ..core.errors import InputError, first_line
from ..core.values import beside_config, digest
from ..grading.callables import RECORDED, record_of

_callables: dict[str, Callable[..., Any]] = {}
"""Those that were given in Python, by what a run records in their place."""


@dataclass(frozen=True)
class Place:
    """One position of a response, before its token is written."""

    prompt_ids: Sequence[int]
    token_ids: Sequence[int]
    """The response so far."""
    replacing_id: int
    """What the generating policy drew."""
    token_id: int | None
    """What the other model drew. None in an export that has no RL model."""
    _spell: Callable[[Sequence[int]], str]

    @property
    def position(self) -> int:
        return len(self.token_ids)

    @cached_property
    def prompt(self) -> str:
        return self._spell(self.prompt_ids)

    @cached_property
    def text(self) -> str:
        return self._spell(self.token_ids)

    @property
    def replacing(self) -> str:
        return self._spell([self.replacing_id])

    @property
    def token(self) -> str | None:
        return None if self.token_id is None else self._spell([self.token_id])


def reference_to(function: Any, info: ValidationInfo) -> str:
    """This runs none of its code, so that a stored config can be shown."""
    if callable(function):
        _callables[record := record_of(function)] = function
        return record
    if RECORDED.fullmatch(text := str(function)):
        return text
    source, _, name = text.rpartition(":")
    if not source.endswith(".py") or not name.isidentifier():
        raise ValueError(f"'{text:.80}' names no function. Write it as FILE.py:NAME")
    return f"{beside_config(source, info)}:{name}"


def name_of(reference: str) -> str:
    recorded = RECORDED.fullmatch(reference)
    return recorded["name"] if recorded else reference.rpartition(":")[2]


def fingerprint_of(reference: str) -> str:
    """Changes when its file is edited, and not when that is moved."""
    if RECORDED.fullmatch(reference):
        return digest(reference)[:8]
    path = Path(reference.rpartition(":")[0])
    return digest(path.read_bytes().hex() if path.is_file() else None)[:8]


def load(reference: str) -> Callable[[Place], bool]:
    """The function, wrapped so that its faults are named."""
    dependencies.on_unknown()
    name = name_of(reference)
    if not RECORDED.fullmatch(reference):
        function = _from_file(reference, fingerprint_of(reference))
    elif (function := _callables.get(reference)) is None:  # type: ignore[assignment]
        raise InputError(
            f"The gate's function {name} was given in Python, and this process does not have it. "
            "Pass it again, or save it in a file and write {function: FILE.py:NAME}."
        )

    def fires(place: Place) -> bool:
        try:
            verdict = function(place)
        except Exception as error:
            raise InputError(
                f"The gate's function {name} failed at position {place.position:,} "
                f"({type(error).__name__}: {first_line(error)}). It gets one argument, with "
                "`text`, `token`, `replacing`, `position` and `prompt`."
            ) from error
        if not isinstance(verdict, bool | np.bool_):
            raise InputError(
                f"The gate's function {name} returned {verdict!r:.60}. Return True or False."
            )
        return bool(verdict)

    return fires


@lru_cache(maxsize=16)
def _from_file(reference: str, fingerprint: str) -> Callable[..., Any]:
    source, _, name = reference.rpartition(":")
    if not Path(source).is_file():
        raise InputError(f"There is no file at {source}. Check the gate's `function`.")
    sys.path.insert(0, folder := str(Path(source).parent))
    try:
        function = runpy.run_path(source).get(name)
    except Exception as error:
        raise InputError(
            f"{source} cannot be imported ({type(error).__name__}: {first_line(error)}). Mend it."
        ) from error
    finally:
        sys.path.remove(folder)
    if not callable(function):
        raise InputError(f"{source} has no function '{name}'. Check the gate's `function`.")
    return function
