"""The tables `summary` and `summary_seeds`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ...interventions.cross_sample.sweep import leading_arm, where
from ...probes.compare.seeds import pooled
from ...workbench.core.errors import InputError
from ...workbench.findings.measure import Measure
from ...workbench.stats import scores
from ...workbench.stats.intervals import UNDEFINED, Estimate, ratio
from ...workbench.storage import columns
from ...workbench.storage.tables import declare, make_table
from .measured import Measured

_COLUMNS = (
    columns.text("model problems base sampling"),
    columns.number("accuracy low high"),
    columns.estimate("base_accuracy gain changed_share recovery control over_control"),
    columns.text("changed_by? gate? control_kind?"),
    columns.number("replaced_share"),
    columns.count("problem_count"),
    columns.OUTCOME,
    columns.text_list("steps"),
)
SUMMARY = declare("summary", *_COLUMNS)
SUMMARY_SEEDS = declare("summary_seeds", *_COLUMNS, columns.text_list("models"))


def _changed_share(changes: pd.DataFrame) -> Estimate:
    totals = changes.groupby("problem_id")[["changed", "positions"]].sum()
    return ratio(totals.changed, totals.positions)


_FIGURES: dict[str, tuple[Callable[..., Estimate], tuple[str, ...]]] = {
    "accuracy": (scores.accuracy, ("rl",)),
    "base_accuracy": (scores.accuracy, ("base",)),
    "gain": (scores.gain, ("base", "rl")),
    "changed_share": (_changed_share, ("changes",)),
    "recovery": (scores.recovery, ("gated", "base", "rl")),
    "control": (scores.recovery, ("control", "base", "rl")),
    "over_control": (scores.extra_recovery, ("gated", "control", "base", "rl")),
}
"""Each with the parts of a `Measured` that it is taken from."""


def figure_of(row: Any, name: str) -> Estimate:
    return Estimate.of(row, name, "" if name == "accuracy" else None)


def summary_table(measured: Sequence[Measured]) -> pd.DataFrame:
    return make_table(SUMMARY, [_row(one.model, [one]) for one in measured])


def seeds_table(measured: Sequence[Measured], seeds: Mapping[str, Sequence[str]]) -> pd.DataFrame:
    """A row for each recipe and each setting in which all of its models were measured."""
    rows = []
    for recipe, models in seeds.items():
        settings: dict[Any, list[Measured]] = {}
        for one in measured:
            if one.model in models:
                settings.setdefault(one.setting, []).append(one)
        if not (whole := [each for each in settings.values() if len(each) == len(models)]):
            there = ", ".join(dict.fromkeys(one.model for one in measured))
            raise InputError(
                f"The models of '{recipe}' were not all measured on the same problems, or two "
                f"have the same weights. The steps before this one measured: {there}."
            )
        rows += [_row(recipe, each) | {"models": list(models)} for each in whole]
    return make_table(SUMMARY_SEEDS, rows)


def _row(name: str, seeds: Sequence[Measured]) -> dict[str, Any]:
    scope, responses = seeds[0].scope, seeds[0].responses
    arms = [leading_arm(seed.arms) for seed in seeds if seed.arms]
    row: dict[str, Any] = {
        "model": name,
        "problems": scope.problems,
        "base": scope.base.name,
        "sampling": scope.sampling,
        "changed_by": _distinct(seed.changed_by for seed in seeds),
        "gate": _distinct(where(arm.gated) for arm in arms),
        "control_kind": _distinct(c["control_kind"] for arm in arms for c in arm.controls[:1]),
        "replaced_share": np.mean([arm.gated["changed_share"] for arm in arms]) if arms else None,
        "problem_count": responses.problem_id.nunique(),
        "outcome": Measure.of(responses).outcome,
        "steps": [step_id for seed in seeds for step_id in seed.step_ids],
    }
    for column in _FIGURES:
        row |= _estimate(column, seeds).columns(column, "" if column == "accuracy" else None)
    return row


def _estimate(column: str, seeds: Sequence[Measured]) -> Estimate:
    statistic, needed = _FIGURES[column]
    if not all(part in seed.parts for seed in seeds for part in needed):
        return UNDEFINED
    each = [statistic(*(seed.parts[part] for part in needed)) for seed in seeds]
    # A seed with no clear gain has no recovery, and the others must not stand in for it.
    if len(each) == 1 or any(np.isnan(estimate.value) for estimate in each):
        return each[0] if len(each) == 1 else UNDEFINED
    estimate = pooled(
        lambda rows: statistic(*(rows[rows.part == part] for part in needed)),
        [seed.rows for seed in seeds],
    )
    is_accuracy = column.endswith("accuracy") and not Measure.of(seeds[0].responses).is_reward
    is_share = is_accuracy or column == "changed_share"
    return Estimate(*np.clip(estimate, 0, 1)) if is_share else estimate


def _distinct(texts: Any) -> str | None:
    return "; ".join(dict.fromkeys(filter(None, texts))) or None
