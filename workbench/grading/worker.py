"""Functions in processes of their own, with a deadline on each call.

Threads cannot be stopped and signals work only on the main one, so nothing else can end a
runaway computation. `multiprocessing` is avoided because it imports the user's script again.
"""

import json
import os
import pickle
import queue
import subprocess
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

import cloudpickle

from ..core import costs

_SCRIPT = Path(__file__).with_name("worker_process.py")
_STARTUP_SECONDS = 300
# Work that one worker finishes in this time is not worth the start of another.
_PATIENCE_SECONDS = 0.2

Item = TypeVar("Item")
Result = TypeVar("Result")


class WorkerError(Exception):
    """The function could not be loaded, raised, crashed or ran out of time."""


class Call(NamedTuple):
    arguments: Sequence[Any]
    keywords: Mapping[str, Any]
    batch_size: int | None = None
    """How many numbers it returns, if it returns a list."""


class GradingWorker:
    """Safe from any thread. It starts when it is needed, and again after a failure."""

    def __init__(
        self, functions: Sequence[str | bytes], seconds: float, import_path: Sequence[str] = ()
    ) -> None:
        """Each function is `file.py:name`, `module:name` or a pickle."""
        self._functions, self._seconds, self._import_path = functions, seconds, import_path
        self._lock = threading.RLock()
        self._process: subprocess.Popen[bytes] | None = None
        self._stop: Callable[[], Any] = lambda: None

    @costs.charged_to("once")
    def start(self) -> list[Any]:
        """Returns each function's parameters."""
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._stop()
                self._process = subprocess.Popen(
                    # -P: this folder's module names must not shadow the standard library's.
                    [sys.executable, "-P", _SCRIPT, str(os.getpid())],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    start_new_session=True,
                )
                self._stop = weakref.finalize(self, _end, self._process)
                self._replies: queue.Queue[bytes] = queue.Queue()
                threading.Thread(
                    target=_relay, args=(self._process.stdout, self._replies), daemon=True
                ).start()
                import_path = list(dict.fromkeys([*self._import_path, *sys.path]))
                try:
                    self._parameters = self._ask([self._functions, import_path], _STARTUP_SECONDS)
                except WorkerError:
                    self._stop()
                    raise
            return self._parameters

    def call(self, call: Call, function: int = 0) -> list[float | None]:
        with self._lock:
            self.start()
            return self._ask([function, *call], self._seconds * (call.batch_size or 1))

    def interrupt(self) -> None:
        """End the call that another thread is waiting for."""
        if process := self._process:
            process.terminate()

    def _ask(self, request: list[Any], seconds: float) -> Any:
        assert self._process is not None and self._process.stdin is not None
        try:
            pickled = cloudpickle.dumps(request)
        except Exception as error:
            raise WorkerError(f"its arguments cannot be pickled ({error})") from error
        line = b""
        try:
            with suppress(BrokenPipeError):
                # Wrapped, so that a request which the worker cannot unpickle spoils no later one.
                pickle.dump(pickled, self._process.stdin)
                self._process.stdin.flush()
            line = self._replies.get(timeout=seconds)
        except queue.Empty:
            raise WorkerError(f"no result within {seconds:g} s") from None
        finally:
            if not line:  # Also on Ctrl-C, or the next call would read this one's reply.
                self._stop()
        if not line.endswith(b"\n"):
            self._stop()
            raise WorkerError("its process died")
        reply = json.loads(line)
        if "error" in reply:
            raise WorkerError(reply["error"])
        return reply["result"]


class WorkerPool:
    """Workers beyond the first start only when there is enough work for them."""

    def __init__(self, workers: Sequence[GradingWorker]) -> None:
        self._size, self._is_warm = len(workers), False
        self._idle: queue.LifoQueue[GradingWorker] = queue.LifoQueue()
        for worker in workers:
            self._idle.put(worker)

    @contextmanager
    def borrowed(self) -> Iterator[GradingWorker]:
        worker = self._idle.get()
        try:
            yield worker
        finally:
            self._idle.put(worker)

    def map(
        self, work: Callable[[GradingWorker, Item], Result], items: Sequence[Item]
    ) -> list[Result]:
        """The results, in the order of the items."""
        waiting, results = deque(enumerate(items)), dict[int, Result]()
        busy: set[GradingWorker] = set()

        def drain() -> None:
            with self.borrowed() as worker:
                busy.add(worker)
                try:
                    while entry := _next_of(waiting):
                        results[entry[0]] = work(worker, entry[1])
                finally:
                    busy.remove(worker)

        with ThreadPoolExecutor(self._size) as threads:
            lanes = [threads.submit(drain)]
            try:
                wait(lanes, 0 if self._is_warm else _PATIENCE_SECONDS)
                lanes += [threads.submit(drain) for _ in range(min(self._size - 1, len(waiting)))]
                self._is_warm |= len(lanes) == self._size
                for lane in lanes:
                    lane.result()
            except BaseException:  # After Ctrl-C, nobody should wait for a call's deadline.
                waiting.clear()
                while wait(lanes, 0.05).not_done:
                    for worker in list(busy):
                        worker.interrupt()
                raise
        return [results[index] for index in range(len(items))]


def _next_of(waiting: deque[Item]) -> Item | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


def _relay(lines: IO[bytes], replies: queue.Queue[bytes]) -> None:
    with lines:
        for line in lines:
            replies.put(line)
    replies.put(b"")


def _end(process: subprocess.Popen[bytes]) -> None:
    """The worker ends its descendants before it goes."""
    process.terminate()
    try:
        process.wait(10)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
    if process.stdin:
        with suppress(BrokenPipeError):
            process.stdin.close()
