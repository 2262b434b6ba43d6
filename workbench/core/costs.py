"""Where a pilot's time and tokens go, by what they would grow with in the whole run.

Work says which kind it is. Outside a pilot nothing is kept.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Kind = Literal["once", "problems", "step", "other"]
"""Set-up, work for every problem, a step's own work with the models, and all the rest."""


class DecodeStep(NamedTuple):
    seconds: float
    sequences: int
    rows: int
    """The distinct texts that gained a token, summed over the models."""
    reads_prompts: bool


class Decoding(NamedTuple):
    """One call of the decode loop."""

    kind: Kind
    sequences: int
    widest_batch: int
    steps: list[DecodeStep]


@dataclass
class Ledger:
    seconds: dict[Kind, float] = field(default_factory=lambda: defaultdict(float))
    tokens: Counter[Kind] = field(default_factory=Counter)
    decodings: list[Decoding] = field(default_factory=list)
    kind: Kind = "other"
    failed_in: Kind | None = None
    _since: float = field(default_factory=lambda: time.perf_counter())

    def switch(self, kind: Kind) -> None:
        now = time.perf_counter()
        self.seconds[self.kind] += now - self._since
        self.kind, self._since = kind, now


_ledger: ContextVar[Ledger | None] = ContextVar("ledger", default=None)


@contextmanager
def recorded() -> Iterator[Ledger]:
    token = _ledger.set(ledger := Ledger())
    try:
        yield ledger
    finally:
        ledger.switch("other")
        _ledger.reset(token)


@contextmanager
def charged_to(kind: Kind) -> Iterator[None]:
    """It also works as a decorator."""
    if not (ledger := _ledger.get()):
        yield
        return
    outer = ledger.kind
    ledger.switch(kind)
    try:
        yield
    except Exception:
        ledger.failed_in = kind  # The outermost is the last to say so.
        raise
    finally:
        ledger.switch(outer)


def of_models() -> AbstractContextManager[None]:
    """Running the models is the step's own work, unless it is part of some other kind."""
    ledger = _ledger.get()
    return charged_to("step") if ledger and ledger.kind == "other" else nullcontext()


def add_tokens(count: int) -> None:
    if ledger := _ledger.get():
        ledger.tokens[ledger.kind] += count


def new_decoding(sequences: int, widest_batch: int) -> list[DecodeStep] | None:
    """Returns the list for its steps, if they are to be kept."""
    if not (ledger := _ledger.get()):
        return None
    ledger.decodings.append(Decoding(ledger.kind, sequences, widest_batch, []))
    return ledger.decodings[-1].steps
