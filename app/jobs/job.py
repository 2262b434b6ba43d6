"""One request that is run into one folder, as its files tell it."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import psutil

from ...workbench.core.processes import is_alive
from ...workbench.storage.files import atomic, writing
from ...workbench.storage.run import JOB

State = Literal["new", "waiting", "running", "stopping", "stopped", "failed", "asking", "done"]
ACTIVE = ("waiting", "running", "stopping")
CUT_SHORT = ("stopped", "failed", "asking")
_KILLED = (
    "Its process ended without finishing, as when memory runs out or the machine restarts. "
    "Finished work is kept: start it again."
)


@dataclass(frozen=True)
class Status:
    state: State = "new"
    tasks: list[tuple[str, int, int | None]] = field(default_factory=list)
    """What it is doing now: lines of progress, with items done and in all."""
    error: str = ""
    process: tuple[int, float] | None = None
    """Its id and start time, since ids are used again."""
    host: str = ""
    """Of a run that the app did not start."""
    losses: list[Any] = field(default_factory=list)
    """What it is asking about: the finished steps that it would not keep."""

    @property
    def is_active(self) -> bool:
        return self.state in ACTIVE


@dataclass(frozen=True)
class Job:
    folder: Path

    @property
    def log(self) -> Path:
        return self.folder / JOB / "log.txt"

    @property
    def request(self) -> dict[str, Any]:
        return self._read(self.request_file.name)

    @property
    def request_file(self) -> Path:
        return self.folder / JOB / "request.json"

    @property
    def accepted(self) -> list[Any]:
        """The losses that the user has agreed to."""
        return self._read("accepted.json").get("losses", [])

    @property
    def should_stop(self) -> bool:
        return (self.folder / JOB / "stop").exists()

    def status(self) -> Status:
        status = Status(**self._read("status.json"))
        if not status.is_active:
            return status
        if not (status.process and is_alive(*status.process)):
            final = Status(**self._read("status.json"))  # It may have ended just now.
            if not final.is_active:
                return final
            return Status("stopped") if self.should_stop else Status("failed", error=_KILLED)
        if self.should_stop:
            return Status("stopped" if status.state == "waiting" else "stopping", status.tasks)
        return status

    def ask(self, request: dict[str, Any]) -> None:
        self._write(self.request_file.name, request)
        (self.folder / JOB / "stop").unlink(missing_ok=True)

    def accept(self, losses: list[Any]) -> None:
        self._write("accepted.json", {"losses": losses})

    def forget(self) -> None:
        """The request, and what became of it."""
        for name in (self.request_file.name, "status.json", "accepted.json", "stop"):
            with writing(path := self.folder / JOB / name):
                path.unlink(missing_ok=True)

    def report(self, state: State, pid: int, **details: Any) -> None:
        process = pid, psutil.Process(pid).create_time()
        self._write("status.json", asdict(Status(state, process=process, **details)))

    def stop(self) -> None:
        """Its process sees this, so none is ever signalled by an id that a file names."""
        self._write("stop", {})

    def _read(self, name: str) -> dict[str, Any]:
        try:
            return json.loads((self.folder / JOB / name).read_bytes())
        except (OSError, ValueError):
            return {}

    def _write(self, name: str, value: dict[str, Any]) -> None:
        with atomic(self.folder / JOB / name, unlocked=True) as partial:
            partial.write_text(json.dumps(value), encoding="utf-8")
