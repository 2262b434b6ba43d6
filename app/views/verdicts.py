"""How one response did: right or wrong, or its reward under `grading.outcome: reward`."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from ...interventions.export.rows import by_reward
from ...workbench.findings.measure import Measure


def measure_of(rollout: Mapping[Any, Any]) -> Measure:
    return Measure(by_reward(rollout))


def verdict(score: Any, measure: Measure) -> str:
    """`score` is the reward, or whether the response is right, according to the `measure`."""
    if pd.isna(score):
        return "ungraded"
    if measure.is_reward:
        return f"reward {measure.value(score)}"
    return "right" if score else "wrong"


def verdict_of(rollout: Mapping[Any, Any]) -> str:
    measure = measure_of(rollout)
    return verdict(rollout["reward" if measure.is_reward else "correct"], measure)
