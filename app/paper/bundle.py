"""All of a run's files for a paper, in memory, in a folder or in a ZIP file."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

from ...experiments.stored import finished
from ...workbench.core.errors import InputError, counted, require_between, suggest
from ...workbench.storage.answer import from_steps
from ...workbench.storage.files import already_there, atomic
from ...workbench.storage.record import StepRecord
from ...workbench.storage.run import Run
from ..views import overview
from ..views.profiled import Profiled, profile_ids, profiled
from ..views.responses import OPENING_ORDER, find
from ..views.spreadsheet import as_csv
from . import tables
from .booktabs import table_latex
from .figures import figure_latex, images
from .latex import CODE_POINT, PREAMBLE, escaped
from .methods import methods_latex
from .origin import origin, origin_columns
from .references import bibliography
from .responses import response_latex

COLUMN_WIDTH = 3.25
"""In inches."""
DOCUMENT = "all.tex"
_MOST_WAITING = 16
"""LaTeX can hold only so many floats that have no page yet."""


class SavedFigures(NamedTuple):
    files: list[Path]
    notes: list[str]
    """What was left out, and why."""


def save_figures(
    run: Run | str | Path,
    out: str | Path,
    *,
    steps: str | Sequence[str] = (),
    responses: str | Sequence[str] = (),
    width: float = COLUMN_WIDTH,
    titles: bool = False,
    overwrite: bool = False,
) -> SavedFigures:
    """Write a run's charts as PDF and SVG, its tables as LaTeX and CSV, and its methods.

    `responses` are the ids of those to write as coloured text: by default one of each profile.
    `width` is in inches. `titles` draws each chart's title and origin in the image itself.
    """
    run, out = run if isinstance(run, Run) else Run.open(run), Path(out).expanduser()
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give a folder for the figures and tables.")
    if (out / DOCUMENT).exists() and not overwrite:  # Before the time that drawing takes.
        raise already_there(out / DOCUMENT)
    bundle = Bundle(run, _as_list(steps), _as_list(responses), width, titles)
    paths = {out / name: content for name, content in bundle.files.items()}
    for path in paths:
        if path.exists() and not overwrite:
            raise already_there(path)
    for path, content in paths.items():
        with atomic(path, unlocked=True, durable=False) as partial:
            partial.write_bytes(content)
    return SavedFigures(list(paths), bundle.notes)


def _as_list(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


class Bundle:
    def __init__(
        self,
        run: Run,
        step_ids: Sequence[str] = (),
        rollout_ids: Sequence[str] = (),
        width: float = COLUMN_WIDTH,
        titles: bool = False,
    ) -> None:
        require_between("width", width, 2, 12)
        self.run, self.width, self.titles = run, width, titles
        self.files: dict[str, bytes] = {}
        """By path in the folder."""
        self.notes: list[str] = []
        self._body: list[str] = []
        self._waiting = 0
        self._raw, self._long = set[str](), set[str]()

        entries = self._entries(step_ids)
        responses = list(_responses(run, step_ids, rollout_ids))
        for chart, chart_steps in (
            () if step_ids or overview.summaries(run) else _main_charts(run, entries)
        ):
            self._add_chart(chart, chart_steps, "findings")
        for entry in entries:
            self._add_step(entry, [pair for pair in responses if pair[0].step_id == entry["id"]])
        methods = methods_latex(run, entries)
        self._add("methods.tex", methods)
        self._add("references.bib", bibliography(methods, run.record["packages"]["forkpoint"]))
        self._add("preamble.tex", PREAMBLE)
        self._note_omissions()
        self._add("notes.txt", "".join(f"{note}\n" for note in self.notes))
        self._add(DOCUMENT, self._document())

    def as_zip(self) -> bytes:
        with zipfile.ZipFile(buffer := BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in self.files.items():
                archive.writestr(name, content)
        return buffer.getvalue()

    def _entries(self, step_ids: Sequence[str]) -> list[StepRecord]:
        every = [entry["id"] for entry in self.run.record["steps"]]
        for step_id in step_ids:
            if step_id not in every:
                raise InputError(f"This run has no step '{step_id}'. {suggest(step_id, every)}")
        entries = [entry for entry in finished(self.run) if entry["id"] in (step_ids or every)]
        done = {entry["id"] for entry in entries}
        unfinished = ", ".join(step_id for step_id in step_ids or every if step_id not in done)
        if not entries:
            raise InputError(
                f"There are no results yet, since {unfinished} did not finish. Run the config "
                "again to resume it."
            )
        if unfinished:
            self.notes.append(f"These steps have not finished, and are left out: {unfinished}.")
        self.notes += [f"The run warned: {warning}" for warning in self.run.record["warnings"]]
        return entries

    def _add_step(self, entry: StepRecord, responses: list[tuple[Profiled, str]]) -> None:
        step_id = entry["id"]
        self._clear_page()
        self._body.append(rf"\section*{{{escaped(step_id)}}}\suppressfloats[t]")
        self._body.append(escaped(entry["key_finding"]) + "\n")
        for profile, rollout_id in responses:
            name = self._name("responses", step_id, rollout_id)
            latex = response_latex(profile, rollout_id, origin(self.run, [step_id]))
            self._include(f"responses/{name}.tex", latex)
        for chart in entry["charts"]:
            self._add_chart(chart, [step_id], step_id)
        for table in (*tables.highlight_table(entry), *map(tables.detail_table, entry["details"])):
            self._add_table(table, step_id)
        for name in (name for name, shards in entry["tables"].items() if shards):
            if stored := tables.stored_table(self.run, step_id, name):
                self._add_table(stored, step_id)
            else:
                self._raw.add(name)

    def _add_chart(self, chart: dict[str, Any], step_ids: list[str], owner: str) -> None:
        name, source = self._name("figures", owner, chart["title"]), origin(self.run, step_ids)
        try:
            files = images(chart, source, self.width, self.titles)
        except InputError as error:  # One chart of a user's must not cost them all the others.
            self.notes.append(f"The chart '{chart['title']}' of {owner} is left out. {error}.")
            return
        self.files |= {f"figures/{name}.{ending}": content for ending, content in files.items()}
        self._include(f"figures/{name}.tex", figure_latex(chart, source, name))

    def _add_table(self, table: tables.Table, step_id: str) -> None:
        name, rows = self._name("tables", step_id, table.title), table.numbers.copy()
        for column, value in origin_columns(self.run, step_id).items():
            if value:
                rows[f"source_{column}" if column in rows else column] = value
        self.files[f"tables/{name}.csv"] = as_csv(rows)
        if table.cells is not None and table.cells.size:
            source = origin(self.run, [step_id])
            latex = table_latex(table.cells, table.title, list(table.notes), source, name)
            self._include(f"tables/{name}.tex", latex)
        else:
            self._long.add(f"{name} ({counted(len(rows), 'row')})")

    def _name(self, folder: str, *parts: str) -> str:
        """One that no other file has, and that is safe in LaTeX and on any file system."""
        words = re.findall("[a-z0-9]+", " ".join(parts).lower())
        name = stem = "-".join(words)[:100] or "unnamed"
        number = 1
        while any(f"{folder}/{name}.{ending}" in self.files for ending in ("tex", "csv")):
            number += 1
            name = f"{stem}-{number}"
        return name

    def _add(self, path: str, text: str) -> None:
        self.files[path] = text.encode(errors="backslashreplace")

    def _include(self, path: str, latex: str) -> None:
        self._add(path, latex)
        if self._waiting >= _MOST_WAITING:
            self._clear_page()
        self._body.append(rf"\input{{{path}}}")
        self._waiting += latex.count(r"\caption{")

    def _clear_page(self) -> None:
        self._body.append(r"\clearpage")
        self._waiting = 0

    def _note_omissions(self) -> None:
        if self._raw:
            self.notes.append(
                "These tables hold raw data, and are left out. `run.table(NAME)` reads them: "
                f"{', '.join(sorted(self._raw))}."
            )
        if self._long:
            self.notes.append(
                f"A table that is empty, or has over {tables.MOST_PRINTED_ROWS} rows, is written "
                f"only as CSV: {', '.join(sorted(self._long))}."
            )
        latex = (text.decode() for name, text in self.files.items() if name.endswith(".tex"))
        if codes := {code for text in latex for code in CODE_POINT.findall(text)}:
            self.notes.append(
                f"pdfLaTeX has no glyph for {counted(len(codes), 'character')}, and prints the "
                f"code point in a box, as in U+{max(codes)}."
            )

    def _document(self) -> str:
        columns = "twocolumn" if self.width <= COLUMN_WIDTH else "onecolumn"
        return "\n".join(
            [
                "% To compile: pdflatex all && bibtex all && pdflatex all && pdflatex all",
                rf"\documentclass[{columns}]{{article}}",
                r"\usepackage[letterpaper,margin=0.85in,columnsep=0.25in]{geometry}",
                r"\input{preamble.tex}",
                r"\begin{document}\sloppy\raggedbottom",
                r"\input{methods.tex}",
                r"\bibliographystyle{plain}\bibliography{references}",
                *self._body,
                "\\end{document}\n",
            ]
        )


def _main_charts(run: Run, entries: list[StepRecord]) -> Iterator[overview.MainChart]:
    """Those that the app's first page draws from tables, and that no step holds."""
    titles = {entry["id"]: [chart["title"] for chart in entry["charts"]] for entry in entries}
    for main in filter(None, (overview.recovery_chart(run), overview.pass_at_k_chart(run))):
        first, *others = main.step_ids
        if others or main.chart["title"] not in titles[first]:
            note = main.chart["note"].removeprefix(from_steps(main.step_ids)).removeprefix(". ")
            yield main._replace(chart=main.chart | {"note": note})


