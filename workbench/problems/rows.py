"""The rows of a data file, streamed, each with its place in the file for error messages."""

import codecs
import csv
import gzip
import io
import json
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from ..errors import InputError, first_line

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 30
_LONGEST_CELL = 1 << 26


class Row(NamedTuple):
    place: str
    fields: dict[str, Any]
    """Keyed by `field_name`."""
    decimal_comma: bool = False
    """Whether the file is of the kind, with `;` between cells, that writes 12.5 as 12,5."""


def field_name(key: Any) -> str:
    return "_".join(str(key).lower().replace("-", " ").split())


def make_row(place: str, fields: Any, decimal_comma: bool = False) -> Row:
    if not isinstance(fields, dict):
        raise InputError(f'{place} is not a record. Write each as {{"name": value, ...}}.')
    return Row(place, {field_name(key): value for key, value in fields.items()}, decimal_comma)


def read_rows(path: Path, is_header: Callable[[set[str]], bool]) -> Iterator[Row]:
    """JSONL, JSON, CSV or Parquet, told apart by content. `is_header` finds a table's header."""
    if not path.exists():
        raise InputError(f"There is no file at {path}. Check the path.")
    try:
        with path.open("rb") as file:
            magic = file.peek(4)[:4]
            if magic == b"PAR1":
                yield from _parquet_rows(path)
            elif magic == b"PK\x03\x04":
                raise InputError(f"{path} is a workbook or an archive. Save it as CSV or JSONL.")
            else:
                stream: Any = gzip.GzipFile(fileobj=file) if magic[:2] == b"\x1f\x8b" else file
                yield from _text_rows(path, _decoded(stream), is_header)
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 or UTF-16 text. Save it as UTF-8.") from error
    except (OSError, EOFError) as error:
        raise InputError(
            f"{path} cannot be read ({first_line(error)}). Give a whole, readable file."
        ) from error


def _decoded(stream: Any) -> IO[str]:
    wide = stream.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    return io.TextIOWrapper(stream, encoding="utf-16" if wide else "utf-8-sig")


def _parquet_rows(path: Path) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            records = chain.from_iterable(batch.to_pylist() for batch in file.iter_batches(1024))
            for number, record in enumerate(records, 1):
                yield make_row(f"{path}, row {number}", record)
    except pa.ArrowInvalid as error:
        raise InputError(
            f"{path} is damaged Parquet ({first_line(error)}). Copy it again."
        ) from error


def _text_rows(path: Path, file: IO[str], is_header: Callable[[set[str]], bool]) -> Iterator[Row]:
    head = list(islice(file, _HEADER_WITHIN))
    start = "".join(head).lstrip()
    lines = chain(head, file)
    if start.startswith(("{", "[")) or ".json" in path.name.lower():
        yield from _json_rows(path, lines)
    elif start:
        yield from _table_rows(path, head, lines, is_header)


def _json_rows(path: Path, lines: Iterator[str]) -> Iterator[Row]:
    first = True
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        # A first line that only opens a value starts one document; otherwise each line is one.
        if first and (line.lstrip().startswith("[") or line.rstrip().endswith(("{", "[", ","))):
            line += "".join(lines)
        try:
            value = json.loads(line)
        except (ValueError, RecursionError) as error:
            number += min(getattr(error, "lineno", 1), len(line.strip().split("\n"))) - 1
            raise InputError(
                f"{path}, line {number} is not valid JSON ({getattr(error, 'msg', 'too deep')}). "
                "Mend that line: the file holds one object a line, or one array of objects."
            ) from error
        if (records := _records(value)) is not None:
            for index, record in enumerate(records, 1):
                yield make_row(f"{path}, record {index}", record)
        else:
            yield make_row(f"{path}, line {number}", value)
        first = False


def _records(value: Any) -> list[Any] | None:
    if isinstance(value, dict):
        wrapped = (v for k, v in value.items() if field_name(k) in ("records", "data", "problems"))
        return next((records for records in wrapped if isinstance(records, list)), None)
    return value if isinstance(value, list) else None


def _table_rows(
    path: Path, head: list[str], lines: Iterator[str], is_header: Callable[[set[str]], bool]
) -> Iterator[Row]:
    csv.field_size_limit(_LONGEST_CELL)
    # Spreadsheets put titles and empty rows above the header.
    layouts = [
        (skip, delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
        for skip, line in enumerate(head)
        for delimiter in _DELIMITERS
        if line.strip()
    ]
    headers = [layout for layout in layouts if is_header(set(map(field_name, layout[2])))]
    skip, delimiter, names = min(headers or layouts, key=lambda found: (found[0], -len(found[2])))
    reader = csv.reader(
        islice(lines, skip + 1, None), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    while True:
        place = f"{path}, line {skip + 2 + reader.line_num}"
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            raise InputError(f"{place} is not valid CSV ({error}). Check its quotes.") from error
        if not any(cell.strip() for cell in cells):
            continue
        if any(part.strip() for part in (*cells[len(names) :], *names[len(cells) :])):
            raise InputError(
                f"{place} has {len(cells)} cells under {len(names)} headings. Give each heading "
                f"one cell, with quotes round any that contains {delimiter!r}."
            )
        yield make_row(place, dict(zip(names, cells, strict=False)), decimal_comma=delimiter == ";")
