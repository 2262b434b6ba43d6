"""Stopping cleanly when a scheduler asks, and telling whether another process still lives."""

import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import psutil

_SECONDS_TO_CLEAN_UP = 5


@contextmanager
def interrupted_by_sigterm() -> Iterator[list[float]]:
    """SIGTERM raises `KeyboardInterrupt`. Yields a list of the times at which it has.

    A program's own handler is left alone, and only the main thread can have one.
    """
    times: list[float] = []
    if not _is_main_thread() or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield times
        return

    def interrupt(*_: object) -> None:
        # A scheduler and a wrapper script may each send one.
        if not times or time.monotonic() - times[-1] > _SECONDS_TO_CLEAN_UP:
            times.append(time.monotonic())
            raise KeyboardInterrupt("SIGTERM")

    signal.signal(signal.SIGTERM, interrupt)
    try:
        yield times
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def sigterm_handler_kept() -> Iterator[None]:
    """Around a library that would put its own in place."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if _is_main_thread() and callable(handler):
            signal.signal(signal.SIGTERM, handler)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


class Process(NamedTuple):
    host: str
    pid: int
    created: float
    """Ids are used again, so this tells two processes with the same one apart."""

    @classmethod
    def current(cls) -> "Process":
        return cls(socket.gethostname(), os.getpid(), psutil.Process().create_time())

    @property
    def is_here(self) -> bool:
        return self.host == socket.gethostname()


def is_alive(pid: int, created: float) -> bool:
    """Of a process on this machine."""
    try:
        process = psutil.Process(pid)
        return abs(process.create_time() - created) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
