"""What was chosen for a dataset in the app, as the option `choices` of its step."""

from collections import Counter

from pydantic import field_validator

from ...workbench.core.values import Value
from ...workbench.engine.gate import Gate
from .curation import Edits, RolloutEdit
from .formats import Format


class ExportOverrides(Value):
    """A gate and a format to use in place of an export step's.

    The step's own still say which models score its rollouts, and which tokens it verifies.
    """

    gate: Gate | None = None
    format: Format | None = None


class NamedEdit(RolloutEdit):
    rollout: str
    """The rollout's id."""


class StepChoices(ExportOverrides):
    edits: tuple[NamedEdit, ...] = ()

    @field_validator("edits")
    @classmethod
    def _one_for_each(cls, edits: tuple[NamedEdit, ...]) -> tuple[NamedEdit, ...]:
        for (rollout_id, _), count in Counter((edit.rollout, edit.text) for edit in edits).items():
            if count > 1:
                raise ValueError(f"'{rollout_id}' has {count} edits. Merge them into one")
        return edits

    @property
    def by_rollout(self) -> Edits:
        return {
            (edit.rollout, edit.text): RolloutEdit(**edit.model_dump(exclude={"rollout"}))
            for edit in self.edits
        }
