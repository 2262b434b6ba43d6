"""The runs that the app shows: where they are, and what state each is in."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from ...workbench.core.errors import InputError
from ...workbench.storage.heartbeat import HEARTBEAT, Heartbeat
from ...workbench.storage.lock import LOCK
from ...workbench.storage.run import JOB, RECORD, Run
from ..jobs.job import CUT_SHORT, Job, Status

_DEPTH = 2


class Library:
    def __init__(self, root: Path) -> None:
        """Given one run, it opens on that one, and also has those beside it."""
        is_run = _is_run(root) or not root.exists()  # It has been removed.
        self.root = root.parent if is_run else root
        paths = sorted(_runs_in(self.root, 1 if is_run else _DEPTH), key=_changed, reverse=True)
        paths = list(dict.fromkeys([root, *paths])) if _is_run(root) else paths
        self.folders = {self.name_of(path): path for path in paths}
        """By name, newest first."""

    def new_folder(self, name: str) -> Path:
        if not re.fullmatch(r"\w[\w.-]{0,99}", name):
            raise InputError(f"'{name}' cannot name a run. Use letters, digits, '-', '_' and '.'.")
        holds_runs = self.root.name == "runs" or any(
            "/" not in run_name for run_name in self.folders
        )
        folder = (self.root if holds_runs else self.root / "runs") / name
        if folder.exists() and not never_ran(folder):
            raise InputError(f"There is already something called '{name}'. Choose another name.")
        return folder

    def free_name(self, stem: str) -> str:
        def is_taken(name: str) -> bool:
            return (self.root / name).exists() or (self.root / "runs" / name).exists()

        names = [stem, *(f"{stem}-{n}" for n in range(2, 1000))]
        return next(name for name in names if not is_taken(name))

    def name_of(self, folder: Path) -> str:
        return folder.relative_to(self.root).as_posix()


def open_run(folder: Path) -> Run:
    """The same object while the record is unchanged, so that what was read of it is kept."""
    return _opened(folder, _modified(folder / RECORD))


def readable_run(folder: Path) -> Run | None:
    """None if it is damaged, or has no record yet."""
    with suppress(InputError):
        return open_run(folder)
    return None


@lru_cache(maxsize=256)
def _opened(folder: Path, modified: int) -> Run:
    return Run.open(folder)


def status_of(folder: Path) -> Status:
    """Of the app's last job there, unless the run has been written since, as from a shell."""
    status = Job(folder).status()
    if status.is_active:
        return status
    if beat := Heartbeat.of_live_writer(folder):
        return Status("running", beat.tasks, host=beat.process.host)
    run = readable_run(folder) if (folder / RECORD).exists() else None
    states = {entry["state"] for entry in run.record["steps"]} if run else set()
    if states == {"done"}:  # Even if a change to it was refused.
        return Status("done")
    if status.state in CUT_SHORT and _job_is_latest(folder):
        return status
    if not states:
        return Status()
    return Status("failed" if "failed" in states else "stopped")


def is_untouched(folder: Path) -> bool:
    """Whether there is a run that the app's last request has not written to."""
    return 0 < _modified(folder / RECORD) <= _modified(Job(folder).request_file)


def never_ran(folder: Path) -> bool:
    """Its job ended before there was a run, so it may be removed, or another may take its name."""
    names = {path.name for path in folder.glob("*") if not path.match(".*.partial")}
    return names - {LOCK, HEARTBEAT} == {JOB} and not status_of(folder).is_active


def config_to_resume(folder: Path) -> dict[str, Any]:
    if _job_is_latest(folder) and (request := Job(folder).request):
        return request["config"]
    return open_run(folder).record["config"]


def _job_is_latest(folder: Path) -> bool:
    return _modified(folder / JOB) >= _modified(folder / RECORD)


def _runs_in(folder: Path, depth: int) -> Iterator[Path]:
    with suppress(OSError):
        for entry in list(os.scandir(folder)):
            if entry.is_dir() and not entry.name.startswith("."):
                if _is_run(path := Path(entry.path)):
                    yield path
                elif depth > 1:
                    yield from _runs_in(path, depth - 1)


def _is_run(folder: Path) -> bool:
    return bool(_changed(folder))


def _changed(folder: Path) -> int:
    changed = _modified(folder / RECORD) or _modified(folder / JOB)
    return changed or (_modified(folder / HEARTBEAT) if Heartbeat.of_live_writer(folder) else 0)


def _modified(path: Path) -> int:
    try:
        return max(1, path.stat().st_mtime_ns)  # Some archives date their files at 0.
    except OSError:
        return 0
