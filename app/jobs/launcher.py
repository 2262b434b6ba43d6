"""Starting jobs. Small ones share a process that holds the models; an experiment gets its own."""

import atexit
import json
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ...workbench.core.errors import InputError
from ...workbench.storage.writer import is_being_written, previous_run
from .job import Job

# -P keeps the user's own modules, in the working directory, from shadowing any of ours.
_COMMAND = (sys.executable, "-P", "-m", f"{__package__}.worker")
_lock = threading.RLock()
_shared: list[subprocess.Popen[bytes]] = []
_queued: set[Job] = set()
"""The jobs that the shared process has been given."""


def start_live(job: Job, request: dict[str, Any]) -> None:
    """Queue a job behind those of all tabs, unless it is there already."""
    with _lock:
        if not job.status().is_active:
            if not holds_models():
                release_models()
                _shared.append(_spawn())
            job.ask(request)
            _hand_over(job, _shared[0])
            _queued.add(job)


def start_experiment(job: Job, config: dict[str, Any]) -> None:
    """It goes on if the app is closed."""
    with idle(job):
        previous_run(job.folder)
        job.ask({"config": config})
        with job.log.open("w", encoding="utf-8") as log:
            process = _spawn(stdout=log, stderr=log, start_new_session=True)
        _hand_over(job, process)
        threading.Thread(target=process.communicate, daemon=True).start()


@contextmanager
def idle(job: Job) -> Iterator[None]:
    """Raises if the run is being written. No other tab can start it during the block."""
    with _lock:
        if job.status().is_active or is_being_written(job.folder):
            raise InputError(f"{job.folder.name} is running already. Wait for it, or stop it.")
        yield


def holds_models() -> bool:
    return any(process.poll() is None for process in _shared)


@atexit.register
def release_models() -> None:
    """Its jobs are told to stop first, or their end would look like a crash."""
    with _lock:
        while _queued:
            if (job := _queued.pop()).status().is_active:
                with suppress(InputError):
                    job.stop()
        while _shared:
            with suppress(OSError), _shared.pop() as process:
                process.kill()


def _spawn(**options: Any) -> subprocess.Popen[bytes]:
    return subprocess.Popen(_COMMAND, stdin=subprocess.PIPE, bufsize=0, **options)


def _hand_over(job: Job, process: subprocess.Popen[bytes]) -> None:
    assert process.stdin is not None
    job.report("waiting", process.pid)
    with suppress(BrokenPipeError):  # It has just died, which the job's status then says.
        process.stdin.write(f"{json.dumps(str(job.folder))}\n".encode())
