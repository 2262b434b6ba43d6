"""A callback for transformers' and TRL's trainers, which profiles the policy as it trains."""

import copy
import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.utils import broadcast_object_list
from pydantic import Field
from transformers import TrainerCallback

from ..probes.trajectory.curve import Point
from ..probes.trajectory.curve_result import DEFAULT_CUTOFF
from ..workbench.core.errors import InputError, first_line
from ..workbench.core.values import Value
from ..workbench.data.task import Task
from ..workbench.models.live_module import unwrapped
from ..workbench.pair.model_pair import ModelSource
from .training_run import TrainingRun

DEFAULT_INTERVAL, DEFAULT_RESPONSES = 10, 32
_LOGGED = {"js": "js_base"} | {
    name: name
    for name in ("kl", "entropy", "changed_share", "decision_share", "flipped", "flipped_back")
}


class _Options(Value):
    every: int = Field(ge=1)
    responses: int = Field(ge=1)
    cutoff: float = Field(ge=0, le=1)


class ProfileCallback(TrainerCallback):
    """Holds the policy against its base on a fixed text, and changes nothing in the training.

    Add it with `trainer.add_callback(ProfileCallback(trainer, task))`.
    """

    def __init__(
        self,
        trainer: Any,
        task: Task,
        out: str | Path | None = None,
        *,
        every: int = DEFAULT_INTERVAL,
        responses: int = DEFAULT_RESPONSES,
        cutoff: float = DEFAULT_CUTOFF,
        base: ModelSource | None = None,
        tokenizer: Any = None,
    ) -> None:
        """The text is the base's response to each of the task's first `responses` problems.

        The run goes to `out`, by default `forkpoint` in the trainer's `output_dir`. `base` names
        the base's files, where that is neither the model without its adapter nor the model at
        step 0. `tokenizer` is for a trainer that has no `processing_class`.
        """
        if not hasattr(trainer, "callback_handler") or not isinstance(task, Task):
            raise InputError(
                "The callback takes the trainer, and then an `fp.Task`. Make the trainer first, "
                "and call `trainer.add_callback(fp.ProfileCallback(trainer, task))`."
            )
        self._options = _Options.of(every=every, responses=responses, cutoff=cutoff)
        self._trainer, self._task, self._base = trainer, task, base
        self._tokenizer = trainer.processing_class if tokenizer is None else tokenizer
        if self._tokenizer is None:
            raise InputError(
                "The trainer has no `processing_class`. Give the callback `tokenizer=`."
            )
        self.out = Path(out or Path(trainer.args.output_dir, "forkpoint")).expanduser().resolve()
        """The run's folder."""
        self._measured_at: int | None = None
        """The step of the latest point. It is None outside a training."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        model = unwrapped(self._trainer.model)  # Every process refuses a sharded one.

        def begin() -> Point | None:
            options, folder = self._options, Path(args.output_dir)
            self._run = TrainingRun(self.out, self._task, options.responses, options.cutoff, folder)
            return self._run.begin(model, self._tokenizer, self._base, state.global_step)

        if failure := self._measure(begin, args, state, control):
            raise failure
        self._measured_at = state.global_step

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        step = state.global_step
        is_due = step % self._options.every == 0 or control.should_training_stop
        if not is_due or self._measured_at in (None, step):
            return
        self._measured_at = step
        # A full disk or a full GPU must not cost the training.
        failure = self._measure(lambda: self._run.add_point(step), args, state, control)
        if failure and state.is_world_process_zero:
            warnings.warn(
                f"Forkpoint has no point for step {step:,}, and training goes on: "
                f"{first_line(failure)}",
                stacklevel=1,
            )

    # Early stopping is decided after the step's end, and the best weights come before training's.
    on_evaluate = on_epoch_end = on_step_end

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._measured_at = None

    def _measure(
        self, measure: Callable[[], Point | None], args: Any, state: Any, control: Any
    ) -> Exception | None:
        """The first process measures, while the others wait. All log, as for the trainer's own."""
        point, failure = None, None
        if state.is_world_process_zero:
            try:
                with _random_state_kept(args.device):
                    point = measure()
            except Exception as error:
                failure = error
        if args.world_size > 1:
            point, cause = broadcast_object_list([point, failure and first_line(failure)])
            failure = failure or (InputError(cause) if cause else None)
        if point:
            logs = {f"forkpoint/{name}": point[column] for name, column in _LOGGED.items()}
            state.log_history.append(logs | {"epoch": state.epoch, "step": state.global_step})
            # Not `trainer.log`, in which TRL empties its own metrics, and the step loses its log.
            self._trainer.callback_handler.on_log(args, state, copy.copy(control), logs)
        return failure


@contextmanager
def _random_state_kept(device: torch.device) -> Iterator[None]:
    """The engine draws from no global generator, but a library that it imports might."""
    of_python, of_numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)
