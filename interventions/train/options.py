"""The options of a training, which the losses and the trainer read."""

import math
from dataclasses import replace
from typing import Literal, Self

from pydantic import Field, model_validator

from ...workbench.core import limits
from ...workbench.core.errors import InputError
from ...workbench.core.values import Value
from ...workbench.data.problems import question_key
from ...workbench.data.task import Task
from ...workbench.engine.gate import Gate

TrainMethod = Literal["reasonmaxxer", "positive", "negative", "kl_lora"]
_MOST_FOR_VALIDATION = 200


class TrainOptions(Value):
    # Their dump, defaults included, names the folder that a training resumes from.
    method: TrainMethod = "reasonmaxxer"
    """The loss."""
    samples: int | None = Field(None, ge=1, le=limits.SAMPLES)
    """Responses to each training problem: by default 8 of the base's, or 2 of RL's."""
    gate: Gate = Gate(entropy="p50")
    """As for `export`. Not for `kl_lora`."""
    max_problems: int = Field(400, ge=1)
    """Likewise."""
    keep_shortest: float = Field(1, gt=0, le=1)
    """Likewise."""
    anchor: float = Field(0.2, ge=0)
    """The weight of KL(base || trained) off the gate."""
    bounded: bool = True
    """Stop lowering a token as it vanishes. The recipe's own ln p has no floor."""
    rank: int = Field(32, ge=1, le=limits.LORA_RANK)
    """The LoRA's, whose alpha is twice that."""
    modules: Literal["attention", "all"] = "all"
    """Where the LoRA goes."""
    learning_rate: float = Field(2e-4, gt=0)
    """The optimiser's."""
    epochs: float = Field(1, gt=0, le=limits.SAMPLES)
    """Passes over the data."""
    problems_per_step: int = Field(1, ge=1)
    """The batch."""
    validation: float = Field(0.2, gt=0)
    """The problems to set aside: below 1 a share, of at most 200, and otherwise a count."""
    validation_samples: int = Field(4, ge=1, le=limits.SAMPLES)
    """Responses to each validation problem."""
    checkpoints: int = Field(4, ge=1)
    """How often to validate and save, evenly spaced."""

    @model_validator(mode="after")
    def _fits_the_method(self) -> Self:
        for name in ("gate", "max_problems", "keep_shortest", "anchor", "bounded"):
            if self.distils and getattr(self, name) != TrainOptions.model_fields[name].default:
                raise ValueError(f"kl_lora learns from all of RL's tokens. Remove `{name}`.")
        return self

    @property
    def distils(self) -> bool:
        return self.method == "kl_lora"

    @property
    def roles(self) -> tuple[str, ...]:
        return ("base", "rl") if self.distils or self.gate.needs_rl else ("base",)

    def stops(self, problems: int) -> list[int]:
        """The steps after which to validate and save. The last ends the training."""
        steps = math.ceil(self.epochs * math.ceil(problems / self.problems_per_step))
        count = min(steps, self.checkpoints)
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
        samples = self.validation_samples if task.sampling.temperature else 1
        validation_task = replace(task, problems=validation).sampled(samples=samples)
        return replace(task, problems=training), validation_task


def questions_of(task: Task) -> list[str]:
    """The hash of each distinct question, in order."""
    return sorted({question_key(problem.question) for problem in task.problems})
