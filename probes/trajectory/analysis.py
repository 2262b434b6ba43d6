"""`trajectory`: when the gain arrives, when each decision flips, and how straight the path is.

1. Sample and grade every checkpoint on the same draws, and let each read RL's responses.
2. At each decision of that text, find the step from which the checkpoints have RL's token.
3. Hold each checkpoint's update against the final one, by cosine and by leading subspace.
4. Fit a line in the training step to the weights and to the logits, which arXiv:2601.04537 reports
   to be nearly linear. A random walk is the control for steps 3 and 4.

All of that depends on the last checkpoint. For a training that goes on, `reference: base` measures
each checkpoint against the base alone, on the base's text: see `curve.py`.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field

from ...workbench.analysis import Analysis
from ...workbench.core.errors import InputError
from ...workbench.data.task import Task
from ...workbench.engine.policy import Policy
from ...workbench.findings.outcome import Outcome
from ...workbench.findings.unreadable import FormatEffect
from ...workbench.models.edit_spec import Layers, Names
from ...workbench.models.spec import Role
from ...workbench.rollouts.reference_metrics import DEFAULT_ACCURACY, DEFAULT_RESPONSES
from .curve_result import DEFAULT_CUTOFF, CurveResult
from .findings import outcome_of
from .result import DECISION_FLIPS, LINEARITY, TRAJECTORY, TrajectoryResult

if TYPE_CHECKING:
    from ...workbench.pair.model_pair import ModelPair
    from ...workbench.weights.update import Part
    from ...workbench.workspace import Workspace

_GEOMETRY = True


class Trajectory(Analysis):
    topic: ClassVar[str] = "Trajectory"
    samples_itself: ClassVar[bool] = True
    takes_turns: ClassVar[bool] = True
    offer: ClassVar[str] = "path through `pair.checkpoints`"

    responses: int = Field(DEFAULT_RESPONSES, ge=1)
    """How many of the `reference` model's responses every checkpoint reads."""
    accuracy: bool = DEFAULT_ACCURACY
    """Sample and grade each checkpoint too."""
    geometry: bool = _GEOMETRY
    """Follow the weights too, which takes an SVD of every matrix at every checkpoint."""
    layers: Layers = ()
    """Follow only these layers' weights."""
    modules: Names = ()
    """And only these, as in an edit."""
    reference: Role = "rl"
    """Whose text is read. With `base`, [no point moves](training-runs.md) as checkpoints come."""
    cutoff: float = Field(DEFAULT_CUTOFF, ge=0, le=1)
    """With `reference: base`, a position is changed if its JS is above this."""

    def _repeats_for(self) -> set[str]:
        """The checkpoints are those of `pair.rl` alone."""
        return {"problems"}

    def check(self, workspace: "Workspace") -> None:
        from ...workbench.pair.history import History

        if self.reference == "rl" and self.cutoff != DEFAULT_CUTOFF:
            raise InputError(
                f"{self.name_in_messages} uses `cutoff` only with `reference: base`. Set that, or "
                "leave it out."
            )
        History.of(workspace.pair, may_be_one=self.reference == "base")
        self._followed_tensors(workspace.pair)

    def run(self, workspace: "Workspace") -> TrajectoryResult | CurveResult:
        from ...workbench.pair.history import History
        from ...workbench.rollouts.reference import ReferenceEvaluator
        from .checkpoint_curve import follow_checkpoints
        from .linearity import linearity_table
        from .output_path import follow_outputs
        from .weight_path import follow_tensors, with_update_metrics

        if self.reference == "base":
            parts = self._followed_tensors(workspace.pair)
            return follow_checkpoints(workspace, self.responses, self.cutoff, self.accuracy, parts)
        stages, assumptions = History.of(workspace.pair)
        workspace.notes += assumptions
        evaluator = ReferenceEvaluator(workspace.sampler(), "rl", self.responses, self.accuracy)
        outputs = follow_outputs(evaluator, stages)
        tensors = follow_tensors(workspace, stages, self._followed_tensors(workspace.pair))
        result = TrajectoryResult(
            trajectory=with_update_metrics(outputs.rows, tensors),
            decision_flips=outputs.decision_flips,
            linearity=linearity_table(evaluator, outputs.logit_fit, tensors),
            tensor_trajectories=tensors,
        )
        workspace.save(TRAJECTORY, result.trajectory)
        workspace.save(DECISION_FLIPS, result.decision_flips)
        workspace.save(LINEARITY, result.linearity)
        return result

    def report(self, result: TrajectoryResult | CurveResult, workspace: "Workspace") -> Outcome:
        if isinstance(result, CurveResult):
            return result.outcome(self.cutoff)
        if result.trajectory.accuracy.isna().all():
            return outcome_of(result, FormatEffect())
        sampler = workspace.sampler()
        return outcome_of(result, FormatEffect.of(sampler[Policy("base")], sampler[Policy("rl")]))

    def _followed_tensors(self, pair: "ModelPair") -> list["Part"]:
        from ..weights.updates import update_of

        return update_of(pair).chosen(self.layers, self.modules) if self.geometry else []


def trajectory(
    pair: "ModelPair",
    task: Task,
    *,
    responses: int = DEFAULT_RESPONSES,
    accuracy: bool = DEFAULT_ACCURACY,
    geometry: bool = _GEOMETRY,
    layers: Sequence[int] | str = (),
    modules: Sequence[str] | str = (),
    reference: Role = "rl",
    cutoff: float = DEFAULT_CUTOFF,
) -> Any:
    """Follow training through the pair's `checkpoints`, on that many of RL's `responses`.

    Without `accuracy`, no checkpoint is sampled. Without `geometry`, the weights are not
    followed; `layers` and `modules` follow only some. With `reference="base"`, the text is the
    base's, no checkpoint's figures depend on a later one, and the result is a `CurveResult`.
    """
    analysis = Trajectory.of(
        responses=responses,
        accuracy=bool(accuracy),
        geometry=bool(geometry),
        layers=layers,
        modules=modules,
        reference=reference,
        cutoff=cutoff,
    )
    return analysis.apply(pair, task)
