"""The options of `steering`, and which problems the vectors are made from."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from ...workbench.core import limits
from ...workbench.core.errors import InputError
from ...workbench.core.values import Value, listed
from ...workbench.data.problem import Problem
from ...workbench.data.problems import ProblemSource, question_key
from ...workbench.models.edit_spec import Layers

Method = Literal["fitted", "mean_difference"]


class Split(NamedTuple):
    fitting: list[Problem]
    measured: list[Problem]
    left_out: int = 0
    """How many problems of `fit_on` are not fitted on, since they are measured on."""


class SteeringOptions(Value):
    methods: Annotated[tuple[Method, ...], BeforeValidator(listed), Field(min_length=1)] = (
        "fitted",
        "mean_difference",
    )
    """How to make the vectors. The first is studied by layer, and the step's id stands for it."""
    layers: Layers = ()
    """The layers that get a vector; `0-9` stands for ten. By default all do."""
    fit_on: ProblemSource | None = None
    """Other problems to make the vectors from. All of the step's own are then measured on."""
    fit_share: float = Field(0.5, gt=0, lt=1)
    """Without `fit_on`, the share of the step's problems that the vectors are made from."""
    steps: int = Field(100, ge=1, le=limits.SAMPLES)
    """The length of the fit."""
    responses_per_step: int = Field(2, ge=1, le=limits.SAMPLES)
    """Its batch of RL's responses."""
    learning_rate: float = Field(0.001, gt=0)
    """Adam's, as a share of each layer's typical activation."""
    max_tokens: int = Field(4096, ge=1)
    """The most tokens of a response that are read, to fit on or to measure a divergence."""
    responses: int = Field(32, ge=1)
    """How many of RL's responses each layer's vector is tried on."""
    bands: int = Field(3, ge=0)
    """Sample without each of this many runs of consecutive layers. 0 skips that."""
    random_draws: int = Field(4, ge=1)
    """Sets of random vectors in a control. Each answers its share of the problems."""

    @model_validator(mode="after")
    def _all_apply(self) -> Self:
        def is_changed(name: str) -> bool:
            return getattr(self, name) != SteeringOptions.model_fields[name].default

        if len(set(self.methods)) < len(self.methods):
            raise ValueError("`methods` names one twice. Give each once")
        if self.fit_on and is_changed("fit_share"):
            raise ValueError("with `fit_on`, the step's problems are not split. Remove `fit_share`")
        if "fitted" not in self.methods and is_changed("learning_rate"):
            raise ValueError("only the method `fitted` has a `learning_rate`. Remove it")
        return self

    @property
    def responses_to_fit(self) -> int:
        return self.steps * self.responses_per_step

    def split(self, problems: Sequence[Problem], others: Sequence[Problem] | None) -> Split:
        """No question is on both sides. Hashes decide, so the order of a file does not."""
        questions = {question_key(problem.question) for problem in problems}
        if others is not None:
            unseen = [other for other in others if question_key(other.question) not in questions]
            if not unseen:
                raise InputError(
                    "Every problem of `fit_on` is also measured on. Give other problems, or leave "
                    "it out, and the step splits its own."
                )
            fitting = _with_first(unseen, self.responses_to_fit)
            return Split(fitting, list(problems), len(others) - len(unseen))
        if len(questions) < 2:
            raise InputError(
                "Steering is measured on other problems than it is fitted on, and there is only "
                "one. Give more, or set `fit_on`."
            )
        count = min(math.ceil(self.fit_share * len(questions)), len(questions) - 1)
        fitting = _with_first(problems, min(count, self.responses_to_fit))
        ids = {problem.id for problem in fitting}
        return Split(fitting, [problem for problem in problems if problem.id not in ids])


def _with_first(problems: Sequence[Problem], count: int) -> list[Problem]:
    """The problems that ask the first `count` questions, in the order of the questions' hashes."""
    keys = [question_key(problem.question) for problem in problems]
    kept = set(sorted(set(keys))[:count])
    return [problem for problem, key in zip(problems, keys, strict=True) if key in kept]
