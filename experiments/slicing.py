"""`slice_by` in a run: which steps it applies to, and what it adds to their outcomes."""

from dataclasses import replace
from typing import Any

from ..workbench.analysis import Analysis
from ..workbench.core.errors import InputError
from ..workbench.findings.outcome import Outcome
from ..workbench.selection.slice_findings import slice_charts, slice_sentences
from ..workbench.selection.slices import SLICES, has_column, problems_by_value, slice_table
from .config import Experiment
from .problem_sets import ProblemSets
from .registry import built_in

_SET = "set"
_IF_THERE = "?"


class Slicing:
    def __init__(self, experiment: Experiment, sets: ProblemSets) -> None:
        """Raises if no step's problems have a column that is asked for."""
        problems = sets.of
        for asked in experiment.slice_by:
            _require_one_value_for_a_prompt(sets, asked)
        sliced = {step.id: problems[step.id] for step in experiment.steps if _is_sliced(type(step))}
        self.warnings: list[str] = []
        self._slices: dict[str, dict[str, dict[str, list[str]]]] = {name: {} for name in sliced}
        if not sliced and not all(name.endswith(_IF_THERE) for name in experiment.slice_by):
            names = ", ".join(name for name, kind in built_in().items() if _is_sliced(kind))
            self.warnings.append(f"`slice_by` applies to no step here. It does to {names}.")
        for step_id, given in sliced.items():
            has_sets = len({problem.set_name for problem in given}) > 1
            for asked in [*[_SET] * has_sets, *experiment.slice_by]:
                column = asked.removesuffix(_IF_THERE)
                is_required = column == asked
                is_anywhere = any(has_column(others, column) for others in sliced.values())
                if has_column(given, column) or (is_required and not is_anywhere):
                    self._slices[step_id][column] = problems_by_value(given, column)
                elif is_required:
                    self.warnings.append(f"The problems of '{step_id}' have no column '{column}'.")

    def words(self, step: Analysis) -> list[str]:
        """The columns and values that the step's findings may name."""
        by_column = self._slices.get(step.id, {})
        return [word for column, values in by_column.items() for word in (column, *values)]

    def added_to(self, outcome: Outcome, step: Analysis, result: Any) -> Outcome:
        if not (by := self._slices.get(step.id)):
            return outcome
        table = slice_table(step._to_slice(result), by)
        return replace(
            outcome,
            findings=[*outcome.findings, *slice_sentences(table)],
            charts=[*outcome.charts, *slice_charts(table)],
            tables={**outcome.tables, SLICES: table},
        )


def _require_one_value_for_a_prompt(sets: ProblemSets, asked: str) -> None:
    column = asked.removesuffix(_IF_THERE)
    if any(file.differs_within_a_prompt(column) for file in sets.files.values()):
        raise InputError(
            f"`slice_by` sorts problems, and the file's '{column}' differs between responses to "
            "one prompt. Put the responses of each value in a file of their own, with a run for "
            "each, or leave `slice_by` out."
        )


def _is_sliced(kind: type[Analysis]) -> bool:
    return kind._to_slice is not Analysis._to_slice
