"""`reranking`: whether RL picks among the base's own candidates.

The method is that of ReasonMaxxer (arXiv:2605.06241). The base decodes greedily, and both models
read its text. A position is *unshifted* if they have the same top token, *reranked* if RL's is
another of the base's top five, and *shifted* otherwise.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from ..workbench.analysis import Analysis
from ..workbench.core.errors import counted
from ..workbench.data.task import Task
from ..workbench.findings.charts import Chart, Series
from ..workbench.findings.outcome import Outcome
from ..workbench.findings.sentences import noise_sentence
from ..workbench.stats.intervals import Estimate, ratio
from ..workbench.storage import columns
from ..workbench.storage.tables import declare, make_table

if TYPE_CHECKING:
    from ..workbench.pair.model_pair import ModelPair
    from ..workbench.workspace import Workspace

_LAST_RANKS = {"unshifted": 1, "reranked": 5, "shifted": np.inf}

RERANKING = declare(
    "reranking",
    columns.text("kind"),
    columns.number("share low high mean_rank_base mean_entropy_base entropy_ratio"),
    columns.count("positions problems"),
)


class RerankingResult(NamedTuple):
    reranking: pd.DataFrame
    """A row for each kind of position."""

    def charts(self) -> list[Chart]:
        series = [Series.of("share", self.reranking, "kind", "share")]
        title = "RL's top token on the base's greedy text"
        return [Chart(title, "bar", "", "share of positions", series, percent="y")]


class Reranking(Analysis):
    topic: ClassVar[str] = "Divergence"
    samples_itself: ClassVar[bool] = True
    takes_turns: ClassVar[bool] = True

    def adapted_task(self, task: Task) -> Task:
        return task.greedy()

    def check(self, workspace: "Workspace") -> None:
        workspace.pair.require("rl")

    def _writers(self, roles: Sequence[str]) -> Sequence[str]:
        return ["base"]

    def run(self, workspace: "Workspace") -> tuple[RerankingResult, pd.DataFrame]:
        rollouts = workspace.rollouts("base")
        table = _shares(_totals(rollouts, workspace.tokens(rollouts)))
        workspace.save(RERANKING, table)
        return RerankingResult(table), rollouts

    def report(
        self, result: tuple[RerankingResult, pd.DataFrame], workspace: "Workspace"
    ) -> Outcome:
        classified, rollouts = result
        by_kind = {row["kind"]: row for row in classified.reranking.to_dict("records")}
        findings = [partition := _partition(by_kind)]
        if by_kind["reranked"]["positions"]:
            findings.append(_at_reranked(by_kind["reranked"]))
        # Only the findings use the noise floor, so the Python function does not measure it.
        noise = workspace.noise_floor(rollouts).iloc[0]
        return Outcome(
            findings=[*findings, noise_sentence(workspace.pair.precision, noise)],
            key_finding=partition,
            summary=by_kind | {"noise_floor": noise.to_dict()},
            charts=classified.charts(),
        )


def reranking(pair: "ModelPair", task: Task) -> RerankingResult:
    """Decode the base greedily, and classify each position."""
    result, _ = Reranking.of().apply(pair, task)
    return result


def _totals(rollouts: pd.DataFrame, shards: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """By problem and kind: the positions, and their summed base rank and base entropy."""
    problem_of = rollouts.set_index("rollout_id").problem_id
    parts = []
    for tokens in shards:
        kinds = np.searchsorted(list(_LAST_RANKS.values()), tokens.rank_base_of_rl_top)
        values = tokens[["rank_base_of_rl_top", "entropy_base"]].astype(float).assign(positions=1)
        parts.append(values.groupby([tokens.rollout_id.map(problem_of), kinds]).sum())
    return pd.concat(parts).groupby(level=[0, 1]).sum().rename_axis(["problem_id", "kind"])


def _shares(totals: pd.DataFrame) -> pd.DataFrame:
    all_kinds = totals.groupby("problem_id").sum()
    mean_entropy = all_kinds.entropy_base.sum() / all_kinds.positions.sum()
    rows = []
    for number, kind in enumerate(_LAST_RANKS):
        of_kind = totals[totals.index.get_level_values("kind") == number].droplevel("kind")
        of_kind = of_kind.reindex(all_kinds.index, fill_value=0)
        means = of_kind.sum() / (of_kind.positions.sum() or np.nan)
        rows.append(
            {
                "kind": kind,
                **ratio(of_kind.positions, all_kinds.positions).columns("share", ""),
                "mean_rank_base": means.rank_base_of_rl_top,
                "mean_entropy_base": means.entropy_base,
                "entropy_ratio": means.entropy_base / (mean_entropy or np.nan),
                "positions": of_kind.positions.sum(),
                "problems": len(all_kinds),
            }
        )
    return make_table(RERANKING, rows)


def _partition(by_kind: dict[str, dict[Any, Any]]) -> str:
    tokens = sum(row["positions"] for row in by_kind.values())
    shares = {kind: Estimate.of(row, "share", "").percent() for kind, row in by_kind.items()}
    return (
        f"Of {counted(tokens, 'token')} of the base's greedy text, "
        f"{shares['unshifted']} are unshifted (RL has the same top token), "
        f"{shares['reranked']} reranked (another of the base's top 5) "
        f"and {shares['shifted']} shifted (outside them)."
    )


def _at_reranked(row: dict[Any, Any]) -> str:
    return (
        f"At reranked positions, RL's choice has mean base rank {row['mean_rank_base']:.1f}, "
        f"and base entropy is {row['entropy_ratio']:.1f} times its average."
    )
