"""Progress on stderr. Work announces itself; nothing is drawn outside `shown`."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from . import costs
from .meter import Meter

_SECONDS_BETWEEN_LINES = 20.0


class Board:
    """The work that is under way: bars on a terminal, and otherwise lines in the log."""

    def __init__(self) -> None:
        self.phase = Meter("Working")
        """What all the tasks are part of. It speaks when there is none."""
        self.step: str | None = None
        self._tasks: list[Meter] = []
        self.console = Console(stderr=True, highlight=False, markup=False)
        self.bars = Progress(
            BarColumn(20),
            TextColumn("{task.fields[meter]}", markup=False),
            console=self.console,
            transient=True,
            redirect_stdout=False,
            disable=not self.console.is_interactive,
        )

    def meters(self) -> list[Meter]:
        """From the outermost task to the innermost."""
        return list(self._tasks) or [self.phase]

    def tasks(self) -> list[tuple[str, int, int | None]]:
        """The same for another process: each one's line, and its items done and in all."""
        return [(str(meter), meter.done, meter.total) for meter in self.meters()]

    def line(self) -> str:
        return "; ".join(map(str, self.meters()))

    def write(self, line: str) -> None:
        with suppress(OSError):  # A log on a full disk must not hide the error that says so.
            self.console.print(line, soft_wrap=True)

    @contextmanager
    def showing(self, meter: Meter) -> Iterator[Callable[[int], None]]:
        bar = self.bars.add_task(meter.description, total=meter.total, meter=meter)

        def advance(items: int) -> None:
            meter.advance(items)
            self.bars.advance(bar, items)

        self._tasks.append(meter)
        try:
            yield advance
        finally:
            self._tasks.remove(meter)
            self.bars.remove_task(bar)


_board: ContextVar[Board | None] = ContextVar("board", default=None)
_part: ContextVar[Callable[[int], None] | None] = ContextVar("part", default=None)
_tokens: ContextVar[Callable[[int], None] | None] = ContextVar("tokens", default=None)
_relay: ContextVar[Callable[[str], None] | None] = ContextVar("relay", default=None)


@contextmanager
def shown() -> Iterator[Board]:
    """Draw bars on a terminal, and elsewhere print a line every 20 seconds.

    Work that took a second or more leaves a line when it ends.
    """
    if outer := _board.get():
        yield outer
        return
    board = Board()

    def log() -> None:
        board.write(f"  {board.line()}")

    lines = nullcontext() if board.console.is_interactive else every(_SECONDS_BETWEEN_LINES, log)
    with _holding(_board, board), board.bars, phase("Working"), lines:
        yield board


@contextmanager
def show_progress() -> Iterator[None]:
    """Within this block, forkpoint's functions report their progress on stderr, as a run does."""
    with shown():
        yield


@contextmanager
def every(seconds: float, action: Callable[[], None]) -> Iterator[None]:
    """From a thread of its own, so that it goes on through work that never reports."""
    has_ended = threading.Event()

    def repeat() -> None:
        while not has_ended.wait(seconds):
            action()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()


def hushed() -> AbstractContextManager[None]:
    """For the many small parts of some work that has a bar of its own, which gets their tokens."""
    return _holding(_board, None)


@contextmanager
def relayed(send: Callable[[str], None], add_tokens: Callable[[int], None]) -> Iterator[None]:
    """For a process that nobody watches: its notes and its counts of tokens are passed on."""
    with _holding(_relay, send), _holding(_tokens, add_tokens):
        yield


@contextmanager
def phase(description: str, step: str | None = None) -> Iterator[None]:
    """Name the work that goes on between tasks, and the step of a run that it belongs to."""
    if not (board := _board.get()):
        yield
        return
    outer = board.phase, board.step
    board.phase, board.step = Meter(description), step
    try:
        with _holding(_tokens, board.phase.count_tokens):
            yield
    finally:
        board.phase, board.step = outer


@contextmanager
def task(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Announce some work. Yields the function that counts finished items."""
    if not (board := _board.get()):
        yield lambda count: None
        return
    meter = Meter(description, total)
    with board.showing(meter) as advance, _holding(_tokens, meter.count_tokens):
        yield advance
    if meter.seconds >= 1:
        note(f"  {description} ({meter.seconds:.0f} s)")


@contextmanager
def part(advance: Callable[[int], None], size: int) -> Iterator[None]:
    """`size` items of a task. Work inside may `tick` them off, and the rest count at the end."""
    left = size

    def count(items: int) -> None:
        nonlocal left
        advance(done := min(items, left))
        left -= done

    with _holding(_part, count):
        yield
    count(left)


def tick(items: int) -> None:
    if count := _part.get():
        count(items)


def count_tokens(count: int) -> None:
    """Some more tokens have been written. Call it from the thread that announced the work."""
    costs.add_tokens(count)
    count_tokens_read(count)


def count_tokens_read(count: int) -> None:
    """Likewise, for given text that was scored or trained on."""
    if add := _tokens.get():
        add(count)


def note(line: str) -> None:
    if send := _relay.get():
        send(line)
    elif board := _board.get():
        board.write(line)


@contextmanager
def _holding(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
