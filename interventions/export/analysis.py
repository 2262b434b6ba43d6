"""`export`: correction data from base rollouts alone, by ReasonMaxxer's recipe (arXiv:2605.06241).

1. Select rollouts of problems whose outcomes differ, with their advantages (`selection.py`).
2. Score each token with the measures that gates look at (`scoring.py`).
3. Mark the tokens at which the gate fires as decisions (`gating.py`).
4. Optionally, fork at the decisions and keep those that change the outcome (`verification.py`).
5. Write the rows of one format, and a card that describes them (`dataset.py`).

The step does all five. In Python, `corrections` does the first two, `verify` the fourth, and
`export` the third and the fifth.
"""

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import pandas as pd
from pydantic import Field

from ...workbench.analysis import TrainingAnalysis
from ...workbench.core import limits
from ...workbench.core.errors import InputError, require_between, require_counts
from ...workbench.data.near_repeats import near_repeats
from ...workbench.data.task import Task
from ...workbench.engine.gate import Gate
from ...workbench.findings.outcome import Outcome
from ...workbench.findings.sentences import failure_note
from ...workbench.rollouts.clean_split import NEAR_REPEATS, repeats_table
from ...workbench.stats.authorship import require_no_tools
from .card import describe
from .containers import Container, remove, usual_container
from .dataset import origin_of, write_dataset
from .findings import (
    VERIFYING,
    ExportResult,
    WrittenDataset,
    nothing_written,
    other_gates,
    repeats_note,
    share_chart,
    verification_note,
)
from .formats import DEFAULT_FORMAT, Format
from .gating import NothingToKeep, gate_shares, require_mixed, rule_marks
from .measured import SELECTION
from .selection import select, thinned
from .tables import GATE_SHARES, RULE_MARKS

if TYPE_CHECKING:
    from ...workbench.pair.model_pair import ModelPair
    from ...workbench.workspace import Workspace

_MAX_PROBLEMS = 50
_KEEP_SHORTEST = 0.8
_VERIFY_SAMPLES = 16


