"""Holding a run folder for writing."""

import json
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import is_dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from ..core import progress
from ..core.errors import InputError
from . import heartbeat
from .files import atomic, remove_leftovers
from .heartbeat import HEARTBEAT, Heartbeat
from .lock import LOCK, is_locked, locked, taken
from .record import RunRecord
from .run import FORMAT_VERSION, JOB, LIVE, RECORD, Run

_ANY_SHARD = f"shards/*/{'[0-9a-f]' * 24}.parquet"


def previous_run(folder: Path) -> Run | None:
    """The run that a folder holds, or None if it is free. Raises if it holds anything else."""
    if (folder / RECORD).exists():
        return Run.open(folder)
    lock_files = {LOCK, JOB, HEARTBEAT, f".{HEARTBEAT}.partial", f".{RECORD}.partial"}
    if any(folder.glob(_ANY_SHARD)):
        return None  # A run that has lost its record.
    if folder.exists() and (not folder.is_dir() or {p.name for p in folder.iterdir()} - lock_files):
        raise InputError(
            f"{folder} already holds something that is not a forkpoint run. Give --out a new or "
            "empty folder."
        )
    return None


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Hold a folder, and clear away what a killed writer has left in it."""
    with locked(folder):
        _require_silence(folder)
        remove_leftovers(folder, passed_over=(LIVE, JOB))  # These have writers of their own.
        yield


@contextmanager
def writing_run(folder: Path) -> Iterator[None]:
    """Hold a run's folder, and show the progress on stderr and to its readers.

    A run that ends before it has a record, as on a mistake in its config, leaves nothing.
    """
    previous_run(folder)
    created = list(takewhile(lambda path: not path.exists(), (folder, *folder.parents)))
    with progress.shown() as board, exclusive(folder):
        try:
            with heartbeat.beating(folder, board):
                yield
        finally:
            if not (folder / RECORD).exists():
                with suppress(OSError):
                    (folder / LOCK).unlink()
                    for path in created:
                        path.rmdir()


def _require_silence(folder: Path) -> None:
    """Another machine's lock may not reach this one, so its heartbeat has to have stopped."""
    last = Heartbeat.read(folder)
    if last is None or last.process.is_here:
        return
    silence = min(max(0, time.time() - last.time), heartbeat.SILENT_SECONDS)
    deadline = time.monotonic() + heartbeat.SILENT_SECONDS - silence
    with progress.task(f"Waiting to see that the run on {last.process.host} has ended"):
        while time.monotonic() < deadline:
            time.sleep(heartbeat.SECONDS_BETWEEN_BEATS / 4)
            if (latest := Heartbeat.read(folder)) is None:
                return
            if latest != last:
                raise taken(folder, f" on {latest.process.host}")


def is_being_written(folder: Path) -> bool:
    return Heartbeat.of_live_writer(folder) is not None or is_locked(folder)


def write_record(folder: Path, record: RunRecord) -> None:
    text = as_json({"format_version": FORMAT_VERSION, **record})
    with atomic(folder / RECORD) as partial:
        partial.write_text(text + "\n", encoding="utf-8")


def as_json(value: Any) -> str:
    return json.dumps(_jsonable(value), indent=1)


def _jsonable(value: Any) -> Any:
    """Plain JSON values. JSON has no NaN, so an undefined number is null."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if is_dataclass(value):
        value = vars(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
