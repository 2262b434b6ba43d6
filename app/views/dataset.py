"""What a gate and a format make of a run's dataset, without writing it."""

import tempfile
from collections import Counter
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ...experiments.curation import choices
from ...experiments.curation.choices import DatasetChoices, first_export
from ...experiments.curation.draft import Draft
from ...experiments.stored import entry_of
from ...interventions.export.containers import card_path
from ...interventions.export.dataset import GatedDataset
from ...interventions.export.formats import Format
from ...interventions.export.gating import pooled_measures
from ...interventions.export.rows import CorrectionRow, text_hash
from ...interventions.export.stored import stored_problems
from ...workbench.engine.gate import Gate, GateKind
from ...workbench.storage.run import Run
from .profiled import spell
from .spelling import label

# Text formats leave out what tokenises differently, and only building their rows shows how much.
_RETOKENISED = ("dpo", "kto")
_MOST_TOKENS_BUILT = 100_000
_COMMONEST = 12


def draft_of(run: Run, step_id: str | None, stored: DatasetChoices) -> Draft:
    return _draft(run, step_id, DatasetChoices(edits=stored.edits).model_dump_json())


@lru_cache(maxsize=2)
def _draft(run: Run, step_id: str | None, stored: str) -> Draft:
    return Draft(run, step_id, DatasetChoices.model_validate_json(stored))


@lru_cache(maxsize=4)
def measures(draft: Draft, kind: GateKind) -> np.ndarray:
    """Those that a percentile is taken over."""
    rows = draft.corrections.to_dict("records") or draft.curation.added_rollouts
    return pooled_measures(rows, kind)


class Preview(GatedDataset):
    def __init__(self, draft: Draft, gate: Gate, format: Format) -> None:
        super().__init__(
            draft.corrections, gate, format, draft.origin, draft.evidence, draft.curation
        )
        self.draft, self.given_gate = draft, gate
        self.by_id = {row["rollout_id"]: row for row in self.rollouts}
        is_small = self.tokens + self.sheet.context_tokens <= _MOST_TOKENS_BUILT
        self.is_exact = format not in _RETOKENISED or is_small

    @cached_property
    def rows(self) -> int:
        """An upper bound, unless `is_exact`."""
        if not self.decisions and self.format != "verl":
            return 0
        is_built = self.is_exact and self.format in _RETOKENISED
        return len(self.sheet.rows) if is_built else self.sheet.most_rows

    @cached_property
    def commonest(self) -> list[tuple[str, int]]:
        counts = Counter[int]()
        for row in self.kept:
            ids, times = np.unique(row["token_ids"][row["decisions"]], return_counts=True)
            counts.update(dict(zip(ids.tolist(), times.tolist(), strict=True)))
        top = dict(counts.most_common(_COMMONEST))
        return list(zip(map(label, self.spell(top)), top.values(), strict=True))

    def spell(self, ids: Any) -> list[bytes]:
        return spell(self.draft.run, self.draft.source, ids)

    def file(self, name: str, card: bool = False) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, name)
            self.draft.write(path, self.given_gate, self.format, overwrite=False)
            return (card_path(path) if card else path).read_bytes()

    def row_of(self, rollout: CorrectionRow) -> CorrectionRow | None:
        """The same response as the dataset has it, even if it has been removed."""
        row = self.by_id.get(rollout["rollout_id"])
        return row if row and text_hash(row) == text_hash(rollout) else None

    def toggle(self, row: CorrectionRow, position: int, profile: str | None = None) -> None:
        """Make a decision of a token, or the reverse. No edit is kept where the gate agrees."""
        is_wanted = position not in row["decisions"]
        kept = None if is_wanted == (position in row["picked"]) else is_wanted
        choices.keep_token(self.draft.run, row, position, kept, profile, self.draft.step_id)


preview_of = lru_cache(maxsize=2)(Preview)
problems_of = lru_cache(maxsize=2)(stored_problems)


def usual_draft(run: Run, stored: DatasetChoices) -> Draft:
    """That of `forkpoint export`. Until its step is done, it has only what was added in the app."""
    step_id = first_export(run)
    is_done = step_id and entry_of(run, step_id)["state"] == "done"
    return draft_of(run, step_id if is_done else None, stored)


def evaluated_problems(preview: Preview) -> int:
    """How many of its problems are also those of a step that measures."""
    kept = {preview.draft.problems[name].question for name in preview.problem_ids}
    return len(kept & _measured_on(preview.draft.run))


@lru_cache(maxsize=4)
def _measured_on(run: Run) -> set[str]:
    return {
        question
        for entry in run.record["steps"]
        if "problems" in entry["tables"] and not entry["makes_training_data"]
        for question in run.table("problems", step=entry["id"]).question
    }
