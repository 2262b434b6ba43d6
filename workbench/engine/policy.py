"""Who picks each token."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from ..gate import Gate
from ..models.spec import Role

if TYPE_CHECKING:
    from .step import Step


class Choice(NamedTuple):
    token: Int[Tensor, " response"]
    switched: Bool[Tensor, " response"]
    changed: Bool[Tensor, " response"]
    """Switched, and to another token than the primary model would have drawn."""


@dataclass(frozen=True)
class Policy:
    """The primary model writes; where the gate fires, the other draws, at most `budget` times."""

    primary: Role
    gate: Gate | None = None
    budget: int | None = None

    @property
    def other(self) -> Role:
        return "rl" if self.primary == "base" else "base"

    @property
    def roles(self) -> tuple[Role, ...]:
        return (self.primary,) if self.gate is None else ("base", "rl")

    @property
    def name(self) -> str:
        if self.gate is None:
            return self.primary
        budget = "" if self.budget is None else f",budget={self.budget}"
        return f"{self.primary}+{self.other}[{self.gate}{budget}]"

    def after(self, switches: int) -> "Policy":
        """What is left of the policy. Once its budget is spent, the other model is not run."""
        return Policy(self.primary) if self.budget is not None and switches >= self.budget else self

    def choose(self, step: "Step", responses: Int[Tensor, " response"]) -> Choice:
        own = step.draw(self.primary)[responses]
        if self.gate is None:
            never = torch.zeros_like(own, dtype=torch.bool)
            return Choice(own, never, never)
        fired = self.gate.fires(step.measure(self.gate.kind)[responses])
        token = torch.where(fired, step.draw(self.other)[responses], own)
        return Choice(token, fired, token != own)
