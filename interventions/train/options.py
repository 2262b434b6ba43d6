"""The options of a training, which the losses and the trainer read."""

import math
from dataclasses import replace
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from ...workbench.core import limits
from ...workbench.core.errors import InputError
from ...workbench.core.values import Value
from ...workbench.data.problems import question_key
from ...workbench.data.task import Task
from ...workbench.engine.gate import Gate

TrainMethod = Literal["reasonmaxxer", "positive", "negative", "kl_lora", "rft"]
_MOST_FOR_VALIDATION = 200
_MOST_ROUNDS = 1000
_DEFAULTS: dict[str, tuple[Any, Any]] = {
    "samples": (8, 4),
    "max_problems": (400, 256),
    "keep_each": (None, 2),
    "anchor": (0.2, 0.0),
    "problems_per_step": (1, 2),
    "validation_samples": (4, 2),
    "checkpoints": (4, 1),
}
"""Without `rounds`, as released, and with it."""
_OF_THE_CONTRAST = ("gate", "keep_shortest", "keep_each", "anchor", "bounded", "negative_weight")
_LATER_NEGATIVE_WEIGHT = 0.5
"""A better model's wrong responses are mostly right tokens, which a full weight would unlearn."""


class TrainOptions(Value):
    method: TrainMethod = "reasonmaxxer"
    """The loss."""
    rounds: int | None = Field(None, ge=1, le=_MOST_ROUNDS)
    """How often to sample and then train. Only 1 is offline. Any number takes lighter defaults."""
    samples: int | None = Field(None, ge=1, le=limits.SAMPLES)
    """Responses to each problem: 8 of the base's, or 2 of RL's. With `rounds`, 4 in each."""
    gate: Gate = Gate(entropy="p50")
    """As for `export`. Not for `kl_lora` or `rft`."""
    max_problems: int | None = Field(None, ge=1)
    """The most to train on: 400. With `rounds`, the most that one round samples: 256."""
    keep_shortest: float = Field(1, gt=0, le=1)
    """As for `export`."""
    keep_each: int | None = Field(None, ge=1)
    """The most right responses to keep of a problem, and wrong ones: all, or 2 with `rounds`."""
    anchor: float | None = Field(None, ge=0)
    """The weight of KL(base || trained) off the gate: 0.2, or 0 with `rounds`."""
    bounded: bool = True
    """Stop lowering a token as it vanishes. The recipe's own ln p has no floor."""
    rank: int = Field(32, ge=1, le=limits.LORA_RANK)
    """The LoRA's, whose alpha is twice that."""
    modules: Literal["attention", "all"] = "all"
    """Where the LoRA goes."""
    learning_rate: float = Field(2e-4, gt=0)
    """The optimiser's."""
    epochs: float = Field(1, gt=0, le=limits.SAMPLES)
    """Passes over the data, in each round."""
    problems_per_step: int | None = Field(None, ge=1)
    """The batch: 1, or 2 with `rounds`."""
    validation: float = Field(0.2, gt=0)
    """The problems to set aside: below 1 a share, of at most 200, and otherwise a count."""
    validation_samples: int | None = Field(None, ge=1, le=limits.SAMPLES)
    """Responses to each validation problem: 4, or 2 with `rounds`."""
    checkpoints: int | None = Field(None, ge=1)
    """How often to validate and save, evenly spaced: 4. With `rounds`, 1 in each."""
    negative_weight: float | None = Field(None, gt=0, le=1)
    """What negative advantages are multiplied by: 1, or 0.5 on a trained model's own responses."""

    @model_validator(mode="after")
    def _fits_the_method(self) -> Self:
        if self.distils and (name := self.changed("rounds", "max_problems", *_OF_THE_CONTRAST)):
            raise ValueError(f"kl_lora learns from all of RL's tokens. Remove `{name}`.")
        if self.method == "rft" and (name := self.changed(*_OF_THE_CONTRAST)):
            raise ValueError(f"rft learns from all tokens of all right responses. Remove `{name}`.")
        if self.samples_again and self.gate.needs_rl:
            raise ValueError(
                "this gate holds the base against the RL model, and later rounds sample from "
                "neither. Use `rounds: 1`, or gate on entropy."
            )
        return self

    def setting(self, name: str) -> Any:
        """An option's value, or the default that it has with these `rounds`."""
        given = getattr(self, name)
        return self._default(name) if given is None else given

    def changed(self, *names: str) -> str | None:
        """The first of these options that is not at its default."""
        return next((name for name in names if self.setting(name) != self._default(name)), None)

    def _default(self, name: str) -> Any:
        if name == "samples" and self.distils:
            return 2
        if name in _DEFAULTS:
            return _DEFAULTS[name][self.rounds is not None]
        return TrainOptions.model_fields[name].default

    def for_later_rounds(self) -> Self:
        weight = self.negative_weight or _LATER_NEGATIVE_WEIGHT
        return self.model_copy(update={"negative_weight": weight})

    def as_released(self) -> dict[str, Any]:
        """What names the folder that a training resumes from.

        Later options show in its examples. So more `rounds` go on from those that are done.
        """
        names = TrainOptions.model_fields.keys() - {"rounds", "keep_each", "negative_weight"}
        settled = {name: self.setting(name) for name in names & _DEFAULTS.keys() - {"samples"}}
        return self.model_dump(mode="json", include=names) | settled

    @property
    def samples_again(self) -> bool:
        return (self.rounds or 1) > 1

    @property
    def distils(self) -> bool:
        return self.method == "kl_lora"

    @property
    def roles(self) -> tuple[str, ...]:
        return ("base", "rl") if self.distils or self.gate.needs_rl else ("base",)

    def stops(self, problems: int) -> list[int]:
        """The steps after which to validate and save. The last ends the training."""
        steps = math.ceil(self.epochs * math.ceil(problems / self.setting("problems_per_step")))
        count = min(steps, self.setting("checkpoints"))
        return [math.ceil(steps * number / count) for number in range(1, count + 1)]

    def split(self, task: Task) -> tuple[Task, Task]:
        """To train on, and to validate on. A question's hash decides, so file order does not."""
        questions = questions_of(task)
        share = min(_MOST_FOR_VALIDATION, max(1, round(self.validation * len(questions))))
        count = share if self.validation < 1 else int(self.validation)
        if count >= len(questions):
            raise InputError(
                f"Setting {count:,} of {len(questions):,} problems aside for validation leaves "
                "none to train on. Give more problems, or lower `validation`."
            )
        aside = set(questions[:count])
        training, validation = [], []
        for problem in task.problems:
            if question_key(problem.question) in aside:
                validation.append(problem)
            else:
                training.append(problem)
        samples = self.setting("validation_samples") if task.sampling.temperature else 1
        validation_task = replace(task, problems=validation).sampled(samples=samples)
        return replace(task, problems=training), validation_task


def questions_of(task: Task) -> list[str]:
    """The hash of each distinct question, in order."""
    return sorted({question_key(problem.question) for problem in task.problems})
