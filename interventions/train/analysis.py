"""`train`: a LoRA adapter from correction data, or from RL's own distributions.

1. Set some problems aside to validate on (`options.py`).
2. Sample the others, and give each token its weights in the loss (`data.py`, `examples.py`).
3. Train, validating and saving at a few steps (`trainer.py`, `losses.py`).
4. With `rounds`, go back to 2 and sample from the model that has been trained (`rounds.py`).
5. Copy out the checkpoint that validated best (`history.py`, `checkpoints.py`).

The methods `reasonmaxxer` and `kl_lora` are those of ReasonMaxxer (arXiv:2605.06241), and
`positive` and `negative` follow arXiv:2506.01347. `rft` is RAFT, as in arXiv:2504.11343.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import pandas as pd

from ...workbench.analysis import TrainingAnalysis
from ...workbench.core.errors import InputError
from ...workbench.core.processes import interrupted_by_sigterm
from ...workbench.data.near_repeats import near_repeats
from ...workbench.data.problems import question_key
from ...workbench.data.seen_problems import record_seen
from ...workbench.data.task import Task
from ...workbench.findings.outcome import Outcome
from ...workbench.rollouts.clean_split import CLEAN_COLUMNS, clean_scores, repeats_warning
from ...workbench.stats.intervals import Estimate
from ...workbench.storage.shard_store import ShardStore
from ...workbench.storage.tables import make_table
from ...workbench.storage.writer import exclusive
from ...workbench.weights.provenance import PROVENANCE
from .from_file import DataSource, FileData, check_data, data_warnings, pilot_factor
from .options import TrainOptions
from .result import TrainResult
from .tables import TRAINING_DATA

if TYPE_CHECKING:
    from ...workbench.pair.model_pair import ModelPair
    from ...workbench.workspace import Workspace

_WORK_FOLDER = ".training"


class Train(TrainOptions, TrainingAnalysis):
    topic: ClassVar[str] = "Export"
    samples_itself: ClassVar[bool] = True

    data: DataSource | None = None
    """An exported file, or an earlier `export` step's id, to train on in place of sampling."""

    @property
    def adapter_folder(self) -> str:
        return f"adapters/{self.id}"

    def adapted_task(self, task: Task) -> Task:
        return task.sampled(samples=self.setting("samples"))

    def adapted_pair(self, pair: "ModelPair") -> "ModelPair":
        return pair.for_training()

    def check(self, workspace: "Workspace") -> None:
        pair, task = workspace.pair, workspace.task
        pair.require(*self.roles)
        workspace._rules.check(self.gate)
        pair.require_unsharded("Training")
        task.require_no_tools("Training samples and validates, so it")
        task.require_answers("Training")
        self.split(task)
        if pair.members["base"].is_steered:
            raise InputError(
                "The base is steered, so an adapter would not load on it. Use the model under it "
                "as `pair.base`."
            )
        if pair.members["base"].adapted:
            raise InputError(
                "The base is itself an adapter, so a new one would not load on it. Merge it, save "
                "the whole model, and use that as `pair.base`."
            )
        if pair.precision == "float16":
            raise InputError("In float16, small gradients would vanish. Use bfloat16 or float32.")
        if self.data:
            check_data(self.data, workspace, self)
        elif self.method not in ("kl_lora", "rft") and (
            task.sampling.samples < 2 or not task.sampling.temperature
        ):
            kinds = "better and worse" if task.grading.outcome == "reward" else "right and wrong"
            raise InputError(
                f"Training needs {kinds} responses to one problem. Use `samples` of 2 or "
                "more, and a `sampling.temperature` above 0."
            )

    def run(self, workspace: "Workspace", out: Path | None = None) -> TrainResult:
        """A Python call gives the adapter's folder as `out`."""
        if out is None:
            return self._train(workspace, workspace.store.folder / self.adapter_folder)
        with _resumable_in(out, workspace) as on_disk:
            return self._train(on_disk, out)

    def _warnings(self, workspace: "Workspace") -> list[str]:
        if self.data:
            return data_warnings(self.data, workspace, self)
        training, validation = (task.problems for task in self.split(workspace.task))
        repeats = near_repeats(validation, training)
        return super()._warnings(workspace) + repeats_warning(
            repeats, len(validation), "validation"
        )

    def _for_pilot(self) -> tuple[Self, float] | None:
        if not (factor := pilot_factor(self.data, self.epochs)):
            return None
        return self.model_copy(update={"epochs": self.epochs / factor, "validation": 1}), factor

    def _writers(self, roles: Sequence[str]) -> Sequence[str]:
        return ["rl" if self.distils else "base"]

    def report(self, result: TrainResult, workspace: "Workspace") -> Outcome:
        best, costs = result.chosen, result.training_costs
        summary: dict[Any, Any] = result.training_data.iloc[0].to_dict() | {
            "adapter": self.adapter_folder,
            "beat_base": result.beat_base,
            "chosen_step": best.steps_done,
            "validation_accuracy": Estimate.of(best, "accuracy", ""),
            "validation_gain": Estimate.of(best, "gain"),
            "seconds_spent": costs.seconds.sum(),
            "tokens_spent": costs.tokens.sum(),
        }
        if not result.measure.is_reward:
            del summary["outcome"]
        of_rounds = ("round", "sampled_rollouts", "solved_problems")
        if self.rounds:
            summary["rounds"] = result.training_data.dropna(axis=1, how="all").to_dict("records")
            summary["chosen_round"], summary["tokens_sampled"] = (
                best["round"],
                result.sampled_tokens,
            )
        for column in ("data", "data_notes", *of_rounds, *(field.name for field in CLEAN_COLUMNS)):
            if pd.isna(summary[column]):
                del summary[column]
        return Outcome(
            findings=result.findings() + self.exclusion_note(workspace),
            key_finding=result.verdict(),
            summary=summary,
            headline="" if result.beat_base else f"'{self.id}' did not beat the base",
            files=[self.adapter_folder],
            charts=result.charts(),
        )

    def _train(self, workspace: "Workspace", out: Path) -> TrainResult:
        from .data import training_set
        from .history import History
        from .rounds import train_in_rounds

        pair = workspace.pair
        training_task, validation_task = self.split(workspace.task)
        file = FileData(self.data, workspace, self) if self.data else None
        trained = file.problems if file else [*training_task.problems]
        validation_task = file.validation if file else validation_task
        history = History(workspace, self, validation_task, out / _WORK_FOLDER)
        if file:
            history.train_on(file.training_set())
        elif self.rounds:
            train_in_rounds(workspace, training_task, self, history)
        else:
            history.train_on(training_set(workspace, training_task, self))

        checkpoints = history.chosen()
        repeats = near_repeats(validation_task.problems, trained)
        clean = clean_scores(repeats, checkpoints.best_validation(), history.base_rollouts)
        data = make_table(TRAINING_DATA, [counts | clean for counts in history.counts])
        result = TrainResult(history.curve(), data, history.costs())
        seen = [*trained, *workspace.task.problems]
        keys = sorted({question_key(problem.question) for problem in seen})
        checkpoints.publish(result, out, pair.spec.base.path, keys)
        record_seen(out, seen)
        workspace.save_all(result)
        return result


def train(pair: "ModelPair", task: Task, out: str | Path, **options: Any) -> TrainResult:
    """Write a PEFT adapter to the folder `out`. Call it again to resume.

    The options are those of the `train` step.
    """
    return Train.of(**options).apply(pair, task, out=Path(out).expanduser())


@contextmanager
def _resumable_in(out: Path, workspace: "Workspace") -> Iterator["Workspace"]:
    """Outside a run, the adapter's folder keeps the rollouts and their scores too."""
    from ...workbench.workspace import RunSetting, Workspace

    folder = out / _WORK_FOLDER
    holds_training = folder.is_dir() or (out / PROVENANCE).exists()
    if out.is_file() or (any(out.glob("*")) and not holds_training):
        raise InputError(f"{out} holds something that `train` did not write. Give a new folder.")
    with interrupted_by_sigterm(), exclusive(folder):
        yield Workspace(workspace.pair, workspace.task, RunSetting(store=ShardStore(folder)))
