"""Problems, from files, from a hub dataset or from Python."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from ..core import dependencies
from ..core.errors import InputError, counted, suggest
from ..core.values import ConfigPath, PathValue, digest
from .problem import Problem
from .readers.choices import Numbering
from .readers.in_memory import dataset_rows, is_rows, python_rows
from .readers.problem_layouts import (
    CONTEXT_FIELDS,
    QUESTION_FIELDS,
    ProblemFields,
    golds_with_choices,
    problem_in,
)
from .readers.report import ReadingReport
from .readers.row import Row, field_name
from .readers.rows import read_files, read_rows, reported

_ORIGINS = ("path", "dataset", "sets")
_SetName = Annotated[str, Field(min_length=1)]


def _as_pairs(given: Any) -> Any:
    """Their order counts, and a stored config sorts the keys of a mapping."""
    return list(given.items()) if isinstance(given, dict) else given


def _named_sets(given: Any) -> Any:
    if not isinstance(given, list | tuple):
        return _as_pairs(given)
    return [entry if isinstance(entry, list | tuple) else _with_name(entry) for entry in given]


def _with_name(entry: Any) -> tuple[str, Any]:
    """A set in a list is called by its `name`, or else after its file or dataset."""
    keys = dict(entry) if isinstance(entry, dict | ProblemSource) else {"path": entry}
    if keys.get("dataset"):
        return "/".join(map(str, filter(None, (keys["dataset"], keys.get("name"))))), entry
    path = Path(str(keys.get("path")))
    stem = path.name.partition(".")[0]
    is_telling = stem not in ("test", "train", "dev", "validation") and "*" not in stem
    name = keys.pop("name", None) or (stem if is_telling else path.parent.name or stem)
    return str(name), keys


class ProblemSource(PathValue):
    """Where problems come from. A bare string stands for `path`, and a list for `sets`."""

    path: ConfigPath | None = None
    """A JSONL, JSON, CSV or Parquet file, a glob of them, or a folder that `datasets` saved."""
    dataset: str | None = None
    """A hub dataset, such as openai/gsm8k, in place of `path`."""
    sets: Annotated[tuple[tuple[_SetName, "ProblemSource"], ...], BeforeValidator(_named_sets)] = ()
    """Several sources by name, in place of `path`. The keys beside it apply to each of them."""
    name: str | None = None
    """The dataset's configuration, such as main."""
    split: str | None = None
    """By default the only split, or else test."""
    revision: str | None = None
    """The dataset's branch, tag or commit."""
    skip: int = Field(0, ge=0)
    """Pass over the first this many."""
    limit: int | None = Field(None, ge=1)
    """Then take this many. The rest are not read."""
    parts: Annotated[
        tuple[tuple[str, Annotated[int, Field(ge=1)] | None], ...],
        BeforeValidator(_as_pairs),
    ] = ()
    """Names for runs of problems, with their sizes, in the file's order. The last may be null."""
    part: str | None = None
    """Take only this one. `skip` and `limit` then count within it."""
    question_field: str | None = None
    """Where detection cannot tell. Dots reach into nested records."""
    answer_field: str | None = None
    """Likewise."""
    options_field: str | None = None
    """Likewise. An empty string says that there are no options."""
    options_count_from: Literal[0, 1] | None = None
    """The number of the first option, for golds that are numbers. By default the file shows it."""

    @classmethod
    def _expand(cls, shorthand: Any) -> Any:
        if isinstance(shorthand, list | tuple):
            return {"sets": shorthand}
        if names := cls.set_names_in(shorthand):
            shared = {key: value for key, value in shorthand.items() if key not in names}
            return shared | {"sets": {name: shorthand[name] for name in names}}
        return super()._expand(shorthand)

    @classmethod
    def set_names_in(cls, given: Any) -> list[str]:
        """`{gsm8k: FILE, math: FILE}` is short for the same under `sets`."""
        if not isinstance(given, dict) or any(given.get(key) for key in _ORIGINS):
            return []
        return [
            key
            for key, value in given.items()
            if isinstance(value, str | Path | dict | ProblemSource)
            and key not in cls.model_fields
            and not get_close_matches(str(key), ("path", "dataset", "sets"), cutoff=0.8)
            and not str(key).endswith("field")
        ]

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(bool(getattr(self, key)) for key in _ORIGINS) != 1:
            raise ValueError(
                "give either `path` for a file or `dataset` for a hub dataset, or `sets` for "
                "several of those"
            )
        if self.sets:
            names = Counter(name for name, _ in self.sets)
            if (repeated := names.most_common(1)[0])[1] > 1:
                raise ValueError(f"two sets are called '{repeated[0]}'. Give each its own name.")
            for name, member in self.members.items():
                if member.sets:
                    raise ValueError(f"the set '{name}' has sets of its own. List them beside it.")
                member._require_usable()
        else:
            self._require_usable()
        return self

    def _require_usable(self) -> None:
        if self.path and not self.path.is_dir() and (self.name or self.split or self.revision):
            raise ValueError("`name`, `split` and `revision` go with `dataset`, not with a file")
        if any(size is None for _, size in self.parts[:-1]):
            raise ValueError("only the last of `parts` can take the rest. Give the others a size.")
        if self.part is not None and self.part not in dict(self.parts):
            advice = suggest(self.part, dict(self.parts)) if self.parts else "Add `parts`."
            raise ValueError(f"there is no part '{self.part}'. {advice}")

    @property
    def members(self) -> dict[str, "ProblemSource"]:
        """Each set by name, with the keys that they share. Without sets, itself under no name."""
        if not self.sets:
            return {"": self}
        shared = {key: getattr(self, key) for key in self._changed() if key != "sets"}
        members = {}
        for name, member in self.sets:
            keys = {key: value for key, value in shared.items() if key not in member._changed()}
            # A step that asks for a part or for fewer problems gets that from every set.
            keys["part"] = self.part or member.part
            keys["limit"] = min(filter(None, (self.limit, member.limit)), default=None)
            members[name] = member.model_copy(update=keys)
        return members

    def with_each(self, change: Callable[["ProblemSource"], "ProblemSource"]) -> "ProblemSource":
        """With a change to each of its sets, or to itself if it has none."""
        if not self.sets:
            return change(self)
        return ProblemSource(sets=[(name, change(one)) for name, one in self.members.items()])

    def _changed(self) -> list[str]:
        fields = type(self).model_fields
        return [key for key, field in fields.items() if getattr(self, key) != field.default]

    def read(self, report: ReadingReport | None = None) -> list[Problem]:
        """`report` is told which fields were taken, and what was left out or assumed."""
        report = report or ReadingReport()
        if not self.sets:
            return self._problems(self._rows(report), str(self.path or self.dataset))
        return [
            _in_set(problem, name, report)
            for name, member in self.members.items()
            for problem in member.read(report)
        ]

    def _problems(self, rows: Iterator[tuple[Row, Numbering]], origin: str) -> list[Problem]:
        start, stop = self._window()
        problems = [
            problem_in(row, self._named, numbering) for row, numbering in islice(rows, start, stop)
        ]
        if not problems and (start or self.part):
            raise InputError(
                f"{origin} has no problem after the first {start:,}. "
                + ("Lower `problems.skip`." if self.skip else "Make the parts before it smaller.")
            )
        if not problems:
            raise InputError(
                f"{origin} is empty: it holds no problems. Add rows such as "
                '{"question": "What is 2 + 3?", "answer": "5"}.'
            )
        ids = {problem.id for problem in problems}
        if "" not in ids and len(ids) == len(problems):
            return problems
        return [replace(problem, id=str(index)) for index, problem in enumerate(problems, start)]

    def _window(self) -> tuple[int, int | None]:
        """The rows at which reading starts and stops."""
        start, size = 0, None
        for name, size in self.parts if self.part else ():
            if name == self.part:
                break
            start += size or 0
        lengths = [size] if size else []
        if self.limit:
            lengths.append(self.skip + self.limit)
        stop = start + min(lengths) if lengths else None
        return start + self.skip, stop

    @property
    def _named(self) -> ProblemFields:
        return ProblemFields(self.question_field, self.answer_field, self.options_field)

    def _is_header(self, names: set[str]) -> bool:
        wanted = [field_name(self.question_field)] if self.question_field else QUESTION_FIELDS
        return any(name in names or name.partition(".")[0] in names for name in wanted)

    def _rows(self, report: ReadingReport) -> Iterator[tuple[Row, Numbering]]:
        if self.path is None or self.path.is_dir():
            if self.dataset:
                dependencies.on_unknown()
            source = str(self.path or self.dataset)
            load = partial(dataset_rows, source, self.name, self.split, self.revision)
            yield from self._numbered(reported(load(), report), load)
            return
        for file, rows in read_files(self.path, self._is_header, report):
            yield from self._numbered(
                rows, partial(read_rows, file, self._is_header, ReadingReport())
            )

    def _numbered(
        self, rows: Iterable[Row], read_again: Callable[[], Iterable[Row]]
    ) -> Iterator[tuple[Row, Numbering]]:
        numbering = Numbering(
            lambda: golds_with_choices(read_again(), self._named), self.options_count_from
        )
        return ((row, numbering) for row in rows)


