"""The rows of a data file, streamed, each with its place in the file for error messages."""

import gzip
import io
import json
import math
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import IO, Any

from ...core import limits
from ...core.errors import InputError, first_line
from .chats import is_chat
from .json_stream import JsonStream, not_json
from .paths import files_of, is_glob
from .report import ReadingReport
from .row import Row, field_name, make_row
from .text_tables import table_rows

IsHeader = Callable[[set[str]], bool]
"""Whether a row with fields of these names would be one of those that are wanted."""

_PEEK = 1 << 16
_ALWAYS_UNZIPPED = 1 << 20
_WRAPPERS = ("records", "data", "problems", "results", "rollouts")
"""Lists under these names are streamed. Others are found once their document has been read."""
_ALSO_OF_DOCUMENTS = {"instruction", "input", "inputs", "content"}
_GROUP_KEYS = ("name", "category")
_UNDECODED = re.compile("[\udc80-\udcff]")


def read_files(
    path: Path, is_header: IsHeader, report: ReadingReport
) -> Iterator[tuple[Path, Iterator[Row]]]:
    """Each file that the path stands for, with its rows. Those of a glob get a `file` column."""
    for name, file in files_of(path).items():
        rows = read_rows(file, is_header, report)
        yield file, reported(rows, report, {"file": name} if is_glob(path) else {})


def reported(
    rows: Iterable[Row], report: ReadingReport, columns: Mapping[str, Any] = {}
) -> Iterator[Row]:
    """The rows, tied to a report, and with more `columns` unless they have them."""
    for row in rows:
        report.see(row.fields)
        added = {name: value for name, value in columns.items() if name not in row.fields}
        yield replace(row, report=report, columns=row.columns | added)


def read_rows(
    path: Path, is_header: IsHeader, report: ReadingReport | None = None
) -> Iterator[Row]:
    """JSONL, JSON, CSV or Parquet, told apart by content. `is_header` finds a table's header."""
    if not path.exists():
        raise InputError(f"There is no file at {path}. Check the path.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file in it, or a pattern such as *.jsonl.")
    try:
        with path.open("rb") as file:
            magic = file.peek(4)[:4]
            if magic == b"PAR1":
                yield from _parquet_rows(path)
            elif magic == b"PK\x03\x04":
                raise InputError(f"{path} is a workbook or an archive. Save it as CSV or JSONL.")
            else:
                stream: Any = (
                    io.BufferedReader(_Unzipped(path, file)) if magic[:2] == b"\x1f\x8b" else file
                )
                yield from _text_rows(path, _decoded(stream), is_header, report)
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 or UTF-16 text. Save it as UTF-8.") from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"{path} cannot be read ({first_line(error)}). Give a whole, readable file."
        ) from error


class _Unzipped(io.RawIOBase):
    """A gzip file's bytes, for as long as they grow no faster than real text does."""

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self._path, self._file, self._gzip = path, file, gzip.GzipFile(fileobj=file)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._gzip.readinto(buffer)
        packed = self._file.tell() if self._file.seekable() else math.inf
        if self._gzip.tell() > _ALWAYS_UNZIPPED + limits.EXPANSION * packed:
            raise InputError(
                f"{self._path} unpacks to over {limits.EXPANSION} times its size, which is the "
                "limit. If it does hold your rows, unpack it and give that file."
            )
        return size


def _decoded(stream: Any) -> IO[str]:
    encoding = json.detect_encoding(stream.peek(4)[:4])
    return io.TextIOWrapper(stream, encoding, errors="surrogateescape")


def _checked_text(path: Path, text: str, line: int) -> str:
    """Text that starts at this line, if all of its bytes could be decoded."""
    if not text.isascii() and (bad := _UNDECODED.search(text)):
        line += text.count("\n", 0, bad.start())
        raise InputError(
            f"{path}, line {line} is not UTF-8 or UTF-16 text. Save the file as UTF-8."
        )
    return text


def _lines(path: Path, file: IO[str], start: str, first: int) -> Iterator[str]:
    blanks = 0
    for number in count(first):
        rest = "" if start.endswith("\n") else file.readline(limits.ROW_CHARACTERS + 1)
        if len(line := start + rest) > limits.ROW_CHARACTERS:
            raise limits.row_too_large(f"{path}, line {number}")
        if not line:
            return
        if line.isspace():
            _require_few_blanks(path, blanks := blanks + 1, number)
        yield _checked_text(path, line, number)
        start = ""


def _require_few_blanks(path: Path, blanks: int, lines: int) -> None:
    """A long file may have a blank line or two after each row."""
    if blanks > limits.BLANK_LINES + 2 * (lines - blanks):
        raise InputError(
            f"{path} has over {limits.BLANK_LINES:,} blank lines, which is the limit. Remove them."
        )


