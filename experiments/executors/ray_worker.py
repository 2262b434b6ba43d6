"""One of Ray's actors. It keeps its pair loaded from one bundle of shards to the next."""

import threading
import time
from collections.abc import Iterator
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

import pandas as pd
import torch

from ...workbench.core import progress
from ...workbench.core.errors import InputError
from ...workbench.models import fallbacks
from ...workbench.models.devices import release_memory
from ...workbench.models.spec import ModelSpec, PairSpec
from ...workbench.pair.model_pair import ModelPair
from ...workbench.rollouts.executor import Shard, Work
from ...workbench.storage.shards import write_shard

_SECONDS_BETWEEN_COUNTS = 1.0


class Models(NamedTuple):
    """What a worker needs to open the driver's pair."""

    pair: PairSpec
    further: tuple[tuple[str, ModelSpec], ...]
    fingerprint: str
    keeps_declared_length: bool

    @classmethod
    def of(cls, pair: ModelPair) -> "Models":
        spec = pair.spec.model_copy(update={"dtype": pair.precision, "checkpoints": ()})
        further = [
            (name, model.spec) for name, model in pair.members.items() if name not in ("base", "rl")
        ]
        return cls(
            spec, tuple(further), pair.fingerprint(*pair.members), pair.files.keeps_declared_length
        )

    def opened(self) -> ModelPair:
        pair = ModelPair(self.pair)
        pair.files.keeps_declared_length = self.keeps_declared_length
        for name, spec in self.further:
            pair = pair.with_model(name, spec)
        if pair.fingerprint(*pair.members) != self.fingerprint:
            raise InputError(
                "A worker found other weights than the driver's under the same names. Give every "
                "machine the same files, and pin hub models with `revision`."
            )
        return pair


class Tokens(NamedTuple):
    """How many a worker has written or read since it last said so."""

    amount: int


class Worker:
    def __init__(self, threads: int, mark: Path) -> None:
        """It writes to the run folder itself if it can see the driver's `mark` there."""
        torch.set_num_threads(threads)
        self._mark = mark
        self._pairs: dict[Models, ModelPair] = {}

    def unload(self) -> None:
        self._pairs.clear()
        release_memory()

    def compute(self, models: Models, work: Work, shards: list[Shard]) -> Iterator[Any]:
        """Progress, each shard's index with its rows unless written, and warnings or an error."""
        results = SimpleQueue[Any]()
        unreported, reported_at = 0, time.monotonic()

        def add_tokens(count: int) -> None:
            nonlocal unreported, reported_at
            unreported += count
            if time.monotonic() - reported_at >= _SECONDS_BETWEEN_COUNTS:
                results.put(Tokens(unreported))
                unreported, reported_at = 0, time.monotonic()

        def deliver(index: int, frame: pd.DataFrame) -> None:
            if is_shared := self._mark.exists():
                write_shard(shards[index].path, shards[index].table, frame)
            results.put((index, None if is_shared else frame))

        def run() -> None:
            try:
                if models not in self._pairs:
                    self._pairs = {models: models.opened()}
                pair = self._pairs[models]
                with progress.relayed(results.put, add_tokens):
                    work(pair, [shard.item for shard in shards], deliver, lambda count: None)
                if unreported:
                    results.put(Tokens(unreported))
                results.put(pair.warnings + fallbacks.notes)
            except Exception as error:
                results.put(error)
            finally:
                results.put(None)

        threading.Thread(target=run, daemon=True).start()
        while (result := results.get()) is not None:
            if isinstance(result, Exception) and not isinstance(result, InputError):
                raise result  # Ray passes its traceback on.
            yield result
