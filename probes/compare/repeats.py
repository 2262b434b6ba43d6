"""Which of a comparison's problems nearly repeat one that a model was trained on."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from ...workbench.data.near_repeats import NearRepeat, near_repeats
from ...workbench.data.problems import ProblemSource
from ...workbench.data.seen_problems import seen_by
from ...workbench.findings.measure import Measure
from ...workbench.rollouts import clean_split
from ...workbench.stats import scores
from ...workbench.storage.tables import make_table
from .tables import COMPARISON_SEEDS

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


def with_clean_seeds(
    pool: Callable[[Mapping[str, pd.DataFrame]], pd.DataFrame],
    rollouts: Mapping[str, pd.DataFrame],
    repeats: Sequence[NearRepeat],
) -> pd.DataFrame:
    """The table `comparison_seeds`, which `pool` makes, with its figures on the clean problems."""
    table = pool(rollouts)
    if not repeats:
        return table
    clean = {name: clean_split.without(repeats, each) for name, each in rollouts.items()}
    problems = scores.graded_problems(clean["base"])
    columns: dict[str, Any] = {"near_repeats": len(repeats), "clean_problems": problems}
    if problems:
        pooled = pool(clean).rename(columns={"low": "accuracy_low", "high": "accuracy_high"})
        figures = pooled.filter(regex="^(accuracy|gain|recovery)").add_prefix("clean_")
        columns |= {name: figures[name] for name in figures.columns}
    return make_table(COMPARISON_SEEDS, table.assign(**columns).to_dict("records"))


def clean_findings(table: pd.DataFrame) -> list[str]:
    """For `comparison`, or for `comparison_seeds`."""
    rows = {_label(row): row for row in table.to_dict("records")}
    return clean_split.clean_findings(rows, Measure.of(table), "evaluation")


def _label(row: dict[Any, Any]) -> str:
    if "method" in row:
        return f"'{row['method']}' over {len(row['models'])} seeds"
    return {"base": "the base", "rl": "RL"}.get(row["model"], f"'{row['model']}'")
