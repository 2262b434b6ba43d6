"""The lock on a folder. The operating system drops it when its process dies."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ..core.errors import InputError

LOCK = ".lock"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    lock = FileLock(folder / LOCK, timeout=0.25)  # `is_locked` holds it for a moment.
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise taken(folder) from error
    except OSError as error:
        raise InputError(
            f"{folder} cannot be written ({error.strerror}). Use another --out."
        ) from error
    try:
        yield
    finally:
        lock.release()


def is_locked(folder: Path) -> bool:
    try:
        with FileLock(folder / LOCK, timeout=0.05):
            return False
    except OSError as error:
        return isinstance(error, Timeout)


def taken(folder: Path, where: str = "") -> InputError:
    return InputError(
        f"Another forkpoint process{where} is writing to {folder}. Wait for it, or use another "
        "--out."
    )
