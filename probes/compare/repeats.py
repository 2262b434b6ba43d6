"""Which of a comparison's problems nearly repeat one that a model was trained on."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from ...workbench.data.near_repeats import NearRepeat, near_repeats
from ...workbench.data.problems import ProblemSource
from ...workbench.data.seen_problems import seen_by
from ...workbench.findings.measure import Measure
from ...workbench.rollouts import clean_split

if TYPE_CHECKING:
    from ...workbench.workspace import Workspace


def repeats_in(workspace: "Workspace", trained_on: Sequence[ProblemSource]) -> list[NearRepeat]:
    """One list for all the models, so that their clean results are on the same problems."""
    trained = [*workspace.setting.trained]
    trained += [p for member in workspace.pair.members.values() for p in seen_by(member.folder)]
    trained += [problem for source in trained_on for problem in source.read()]
    return near_repeats(workspace.task.problems, trained)


def add_clean_scores(
    rows: dict[str, dict[str, Any]],
    rollouts: Mapping[str, pd.DataFrame],
    repeats: Sequence[NearRepeat],
) -> None:
    """To each model's row of `comparison`."""
    for name, row in rows.items():
        base = None if name == "base" else rollouts["base"]
        rl = None if name == "rl" else rollouts.get("rl")
        row |= clean_split.clean_scores(repeats, rollouts[name], base, rl)


def clean_findings(comparison: pd.DataFrame) -> list[str]:
    labels = {"base": "the base", "rl": "RL"}
    rows = {
        labels.get(row["model"], f"'{row['model']}'"): row for row in comparison.to_dict("records")
    }
    return clean_split.clean_findings(rows, Measure.of(comparison), "evaluation")
