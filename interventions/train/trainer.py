"""transformers' trainer over problems, which validates and saves at a few steps."""

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments

from ...workbench.core import progress
from ...workbench.core.errors import InputError, counted
from ...workbench.data.task import Task
from ...workbench.engine.policy import Policy
from ...workbench.engine.session import held
from ...workbench.findings.measure import Measure
from ...workbench.models.model import Model
from ...workbench.pair.model_pair import ModelPair
from ...workbench.rollouts.generation import roll_out
from ...workbench.stats import scores
from ...workbench.storage.files import writing
from .checkpoints import CheckpointFolder
from .examples import TrainingExample
from .losses import learn
from .options import TrainOptions
from .student import Student

OnCheckpoint = Callable[[int, dict[str, float]], None]
"""Gets the step, and the `loss`, `seconds` and `tokens` since the last checkpoint."""


def train_and_validate(
    pair: ModelPair,
    problems: Sequence[Sequence[TrainingExample]],
    validation: Task,
    options: TrainOptions,
    checkpoints: CheckpointFolder,
    start: Path | None,
) -> None:
    """Train to the end: from the last of the `checkpoints`, the adapter `start`, or a fresh one."""
    seed = validation.sampling.seed % 2**32
    longest = max(len(example.ids) for examples in problems for example in examples)
    student = Student(pair, options, longest, seed)
    if start:
        student.load(start)

    def validate(step: int, metrics: dict[str, float]) -> None:
        student.set_learning(False)
        started = time.perf_counter()
        rollouts = roll_out(pair.with_loaded(student), validation, [Policy(student.name)])
        metrics["validation_seconds"] = time.perf_counter() - started
        checkpoints.add(step, student.save, rollouts, metrics)
        score = Measure.of(rollouts).value(scores.accuracy(rollouts).value)
        progress.note(f"  Step {step}: {score} on validation")

    reference = pair.model("rl" if options.distils else "base")
    _fit(student, reference, problems, options, checkpoints, seed, validate)
    checkpoints.mark_finished()


def _fit(
    student: Student,
    reference: Model,
    problems: Sequence[Sequence[TrainingExample]],
    options: TrainOptions,
    checkpoints: CheckpointFolder,
    seed: int,
    on_checkpoint: OnCheckpoint,
) -> None:
    """Goes on from the last of the `checkpoints` that is intact."""
    steps, resume_point = checkpoints.stops[-1], checkpoints.resume_point()
    settings = _OnOneDevice(
        output_dir=str(checkpoints.trainer_state),
        max_steps=steps,
        per_device_train_batch_size=options.setting("problems_per_step"),
        learning_rate=options.learning_rate,
        lr_scheduler_type="linear",
        use_cpu=student.device.type == "cpu",
        optim="adamw_torch",
        save_strategy="no",
        save_total_limit=2,
        logging_strategy="no",
        disable_tqdm=True,
        report_to="none",
        remove_unused_columns=False,
        dataloader_pin_memory=False,
        seed=seed,
    )
    with progress.task(f"Training for {counted(steps, 'step')}", steps) as advance:
        meter = _CheckpointMeter(checkpoints, on_checkpoint, advance)

        def step(numbers: list[int]) -> float:
            student.set_learning(True)
            examples = [example for number in numbers for example in problems[number]]
            started = time.perf_counter()
            with held(student, reference):
                loss = learn(student, reference, examples, options, 1 / len(numbers))
            if not math.isfinite(loss):
                raise InputError("The loss is no longer finite. Lower `learning_rate`.")
            meter.add(loss, started, sum(len(example.ids) for example in examples))
            return loss

        with writing(checkpoints.trainer_state), torch.inference_mode(False), torch.enable_grad():
            trainer = _ProblemTrainer(step, student.tuned, settings, len(problems))
            trainer.add_callback(meter)
            trainer.train(resume_from_checkpoint=resume_point)


class _OnOneDevice(TrainingArguments):
    """The model stays where the pair put it."""

    @property
    def n_gpu(self) -> int:
        return min(1, super().n_gpu)

    @property
    def place_model_on_device(self) -> bool:
        return False


class _ProblemTrainer(Trainer):
    """Its dataset is the problems' numbers, and `step` computes a batch's gradient itself."""

    def __init__(
        self, step: Callable[[list[int]], float], model: Any, settings: Any, problems: int
    ) -> None:
        numbers: Any = list(range(problems))
        super().__init__(model, settings, lambda batch: {"numbers": batch}, numbers)
        self._step, self.accelerator.device_placement = step, False
        self.remove_callback(PrinterCallback)

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Tensor:
        return torch.tensor(self._step(inputs["numbers"]), device=self.args.device)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        # Otherwise peft asks the hub whether the vocabulary has grown, and warns when offline.
        model: Any = self.model
        model.save_pretrained(output_dir, save_embedding_layers=False)


class _CheckpointMeter(TrainerCallback):
    """Totals the steps since the last checkpoint, and makes one at each of the stops."""

    def __init__(
        self,
        checkpoints: CheckpointFolder,
        on_checkpoint: OnCheckpoint,
        advance: Callable[[int], None],
    ) -> None:
        self._checkpoints, self._on_checkpoint, self._advance = checkpoints, on_checkpoint, advance
        self._since: list[tuple[float, float, int]] = []

    def add(self, loss: float, started: float, tokens: int) -> None:
        self._since.append((loss, started, tokens))
        progress.count_tokens_read(tokens)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._advance(state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._advance(1)
        if state.global_step in self._checkpoints.stops:
            losses, starts, tokens = zip(*self._since, strict=True)
            spent = {"seconds": time.perf_counter() - starts[0], "tokens": sum(tokens)}
            self._on_checkpoint(state.global_step, {"loss": sum(losses) / len(losses)} | spent)
            self._since, control.should_save = [], True

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._checkpoints.seal_trainer_state(state.global_step)
