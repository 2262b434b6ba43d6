"""Finding responses in a profile: by problem, outcome, divergence and text."""

from functools import lru_cache
from typing import Any

import pandas as pd
import pyarrow.compute as pc

from ...workbench.core.errors import counted
from .fixes import prospects
from .profiled import NAMES, Profiled
from .spelling import visible
from .verdicts import verdict

# Each is a query over the profile's index.
_VERDICTS = {
    "Any": "",
    "Base wrong, RL right": "rl_score > base_score",
    "Base right, RL wrong": "rl_score < base_score",
    "Both right": "base_score == 1 and rl_score == 1",
    "Both wrong": "base_score == 0 and rl_score == 0",
    "This response right": "score == 1",
    "This response wrong": "score == 0",
}
_REWARDS = {
    "Any": "",
    "RL's reward is higher": "rl_score > base_score",
    "The base's reward is higher": "rl_score < base_score",
    "Equal rewards": "rl_score == base_score",
    "Reward above the mean": "score > score.mean()",
    "Reward below the mean": "score < score.mean()",
}
OPENING_ORDER = "Clearest gains first"
"""It leads with the responses where a fork, a trace and a fix have the most to show."""
ORDERS = {
    OPENING_ORDER: ["has_decision", "known", "gain", "lead", "max_js"],
    "RL's wins first": ["lead", "max_js"],
    "Highest JS": ["max_js"],
    "Mean JS": ["mean_js"],
    "Most decisions": ["decisions"],
    "Longest": ["length"],
    "Problem": [],
}
_QUESTION_SHOWN = 90


def outcomes(profile: Profiled) -> dict[str, str]:
    """The filters that `find` offers."""
    return _REWARDS if profile.measure.is_reward else _VERDICTS


def find(
    profile: Profiled,
    order: str = "RL's wins first",
    outcome: str = "Any",
    problem: str | None = None,
    text: str = "",
) -> pd.DataFrame:
    """Rows of the profile's index."""
    index = profile.index
    ranked = index.join(prospects(profile)[["known", "gain"]], on="problem_id").assign(
        lead=(index.rl_score - index.base_score).clip(lower=0).fillna(0),
        has_decision=index.decisions > 0,
    )
    kept = pd.Series(True, index.index)
    if query := outcomes(profile)[outcome]:
        kept &= index.index.isin(index.query(query, engine="python").index)
    if problem is not None:
        kept &= index.problem_id == problem
    if text:
        kept &= index.rollout_id.isin(_mentioning(profile, text))
    return ranked[kept].sort_values(ORDERS[order], ascending=False, kind="stable")


def describe(profile: Profiled, row: dict[Any, Any]) -> str:
    verdicts = ", ".join(
        f"{name} {verdict(row[f'{role}_score'], profile.measure)}"
        for role, name in NAMES.items()
        if role == row["policy"] or pd.notna(row[f"{role}_score"])
    )
    parts = row["rollout_id"], verdicts, counted(row["decisions"], "decision")
    return " · ".join([*parts, shortened(str(profile.problems.question[row["problem_id"]]))])


def shortened(question: str) -> str:
    line = visible(" ".join(question.split()))
    return line if len(line) <= _QUESTION_SHOWN else f"{line[:_QUESTION_SHOWN]}…"


@lru_cache(maxsize=8)
def _mentioning(profile: Profiled, text: str) -> set[str]:
    """The responses with this text in them or in their question, in either case."""
    asked = profile.problems.question.str.contains(text, case=False, regex=False)
    rollout_ids = set(profile.index.rollout_id[profile.index.problem_id.map(asked).astype(bool)])
    for batch in profile.run.scan("rollouts", step=profile.step_id, columns=["rollout_id", "text"]):
        mentions = pc.match_substring(batch["text"], text, ignore_case=True)
        rollout_ids.update(batch["rollout_id"].filter(mentions).to_pylist())
    return rollout_ids
