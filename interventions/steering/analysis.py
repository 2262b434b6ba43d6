"""`steering`: can a few vectors added to the base reproduce the gain, with RL switched off?

1. Set some problems aside, and read RL's distributions along its responses to them (`targets.py`).
2. Make a vector for each layer's output: the mean difference of the two models' activations
   (`activations.py`), and from there, a fit to those distributions (`fitting.py`).
3. Sample the steered base on the other problems, beside random vectors of equal norm.
4. Leave vectors out, and add each alone, to see which layers matter and which tokens they move.

One vector a layer on a frozen base is the model of bias-only steering (arXiv:2505.18706), which
trains the vectors by RL. Fitting them to an RL model's distributions is our own method.
"""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import pandas as pd
from pydantic import PrivateAttr

from ...workbench.analysis import GradedAnalysis
from ...workbench.core.errors import InputError
from ...workbench.core.processes import interrupted_by_sigterm
from ...workbench.data.problem import Problem
from ...workbench.data.readers.report import ReadingReport
from ...workbench.data.task import Task
from ...workbench.findings.outcome import Outcome
from ...workbench.storage.shard_store import ShardStore
from ...workbench.storage.tables import make_table
from ...workbench.storage.writer import exclusive
from . import tables
from .findings import steering_outcome
from .options import Split, SteeringOptions
from .result import SteeringResult

if TYPE_CHECKING:
    from ...workbench.pair.model_pair import ModelPair
    from ...workbench.workspace import Workspace

_WORK_FOLDER = ".steering"
_PILOT_STEPS = 10


