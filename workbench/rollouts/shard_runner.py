"""Computing the shards that a store lacks, in this process or on an executor's workers."""

from collections.abc import Callable, Sequence
from inspect import isgeneratorfunction
from typing import Any, NamedTuple

import pandas as pd

from ..core import costs, progress
from ..pair.model_pair import ModelPair
from ..storage.shard_store import ShardStore
from .executor import Executor, Item, Shard, Work, one_by_one, side_by_side


class ShardRecipe(NamedTuple):
    """One shard of a table: all that it depends on, and how to compute it."""

    inputs: Any
    item: Item


class ShardRunner:
    def __init__(self, pair: ModelPair, store: ShardStore, executor: Executor) -> None:
        self.pair, self.store, self.executor = pair, store, executor

    def compute_missing(self, table: str, description: str, parts: Sequence[ShardRecipe]) -> None:
        """All at once, so that they can share a batch. A damaged shard is found when it is read."""
        shards = [
            Shard(table, self.store.path(table, part.inputs), part.item, part.item.size)
            for part in parts
        ]
        missing = [shard for shard in shards if not self.store.holds(shard.path)]
        are_searches = all(isgeneratorfunction(part.item.compute) for part in parts)
        self.execute(description, {"base"}, side_by_side if are_searches else one_by_one, missing)

    def read(self, table: str, part: ShardRecipe) -> pd.DataFrame:
        """A shard that has been computed."""
        return self.store.cached(table, part.inputs, self.mender(table, part))

    def mender(self, table: str, part: ShardRecipe) -> Callable[[], pd.DataFrame]:
        """What computes a shard again, if it turns out to be damaged."""

        def mend() -> pd.DataFrame:
            self.store.path(table, part.inputs).unlink(missing_ok=True)
            self.compute_missing(table, f"Mending a shard of {table}", [part])
            mended = self.store.load(table, part.inputs)
            assert mended is not None
            return mended

        return mend

    def execute(self, description: str, roles: set[str], work: Work, shards: list[Shard]) -> None:
        """`roles` are the models that the work runs."""
        if shards:
            self.store.computed = True
            total = sum(shard.size for shard in shards)
            with progress.task(description, total) as advance, costs.of_models():
                self.executor.run(self.pair, roles, work, shards, self.store, advance)
