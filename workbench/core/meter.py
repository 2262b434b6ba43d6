"""How far one piece of work has come, how fast it goes, and when it will end."""

import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

_RATE_WINDOW_SECONDS = 60
# A time left needs this share of the items, or this many, to have been timed for this long.
_TIMED_SHARE, _TIMED_ITEMS, _TIMED_SECONDS = 0.05, 200, 5


class Mark(NamedTuple):
    time: float
    amount: int


class Meter:
    """One thread counts, and any other may read."""

    def __init__(
        self,
        description: str,
        total: int | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.description, self.total, self._clock = description, total, clock
        self.done = self.tokens = 0
        self._started = self._advanced = clock()
        self._first_items: Mark | None = None
        self._token_marks = deque[Mark](maxlen=_RATE_WINDOW_SECONDS)

    def advance(self, items: int) -> None:
        if not items:
            return
        self.done, self._advanced = self.done + items, self._clock()
        # The first items also paid for loading and for filling the batch, so timing starts after.
        first = self._first_items or Mark(self._advanced, 0)
        if self._advanced - first.time < 1:
            self._first_items = Mark(first.time, self.done)

    def count_tokens(self, count: int) -> None:
        now, marks = self._clock(), self._token_marks
        self.tokens += count
        if not marks or now - marks[-1].time >= 1:
            marks.append(Mark(now, self.tokens))

    @property
    def seconds(self) -> float:
        return self._clock() - self._started

    def tokens_per_second(self) -> float | None:
        """Over the last minute."""
        now = self._clock()
        recent = [m for m in self._token_marks.copy() if now - m.time <= _RATE_WINDOW_SECONDS]
        if not recent or self.tokens == recent[0].amount or now == recent[0].time:
            return None
        return (self.tokens - recent[0].amount) / (now - recent[0].time)

    def seconds_left(self) -> float | None:
        first = self._first_items
        if not first or not self.total:
            return None
        timed, seconds = self.done - first.amount, self._advanced - first.time
        if timed < min(_TIMED_SHARE * self.total, _TIMED_ITEMS) or seconds < _TIMED_SECONDS:
            return None
        left = (self.total - self.done) * seconds / timed
        left -= self._clock() - self._advanced
        return left if left > 0 else None  # Work that is overdue has no known end.

    def __str__(self) -> str:
        """Such as `Sampling: 1,280 of 6,400 responses, 910 tokens/s, about 3 min left`."""
        subject, facts = self.description, []
        if self.total:
            counts = f"{self.done:,} of {self.total:,}"
            verb, _, rest = subject.partition(" ")
            if rest.startswith(total := f"{self.total:,} "):
                subject, counts = verb, f"{counts} {rest.removeprefix(total)}"
            facts.append(counts)
        if rate := self.tokens_per_second():
            facts.append(f"{rate:,.{0 if rate >= 10 else 1}f} tokens/s")
        left = self.seconds_left()
        facts.append(f"about {duration(left)} left" if left else f"{duration(self.seconds)} so far")
        return f"{subject}: {', '.join(facts)}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"
