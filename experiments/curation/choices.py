"""What was chosen for a run's dataset in the app: choices.json."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import xxhash
from filelock import FileLock
from pydantic import Field

from ...interventions.export.curation import RolloutEdit
from ...interventions.export.formats import Format
from ...interventions.export.rows import CorrectionRow
from ...workbench.core.errors import InputError
from ...workbench.core.values import Value
from ...workbench.engine.gate import Gate
from ...workbench.stats.authorship import written_mask
from ...workbench.storage.files import atomic, unwritable
from ...workbench.storage.run import CHOICES, Run


class ExportOverrides(Value):
    """A gate and a format to use in place of an export step's."""

    gate: Gate | None = None
    format: Format | None = None


class DatasetChoices(Value):
    """The contents of choices.json."""

    settings: dict[str, ExportOverrides] = Field(default_factory=dict)
    """By export step."""
    edits: dict[str, RolloutEdit] = Field(default_factory=dict)
    """By rollout. They hold for every export of the run."""

    @classmethod
    def read(cls, run: Run) -> Self:
        path = run.folder / CHOICES
        try:
            return cls.model_validate_json(path.read_bytes()) if path.exists() else cls()
        except (OSError, ValueError) as error:
            raise InputError(
                f"{path} is damaged or cannot be read. Mend it, or delete it to start the "
                "dataset's choices afresh."
            ) from error

    def edit_of(self, rollout: CorrectionRow) -> RolloutEdit:
        """Empty if the rollout has none, or only that of another text under its id."""
        fresh = RolloutEdit(text=text_hash(rollout))
        stored = self.edits.get(rollout["rollout_id"], fresh)
        return stored if stored.text == fresh.text else fresh


def text_hash(rollout: CorrectionRow) -> str:
    ids = np.concatenate([rollout["prompt_ids"], rollout["token_ids"]])
    return xxhash.xxh3_64_hexdigest(ids.astype("<i4").tobytes())


def choose(run: Run, step_id: str, **settings: Any) -> None:
    """Store a `gate` or a `format` for an export step."""

    def change(choices: DatasetChoices) -> DatasetChoices:
        before = choices.settings.get(step_id, ExportOverrides())
        after = ExportOverrides.of(**dict(before) | settings)
        return choices.model_copy(update={"settings": choices.settings | {step_id: after}})

    _update(run, change)


def keep_rollout(run: Run, rollout: CorrectionRow, kept: bool, profile: str | None = None) -> None:
    """Drop a rollout or keep it again. `profile` adds it, with all that the gate picks."""
    source = {"profile": profile, "gated": True} if profile else {}
    _edit(run, rollout, lambda edit: {"dropped": not kept, **source})


def keep_token(
    run: Run, rollout: CorrectionRow, position: int, kept: bool | None, profile: str | None = None
) -> None:
    """Make one token a decision or no decision, or with None leave it to the gate.

    With `profile`, its rollout comes in with its first such token, and leaves with its last.
    """
    if kept and not written_mask(rollout)[position]:
        raise InputError(
            f"A tool or a user wrote token {position:,}, so it cannot be trained on. Choose one "
            "of the model's own."
        )

    def change(edit: RolloutEdit) -> dict[str, Any]:
        added, removed = set(edit.added) - {position}, set(edit.removed) - {position}
        if kept is True:
            added.add(position)
        elif kept is False:
            removed.add(position)
        changes: dict[str, Any] = {"added": tuple(sorted(added)), "removed": tuple(sorted(removed))}
        if kept and profile and not edit.profile:
            changes |= {"profile": profile, "gated": False}
        if profile and not changes["added"] and not changes.get("gated", edit.gated):
            changes |= {"profile": None, "gated": True}
        if kept:
            changes["dropped"] = False
        return changes

    _edit(run, rollout, change)


def forget_edits(run: Run) -> None:
    _update(run, lambda choices: DatasetChoices(settings=choices.settings))


def _edit(
    run: Run, rollout: CorrectionRow, change: Callable[[RolloutEdit], dict[str, Any]]
) -> None:
    def apply(choices: DatasetChoices) -> DatasetChoices:
        before, edits = choices.edit_of(rollout), dict(choices.edits)
        edits[rollout["rollout_id"]] = after = before.model_copy(update=change(before))
        if after == RolloutEdit(text=before.text):
            del edits[rollout["rollout_id"]]
        return choices.model_copy(update={"edits": edits})

    _update(run, apply)


def _update(run: Run, change: Callable[[DatasetChoices], DatasetChoices]) -> None:
    """Under a lock and from the file, so that two tabs lose none of each other's changes."""
    path = run.folder / CHOICES
    try:
        with FileLock(path.with_name(f".{CHOICES}.lock"), timeout=10), atomic(path) as partial:
            text = change(DatasetChoices.read(run)).model_dump_json(indent=1, exclude_defaults=True)
            partial.write_text(text + "\n", encoding="utf-8")
    except OSError as error:
        raise unwritable(path, error) from error
