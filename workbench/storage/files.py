"""Writing a file so that it is either whole or absent."""

import os
import re
import shutil
import socket
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from glob import escape
from pathlib import Path
from uuid import uuid4

import psutil

from ..core.errors import InputError, first_line

_TEMPORARY = re.compile(r"\..+?(\.(?P<host>[0-9a-f]{8})-(?P<pid>\d{1,9})-\w{8})?\.(partial|old)")
_ABANDONED_SECONDS = 24 * 3600
# safetensors and torch write through Rust and C++, whose failures are not an OSError.
_FAILED_WRITE = re.compile(
    r"\(os error \d+\)|PytorchStreamWriter failed|inline_container|iostream error|cannot be opened"
)


@contextmanager
def atomic(path: Path, unlocked: bool = False, durable: bool = True) -> Iterator[Path]:
    """Yields a temporary path, which replaces `path` once the block has written it.

    In an `unlocked` place another writer may want the same path, so the temporary one is unique.
    Elsewhere it is always the same. A file that is not `durable` may be lost with its machine.
    """
    partial = path.with_name(f".{path.name}{_mark(unlocked)}.partial")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            if unlocked:
                _remove_abandoned(path, "partial")
            yield partial
            if durable:
                with partial.open("rb+") as file:
                    os.fsync(file.fileno())
            partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def atomic_folder(path: Path, unlocked: bool = False) -> Iterator[Path]:
    """The same for a folder. One that it replaces is set aside until the new one is in place."""
    stem = f".{path.name}{_mark(unlocked)}"
    partial, old = (path.with_name(f"{stem}.{ending}") for ending in ("partial", "old"))
    try:
        with writing(path):
            _remove_abandoned(path, "partial")
            _remove(partial)
            partial.mkdir(parents=True)
            yield partial
            if path.exists():
                _remove(old)
                path.rename(old)
            partial.rename(path)
            _remove(old)
            _remove_abandoned(path, "old")
    finally:
        _remove(partial)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """A write that fails in this block, as on a full disk, gives one message."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        if isinstance(error, OSError) or _FAILED_WRITE.search(str(error)):
            raise unwritable(path, cause) from error
        raise


def remove_leftovers(folder: Path, passed_over: Iterable[str] = ()) -> None:
    """What killed writers left half done in a folder that this process holds, at any depth."""
    for parent, folders, files in os.walk(folder):
        if parent == str(folder):
            folders[:] = set(folders) - set(passed_over)
        for name in (*folders, *(name for name in files if not name.endswith(".old"))):
            if (match := _TEMPORARY.fullmatch(name)) and not _is_being_written(match):
                _remove(Path(parent, name))


def _remove_abandoned(path: Path, ending: str) -> None:
    """What killed writers of this path have left. Only age tells that of another machine's."""
    for temporary in path.parent.glob(f".{escape(path.name)}.*.{ending}"):
        match = _TEMPORARY.fullmatch(temporary.name)
        if match and match["host"] and not _is_being_written(match):
            with suppress(OSError):
                age = time.time() - temporary.stat().st_mtime
                if match["host"] == _host() or age > _ABANDONED_SECONDS:
                    _remove(temporary)


def _is_being_written(name: re.Match[str]) -> bool:
    return name["host"] == _host() and psutil.pid_exists(int(name["pid"]))


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def _mark(unique: bool) -> str:
    return f".{_host()}-{os.getpid()}-{uuid4().hex[:8]}" if unique else ""


def _host() -> str:
    return f"{zlib.crc32(socket.gethostname().encode()):08x}"


def already_there(path: Path) -> InputError:
    return InputError(
        f"{path} already exists. Choose another name, or replace it: --force, or `overwrite=True`."
    )


def unwritable(path: Path, error: BaseException) -> InputError:
    cause = getattr(error, "strerror", None) or first_line(error)
    return InputError(
        f"{path} cannot be written ({cause}). Free some space or choose another place; finished "
        "work is kept."
    )
