"""Shards spread over Ray's actors. One that dies is replaced, and costs what it had in flight."""

import math
import os
from collections import Counter, deque
from itertools import chain, groupby
from pathlib import Path
from typing import Any
from uuid import uuid4

from ...workbench.core import progress
from ...workbench.core.errors import InputError, first_line
from ...workbench.models.devices import release_memory
from ...workbench.pair.model_pair import ModelPair
from ...workbench.rollouts.executor import Advance, Executor, Shard, Work
from ...workbench.storage.files import atomic
from ...workbench.storage.shard_store import ShardStore
from ...workbench.storage.shards import write_shard
from .options import RayOptions
from .ray_cluster import connect
from .ray_worker import Models, Tokens, Worker

_MARK = ".ray-"
_MOST_GROUPS = 64
_MOST_DEATHS = 3
_PATIENCE_SECONDS = 120


def remove_marks(folder: Path) -> None:
    """Those that a killed run has left."""
    for mark in folder.glob(f"{_MARK}*"):
        mark.unlink()


class RayExecutor(Executor):
    """Ray starts with the first shard that is missing."""

    def __init__(self, options: RayOptions, folder: Path) -> None:
        self._options, self._mark = options, folder.resolve() / f"{_MARK}{uuid4().hex}"
        share = max(1, (os.cpu_count() or 1) // options.workers)
        self._cpus = options.cpus or (1 if options.address else share)
        self._gpus, self._owns_connection = 0.0, False
        self._noted: set[str] = set()
        self._idle: list[Any] = []
        self._starting: dict[Any, Any] = {}
        self._busy: dict[Any, tuple[Any, dict[int, Shard]]] = {}

    def run(
        self,
        pair: ModelPair,
        roles: set[str],
        work: Work,
        shards: list[Shard],
        store: ShardStore,
        advance: Advance,
    ) -> None:
        if not roles <= pair.members.keys():  # Such a model exists only in this process.
            super().run(pair, roles, work, shards, store, advance)
            return
        self._start(pair)
        import ray

        if self._gpus and not self._options.address:  # The driver's models use the same GPUs.
            pair.unload()
            release_memory()
        shards = [shard._replace(path=shard.path.resolve()) for shard in shards]
        waiting = deque(list(group) for _, group in groupby(shards, lambda s: s.group or s.path))
        models, shared_work, deaths = Models.of(pair), ray.put(work), Counter[Any]()
        while waiting or self._busy:
            while waiting and self._idle:
                # Large bundles fill a GPU's batch, and small ones at the end keep all at work.
                count = min(_MOST_GROUPS, math.ceil(len(waiting) / (2 * self._options.workers)))
                bundle = list(chain.from_iterable(waiting.popleft() for _ in range(count)))
                results = self._idle[-1].compute.remote(models, shared_work, bundle)
                self._busy[results] = self._idle.pop(), dict(enumerate(bundle))
            ready, _ = ray.wait([*self._busy, *self._starting], timeout=_PATIENCE_SECONDS)
            if not ready and not self._busy:
                progress.note(
                    f"  No worker has started yet. Each asks Ray for {self._cpus} CPUs and "
                    f"{self._gpus:g} GPUs."
                )
            for event in ready:
                if lost := self._handle(event, pair, advance, deaths):
                    waiting.appendleft(lost)

    def close(self) -> None:
        if not self._mark.exists() and not self._owns_connection:
            return
        import ray

        for actor in (*self._idle, *self._starting.values(), *(a for a, _ in self._busy.values())):
            ray.kill(actor)
        if self._owns_connection:
            ray.shutdown()
        self._mark.unlink(missing_ok=True)

    def _handle(
        self, event: Any, pair: ModelPair, advance: Advance, deaths: Counter[Any]
    ) -> list[Shard]:
        """Returns the shards that a worker's death has left undone."""
        import ray
        from ray import exceptions

        try:
            if event in self._starting:
                ray.get(event)
                self._idle.append(self._starting.pop(event))
            elif (reference := next(event, None)) is None:
                self._idle.append(self._busy.pop(event)[0])
            elif isinstance(result := ray.get(reference), InputError):
                raise result
            elif isinstance(result, Tokens):
                progress.count_tokens(result.amount)
            elif isinstance(result, str):
                if result not in self._noted:  # Every worker and bundle would say the same.
                    self._noted.add(result)
                    progress.note(result)
            elif isinstance(result, list):
                pair.warnings += [warning for warning in result if warning not in pair.warnings]
            else:
                shard = self._busy[event][1].pop(result[0])
                if result[1] is not None:
                    write_shard(shard.path, shard.table, result[1])
                advance(shard.size)
        except exceptions.RayTaskError as error:
            raise error.cause from error
        except exceptions.RayError as error:
            is_busy = event in self._busy
            actor, undone = self._busy.pop(event) if is_busy else (self._starting.pop(event), {})
            ray.kill(actor)
            lost = [shard for shard in undone.values() if not shard.path.exists()]
            advance(sum(shard.size for shard in undone.values()) - sum(s.size for s in lost))
            deaths[culprit := lost[0].path if lost else None] += 1
            if deaths[culprit] >= _MOST_DEATHS * (1 if lost else self._options.workers):
                raise InputError(
                    f"Ray's workers keep dying ({first_line(error)}). See that each machine has "
                    "forkpoint and enough memory, or use fewer `workers`; finished work is kept."
                ) from error
            progress.note("  A worker died. Another takes up what it had not finished.")
            self._add_worker()
            return lost
        return []

    def _start(self, pair: ModelPair) -> None:
        if self._mark.exists():
            return
        options = self._options
        with progress.task("Starting Ray"):
            self._owns_connection = connect(options.address, self._cpus * options.workers)
        import ray

        total = ray.cluster_resources().get("GPU", 0)
        devices = {device for shares in pair.places.values() for device in shares}
        named = [int(device[5:]) + 1 for device in devices if device.startswith("cuda:")]
        usual = max(named, default=1 if total and pair.spec.device != "cpu" else 0)
        self._gpus = usual if options.gpus is None else options.gpus
        if usual > max(1, self._gpus):
            raise InputError(
                f"The pair is placed on {usual} GPUs, and a worker would see {self._gpus:g}. Raise "
                "`executor.ray.gpus`, or put the pair on one."
            )
        if not options.address and self._gpus * options.workers > total:
            raise InputError(
                f"{options.workers} workers need {self._gpus * options.workers:g} GPUs, and this "
                f"machine has {total:g}. Lower `executor.ray.workers` or `executor.ray.gpus`."
            )
        with atomic(self._mark) as partial:
            partial.touch()
        for _ in range(options.workers):
            self._add_worker()

    def _add_worker(self) -> None:
        import ray

        kind = ray.remote(num_cpus=self._cpus, num_gpus=self._gpus)(Worker)
        actor = kind.remote(self._cpus, self._mark)
        self._starting[actor.unload.remote()] = actor

    def free_devices(self) -> None:
        if self._idle and self._gpus and not self._options.address:
            import ray

            ray.wait([actor.unload.remote() for actor in self._idle], num_returns=len(self._idle))
