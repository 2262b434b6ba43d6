"""What a run's results depend on outside its config, as the code that looks at it declares.

A finished run is returned unopened if none of these has changed. So whatever reads a user's file
declares it here first. Paths in a config are declared as they are made absolute.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Protocol


class Recorder(Protocol):
    def add_path(self, path: Path) -> None: ...
    def add_hub_model(self, repository: str, revision: str | None, commit: str) -> None: ...
    def void(self) -> None: ...


_recorder: ContextVar[Recorder | None] = ContextVar("recorder", default=None)


@contextmanager
def recorded_by(recorder: Recorder) -> Iterator[None]:
    token = _recorder.set(recorder)
    try:
        yield
    finally:
        _recorder.reset(token)


def on_path(path: Path) -> None:
    """A file, a folder or a glob, which need not exist."""
    if recorder := _recorder.get():
        recorder.add_path(path)


def on_hub_model(repository: str, revision: str | None, commit: str) -> None:
    if recorder := _recorder.get():
        recorder.add_hub_model(repository, revision, commit)


def on_unknown() -> None:
    """Something that only doing the work again can check, such as a user's code."""
    if recorder := _recorder.get():
        recorder.void()
