"""pass@k: the chance that one of k tries at a problem is right."""

from math import comb

import numpy as np
import pandas as pd

from ...workbench.findings.charts import Chart, Series
from ...workbench.findings.measure import Measure
from ...workbench.findings.pass_mark import pass_mark_caption
from ...workbench.stats.intervals import mean, share
from ...workbench.storage.tables import make_table
from .tables import PASS_AT_K


def chance_of_passing(right: int, samples: int, k: int) -> float:
    """The unbiased estimate that one of k tries is right. NaN with fewer than k samples."""
    return 1 - comb(samples - right, k) / comb(samples, k) if k <= samples else np.nan


def default_ks(samples: int) -> list[int]:
    """The powers of two up to the number of samples, and that number."""
    return sorted({samples, *(2**power for power in range(samples.bit_length()))})


def common_sizes(base: pd.DataFrame, rl: pd.DataFrame) -> pd.Series:
    """By problem, how many responses both models have. Only in files can their numbers differ."""
    sizes = [rollouts.groupby("problem_id").size() for rollouts in (base, rl)]
    return pd.concat(sizes, axis=1, join="inner").min(axis=1)


def right_counts(base: pd.DataFrame, rl: pd.DataFrame) -> pd.DataFrame:
    """By problem, each model's right and graded responses."""
    return _counts(base, "base").join(_counts(rl, "rl"), how="inner")


def pass_at_k(counts: pd.DataFrame, ks: list[int]) -> pd.DataFrame:
    """For each k, both models' pass@k and the gain. `counts` is from `right_counts`."""
    rows = []
    for k in ks:
        base, rl = _chances(counts, "base", k), _chances(counts, "rl", k)
        # A problem is left out for both if the grader failed too often for either.
        is_known = ~np.isnan(base) & ~np.isnan(rl)
        row: dict[str, float] = {"k": k, "problems": int(is_known.sum())}
        for name, chances in (("base", base), ("rl", rl), ("gain", rl - base)):
            estimate = mean if name == "gain" else share
            row |= estimate(np.where(is_known, chances, np.nan), counts.index).columns(name)
        rows.append(row)
    return make_table(PASS_AT_K, rows)


def pass_chart(table: pd.DataFrame, measure: Measure) -> Chart:
    curves = [
        Series.of(name, table, "k", role, f"{role}_", colour=role)
        for role, name in (("base", "base"), ("rl", "RL"))
    ]
    note = pass_mark_caption(bool(table.base.any() or table.rl.any())) if measure.is_reward else ""
    return Chart(
        "pass@k", "line", "k (tries)", "problems solved", curves, "y", log_x=True, note=note
    )


def _counts(rollouts: pd.DataFrame, role: str) -> pd.DataFrame:
    verdicts = rollouts.groupby("problem_id").correct
    counts = pd.DataFrame({f"right_{role}": verdicts.sum(), f"n_{role}": verdicts.count()})
    return counts[counts[f"n_{role}"] > 0].astype(int)


def _chances(counts: pd.DataFrame, role: str, k: int) -> np.ndarray:
    by_problem = zip(counts[f"right_{role}"], counts[f"n_{role}"], strict=True)
    return np.array([chance_of_passing(right, samples, k) for right, samples in by_problem])
