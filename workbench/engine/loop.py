"""The decode loop, for one model or several: schedule, run, record.

Plain sampling, cross-sampling, forks and blends are policies that are given to this one loop.
"""

import time
from collections import deque
from collections.abc import Callable, Collection, Mapping

import numpy as np

from ..core import costs, progress
from ..models.devices import is_out_of_memory, release_memory
from ..models.model import Model
from .capacity import Capacity
from .choices import TokenChoices, choose
from .queries import Queries
from .rules import Rules
from .runners import runner_for
from .scheduler import NO_ROW, Batch, Scheduler
from .sequence import Sequence
from .session import running
from .settings import Sampling
from .stopping import StopRule


def decode(
    models: Mapping[str, Model],
    sequences: Collection[Sequence],
    sampling: Sampling,
    stop_rule: StopRule,
    on_finish: Callable[[Sequence], None],
) -> None:
    """Write every sequence to its end. `models` are those that their policies name."""
    # Sequences on the same draws queue side by side.
    turn = {key: n for n, key in enumerate(dict.fromkeys(sequence.key for sequence in sequences))}
    waiting = deque(sorted(sequences, key=lambda sequence: turn[sequence.key]))
    with running(*models.values(), many_steps=True):
        capacity = Capacity.of(models, waiting, sampling.batch_size)
        while True:
            try:
                return Engine(models, waiting, capacity, sampling, stop_rule).run(on_finish)
            except (RuntimeError, MemoryError) as error:
                if capacity.batch_size == 1 or not is_out_of_memory(error):
                    raise
            release_memory()
            capacity = capacity.halved()
            progress.note(f"  Out of memory. Going on with a batch of {capacity.batch_size:,}.")


class Engine:
    def __init__(
        self,
        models: Mapping[str, Model],
        waiting: deque[Sequence],
        capacity: Capacity,
        sampling: Sampling,
        stop_rule: StopRule,
    ) -> None:
        self._runners = {
            role: runner_for(model, capacity.batch_size, capacity.longest, capacity.page_count)
            for role, model in models.items()
        }
        policies = dict.fromkeys(sequence.policy for sequence in waiting)
        self._queries = Queries(self._runners, policies, sampling, capacity.batch_size)
        self.scheduler = Scheduler(waiting, self._runners, capacity.batch_size)
        self._stop_rule, self._rules = stop_rule, Rules(stop_rule)
        widest_batch = max(capacity.batch_size, capacity.widest_batch)
        self._timings = costs.new_decoding(len(waiting), widest_batch)

    def run(self, on_finish: Callable[[Sequence], None]) -> None:
        """Empty the queue. After an error, the sequences that were running are back in it."""
        scheduler = self.scheduler
        try:
            while scheduler.waiting or scheduler.running:
                for sequence in self.step():
                    on_finish(sequence)
        finally:
            scheduler.set_aside(len(scheduler.running))

    def step(self) -> list[Sequence]:
        """Give each running sequence one more token. Returns those that it has finished."""
        started = time.perf_counter()
        batch = self.scheduler.schedule()
        choices = self._run_models(batch)
        progress.count_tokens(len(batch.sequences))
        if self._timings is not None:
            self._timings.append(_timing(batch, time.perf_counter() - started))
        return self._record(batch, choices)

    def _run_models(self, batch: Batch) -> TokenChoices:
        contexts = {}
        for role, runner in self._runners.items():
            runner.run(batch.work[role])
            rows = batch.rows[role]
            is_used = np.bincount(rows[rows != NO_ROW]) > 0
            if is_used.any():
                runner.unembed(np.flatnonzero(is_used))
                contexts[role] = np.where(rows == NO_ROW, NO_ROW, is_used.cumsum()[rows] - 1)
        answers = self._queries.answer(batch, contexts)
        for role in contexts:
            is_broken = ~np.isfinite(answers[role]) & (contexts[role] != NO_ROW)
            if is_broken.any():
                position = batch.positions[is_broken.argmax()]
                raise self._runners[role].model.not_finite(f"at response position {position}")
        return choose(batch, answers, self._rules)

    def _record(self, batch: Batch, choices: TokenChoices) -> list[Sequence]:
        entries = zip(choices.tokens.tolist(), *choices.drawn.tolist(), strict=True)
        rows = zip(batch.sequences, entries, choices.replaced.tolist(), strict=True)
        changed = [
            index
            for index, (sequence, entry, replaced) in enumerate(rows)
            if sequence.record(entry, replaced, self._stop_rule)
        ]
        self.scheduler.advance(choices.tokens, changed)
        return [batch.sequences[index] for index in changed if batch.sequences[index].finish]


def _timing(batch: Batch, seconds: float) -> costs.DecodeStep:
    rows = sum(len(work.decode.rows) for work in batch.work.values() if work.decode)
    reads_prompts = any(work.prefills for work in batch.work.values())
    return costs.DecodeStep(seconds, len(batch.sequences), rows, reads_prompts or not rows)
