"""A result without the evaluation problems that nearly repeat a training one."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from ..core.errors import counted
from ..data.near_repeats import NearRepeat
from ..findings.measure import Measure
from ..stats import scores
from ..stats.intervals import Estimate
from ..storage import columns
from ..storage.tables import declare, make_table

NEAR_REPEATS = declare(
    "near_repeats", columns.text("problem_id question trained_problem_id trained_question")
)
CLEAN_COLUMNS = [
    *columns.count("near_repeats? clean_problems?"),
    *columns.estimate("clean_accuracy clean_gain"),
]
"""They are null where no problem is a near repeat."""


def repeats_warning(repeats: Sequence[NearRepeat], total: int, kind: str) -> list[str]:
    """`total` is how many problems of this kind there are."""
    if not repeats:
        return []
    example, original = (_shortened(problem.stem) for problem in repeats[0])
    verb = "repeats" if len(repeats) == 1 else "repeat"
    return [
        f"{len(repeats):,} of {counted(total, f'{kind} problem')} nearly {verb} a training one, "
        f'which can flatter a gain. For example, "{example}" is close to "{original}"'
    ]


def repeats_table(repeats: Sequence[NearRepeat]) -> pd.DataFrame:
    rows = [
        {"problem_id": problem.id, "question": problem.question}
        | {"trained_problem_id": original.id, "trained_question": original.question}
        for problem, original in repeats
    ]
    return make_table(NEAR_REPEATS, rows)


def without(repeats: Sequence[NearRepeat], rollouts: pd.DataFrame) -> pd.DataFrame:
    return rollouts[~rollouts.problem_id.isin([repeat.problem.id for repeat in repeats])]


def clean_scores(
    repeats: Sequence[NearRepeat],
    rollouts: pd.DataFrame,
    base: pd.DataFrame | None = None,
    rl: pd.DataFrame | None = None,
) -> dict[str, Any]:
    """`CLEAN_COLUMNS` for one model, and with `rl` also `clean_recovery`."""
    if not repeats:
        return {}
    clean = without(repeats, rollouts)
    row: dict[str, Any] = {"near_repeats": len(repeats)}
    row["clean_problems"] = scores.graded_problems(clean)
    if not row["clean_problems"]:
        return row
    row |= scores.accuracy(clean).columns("clean_accuracy")
    if base is not None:
        row |= scores.gain(base := without(repeats, base), clean).columns("clean_gain")
        if rl is not None:
            row |= scores.recovery(clean, base, without(repeats, rl)).columns("clean_recovery")
    return row


def clean_findings(rows: Mapping[str, Any], measure: Measure, kind: str) -> list[str]:
    """`rows` holds `clean_scores`, by how a sentence calls each model."""
    first = next(iter(rows.values()))
    if pd.isna(first["near_repeats"]):
        return []
    repeats = counted(count := int(first["near_repeats"]), f"{kind} problem")
    if not first["clean_problems"]:
        return [f"Every {kind} problem nearly repeats a training one, so no result is clean."]
    results = []
    for label, row in rows.items():
        text = f"{label} {measure.scores(Estimate.of(row, 'clean_accuracy'))}"
        if pd.notna(row["clean_gain"]):
            text += f", {measure.difference(Estimate.of(row, 'clean_gain'))} over the base"
        if pd.notna(row.get("clean_recovery")):
            text += f", {Estimate.of(row, 'clean_recovery').percent()} of RL's gain"
        results.append(text)
    return [
        f"Without the {repeats} that nearly repeat{'s' * (count == 1)} a training "
        f"one, on the other {first['clean_problems']:,.0f}: {'; '.join(results)}."
    ]


def _shortened(question: str) -> str:
    text = " ".join(question.split())
    return text if len(text) <= 120 else f"{text[:119]}…"
