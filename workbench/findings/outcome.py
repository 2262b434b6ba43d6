"""What an analysis has to say. A run stores it, and the CLI, the app and the report show it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from ..core.errors import InputError
from .charts import AnyChart, Highlight
from .details import Detail
from .example import WorkedExample


@dataclass(frozen=True, kw_only=True)
class Outcome:
    findings: Sequence[str] = ()
    """What was found, in sentences."""
    key_finding: str = ""
    """The sentence that stands for the step in a summary of the run. By default the first."""
    summary: Mapping[str, Any] = field(default_factory=dict)
    """The same numbers, for programs."""
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    """Tables for the run to keep, by name."""
    charts: Sequence[AnyChart] = ()
    headline: str = ""
    """This step's clause of the run's one-sentence answer."""
    highlights: Sequence[Highlight] = ()
    files: Sequence[str] = ()
    """What it wrote besides tables, relative to the run."""
    takeaway: str = ""
    """Its answer in plain words, for the few sentences with which a run's findings open."""
    details: Sequence[Detail] = ()
    """Small tables to show under the findings."""
    example: WorkedExample | None = None
    speaks_for: Sequence[str] = ()
    """The ids of the steps that it sums up, which then stay out of the run's answer."""

    def __post_init__(self) -> None:
        _require_list("findings", self.findings, str, "sentences")
        _require_list("charts", self.charts, AnyChart, "`fp.Chart`")
        _require_list("details", self.details, Detail, "`fp.Detail`")
        if not isinstance(self.summary, Mapping):
            raise InputError("An outcome's `summary` is a mapping, as in {'mean': 0.5}.")
        if not isinstance(self.tables, Mapping):
            raise InputError("An outcome's `tables` go by name, as in {'lengths': frame}.")
        if self.findings and not self.key_finding:
            object.__setattr__(self, "key_finding", self.findings[0])


def _require_list(name: str, given: Any, kind: Any, plural: str) -> None:
    if not isinstance(given, list | tuple) or not all(isinstance(item, kind) for item in given):
        raise InputError(f"An outcome's `{name}` is {given!r:.60}. Give a list of {plural}.")
