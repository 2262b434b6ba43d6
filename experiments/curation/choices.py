"""What was chosen for a run's dataset in the app: choices.json."""

from collections.abc import Callable, Collection
from typing import Any, Self

from filelock import FileLock
from pydantic import Field

from ...interventions.export.choices import ExportOverrides, StepChoices
from ...interventions.export.curation import Edits, RolloutEdit
from ...interventions.export.rows import CorrectionRow, text_hash
from ...workbench.core.errors import InputError
from ...workbench.core.values import Value
from ...workbench.stats.authorship import written_mask
from ...workbench.storage.files import atomic, unwritable
from ...workbench.storage.run import CHOICES, Run
from ..stored import options_of

_NO_STEP = ""


class DatasetChoices(Value):
    """The contents of choices.json."""

    settings: dict[str, ExportOverrides] = Field(default_factory=dict)
    """By export step. Those that were chosen before the run had one are under no name."""
    edits: dict[str, RolloutEdit] = Field(default_factory=dict)
    """By rollout, as ID, or as ID#TEXT if another text has that. They hold for every export."""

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

    def settings_of(self, run: Run, step_id: str | None) -> ExportOverrides:
        """The run's first export step inherits what was chosen before there was one."""
        earlier = self.settings.get(_NO_STEP) if step_id in (None, first_export(run)) else None
        return self.settings.get(step_id or _NO_STEP) or earlier or ExportOverrides()

    @property
    def by_rollout(self) -> Edits:
        return {
            (name.removesuffix(f"#{edit.text}"), edit.text): edit
            for name, edit in self.edits.items()
        }

    def with_edits(self, edits: Edits) -> Self:
        named: dict[str, RolloutEdit] = {}
        for (rollout_id, text), edit in edits.items():
            named[f"{rollout_id}#{text}" if rollout_id in named else rollout_id] = edit
        return self.model_copy(update={"edits": named})


def first_export(run: Run) -> str | None:
    """The step whose dataset is meant where none is named."""
    return next((entry["id"] for entry in run.record["steps"] if entry["name"] == "export"), None)


def choose(run: Run, step_id: str | None, **settings: Any) -> None:
    """Store a `gate` or a `format` for an export step."""

    def change(choices: DatasetChoices) -> DatasetChoices:
        after = ExportOverrides.of(**dict(choices.settings_of(run, step_id)) | settings)
        by_step = choices.settings | {step_id or _NO_STEP: after}
        return choices.model_copy(update={"settings": by_step})

    _update(run, change)


def keep_rollout(
    run: Run,
    rollout: CorrectionRow,
    kept: bool,
    profile: str | None = None,
    step_id: str | None = None,
) -> None:
    """Drop a rollout or keep it again. `profile` adds it, with all that the gate picks.

    The change starts from what the export step `step_id` has in its own `choices`.
    """
    source = {"profile": profile, "gated": True} if profile else {}
    _edit(run, rollout, step_id, lambda edit: {"dropped": not kept, **source})


def keep_token(
    run: Run,
    rollout: CorrectionRow,
    position: int,
    kept: bool | None,
    profile: str | None = None,
    step_id: str | None = None,
) -> None:
    """Make one token a decision or no decision, or with None leave it to the gate.

    With `profile`, its rollout comes in with its first such token, and leaves with its last.
    """
    if kept is not None and not written_mask(rollout)[position]:
        raise InputError(
            f"A tool or a user wrote token {position:,}, so it cannot be trained on. Choose one "
            "of the model's own."
        )

    def change(edit: RolloutEdit) -> dict[str, Any]:
        if edit.dropped:
            raise InputError(
                f"'{rollout['rollout_id']}' has been dropped from the dataset. Keep it again "
                "before you change its tokens."
            )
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
        return changes

    _edit(run, rollout, step_id, change)


def forget_edits(run: Run, only: Collection[tuple[str, str]] | None = None) -> None:
    """All, or those with these keys in `by_rollout`."""

    def change(choices: DatasetChoices) -> DatasetChoices:
        edits = {} if only is None else choices.by_rollout
        return choices.with_edits({key: edits[key] for key in edits if key not in (only or ())})

    _update(run, change)


def _edit(
    run: Run,
    rollout: CorrectionRow,
    step_id: str | None,
    change: Callable[[RolloutEdit], dict[str, Any]],
) -> None:
    key = rollout["rollout_id"], text_hash(rollout)
    in_step = options_of(run, step_id).get("choices", {}) if step_id else {}
    usual = StepChoices.model_validate(in_step).by_rollout.get(key, RolloutEdit(text=key[1]))

    def apply(choices: DatasetChoices) -> DatasetChoices:
        edits = dict(choices.by_rollout)
        before = edits.get(key, usual)
        edits[key] = before.model_copy(update=change(before))
        if edits[key] == usual:
            del edits[key]
        return choices.with_edits(edits)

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
