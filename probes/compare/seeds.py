"""Pooling the models that one method gave on several seeds.

A pooled figure is the mean over the seeds. Its interval has two parts, which add in quadrature:
a bootstrap over problems, and Student's interval over the seeds. A bootstrap over so few seeds
would be far too narrow.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ...workbench.findings.measure import Measure
from ...workbench.stats import scores
from ...workbench.stats.intervals import Estimate, student
from ...workbench.storage.tables import make_table
from ..gain_sources.pass_at_k import chance_of_passing
from .tables import COMPARISON_SEEDS, COSTS

Seeds = Sequence[pd.DataFrame]
"""The rollouts of each seed's model."""


def pooled(statistic: Callable[..., Estimate], *methods: Seeds) -> Estimate:
    """A statistic of one method's rollouts, or a difference between two methods'.

    Methods with equally many seeds are paired by seed, in order.
    """
    wholes = [pd.concat(seeds, ignore_index=True) for seeds in methods]
    if len({len(seeds) for seeds in methods}) == 1:
        series = [list(zip(*methods, strict=True))]
    else:
        series = [
            [(*wholes[:number], seed, *wholes[number + 1 :]) for seed in seeds]
            for number, seeds in enumerate(methods)
        ]
    over_seeds = [student(np.array([statistic(*seed).value for seed in each])) for each in series]
    # Seeds that agree exactly have no interval, and add nothing.
    spread = np.linalg.norm(np.nan_to_num([each.high - each.value for each in over_seeds]))
    value, low, high = statistic(*wholes)
    return Estimate(
        value, value - np.hypot(value - low, spread), value + np.hypot(high - value, spread)
    )


def seeds_table(
    methods: Mapping[str, Sequence[str]],
    rollouts: Mapping[str, pd.DataFrame],
    comparison: pd.DataFrame,
    samples: int,
) -> pd.DataFrame:
    """A row for each method, which names its models. `rollouts` has every model's."""
    base, rl, rows = rollouts["base"], rollouts.get("rl"), list[dict[str, Any]]()
    first = [rollouts[model] for models in list(methods.values())[:1] for model in models]
    for name, models in methods.items():
        seeds = [rollouts[model] for model in models]
        each = comparison[comparison.model.isin(models)]
        accuracy = pooled(scores.accuracy, seeds)
        row: dict[str, Any] = {
            "method": name,
            "models": list(models),
            "outcome": Measure.of(base).outcome,
            **(accuracy if Measure.of(base).is_reward else _share(accuracy)).columns(
                "accuracy", ""
            ),
            **pooled(lambda trained: scores.gain(base, trained), seeds).columns("gain"),
            "k": samples,
            **_share(pooled(lambda trained: _passed(trained, samples), seeds)).columns("passed"),
        }
        for cost in COSTS:
            row[cost] = each[cost].astype(float).mean(skipna=False)
        if rl is not None:
            row |= pooled(lambda trained: scores.gain(rl, trained), seeds).columns("over_rl")
            recovery = pooled(lambda trained: scores.recovery(trained, base, rl), seeds)
            row |= recovery.columns("recovery")
        if rows:
            row |= pooled(scores.gain, first, seeds).columns("over_first")
        rows.append(row)
    return make_table(COMPARISON_SEEDS, rows)


def copies_note(models: Sequence[str], rollouts: pd.DataFrame) -> str:
    """Empty unless two of a method's models wrote the same, as two trainings of one seed do."""
    first_to_write: dict[Any, str] = {}
    for model in models:
        responses = rollouts[rollouts.policy == model]
        written = frozenset(
            zip(responses.problem_id, responses.sample_index, responses.text, strict=True)
        )
        if (first := first_to_write.setdefault(written, model)) != model:
            return (
                f"'{first}' and '{model}' wrote the very same responses, so the intervals may not "
                "cover seeds. Give each training a `sampling.seed` of its own."
            )
    return ""


def _passed(rollouts: pd.DataFrame, k: int) -> Estimate:
    """pass@k, within each model: two seeds' responses are not tries of one model."""
    counts = rollouts.groupby(["policy", "problem_id"]).correct.agg(["sum", "count"])
    chances = [chance_of_passing(right, graded, k) for right, graded in counts.values]
    return scores.share_estimator(rollouts)(chances, counts.index.get_level_values("problem_id"))


def _share(estimate: Estimate) -> Estimate:
    return Estimate(*np.clip(estimate, 0, 1))