class Steering(SteeringOptions, GradedAnalysis):
    topic: ClassVar[str] = "Behaviours"
    offer: ClassVar[str] = "vectors that reproduce the gain"

    _problems_to_fit: Sequence[Problem] | None = PrivateAttr(None)
    """Those that a Python call gave as `fit_on`."""

    @property
    def usual_part(self) -> str:  # type: ignore[override]
        return "test" if self.fit_on else "train"

    @property
    def adapter_folder(self) -> str:
        return f"vectors/{self.id}"

    def adapted_pair(self, pair: "ModelPair") -> "ModelPair":
        return pair.for_training() if "fitted" in self.methods else pair

    def check(self, workspace: "Workspace") -> None:
        from ...workbench.pair.preflight import shape

        super().check(workspace)
        pair, task = workspace.pair, workspace.task
        task.require_no_tools(self.name_in_messages)
        pair.require_unsharded("Steering")
        pair.layout.require_layers(self.layers)
        base, rl = pair.members["base"], pair.members["rl"]
        if base.is_steered:
            raise InputError(
                "The base is itself steered, so new vectors would not load on it. Use the model "
                "under it as `pair.base`."
            )
        if "mean_difference" in self.methods and shape(base) != shape(rl):
            raise InputError(
                f"A difference of activations needs one architecture, and these differ: base is "
                f"{shape(base)}; rl is {shape(rl)}. Set `methods: fitted`."
            )
        if "fitted" in self.methods and pair.precision == "float16":
            raise InputError(
                "In float16, the fit's small gradients would vanish. Use bfloat16 or float32, or "
                "set `methods: mean_difference`."
            )
        if self.fit_on or self._problems_to_fit is not None:
            self._check_fit_on(workspace)
        self._split(task.problems)

    def run(self, workspace: "Workspace", out: Path | None = None) -> SteeringResult:
        """A Python call may give the vectors' folder as `out`, which then keeps the work too."""
        from ...workbench.workspace import RunSetting, Workspace

        if out is None:
            store = workspace.store
            return self._steer(workspace, store.folder / self.adapter_folder if self.id else None)
        _require_free(out, workspace.pair)
        with interrupted_by_sigterm(), exclusive(out / _WORK_FOLDER):
            setting = RunSetting(store=ShardStore(out / _WORK_FOLDER))
            return self._steer(Workspace(workspace.pair, workspace.task, setting), out)

    def report(self, result: SteeringResult, workspace: "Workspace") -> Outcome:
        return steering_outcome(result, self.adapter_folder)

    def _to_slice(self, result: SteeringResult) -> pd.DataFrame:
        """Without the controls, each of whose draws answers only some of the problems."""
        return result.rollouts[~result.rollouts.control]

    def _learns_from(self, problems: Sequence[Problem]) -> Sequence[Problem]:
        return self._split(problems).fitting

    def _for_pilot(self) -> tuple[Self, float]:
        factor = max(1, self.steps / _PILOT_STEPS)
        sizes = {
            name: max(1, round(getattr(self, name) / factor)) for name in ("steps", "responses")
        }
        return self.model_copy(update=sizes), factor

    def _split(self, problems: Sequence[Problem], report: ReadingReport | None = None) -> Split:
        return self.split(
            problems, self.fit_on.read(report) if self.fit_on else self._problems_to_fit
        )

    def _check_fit_on(self, workspace: "Workspace") -> None:
        pair, task, report = workspace.pair, workspace.task, ReadingReport()
        if task._rendered:
            raise InputError(
                "The step's prompts come from a file of responses, so the problems of `fit_on` "
                "would be asked in other words. Leave `fit_on` out, or give the step `problems`."
            )
        fitting = replace(task, problems=self._split(task.problems, report).fitting)
        fitting.encode(pair)
        for note in [*report.notes, *fitting.warnings(pair)]:
            if self.id:
                pair.warn(note)
            else:
                warnings.warn(note, stacklevel=5)

    def _steer(self, workspace: "Workspace", out: Path | None) -> SteeringResult:
        from .measuring import Measurer
        from .vectors import VectorMaker

        split, first = self._split(workspace.task.problems), self.methods[0]
        measurer = Measurer(workspace, self, split.measured)
        maker = VectorMaker(workspace, self, split)
        vectors = {method: maker.make(method) for method in self.methods}
        if out:
            maker.save(vectors, out)
        rows = {
            tables.STEERING: [
                row for method in vectors for row in measurer.with_control(method, vectors[method])
            ],
            tables.STEERING_LAYERS: measurer.by_layer(first, vectors[first], maker.norms),
            tables.STEERING_BANDS: list(measurer.by_band(first, vectors[first])),
            tables.STEERING_TOKENS: [
                row
                for method in vectors
                for row in measurer.tokens(method, vectors[method], each_alone=method == first)
            ],
            tables.STEERING_CURVE: maker.curve,
            tables.STEERING_DATA: [maker.counts() | measurer.counts()],
        }
        frames = {table: make_table(table, rows[table]) for table in rows}
        for table, frame in frames.items():
            workspace.save(table, frame)
        rollouts = pd.concat(measurer.rollouts, ignore_index=True)
        return SteeringResult(**frames, rollouts=rollouts, vectors={**vectors})  # type: ignore[dict-item]


def steering(
    pair: "ModelPair", task: Task, out: str | Path | None = None, **options: Any
) -> SteeringResult:
    """Make vectors that steer the base towards RL, and measure them on other problems.

    The folder `out` gets the vectors, and then stands for the steered base wherever a model does.
    Call it again with that folder to resume; other options replace its vectors. The options are
    those of the `steering` step, and `fit_on` may also be a list of problems.
    """
    given = options.get("fit_on")
    are_problems = isinstance(given, list | tuple) and all(isinstance(p, Problem) for p in given)
    if are_problems and (not given or "fit_share" in options):
        raise InputError("Give `fit_on` one problem or more, and no `fit_share` beside it.")
    analysis = Steering.of(**options | ({"fit_on": None} if are_problems else {}))
    analysis._problems_to_fit = given if are_problems else None
    return analysis.apply(pair, task, out=None if out is None else Path(out).expanduser())


def _require_free(out: Path, pair: "ModelPair") -> None:
    if out.is_file() or (any(out.glob("*")) and not (out / _WORK_FOLDER).is_dir()):
        raise InputError(f"{out} holds something that `steering` did not write. Give a new folder.")
    if any(model.folder.resolve().is_relative_to(out.resolve()) for model in pair.members.values()):
        raise InputError(f"{out} holds one of the pair's models. Give a new folder.")
