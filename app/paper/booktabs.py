"""A table as booktabs LaTeX. One that is too wide or too long is cut in parts, not shrunk."""

import re
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from .latex import escaped, printed_width, sentences

# In characters and lines of \footnotesize, on a page of two columns.
_COLUMN_WIDTH, _PAGE_WIDTH, _CELL_WIDTH, _GAP = 62, 128, 44, 2
_PAGE_LINES, _HEADING_LINES = 57, 4
_MOST_CHARACTERS = 400
_NUMERIC = re.compile(r"[+-]?\d[\d,.e+%-]*( points)?( \(\S+ to \S+\))?|–|")


class _Column(NamedTuple):
    heading: list[str]
    cells: list[list[str]]
    """Each is its lines."""
    width: int
    side: str


def table_latex(cells: pd.DataFrame, title: str, notes: list[str], origin: str, name: str) -> str:
    if any(len(cell) > _MOST_CHARACTERS for cell in cells.to_numpy().ravel()):
        notes = [*notes, "The CSV file has the whole of each text that is cut short"]
    panels = _panels(cells)
    floats, room = list[list[str]](), 0
    for tabular, lines in (part for panel in panels for part in _tabulars(panel)):
        if lines > room:
            floats.append([])
            room = _PAGE_LINES
        floats[-1].append(tabular)
        room -= lines
    kind = "table" if max(map(_width, panels)) <= _COLUMN_WIDTH else "table*"
    text = ""
    for number, tabulars in enumerate(floats):
        caption = sentences(*((f"{title}, continued",) if number else (title, *notes)), origin)
        text += f"\\begin{{{kind}}}[tp]\n\\caption{{{escaped(caption)}}}\n"
        text += "" if number else f"\\label{{tab:{name}}}\n"
        text += "\\smallskip\\centering\\footnotesize\\setlength{\\tabcolsep}{4pt}\n"
        text += "\\par\\medskip\n".join(tabulars) + f"\\end{{{kind}}}\n"
    return text


def _panels(cells: pd.DataFrame) -> list[list[_Column]]:
    """Groups of columns that fit the page. Each starts with those that tell the rows apart."""
    columns = [_column(str(heading), list(column)) for heading, column in cells.items()]
    if _width(columns) <= _PAGE_WIDTH:
        return [columns]
    count = next((n for n in (1, 2) if not cells.iloc[:, :n].duplicated().any()), 0)
    numbers = _column("row", [str(row + 1) for row in range(len(cells))])
    keys = columns[:count] or [numbers]
    panels = [list(keys)]
    for column in columns[count:]:
        if _width([*panels[-1], column]) > _PAGE_WIDTH and len(panels[-1]) > len(keys):
            panels.append(list(keys))
        panels[-1].append(column)
    return panels


def _column(heading: str, texts: list[str]) -> _Column:
    is_numeric = all(_NUMERIC.fullmatch(text) for text in texts)
    if is_numeric:
        texts = [text.replace("-", "−") for text in texts]
    cells = [_lines(text, _CELL_WIDTH) for text in texts]
    width = max((printed_width(line) for cell in cells for line in cell), default=0)
    heading_lines = _lines(heading, max(width, len(heading) // 2, *map(len, heading.split()), 8))
    return _Column(heading_lines, cells, max(width, *map(len, heading_lines)), "lr"[is_numeric])


def _lines(text: str, width: int) -> list[str]:
    if len(text) > _MOST_CHARACTERS:
        text = f"{text[:_MOST_CHARACTERS]}…"
    if printed_width(text) <= width:
        return [text]
    width = max(1, width * len(text) // printed_width(text))
    return textwrap.wrap(text.replace("\n", "↵").replace("\t", "⇥"), width) or [""]


def _width(columns: list[_Column]) -> int:
    return sum(column.width + _GAP for column in columns)


def _tabulars(columns: list[_Column]) -> Iterator[tuple[str, int]]:
    """As many as the rows need, each with its height in lines."""
    parts, heights = [list[str]()], [_HEADING_LINES]
    for row in zip(*(column.cells for column in columns), strict=True):
        if heights[-1] + (height := max(map(len, row))) > _PAGE_LINES:
            parts.append([])
            heights.append(_HEADING_LINES)
        parts[-1].append(_row(columns, list(row), "t"))
        heights[-1] += height
    sides = "".join(column.side for column in columns)
    heading = _row(columns, [column.heading for column in columns], "b")
    for rows, height in zip(parts, heights, strict=True):
        body = f"\\toprule\n{heading}\\midrule\n{''.join(rows)}\\bottomrule\n"
        yield (
            f"\\fpfit{{\\begin{{tabular}}{{@{{}}{sides}@{{}}}}\n{body}\\end{{tabular}}}}\n",
            height,
        )


def _row(columns: list[_Column], cells: list[list[str]], anchor: str) -> str:
    def cell(column: _Column, lines: list[str]) -> str:
        text = r"\\".join(map(escaped, lines))
        return text if len(lines) == 1 else rf"\fplines{{{anchor}}}{{{column.side}}}{{{text}}}"

    return " & ".join(map(cell, columns, cells)) + " \\\\\n"
