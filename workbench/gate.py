"""A rule that picks out token positions."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from .values import Value

GateKind = Literal["js", "entropy", "random"]


class Gate(Value):
    """Fires at the positions where one measure passes a threshold, such as `Gate(js=0.1)`."""

    js: float | None = None
    """Where the two models' Jensen-Shannon divergence is above this many nats."""
    entropy: float | None = None
    """Where the base model's entropy is above this many nats."""
    random: float | None = Field(None, ge=0, le=1)
    """With this probability at each position."""

    @model_validator(mode="after")
    def _one_measure(self) -> Self:
        if len(self.model_dump(exclude_none=True)) != 1:
            raise ValueError("a gate takes one measure, such as {js: 0.1} or {entropy: 1.2}")
        return self

    @property
    def kind(self) -> GateKind:
        return "js" if self.js is not None else "random" if self.entropy is None else "entropy"

    @property
    def threshold(self) -> float:
        return getattr(self, self.kind)

    def fires(self, measure: Any) -> Any:
        """Where an array of this gate's measure passes. A random gate measures uniform draws."""
        return measure < self.threshold if self.kind == "random" else measure > self.threshold

    def __str__(self) -> str:
        return f"{self.kind}{'=' if self.kind == 'random' else '>'}{self.threshold:.10g}"

    def describe(self) -> str:
        if self.kind == "random":
            return f"at random with probability {self.threshold:g}"
        return f"where {'JS' if self.kind == 'js' else 'base entropy'} > {self.threshold:g}"
