"""One step's shards. Each is named by the hash of its inputs, so asking for one again reads it."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from ..core import dependencies
from ..core.values import digest
from .shards import load_shard, shard_name, write_shard
from .tables import to_arrow, to_frame


class ShardStore:
    """Keeps shards as Parquet files in a folder."""

    is_on_disk = True

    def __init__(self, folder: Path, step_id: str = "") -> None:
        self.folder, self.step_id = folder, step_id
        self.tables: dict[str, list[str]] = defaultdict(list)
        """By table, the shards that the step has used."""
        self.computed = False
        """Whether the step has done any work, beyond reading back what was there."""

    def cached(self, table: str, inputs: Any, compute: Callable[[], pd.DataFrame]) -> pd.DataFrame:
        """A shard of one of the step's tables, computed only if the store does not hold it."""
        name = shard_name(table, digest(inputs))
        frame = self.read(self.folder / name)
        if frame is None:
            frame = compute()
            self.write(self.folder / name, table, frame)
        if "grade_error" in frame and frame.grade_error.notna().any():
            dependencies.on_unknown()  # The next run asks the grader again.
        self.note_use(table, name)
        return frame

    def save(self, table: str, frame: pd.DataFrame) -> None:
        """Keep one of the step's results, which is cheap to make afresh."""
        self.cached(table, [self.step_id, frame.to_dict("list")], lambda: frame)

    def note_use(self, table: str, name: str) -> None:
        if name not in self.tables[table]:
            self.tables[table].append(name)

    def path(self, table: str, inputs: Any) -> Path:
        return self.folder / shard_name(table, digest(inputs))

    def load(self, table: str, inputs: Any) -> pd.DataFrame | None:
        """A shard's rows, or None if it is absent or damaged. It does not count as used."""
        return self.read(self.path(table, inputs))

    def holds(self, path: Path) -> bool:
        return path.exists()

    def read(self, path: Path) -> pd.DataFrame | None:
        return load_shard(path)

    def write(self, path: Path, table: str, frame: pd.DataFrame) -> None:
        write_shard(path, table, frame)
        self.computed = True


class MemoryStore(ShardStore):
    """Keeps shards for the length of one Python call, with the types that a file would give."""

    is_on_disk = False

    def __init__(self) -> None:
        super().__init__(Path())
        self._shards: dict[Path, pa.Table] = {}

    def save(self, table: str, frame: pd.DataFrame) -> None:
        """The caller is given its results, so nothing would read them here."""

    def holds(self, path: Path) -> bool:
        return path in self._shards

    def read(self, path: Path) -> pd.DataFrame | None:
        return to_frame(self._shards[path]) if path in self._shards else None

    def write(self, path: Path, table: str, frame: pd.DataFrame) -> None:
        self._shards[path] = to_arrow(table, frame)
