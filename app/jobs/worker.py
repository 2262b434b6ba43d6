"""A process that runs the jobs whose folders it reads from stdin, and keeps their models loaded."""

import _thread
import json
import os
import signal
import sys
import traceback
from contextlib import AbstractContextManager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from ...experiments.live import carry_out
from ...experiments.revision import NeedsConsent, revise
from ...workbench.core import progress
from ...workbench.core.errors import InputError, first_line
from .job import Job

_TICK_SECONDS = 0.2
_TICKS_BETWEEN_INTERRUPTS = 50


def main() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background shell ignores it.
    # An import that a stop cut short would break every later job.
    from ...experiments import record  # noqa: F401

    pairs: dict[Any, Any] = {}
    for line in sys.stdin:
        status = (job := Job(Path(json.loads(line)))).status()
        # One that was stopped and started again while it waited may belong to another process.
        if status.state == "waiting" and status.process and status.process[0] == os.getpid():
            with suppress(InputError):  # Its folder is gone or full, so there is nobody to tell.
                _run(job, pairs)


def _run(job: Job, pairs: dict[Any, Any]) -> None:
    pid = os.getpid()
    try:
        job.report("running", pid)
        with progress.shown() as board, _watched(job, board):
            if "action" in (request := job.request):
                carry_out(request, job.folder, pairs)
            else:
                revise(request["config"], job.folder, job.accepted, pairs)
    except NeedsConsent as question:
        job.report("asking", pid, losses=question.losses)
    except KeyboardInterrupt:
        job.report("stopped", pid)
        if not job.should_stop:
            sys.exit(130)
    except InputError as error:
        job.report("failed", pid, error=str(error))
    except Exception as error:
        with job.log.open("a", encoding="utf-8") as log:
            traceback.print_exc(file=log)
        said = f"{type(error).__name__}: {first_line(error)}. The details are in {job.log}."
        job.report("failed", pid, error=said)
    else:
        job.report("done", pid)


def _watched(job: Job, board: progress.Board) -> AbstractContextManager[None]:
    """Publishes the progress, and turns a request to stop into Ctrl-C."""
    published: list[Any] = []
    ticks_stopping = count()

    def watch() -> None:
        nonlocal published
        if (tasks := board.tasks()) != published:
            with suppress(InputError):
                job.report("running", os.getpid(), tasks=(published := tasks))
        if job.should_stop and next(ticks_stopping) % _TICKS_BETWEEN_INTERRUPTS == 0:
            _thread.interrupt_main()

    return progress.every(_TICK_SECONDS, watch)


if __name__ == "__main__":
    main()
