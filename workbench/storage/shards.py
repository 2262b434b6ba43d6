"""Parquet shards, each named by the hash of what went into it."""

from collections.abc import Collection, Iterator, Sequence
from functools import reduce
from operator import and_
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from ..core.errors import InputError, first_line, suggest
from .files import atomic
from .tables import SCHEMAS, SHARED_TABLES, to_arrow, to_frame

_ROWS_PER_GROUP = 16_384


def shard_name(table: str, key: str) -> str:
    return f"shards/{table}/{key}.parquet"


def write_shard(path: Path, table: str, frame: pd.DataFrame) -> None:
    write_arrow(path, to_arrow(table, frame))


def write_arrow(path: Path, rows: pa.Table) -> None:
    with atomic(path) as partial:
        pq.write_table(rows, partial, _ROWS_PER_GROUP, compression="zstd", write_page_checksum=True)


def load_shard(path: Path) -> pd.DataFrame | None:
    """A shard's rows, or None if it is absent or damaged and has to be computed."""
    try:
        # `read_table` would set up a scan, which takes longer than reading a small shard.
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            return to_frame(file.read(use_threads=False))
    except (OSError, pa.ArrowException):
        return None


def scan_shards(
    table: str, paths: Sequence[Path], columns: list[str] | None, where: dict[str, Any] | None
) -> Iterator[pa.RecordBatch]:
    """The matching rows, in order. There is always a first batch, which may be empty."""
    schema = _schema_of(table, paths)
    for column in [*(columns or ()), *(where or ())]:
        if column not in schema.names:
            raise InputError(f"'{table}' has no column '{column}'. {suggest(column, schema.names)}")
    conditions = [
        ds.field(column).isin(pa.array(list(value), schema.field(column).type))
        if isinstance(value, list | tuple | set)
        else ds.field(column) == value
        for column, value in (where or {}).items()
    ]
    checked = ds.ParquetFragmentScanOptions(page_checksum_verification=True)
    try:
        dataset = ds.dataset(
            list(map(str, paths)),
            schema,
            ds.ParquetFileFormat(default_fragment_scan_options=checked),
        )
        scanner = dataset.scanner(columns, reduce(and_, conditions) if conditions else None)
        yield pa.RecordBatch.from_pylist([], scanner.projected_schema)
        yield from (batch for batch in scanner.to_batches() if len(batch))
    except (OSError, pa.ArrowInvalid) as error:
        raise _damaged(table, error) from error


def _schema_of(table: str, paths: Sequence[Path]) -> pa.Schema:
    """Reading a run imports no analysis, so the columns of its tables come from the files."""
    if table in SHARED_TABLES:
        return SCHEMAS[table]
    try:
        schemas = [pq.read_schema(path) for path in paths]
    except (OSError, pa.ArrowInvalid) as error:
        raise _damaged(table, error) from error
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(
            f"The parts of '{table}' do not fit together ({first_line(error)}). Give a column the "
            "same kind of value in every part."
        ) from error


def read_shard(
    table: str, path: Path, columns: list[str] | None, rollout_ids: Collection[str] | None = None
) -> pa.Table:
    """Some columns of one shard, for some rollouts. For so little, a scan's set-up is the cost."""
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            if rollout_ids is None:
                return file.read(columns, use_threads=False)
            wanted, parts = pa.array(list(rollout_ids), pa.string()), []
            for group in range(file.num_row_groups):
                kept = pc.is_in(file.read_row_group(group, ["rollout_id"])[0], wanted)
                if pc.any(kept).as_py():
                    parts.append(file.read_row_group(group, columns).filter(kept))
            return pa.concat_tables(parts or [file.read_row_groups([], columns)])
    except (OSError, pa.ArrowInvalid) as error:
        raise _damaged(table, error) from error


def _damaged(table: str, error: Exception) -> InputError:
    return InputError(
        f"A shard of '{table}' is missing or damaged ({first_line(error)}). Run the config "
        "into this folder again: only that shard is recomputed."
    )