def _responses(
    run: Run, step_ids: Sequence[str], rollout_ids: Sequence[str]
) -> Iterator[tuple[Profiled, str]]:
    """Each of `rollout_ids` in every profile that has it, or else the one that the app opens."""
    holders = [e["id"] for e in finished(run) if {"token_totals", "rollouts"} <= e["tables"].keys()]
    profiles = [profiled(run, name) for name in step_ids or profile_ids(run) if name in holders]
    profiles = [profile for profile in profiles if len(profile.index)]
    if not rollout_ids:
        yield from ((each, find(each, OPENING_ORDER).rollout_id.iloc[0]) for each in profiles)
    for rollout_id in dict.fromkeys(rollout_ids):
        if not profiles:
            raise InputError(
                f"The response '{rollout_id}' needs a profile for its colours, and these steps "
                "have none. Add `- profile` to the run's steps, or choose a step that has one."
            )
        having = [profile for profile in profiles if rollout_id in profile.index.index]
        if not having:
            known = (name for profile in profiles for name in profile.index.index[:2])
            raise InputError(
                f"No profile has the response '{rollout_id}'. The page Tokens of the app shows "
                f"ids, such as {', '.join(dict.fromkeys(known))}."
            )
        yield from ((profile, rollout_id) for profile in having)