def _parquet_rows(path: Path) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
            records = chain.from_iterable(batch.to_pylist() for batch in file.iter_batches(1024))
            for number, record in enumerate(records, 1):
                yield make_row(f"{path}, row {number}", record, fills_nulls=True)
    except pa.ArrowInvalid as error:
        raise InputError(
            f"{path} is damaged Parquet ({first_line(error)}). Copy it again."
        ) from error


def _text_rows(
    path: Path, file: IO[str], is_header: IsHeader, report: ReadingReport | None
) -> Iterator[Row]:
    first = 1
    while (start := file.readline(_PEEK)) and not start.strip():
        first += start.endswith("\n")
        _require_few_blanks(path, first - 1, first - 1)
    opening, wraps = start.strip(), partial(_wraps, is_header)
    if not opening:
        return
    # A title such as "[draft] week 3" opens no JSON.
    is_json = re.match(r'\{|\[\s*([\[\]{"\d]|$)', opening) or ".json" in path.name.lower()
    is_unfinished = opening.endswith(("{", "[", ",")) or len(start) == _PEEK
    if not is_json:
        yield from table_rows(path, first, _lines(path, file, start, first), is_header, report)
    elif opening.startswith("[") or is_unfinished:

        def read(size: int, line: int) -> str:
            return _checked_text(path, file.read(size), line)

        stream = JsonStream(path, _checked_text(path, start, first), first, read, wraps)
        for record in stream.records():
            yield from _json_rows(*record, is_header)
    else:
        yield from _json_lines(path, first, _lines(path, file, start, first), is_header)


def _json_lines(path: Path, first: int, lines: Iterator[str], is_header: IsHeader) -> Iterator[Row]:
    for number, line in enumerate(lines, first):
        place = f"{path}, line {number}"
        if not line.strip():
            continue
        try:
            value = json.loads(line)
        except RecursionError as error:
            raise limits.too_deep(place) from error
        except ValueError as error:
            raise not_json(place, getattr(error, "msg", "a number is too long")) from error
        if not isinstance(value, list):
            yield from _json_rows(place, value, {}, is_header)
            continue
        for index, record in enumerate(value, 1):
            yield from _json_rows(f"{place}, record {index}", record, {}, is_header)


def _wraps(is_header: IsHeader, key: str, others: dict[str, Any]) -> bool:
    return field_name(key) in _WRAPPERS and not is_header(set(map(field_name, others)))


def _json_rows(place: str, value: Any, outer: dict[str, Any], is_header: IsHeader) -> Iterator[Row]:
    """The value as a row, or else the rows that it wraps, at whatever depth."""
    row = make_row(place, value, outer={field_name(key): item for key, item in outer.items()})
    limits.require_shallow(place, value)
    if (wrapped := _wrapped(place, value, is_header)) is None:
        # reasoning-gym names each list's task beside that list.
        group = {key: outer[key] for key in _GROUP_KEYS if isinstance(outer.get(key), str)}
        added = {key: name for key, name in group.items() if key not in row.fields}
        yield replace(row, columns=row.columns | added) if added else row
        return
    for index, record in enumerate(wrapped, 1):
        yield from _json_rows(f"{place}, record {index}", record, outer | value, is_header)


def _wrapped(place: str, document: dict[str, Any], is_header: IsHeader) -> list[Any] | None:
    """The records in a document, or None if it is itself a row."""
    names = set(map(field_name, document))
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    usual = [records for key, records in lists.items() if field_name(key) in _WRAPPERS]
    if any(_leads_to_rows(records, is_header) for records in usual):
        names -= _ALSO_OF_DOCUMENTS
    if is_header(names):
        return None
    if usual:
        return list(chain.from_iterable(usual))
    keys = [key for key, records in lists.items() if _leads_to_rows(records, is_header)]
    if len(keys) > 1:
        raise InputError(
            f"{place} has rows under both '{keys[0]}' and '{keys[1]}'. Save each list as a file."
        )
    if keys:
        return lists[keys[0]]
    by_id = list(document.values())
    is_by_id = all(_leads_to_rows([record], is_header) for record in by_id)
    return by_id if by_id and is_by_id else None


def _leads_to_rows(records: Any, is_header: IsHeader) -> bool:
    if not isinstance(records, list) or not records or not isinstance(first := records[0], dict):
        return False
    if is_chat(records):
        return False
    return is_header(set(map(field_name, first))) or any(
        _leads_to_rows(value, is_header) for value in first.values()
    )
