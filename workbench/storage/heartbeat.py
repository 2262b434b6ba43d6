"""A file that a run's writer keeps fresh, so that any machine can see its progress.

A lock alone would not show that it lives: some shared file systems keep each node's locks apart.
"""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ..core.errors import InputError
from ..core.processes import Process, is_alive
from .files import atomic
from .lock import is_locked

if TYPE_CHECKING:
    from ..core.progress import Board

HEARTBEAT = ".progress.json"
SECONDS_BETWEEN_BEATS = 2.0
SILENT_SECONDS = 30.0
"""A writer on another machine is taken for dead after this long without a beat."""


class Heartbeat(NamedTuple):
    process: Process
    time: float
    step: str | None
    """None until the first one starts."""
    tasks: list[tuple[str, int, int | None]]
    """Each with its line of progress, and its items done and in all."""

    @classmethod
    def read(cls, folder: Path) -> "Heartbeat | None":
        """The last one, which a killed writer leaves behind."""
        try:
            process, *rest = json.loads((folder / HEARTBEAT).read_bytes())
            return cls(Process(*process), *rest)
        except (OSError, ValueError, TypeError):
            return None

    @classmethod
    def of_live_writer(cls, folder: Path) -> "Heartbeat | None":
        if (beat := cls.read(folder)) is None:
            return None
        process = beat.process
        if process.is_here:
            is_live = is_alive(process.pid, process.created)
        else:
            is_live = abs(time.time() - beat.time) < SILENT_SECONDS
        # The lock speaks for a container with this host's name, and despite a clock that is off.
        return beat if is_live or is_locked(folder) else None

    def as_dict(self) -> dict[str, Any]:
        _, done, total = next((task for task in self.tasks if task[2]), ("", None, None))
        line = "; ".join(task[0] for task in self.tasks)
        place = {"host": self.process.host, "pid": self.process.pid}
        return {"step": self.step, "line": line, "done": done, "total": total} | place


@contextmanager
def beating(folder: Path, board: "Board") -> Iterator[None]:
    """For the process that holds the folder."""
    from ..core.progress import every

    process = Process.current()

    def beat() -> None:
        latest = Heartbeat(process, time.time(), board.step, board.tasks())
        # If the disk is full, the run's own next write says so.
        with suppress(InputError), atomic(folder / HEARTBEAT, durable=False) as partial:
            partial.write_text(json.dumps(latest))

    try:
        beat()
        with every(SECONDS_BETWEEN_BEATS, beat):
            yield
    finally:
        with suppress(OSError):
            (folder / HEARTBEAT).unlink()
