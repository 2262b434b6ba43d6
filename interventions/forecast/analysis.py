"""`forecast`: a later checkpoint, predicted from early ones.

1. Choose the step to forecast, and the early checkpoints that the methods may see.
2. Predict the model at that step by each method: AlphaRL (arXiv:2510.00553), RELEX
   (arXiv:2605.21468), and a straight line in the weights or the logits (after arXiv:2601.04537).
3. Hold each forecast against stopping early, and against the real checkpoint if there is one: by
   accuracy, on the real checkpoint's responses, and in the weights.
"""

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, get_args

from pydantic import BeforeValidator, Field

from ...workbench.analysis import Analysis
from ...workbench.core.errors import InputError
from ...workbench.core.values import listed
from ...workbench.data.task import Task
from ...workbench.findings.outcome import Outcome
from ...workbench.rollouts.reference_metrics import DEFAULT_ACCURACY, DEFAULT_RESPONSES
from ...workbench.storage.tables import make_table
from .findings import sentences
from .result import FORECASTS, ForecastResult

if TYPE_CHECKING:
    from ...workbench.pair.model_pair import ModelPair
    from ...workbench.workspace import Workspace
    from .horizon import Horizon

ForecastMethod = Literal["alpharl", "relex", "weights", "logits"]
_Methods = Annotated[tuple[ForecastMethod, ...], BeforeValidator(listed), Field(min_length=1)]


class Forecast(Analysis):
    topic: ClassVar[str] = "Trajectory"
    samples_itself: ClassVar[bool] = True
    offer: ClassVar[str] = "forecast from `pair.checkpoints`"
    config_only: ClassVar[frozenset[str]] = Analysis.config_only | {"save_models"}

    methods: _Methods = get_args(ForecastMethod)
    """By default all."""
    to: int | None = Field(None, ge=1)
    """The step to forecast: a checkpoint's, or any beyond the last. By default the RL model's."""
    fit_until: int | None = Field(None, ge=1)
    """The last step that a method sees. By default half of `to`, or all if that lies beyond."""
    since: int = Field(0, ge=0)
    """Weights and logits go on along the line from this step to the last one seen."""
    target_accuracy: float | None = Field(None, allow_inf_nan=False)
    """What AlphaRL aims at: above 0 and at most 1, or any mean reward under `grading.outcome:
    reward`. By default, where the early checkpoints' trend leads."""
    responses: int = Field(DEFAULT_RESPONSES, ge=1)
    """How many of the real checkpoint's responses each forecast reads."""
    accuracy: bool = DEFAULT_ACCURACY
    """Sample and grade each one too."""
    save_models: bool = False
    """Write each forecast of the weights as a checkpoint, in float32."""

    def _repeats_for(self) -> set[str]:
        """The checkpoints are those of `pair.rl` alone."""
        return {"problems"}

    def check(self, workspace: "Workspace") -> None:
        self._horizon(workspace.pair)
        target = self.target_accuracy
        if (
            target is not None
            and workspace.task.grading.outcome != "reward"
            and not 0 < target <= 1
        ):
            raise InputError(
                f"{self.name_in_messages} has `target_accuracy: {target:g}`. Give a share above 0 "
                "and at most 1, or set `grading.outcome: reward` to aim at a mean reward."
            )

    def run(self, workspace: "Workspace") -> tuple[ForecastResult, "Horizon", list[str]]:
        """Returns the result, its horizon, and where in the run it saved any models."""
        from ..weight_edits.saving import save_in_run
        from .forecasting import Forecaster

        horizon = self._horizon(workspace.pair)
        workspace.notes += horizon.assumptions
        sampler = workspace.sampler()
        forecaster = Forecaster(
            sampler, horizon, self.responses, self.accuracy, self.target_accuracy
        )
        rows = [forecaster.measure_early()]
        rows += [forecaster.measure_forecast(method) for method in dict.fromkeys(self.methods)]
        if horizon.real:
            rows.append(forecaster.measure_real(horizon.real))
        workspace.save(FORECASTS, table := make_table(FORECASTS, rows))

        files = []
        if self.save_models:
            for method, model in forecaster.models.items():
                name = f"{method}-{horizon.step}-{model.fingerprint[:6]}"
                files.append(save_in_run(workspace, name, model))
        return ForecastResult(table, sampler.all_rollouts(), forecaster.models), horizon, files

    def report(
        self, result: tuple[ForecastResult, "Horizon", list[str]], workspace: "Workspace"
    ) -> Outcome:
        evaluated, horizon, files = result
        return Outcome(
            findings=sentences(evaluated, horizon),
            summary={
                "fitted_steps": horizon.fitted_steps,
                "to": horizon.step,
                "forecasts": evaluated.forecasts.to_dict("records"),
            },
            files=files,
            charts=evaluated.charts(),
        )

    def _horizon(self, pair: "ModelPair") -> "Horizon":
        from .horizon import Horizon

        return Horizon.of(pair, self.to, self.fit_until, self.since)


def forecast(pair: "ModelPair", task: Task, **options: Any) -> ForecastResult:
    """Predict a later checkpoint from the pair's early `checkpoints`. Keywords are the step's."""
    result, _, _ = Forecast.of(**options).apply(pair, task)
    return result
