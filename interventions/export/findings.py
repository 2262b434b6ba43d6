"""What the `export` step did, and its sentences and chart."""

from typing import Any, NamedTuple

import pandas as pd

from ...workbench.core.errors import counted
from ...workbench.engine.gate import MEASURE_NAMES
from ...workbench.findings.charts import Chart, Series
from .curation import Curation

VERIFYING = "An export's `verify`"
"""How a message calls it."""


class WrittenDataset(NamedTuple):
    file: str
    """Relative to the run."""
    counts: dict[str, Any]
    gate_shares: pd.DataFrame | None
    """None if all of its rollouts were added by hand."""


class ExportResult(NamedTuple):
    grader_failures: str
    """A note on all of the base's rollouts, before any were selected."""
    evidence: pd.DataFrame | None
    curation: Curation
    dataset: WrittenDataset | None = None
    why_empty: str = ""
    """If there is no dataset, the cause and what to change."""
    repeats: int = 0
    """How many evaluation problems nearly repeat one of the dataset's."""


def nothing_written(result: ExportResult) -> str:
    return f"No file was written. {result.why_empty}{result.grader_failures}"


def repeats_note(repeats: int, reserved: int) -> str:
    return (
        f"The dataset has a near repeat of {repeats:,} of {counted(reserved, 'evaluation problem')}"
        f", which leaves {reserved - repeats:,} clean. The table `near_repeats` lists them. Score "
        "a model without them, as `compare` does, or export with `drop_near_repeats: true`."
    )


def unmatched_note(count: int) -> str:
    return (
        f"The edits of {counted(count, 'response')} in `choices` do not apply. Neither this step "
        "nor the earlier step that an edit's `profile` names has that text under that id."
    )


def reserved_note(count: int) -> str:
    return f"Left out, as kept for evaluation: {counted(count, 'added response')}."


def verification_note(evidence: pd.DataFrame, samples: int) -> str:
    return (
        f"Forks of {counted(samples, 'continuation')} a side confirm "
        f"{evidence.confirmed.sum():,} of the {counted(len(evidence), 'decision')} tried. Chance "
        "alone confirms up to 1 in 40."
    )


def other_gates(shares: pd.DataFrame, kind: str) -> str:
    settings = "; ".join(
        f"p{row.percentile:g}, at {row.threshold:.3g}, keeps {row.share:.0%}"
        for row in shares[shares.gate == kind].itertuples()
    )
    return f"Other gates on {MEASURE_NAMES[kind]}: {settings}."


def share_chart(shares: pd.DataFrame, kind: str) -> Chart:
    series = [Series.of(kind, shares[shares.gate == kind], "threshold", "share", None)]
    title = f"What a gate on {MEASURE_NAMES[kind]} keeps"
    axis = "threshold" if kind == "surprisal" else "threshold (nats)"
    return Chart(title, "line", axis, "tokens kept", series, "y")
