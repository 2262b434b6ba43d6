"""Progress on stderr. Work announces itself; nothing is drawn outside `shown`."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

_bars: ContextVar[Progress | None] = ContextVar("bars", default=None)
_part: ContextVar[Callable[[int], None] | None] = ContextVar("part", default=None)
_tokens: ContextVar[Callable[[int], None] | None] = ContextVar("tokens", default=None)
_relay: ContextVar[Callable[[str], None] | None] = ContextVar("relay", default=None)


@contextmanager
def shown() -> Iterator[Progress]:
    """Draw bars on a terminal. Work that took a second or more leaves a line, in a log file too."""
    if outer := _bars.get():
        yield outer
        return
    console = Console(stderr=True, highlight=False, markup=False)
    bars = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    with _holding(_bars, bars), bars:
        yield bars


def hushed() -> AbstractContextManager[None]:
    """For the many small parts of some work that has a bar of its own."""
    return _holding(_bars, None)


def relayed(send: Callable[[str], None]) -> AbstractContextManager[None]:
    """For a process that nobody watches: its notes go to `send`."""
    return _holding(_relay, send)


@contextmanager
def task(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Announce some work. Yields the function that counts finished items."""
    bars = _bars.get()
    if bars is None:
        yield lambda count: None
        return
    bar, started = bars.add_task(description, total=total), time.monotonic()
    try:
        yield lambda count: bars.advance(bar, count)
    finally:
        bars.remove_task(bar)
    if (seconds := time.monotonic() - started) >= 1:
        note(f"  {description} ({seconds:.0f} s)")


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
    if add := _tokens.get():
        add(count)


def note(line: str) -> None:
    if send := _relay.get():
        send(line)
    elif bars := _bars.get():
        bars.console.print(line, soft_wrap=True)


@contextmanager
def _holding(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