def _in_set(problem: Problem, name: str, report: ReadingReport) -> Problem:
    row = dict(problem.row)
    for column in [key for key in row if field_name(key) == "set"]:
        row["set_in_file"] = row.pop(column)
        report.note(f"The set '{name}' has a column `set`, which is renamed `set_in_file`.")
    return replace(problem, id=f"{name}/{problem.id}", set_name=name, row=row | {"set": name})


def read_problems(path: Any = None, **options: Any) -> list[Problem]:
    """Read a file or a glob, or with `dataset=` a hub dataset. Options are the `problems` keys.

    In place of a path, pass the rows themselves: a list of dicts, a DataFrame or a `Dataset`.
    A mapping from names to any of those gives several named sets.
    """
    report = ReadingReport()
    problems = _read(path, options, report)
    for note in report.notes:
        warnings.warn(note, stacklevel=2)
    return problems


def _read(given: Any, options: dict[str, Any], report: ReadingReport) -> list[Problem]:
    if is_rows(given):
        source = ProblemSource.of(**options, dataset="rows")
        rows = python_rows(given)
        return source._problems(source._numbered(reported(rows(), report), rows), "The input")
    if isinstance(given, Mapping) and any(map(is_rows, given.values())):
        return [
            _in_set(problem, str(name), report)
            for name, member in given.items()
            for problem in _read(member, options, report)
        ]
    if isinstance(given, Mapping):
        return ProblemSource.of(**{**given, **options}).read(report)
    key = "sets" if isinstance(given, list | tuple) else "path"
    return ProblemSource.of(**{key: given} | options).read(report)


