"""Responses that were sampled elsewhere, from a file."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, field_validator

from ...core import dependencies
from ...core.errors import InputError, counted
from ...core.values import ConfigPath, PathValue, digest
from ...models.spec import Role
from .choices import Numbering
from .paths import files_of
from .problem_layouts import QUESTION_FIELDS
from .report import ReadingReport
from .rollout_layouts import (
    RolloutFields,
    golds_with_choices,
    holds_responses,
    may_hold_responses,
    responses_in,
)
from .rollout_record import RolloutRecord
from .row import Row, field_name, make_row
from .rows import read_files, read_rows

MARK = "file/"
"""Before these responses' ids, as they share no draws with any that are sampled."""
NO_VERDICT = "The file's verdict is left open"
Mark = Annotated[str, Field(min_length=1)]
_ANSWERED = object()


class FileResponses(NamedTuple):
    responses: list[RolloutRecord]
    notes: list[str]
    """All that was left out or could not be told."""


class RolloutSource(PathValue):
    """A file of responses, in place of sampling. A bare string stands for `path`."""

    path: ConfigPath
    """JSONL, JSON, CSV or Parquet. A glob stands for the files that it matches."""
    policy: Role | None = None
    """Which model wrote them. By default, the one that the first step to read responses wants."""
    limit: int | None = Field(None, ge=1)
    """Take this many responses."""
    requests: ConfigPath | None = None
    """For a batch's output, the file of its requests. By default it is looked for beside it."""
    prompt_field: str | None = None
    """Where detection cannot tell. Dots reach into nested records."""
    response_field: str | None = None
    """Likewise."""
    answer_field: str | None = None
    """Likewise, for the gold answer."""
    verdict_field: str | None = None
    """Likewise, for the file's own verdict."""
    reward_field: str | None = None
    """Likewise, for the file's own reward."""
    options_field: str | None = None
    """Likewise, for the options. An empty string says that there are none."""
    mask_field: str | None = None
    """Likewise, for the mask, which has 1 at each token that the model wrote."""
    options_count_from: Literal[0, 1] | None = None
    """The number of the first option, for golds that are numbers. By default the file shows it."""
    context_between: tuple[tuple[Mark, Mark], ...] = ()
    """Two marks around a tool's output, or a list of such pairs, for a file without masks."""

    @field_validator("context_between", mode="before")
    @classmethod
    def _one_pair_or_many(cls, marks: Any) -> Any:
        is_one = isinstance(marks, list | tuple) and marks and isinstance(marks[0], str)
        return (marks,) if is_one else marks

    def read(self, report: ReadingReport | None = None) -> FileResponses:
        """`report` is told which fields were taken."""
        report = report or ReadingReport()
        files = read_files(self.path, self._is_header, report)
        in_files = chain.from_iterable(self._responses(file, rows) for file, rows in files)
        responses = list(islice(in_files, self.limit))
        notes = report.notes
        if not responses:
            raise InputError(
                f"{self.path} holds no responses. "
                + (notes[0] if notes else 'Add rows such as {"prompt": "2 + 3?", "response": "5"}.')
            )
        if odd := [response for response in responses if response.has_odd_score]:
            notes.append(
                f"{NO_VERDICT} for {counted(len(odd), 'response')} whose score is neither right "
                f"nor wrong, such as {odd[0].place}. `grading.outcome: reward` measures the "
                "scores, and `rollouts.verdict_field` names another field."
            )
        if any(response.has_unsure_answer for response in responses):
            notes.append(
                "The file's `answer` may be the gold or the response's own, so it is not used. If "
                "it is the gold, set `rollouts.answer_field: answer`."
            )
        return FileResponses(responses, notes)

    @property
    def _named(self) -> RolloutFields:
        return RolloutFields(*(getattr(self, f"{part}_field") for part in RolloutFields._fields))

    def _is_header(self, names: set[str]) -> bool:
        return field_name(self.response_field) in names or may_hold_responses(names)

    def _responses(self, file: Path, rows: Iterator[Row]) -> Iterator[RolloutRecord]:
        """The first row tells lm-eval's files and batch outputs from the rest."""
        if (first := next(rows, None)) is None:
            return
        rows = chain([first], rows)
        numbering = Numbering(
            lambda: golds_with_choices(
                read_rows(file, self._is_header, ReadingReport()), self._named
            ),
            self.options_count_from,
            "rollouts",
        )
        if {"doc_id", "filter"} <= first.fields.keys():
            yield from self._merged_over_filters(rows, numbering)
            return
        if "custom_id" in first.fields and not isinstance(first.fields.get("response"), str):
            rows = self._joined_with_requests(file, rows)
        for row in rows:
            yield from responses_in(row, self._named, numbering)

    def _merged_over_filters(
        self, rows: Iterator[Row], numbering: Numbering
    ) -> list[RolloutRecord]:
        """lm-eval writes each document once for every filter. It is right if any passed it."""
        documents: dict[tuple[str, int], list[RolloutRecord]] = {}
        occurrences = Counter[tuple[str, str]]()
        count = 0
        for row in rows:
            responses = list(responses_in(row, self._named, numbering))
            if not responses:
                continue
            # Files of several tasks or runs may have been joined, so ids can repeat.
            document = digest(str(row.fields.get("doc_id")), responses[0].prompt)
            filter_name = str(row.fields.get("filter"))
            occurrences[document, filter_name] += 1
            key = document, occurrences[document, filter_name]
            if key in documents:
                documents[key] = list(map(_right_if_either, documents[key], responses))
            elif self.limit is None or count < self.limit:
                documents[key] = responses
                count += len(responses)
        return list(chain.from_iterable(documents.values()))[: self.limit]

    def _joined_with_requests(self, file: Path, rows: Iterator[Row]) -> Iterator[Row]:
        """A batch's output has no prompts, and may be in any order."""
        path = self.requests or _requests_beside(file)
        unread_requests = read_rows(path, lambda names: True)
        request_bodies: dict[str, Any] = {}
        for row in rows:
            key, body = str(row.fields.get("custom_id")), row.lookup("response.body")
            if row.fields.get("error") or not isinstance(body, dict) or "error" in body:
                row.report.note("Requests that failed are left out.", row.place, "request")
                continue
            while key not in request_bodies and (request := next(unread_requests, None)):
                request_bodies[str(request.fields.get("custom_id"))] = request.fields.get("body")
            request_body = request_bodies.get(key)
            if request_body is _ANSWERED:
                raise InputError(f"{row.place} repeats the custom_id '{key}'. Give each its own.")
            if not isinstance(request_body, dict):
                raise InputError(
                    f"{row.place} answers the request '{key}', which {path} does not hold. Name "
                    "the batch's own input file with `rollouts.requests`."
                )
            request_bodies[key] = _ANSWERED
            reply = {name: value for name, value in body.items() if value is not None}
            row.report.take("request", "custom_id")
            row.report.take("response", "response.body")
            yield make_row(row.place, request_body | reply, report=row.report)


def _right_if_either(response: RolloutRecord, repeat: RolloutRecord) -> RolloutRecord:
    if repeat.correct is None:
        return response
    rewards = [record.reward for record in (response, repeat) if record.reward is not None]
    return replace(
        response, correct=response.correct or repeat.correct, reward=max(rewards, default=None)
    )


def _requests_beside(path: Path) -> Path:
    for output_word in ("outputs", "output", "results", "responses"):
        if output_word not in path.name:
            continue
        for request_word in ("requests", "request", "inputs", "input"):
            candidate = path.with_name(path.name.replace(output_word, request_word))
            dependencies.on_path(candidate)
            if candidate.exists():
                return candidate
    raise InputError(
        f"{path} is a batch's output, which holds no prompts, and its requests are not beside it "
        "under a like name. Name that file with `rollouts.requests`."
    )


def is_rollout_file(path: Path) -> bool:
    def is_header(names: set[str]) -> bool:
        return may_hold_responses(names) or not names.isdisjoint(QUESTION_FIELDS)

    file = next(iter(files_of(path).values()))
    first = next(read_rows(file, is_header), None) if file.is_file() else None
    return first is not None and holds_responses(first)