class Export(TrainingAnalysis):
    topic: ClassVar[str] = "Export"

    format: Format = DEFAULT_FORMAT
    """The dataset's layout."""
    container: Container | None = None
    """By default JSON for reasonmaxxer, Parquet for verl, and otherwise JSONL."""
    gate: Gate = Gate(entropy="p70")
    """Which tokens are decisions. `tokens`, and those that compare the models, need RL."""
    max_problems: int = Field(_MAX_PROBLEMS, ge=1)
    """Keep this many problems: nearest a pass rate of one half, or whose rewards differ most."""
    keep_shortest: float = Field(_KEEP_SHORTEST, gt=0, le=1)
    """The share of their rollouts to keep."""
    keep_each: int | None = Field(None, ge=1)
    """Before that, keep at most this many right rollouts of a problem, and as many wrong ones."""
    verify: int = Field(0, ge=0, strict=True)
    """Fork at this many decisions, and keep only those that measurably change the outcome."""
    verify_samples: int = Field(_VERIFY_SAMPLES, ge=1, le=limits.SAMPLES)
    """Continuations on each side of such a fork."""

    @property
    def generating_policy(self) -> str:
        return "base"

    @property
    def _file(self) -> str:
        return f"exports/{self.id}.{self.format}.{self.container or usual_container(self.format)}"

    def reads_rl(self, has_rl: bool) -> bool:
        """Whether the RL model scores the rollouts too."""
        return self.gate.needs_rl or (has_rl and self.format == "decisions")

    def check(self, workspace: "Workspace") -> None:
        if any(leaf.tokens for leaf in self.gate.leaves) and "rl" not in workspace.pair.members:
            raise InputError(
                "A gate on `tokens` looks at the RL model's token, and the pair has none. To gate "
                "on the tokens that the base wrote, use `replacing`."
            )
        workspace.pair.require("rl" if self.gate.needs_rl else "base")
        workspace._rules.check(self.gate)
        imported = workspace.setting.imported
        if self.verify:
            workspace.task.require_no_tools(VERIFYING)
        grading = workspace.task.grading
        file_grades = imported and (imported.has_verdicts or imported.gives_rewards(grading))
        if self.verify or not file_grades:
            workspace.task.require_answers(self.name_in_messages)
        planned_exports(workspace)[self.id] = (workspace.store.folder / self._file).resolve()

    def run(self, workspace: "Workspace") -> ExportResult:
        from .verification import gather_evidence

        rollouts = workspace.rollouts("base")
        if self.verify:
            require_no_tools(rollouts, VERIFYING)
        with_rl = self.reads_rl("rl" in workspace.pair.members)
        table = self.select_and_score(workspace, rollouts, with_rl)
        path, evidence = workspace.store.folder / self._file, None
        try:
            require_mixed(rollouts)
            workspace.save(GATE_SHARES, shares := gate_shares(table))
            if len(marks := rule_marks(table, self.gate, workspace._rules)):
                workspace.save(RULE_MARKS, marks)
            if self.verify:
                evidence = gather_evidence(
                    workspace, table, self.gate, self.verify, self.verify_samples
                )
            origin = origin_of(workspace.pair, workspace.task)
            origin.selection = {name: getattr(self, name) for name in SELECTION}
            counts = write_dataset(
                table, path, self.gate, self.format, origin, evidence, overwrite=True
            )
        except NothingToKeep as reason:
            remove(path)  # An earlier config's file would be taken for this one's.
            return ExportResult(rollouts, evidence, why_empty=str(reason))
        exported = set(table.problem_id)
        problems = [problem for problem in workspace.task.problems if problem.id in exported]
        if repeats := near_repeats(workspace.setting.reserved, problems):
            workspace.save(NEAR_REPEATS, repeats_table(repeats))
        written = WrittenDataset(self._file, counts, shares)
        return ExportResult(rollouts, evidence, written, repeats=len(repeats))

    def report(self, result: ExportResult, workspace: "Workspace") -> Outcome:
        notes = self.exclusion_note(workspace)
        if result.evidence is not None:
            notes.append(verification_note(result.evidence, self.verify_samples))
        if result.repeats:
            notes.append(repeats_note(result.repeats, len(workspace.setting.reserved)))
        if result.dataset is None:
            return Outcome(
                findings=[nothing_written(result), *notes],
                summary={"format": self.format, "gate": str(self.gate), "file": None, "rows": 0},
            )
        file, counts, shares = result.dataset
        contents = describe(counts) + failure_note(result.rollouts)
        kind = self.gate.kind if self.gate.kind in set(shares.gate) else "entropy"
        return Outcome(
            findings=[contents, *notes, other_gates(shares, kind)],
            key_finding=contents,
            summary=counts | {"file": file},
            files=[file],
            charts=[share_chart(shares, kind)],
        )

    def select_and_score(
        self, workspace: "Workspace", rollouts: pd.DataFrame, with_rl: bool
    ) -> pd.DataFrame:
        """The `corrections` table."""
        from .scoring import RolloutScorer

        selected = select(thinned(rollouts, self.keep_each), self.max_problems, self.keep_shortest)
        return RolloutScorer(workspace, selected, with_rl).corrections()


def planned_exports(workspace: "Workspace") -> dict[str, Path]:
    """By id, the files of the run's `export` steps that have been checked so far."""
    return workspace.setting.shared.setdefault("exports", {})


def corrections(
    pair: "ModelPair",
    rollouts: pd.DataFrame,
    *,
    max_problems: int = _MAX_PROBLEMS,
    keep_shortest: float = _KEEP_SHORTEST,
    with_rl: bool = False,
    keep_each: int | None = None,
) -> pd.DataFrame:
    """The `corrections` table, from graded base rollouts. Empty if no outcomes are mixed.

    `with_rl` scores them with the RL model too, for the gates that compare the two.
    """
    from ...workbench.workspace import Workspace

    analysis = Export.of(
        max_problems=max_problems, keep_shortest=keep_shortest, keep_each=keep_each
    )
    pair.require("rl" if with_rl else "base")
    if others := sorted(set(rollouts.policy) - {"base"}):
        raise InputError(
            f"Corrections are made from base rollouts, and these include '{others[0]}'. "
            "Sample with policy='base'."
        )
    return analysis.select_and_score(Workspace(pair), rollouts, with_rl)


def verify(
    pair: "ModelPair",
    task: Task,
    corrections: pd.DataFrame,
    gate: Gate,
    *,
    decisions: int = 64,
    samples: int = _VERIFY_SAMPLES,
) -> pd.DataFrame:
    """The `decision_evidence` table, for `export`: this many gated tokens, each against its rival.

    A token is confirmed in a right rollout if it measurably helps, and in a wrong one if it hurts.
    Under `grading.outcome: reward`, those are the better and the worse rollouts.
    """
    from ...workbench.workspace import Workspace
    from .verification import gather_evidence

    # The step has other names for these, and takes 0 decisions to mean no verifying.
    require_counts(decisions=decisions, samples=samples)
    require_between("samples", samples, 1, limits.SAMPLES)
    return gather_evidence(Workspace(pair, task), corrections, gate, decisions, samples)