def question_key(question: str) -> str:
    """The same for questions that differ only in case or spacing."""
    return digest("".join(question.casefold().split()))


def oddities(problems: list[Problem]) -> list[str]:
    """What a user should know about their problems before reading metrics from them."""
    notes = []
    if repeats := sum(count - 1 for count in Counter(p.question for p in problems).values()):
        notes.append(
            f"{repeats} of {len(problems)} problems repeat an earlier question. They are kept, "
            "so the intervals are narrower than they should be."
        )
    if 0 < (unanswered := sum(p.answer is None for p in problems)) < len(problems):
        notes.append(f"{unanswered} of {len(problems)} problems have no answer.")
    return notes


def unshown_context(problems: list[Problem], template: str) -> list[str]:
    """A note for each column, such as a passage, that the questions may need and do not hold."""
    columns = Counter(
        name
        for problem in problems
        for name, text in problem.row.items()
        if field_name(name) in CONTEXT_FIELDS and isinstance(text, str)
        if text.strip() not in problem.question and f"{{{name}}}".lower() not in template.lower()
    )
    return [
        f"The column `{name}` looks like part of the question in {counted(count, 'problem')}, and "
        f"the model is not shown it. To show it, put {{{name}}} into `prompt.template`."
        for name, count in columns.items()
    ]
