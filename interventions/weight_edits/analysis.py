"""`weight_edits`: what is left of the gain when only part of RL's update is kept.

1. Make each edit: the base plus part of the update, chosen by layer, module, rank or entry, and
   perhaps scaled.
2. Sample and grade it on the same draws as the base and RL, for the share of the gain it keeps.
3. Let it read RL's responses, for its divergence from RL and the share of decisions it keeps.

A rescaled rank-1 edit of the attention and MLP matrices is AlphaRL's model (arXiv:2510.00553).
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import pandas as pd
from pydantic import BeforeValidator, Field

from ...workbench.analysis import Analysis
from ...workbench.core.errors import counted
from ...workbench.core.values import listed
from ...workbench.data.task import Task
from ...workbench.engine.policy import Policy
from ...workbench.findings.measure import Measure
from ...workbench.findings.outcome import Outcome
from ...workbench.findings.sentences import failure_note, gain_sentence
from ...workbench.findings.unreadable import FormatEffect, unreadable_counts
from ...workbench.models.edit_spec import Edit
from ...workbench.rollouts.reference_metrics import DEFAULT_ACCURACY, DEFAULT_RESPONSES, standing
from ...workbench.stats.intervals import Estimate
from ...workbench.storage.tables import make_table
from .result import WEIGHT_EDITS, WeightEditsResult

if TYPE_CHECKING:
    from ...workbench.pair.model_pair import ModelPair
    from ...workbench.weights.derived import Derived
    from ...workbench.workspace import Workspace

EditSource = Edit | Mapping[str, Any]


def _swept(given: Any) -> list[Any]:
    """An edit whose `rank` or `scale` is a list stands for one with each."""
    edits = listed(given)
    for key in ("rank", "scale"):
        expanded = []
        for edit in edits:
            if isinstance(edit, dict) and isinstance(edit.get(key), list | tuple | range):
                expanded += [edit | {key: value} for value in edit[key]]
            else:
                expanded.append(edit)
        edits = expanded
    return edits


class WeightEdits(Analysis):
    topic: ClassVar[str] = "Weights"
    samples_itself: ClassVar[bool] = True
    takes_turns: ClassVar[bool] = True
    offer: ClassVar[str] = "gain against rank"
    config_only: ClassVar[frozenset[str]] = Analysis.config_only | {"save_models"}

    edits: Annotated[tuple[Edit, ...], BeforeValidator(_swept), Field(min_length=1)] = tuple(
        Edit(rank=rank) for rank in (1, 2, 4, 16, 64)
    )
    """In each, `rank` and `scale` may be lists."""
    responses: int = Field(DEFAULT_RESPONSES, ge=1)
    """How many of RL's responses each edit reads."""
    accuracy: bool = DEFAULT_ACCURACY
    """Sample and grade each one too."""
    save_models: bool = False
    """Write each as a checkpoint, in float32."""

    def check(self, workspace: "Workspace") -> None:
        for edit in self.edits:
            _edited_model(workspace.pair, edit)

    def run(self, workspace: "Workspace") -> tuple[WeightEditsResult, list[str]]:
        """Returns the result, and where in the run it saved any models."""
        from ...workbench.rollouts.reference import ReferenceEvaluator
        from .saving import save_in_run

        pair, sampler = workspace.pair, workspace.sampler()
        evaluator = ReferenceEvaluator(sampler, "rl", self.responses, self.accuracy)
        rows, files = [], []
        for role in ("base", "rl"):
            metrics, _ = evaluator.measure(Policy(role))
            rows.append(metrics | {"edit": role})
        for name, edit in {str(edit): edit for edit in self.edits}.items():
            model = _edited_model(pair, edit)
            metrics, _ = evaluator.measure(Policy(pair.add_auxiliary(f"rl[{name}]", model)))
            rows.append(metrics | {"edit": name, "rank": edit.rank, "scale": edit.scale})
            if self.save_models:
                files.append(save_in_run(workspace, name, model))
        workspace.save(WEIGHT_EDITS, table := make_table(WEIGHT_EDITS, rows))
        return WeightEditsResult(table, sampler.all_rollouts()), files

    def report(
        self, result: tuple[WeightEditsResult, list[str]], workspace: "Workspace"
    ) -> Outcome:
        evaluated, files = result
        rows = evaluated.weight_edits.to_dict("records")
        base, rl, *edits = rows
        rollouts, measure = evaluated.rollouts, Measure.of(evaluated.weight_edits)
        endpoints = _endpoints(base, rl, rollouts) + failure_note(rollouts)
        first_edit, *other_edits = (
            f"{row['edit']}: {standing(row, 'RL', measure)}." for row in edits
        )
        return Outcome(
            findings=[endpoints, first_edit, *other_edits],
            key_finding=first_edit,
            summary={"edits": rows},
            files=files,
            charts=evaluated.charts(),
        )


def weight_edits(
    pair: "ModelPair",
    task: Task,
    edits: EditSource | Sequence[EditSource],
    *,
    responses: int = DEFAULT_RESPONSES,
    accuracy: bool = DEFAULT_ACCURACY,
) -> WeightEditsResult:
    """Grade edits of RL's update, and hold them against RL on that many of its `responses`.

    An edit's `rank` or `scale` may be a list, as in `{"rank": [1, 2, 4]}`.
    """
    analysis = WeightEdits.of(edits=edits, responses=responses, accuracy=bool(accuracy))
    result, _ = analysis.apply(pair, task)
    return result


def save_edit(
    pair: "ModelPair",
    edit: EditSource,
    out: str | Path,
    *,
    dtype: str = "float32",
    overwrite: bool = False,
) -> Path:
    """Write an edit of RL's update as an ordinary checkpoint. No model is loaded.

    Half precision rounds part of a small update away.
    """
    from ...workbench.weights.saving import save_model

    model = _edited_model(pair, Edit.of(**dict(edit)))
    tokenizer = pair.has_tokenizer and pair.files.vocabulary.whole_tokenizer
    return save_model(model, tokenizer, Path(out), dtype, overwrite)


def _edited_model(pair: "ModelPair", edit: Edit) -> "Derived":
    """Raises if the edit does not fit the pair. Its weights are computed when they are read."""
    from ...workbench.weights.editing import edited

    pair.require("rl")
    return edited(pair.members["base"], pair.members["rl"], edit, pair.devices["rl"])


def _endpoints(base: dict[Any, Any], rl: dict[Any, Any], rollouts: pd.DataFrame) -> str:
    on_text = (
        f"On {counted(rl['positions'], 'token')} of RL's, the base lies at a mean JS of "
        f"{base['js_final']:.2g}, and has another top token at "
        f"{counted(rl['decisions'], 'decision')}."
    )
    if pd.isna(rl["accuracy"]):
        return on_text
    measure = Measure.of(rollouts)
    responses = [rollouts[rollouts.policy == role] for role in ("base", "rl")]
    return (
        f"The base {measure.scores(Estimate.of(base, 'accuracy'))}, and RL "
        f"{measure.preposition}{measure.level(Estimate.of(rl, 'accuracy'))}. "
        f"{gain_sentence(Estimate.of(rl, 'gain'), rl['problems'], measure)}"
        f"{unreadable_counts(*responses)}{FormatEffect.of(*responses).note()} {on_text}"
    )
