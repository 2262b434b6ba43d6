"""Progress on stderr. Work announces itself; nothing is drawn outside `shown`."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

_bars: ContextVar[Progress | None] = ContextVar("bars", default=None)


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
    token = _bars.set(bars)
    try:
        with bars:
            yield bars
    finally:
        _bars.reset(token)


@contextmanager
def hushed() -> Iterator[None]:
    """For the many small parts of some work that has a bar of its own."""
    token = _bars.set(None)
    try:
        yield
    finally:
        _bars.reset(token)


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


def note(line: str) -> None:
    if bars := _bars.get():
        bars.console.print(line, soft_wrap=True)
