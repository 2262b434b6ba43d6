"""From the `corrections` table to a dataset on disk.

`GatedDataset` is the one definition of what a dataset holds. The step, the command and the app all
count, mark and write through it.
"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import pandas as pd

from ...workbench.core.errors import InputError, suggest
from ...workbench.data.task import Task
from ...workbench.engine.gate import Gate
from ...workbench.rollouts.written_rules import WrittenRules
from . import containers
from .card import card, left_out
from .curation import Curation
from .formats import DEFAULT_FORMAT, DatasetRows, Format
from .gating import NothingToKeep, marked, require_decisions
from .origin import DatasetOrigin
from .rows import written_tokens
from .usage import reward_for

if TYPE_CHECKING:
    from ...workbench.pair.model_pair import ModelPair


class GatedDataset:
    """What a gate, its evidence, the edits and a format make of the `corrections` table."""

    def __init__(
        self,
        corrections: pd.DataFrame,
        gate: Gate,
        format: Format,
        origin: DatasetOrigin,
        evidence: pd.DataFrame | None,
        curation: Curation,
    ) -> None:
        curation = replace(curation, needs_decisions=format != "verl")
        self.format = format
        self.rollouts, self.gate = marked(corrections, gate, evidence, curation, origin.rules)
        """All of them, whatever their `removal`; and the gate with its threshold."""
        self.kept = [row for row in self.rollouts if not row["removal"]]
        self.sheet = DatasetRows(format, self.kept, origin)
        self.problem_ids = {row["problem_id"] for row in self.kept}
        self.unopposed_problems = len({row["problem_id"] for row in self.kept if row["unopposed"]})
        self.tokens = written_tokens(self.kept)
        self.decisions = sum(len(row["decisions"]) for row in self.kept)
        self.edits = curation.counts(self.rollouts)


def export(
    corrections: pd.DataFrame,
    path: str | Path,
    gate: Gate,
    *,
    format: Format = DEFAULT_FORMAT,
    pair: "ModelPair | None" = None,
    task: Task | None = None,
    evidence: pd.DataFrame | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write the `corrections` table, gated, and its card. Returns counts of what it holds.

    The path's ending picks JSONL, Parquet, JSON or, if it has none, a `datasets` folder. Text
    formats need the `pair`'s tokenizer, and verl the `task`. `evidence` is what `verify` returned.
    """
    origin, path = origin_of(pair, task), Path(path).expanduser()
    return write_dataset(corrections, path, gate, format, origin, evidence, overwrite)


def origin_of(pair: "ModelPair | None", task: Task | None) -> DatasetOrigin:
    origin = DatasetOrigin()
    if pair:
        origin.models = {role: str(member.spec) for role, member in pair.members.items()}
        origin.base = pair.spec.base
        origin.find_tokenizer = lambda: pair.tokenizer
        origin.rules = WrittenRules.of(pair, task)
    if task:
        origin.reward = " + ".join(task.grading.names) or None
        origin.problems = {problem.id: problem for problem in task.problems}
        origin.prompt, origin.messages_for = task.prompt, task.messages_for
    return origin


def write_dataset(
    corrections: pd.DataFrame,
    path: Path,
    gate: Gate,
    format: Format,
    origin: DatasetOrigin,
    evidence: pd.DataFrame | None,
    overwrite: bool,
    curation: Curation | None = None,
) -> dict[str, Any]:
    """Gate the table, and write its rows and their card. Returns counts of what they hold."""
    if format not in get_args(Format):
        raise InputError(f"There is no format '{format}'. {suggest(str(format), get_args(Format))}")
    containers.require_free(path, overwrite)
    if format == "verl":  # It takes problems, so it needs no decision.
        gate, evidence = Gate(random=1), None
    dataset = GatedDataset(corrections, gate, format, origin, evidence, curation or Curation())
    require_decisions(dataset.rollouts, dataset.gate, origin.rules)
    sheet = dataset.sheet
    if not sheet.rows:
        advice = "Widen the gate, take more samples or raise `sampling.max_new_tokens`."
        if sheet.left_out["open_turn"]:
            advice = "Use the format sft, reasonmaxxer or decisions, which mark single tokens."
        elif format == "verl":
            advice = "Keep a dropped rollout again."
        reasons = left_out(sheet.left_out, sheet.by_reward, sheet.context_tokens)
        raise NothingToKeep(f"No rollout makes a row of {format}.{reasons} {advice}")
    counts = _counts(dataset, gate, origin, is_verified=evidence is not None)
    under, reward = "rollouts" if format == "reasonmaxxer" else None, reward_for(format, origin)
    text = card(counts, sheet, origin, path, reward)
    containers.write(sheet.rows, path, text, under, overwrite, reward)
    return counts


def _counts(
    dataset: GatedDataset, gate: Gate, origin: DatasetOrigin, is_verified: bool
) -> dict[str, Any]:
    sheet = dataset.sheet
    counts = {
        "format": dataset.format,
        "gate": origin.rules.spelt(gate),
        "gated": dataset.gate.describe() + ", confirmed by forks" * is_verified,
        "threshold": dataset.gate.threshold if gate.is_measure else None,
        "verified": is_verified,
        "problems": len(dataset.problem_ids),
        "rollouts": len(dataset.kept),
        "rollouts_without_advantage": sum(row["advantage"] == 0 for row in dataset.kept),
        "tokens": dataset.tokens,
        "decisions": dataset.decisions,
        "rows": len(sheet.rows),
        "left_out": {"retokenised": 0} | sheet.left_out,
        "max_length": sheet.max_length,
    }
    reads_columns = dataset.format == "verl" and origin.reward
    in_rows = {row["problem_id"] for row in dataset.kept if row["rollout_id"] in sheet.rollout_ids}
    if_any = {
        "outcome": sheet.by_reward and "reward",
        "context_tokens": sheet.context_tokens,
        "without_columns": reads_columns and len(in_rows & origin.without_columns),
        "as_json": sheet.as_json,
        "unopposed_problems": dataset.unopposed_problems,
        "edits": any(dataset.edits.values()) and dataset.edits,
    }
    return counts | {name: value for name, value in if_any.items() if value}
