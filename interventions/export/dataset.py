"""From the `corrections` table to a dataset on disk."""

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
from .gating import NothingToKeep, gated
from .origin import DatasetOrigin
from .rows import written_tokens
from .usage import reward_for

if TYPE_CHECKING:
    from ...workbench.pair.model_pair import ModelPair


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
    rollouts, calibrated = gated(corrections, gate, evidence, curation, origin.rules)
    dataset = DatasetRows(format, rollouts, origin)
    if not dataset.rows:
        advice = "Widen the gate, take more samples or raise `sampling.max_new_tokens`."
        if dataset.left_out["open_turn"]:
            advice = "Use the format sft, reasonmaxxer or decisions, which mark single tokens."
        reasons = left_out(dataset.left_out, dataset.by_reward, dataset.context_tokens)
        raise NothingToKeep(f"No rollout makes a row of {format}.{reasons} {advice}")
    verified = "" if evidence is None else ", confirmed by forks"
    counts = {
        "format": format,
        "gate": origin.rules.spelt(gate),
        "gated": calibrated.describe() + verified,
        "threshold": calibrated.threshold if calibrated.is_measure else None,
        "verified": evidence is not None,
        "problems": len({row["problem_id"] for row in rollouts}),
        "rollouts": len(rollouts),
        "rollouts_without_advantage": sum(row["advantage"] == 0 for row in rollouts),
        "tokens": written_tokens(rollouts),
        "decisions": sum(len(row["decisions"]) for row in rollouts),
        "rows": len(dataset.rows),
        "left_out": {"retokenised": 0} | dataset.left_out,
        "max_length": dataset.max_length,
    }
    if dataset.by_reward:
        counts["outcome"] = "reward"
    if dataset.context_tokens:
        counts["context_tokens"] = dataset.context_tokens
    if format == "verl" and origin.reward and origin.is_stored:
        counts["without_columns"] = True
    if dataset.as_json:
        counts["as_json"] = dataset.as_json
    if curation and any((edits := curation.counts()).values()):
        counts["edits"] = edits
    under = "rollouts" if format == "reasonmaxxer" else None
    text, reward = card(counts, dataset, origin, path), reward_for(format, origin)
    containers.write(dataset.rows, path, text, under, overwrite, reward)
    return counts
