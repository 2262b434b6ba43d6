"""`export`: correction data from base rollouts alone, by ReasonMaxxer's recipe (arXiv:2605.06241).

1. Select rollouts of problems whose outcomes differ, with their advantages (`selection.py`).
2. Score each token with the measures that gates look at (`scoring.py`).
3. Mark the tokens at which the gate fires as decisions (`gating.py`).
4. Optionally, fork at the decisions and keep those that change the outcome (`verification.py`).
5. Write the rows of one format, and a card that describes them (`dataset.py`).

The step does all five. In Python, `corrections` does the first two, `verify` the fourth, and
`export` the third and the fifth.
"""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

import pandas as pd
from pydantic import Field, model_validator

from ...workbench.analysis import TrainingAnalysis
from ...workbench.core import limits
from ...workbench.core.errors import InputError, require_between, require_counts
from ...workbench.data.near_repeats import near_repeats
from ...workbench.data.problem import Problem
from ...workbench.data.task import Task
from ...workbench.engine.gate import Gate
from ...workbench.findings.outcome import Outcome
from ...workbench.findings.sentences import failure_note
from ...workbench.rollouts.clean_split import NEAR_REPEATS, repeats_table
from ...workbench.stats.authorship import require_no_tools
from ...workbench.storage.run import Run
from ...workbench.storage.tables import make_table
from .card import describe
from .choices import StepChoices
from .containers import Container, remove, usual_container
from .curation import Curation
from .dataset import origin_of, write_dataset
from .findings import (
    VERIFYING,
    ExportResult,
    WrittenDataset,
    nothing_written,
    other_gates,
    repeats_note,
    reserved_note,
    share_chart,
    unmatched_note,
    verification_note,
)
from .formats import DEFAULT_FORMAT, Format
from .gating import NothingToKeep, as_marked, gate_shares, require_mixed, rule_marks
from .measured import SELECTION
from .selection import select, thinned
from .stored import curation_of, problem_columns, unreserved
from .tables import CORRECTIONS, GATE_SHARES, PROBLEM_COLUMNS, RULE_MARKS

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
    max_problems: int = Field(_MAX_PROBLEMS, ge=0)
    """Keep this many problems: nearest a pass rate of one half, or whose rewards differ most."""
    keep_shortest: float = Field(_KEEP_SHORTEST, gt=0, le=1)
    """The share of their rollouts to keep."""
    keep_each: int | None = Field(None, ge=1)
    """Before that, keep at most this many right rollouts of a problem, and as many wrong ones."""
    verify: int = Field(0, ge=0, strict=True)
    """Fork at this many decisions, and keep only those that measurably change the outcome."""
    verify_samples: int = Field(_VERIFY_SAMPLES, ge=1, le=limits.SAMPLES)
    """Continuations on each side of such a fork."""
    choices: StepChoices = StepChoices()
    """[What was chosen in the app](exports.md#choices): `edits`, a `gate` and a `format`."""

    @model_validator(mode="after")
    def _has_a_source(self) -> Self:
        if not self.max_problems and not any(edit.profile for edit in self.choices.edits):
            raise ValueError("`max_problems` is 0, so there is nothing to export. Give 1 or more")
        return self

    @property
    def chosen_gate(self) -> Gate:
        return self.choices.gate or self.gate

    @property
    def chosen_format(self) -> Format:
        return self.choices.format or self.format

    @property
    def generating_policy(self) -> str:
        return "base"

    @property
    def _file(self) -> str:
        format = self.chosen_format
        return f"exports/{self.id}.{format}.{self.container or usual_container(format)}"

    def reads_rl(self, has_rl: bool) -> bool:
        """Whether the RL model scores the rollouts too."""
        needs_rl = self.gate.needs_rl or self.chosen_gate.needs_rl
        return needs_rl or (has_rl and self.format == "decisions")

    def check(self, workspace: "Workspace") -> None:
        leaves = [*self.gate.leaves, *self.chosen_gate.leaves]
        if any(leaf.tokens for leaf in leaves) and "rl" not in workspace.pair.members:
            raise InputError(
                "A gate on `tokens` looks at the RL model's token, and the pair has none. To gate "
                "on the tokens that the base wrote, use `replacing`."
            )
        workspace.pair.require("rl" if self.reads_rl(has_rl=False) else "base")
        workspace._rules.check(self.gate, self.choices.gate)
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

        table, failures, evidence = make_table(CORRECTIONS, []), "", None
        if self.max_problems:
            rollouts = workspace.rollouts("base")
            if self.verify:
                require_no_tools(rollouts, VERIFYING)
            with_rl = self.reads_rl("rl" in workspace.pair.members)
            table = self.select_and_score(workspace, rollouts, with_rl)
            failures = failure_note(rollouts)
        exported = set(table.problem_id)
        problems = [problem for problem in workspace.task.problems if problem.id in exported]
        if problems and (workspace.task.grading.names or any(p.tools for p in problems)):
            workspace.save(PROBLEM_COLUMNS, problem_columns(problems))
        curation = self._curation(workspace, table, problems)
        try:
            if self.max_problems and not curation.added_rollouts:
                require_mixed(rollouts)
            shares = gate_shares(table) if problems else None
            if shares is not None:
                workspace.save(GATE_SHARES, shares)
            if len(marks := rule_marks(table, self.chosen_gate, workspace._rules)):
                workspace.save(RULE_MARKS, marks)
            if self.verify and problems:
                evidence = gather_evidence(
                    workspace, table, self.gate, self.verify, self.verify_samples
                )
            origin = origin_of(workspace.pair, workspace.task)
            origin.selection = {name: getattr(self, name) for name in SELECTION}
            origin.rules = as_marked(origin.rules, marks)
            origin.add_stored(curation.added_problems)
            path, gate = workspace.store.folder / self._file, self.chosen_gate
            counts = write_dataset(
                table, path, gate, self.chosen_format, origin, evidence, True, curation
            )
        except NothingToKeep as reason:
            # An earlier config's file would be taken for this one's.
            remove(workspace.store.folder / self._file)
            return ExportResult(failures, evidence, curation, why_empty=str(reason))
        problems += curation.added_problems.values()
        if repeats := near_repeats(workspace.setting.reserved, problems):
            workspace.save(NEAR_REPEATS, repeats_table(repeats))
        written = WrittenDataset(self._file, counts, shares)
        return ExportResult(failures, evidence, curation, written, repeats=len(repeats))

    def _curation(
        self, workspace: "Workspace", table: pd.DataFrame, problems: list[Problem]
    ) -> Curation:
        if not self.choices.edits:
            return Curation()
        run = Run.open(workspace.store.folder)  # Its record has the earlier steps' tables by now.
        may_add = partial(unreserved, workspace.setting.reserved, self.drop_near_repeats)
        return curation_of(run, self.choices.by_rollout, table, problems, may_add)

    def report(self, result: ExportResult, workspace: "Workspace") -> Outcome:
        notes, gate = self.exclusion_note(workspace), self.chosen_gate
        if result.curation.reserved:
            notes.append(reserved_note(result.curation.reserved))
        if result.curation.unmatched:
            notes.append(unmatched_note(len(result.curation.unmatched)))
        if result.evidence is not None:
            notes.append(verification_note(result.evidence, self.verify_samples))
        if result.repeats:
            notes.append(repeats_note(result.repeats, len(workspace.setting.reserved)))
        if result.dataset is None:
            return Outcome(
                findings=[nothing_written(result), *notes],
                summary={"format": self.chosen_format, "gate": str(gate), "file": None, "rows": 0},
            )
        file, counts, shares = result.dataset
        contents, charts = describe(counts) + result.grader_failures, []
        if shares is not None:
            kind = gate.kind if gate.kind in set(shares.gate) else "entropy"
            notes.append(other_gates(shares, kind))
            charts.append(share_chart(shares, kind))
        return Outcome(
            findings=[contents, *notes],
            key_finding=contents,
            summary=counts | {"file": file},
            files=[file],
            charts=charts,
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
