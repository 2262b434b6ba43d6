"""Who picks each token."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from ..gate import Gate
from ..models.spec import other_role
from .draws import Stream

if TYPE_CHECKING:
    from .step import Step


class Choice(NamedTuple):
    token: Int[Tensor, " response"]
    switched: Bool[Tensor, " response"]
    own: Int[Tensor, " response"]
    """What the primary model drew."""


@dataclass(frozen=True)
class Blend:
    """Draws from `softmax(anchor + weight * (rl - base))`, on the models' logits."""

    anchor: str
    weight: float
    shift: tuple[str, str] = ("base", "rl")
    """The models in place of those two."""

    def __str__(self) -> str:
        between = "" if self.shift == ("base", "rl") else "({},{})".format(*self.shift)
        return f"({self.anchor}{self.weight:+.10g}*shift{between})"


@dataclass(frozen=True)
class AnyOfTop:
    """Draws evenly among the primary model's likeliest tokens."""

    count: int

    def __str__(self) -> str:
        return f"any_of_top_{self.count}"


@dataclass(frozen=True)
class Policy:
    """The primary model writes; where the gate fires, another draws, at most `budget` times."""

    primary: str
    gate: Gate | None = None
    budget: int | None = None
    instead: Blend | AnyOfTop | None = None
    """What draws at a switch, in place of the other model. With no gate, it draws every token."""
    scripted: bool = False
    """Switch at a response's `switch_at` positions, if that changes the token."""

    @property
    def is_plain(self) -> bool:
        return self.gate is None and self.instead is None and not self.scripted

    @property
    def roles(self) -> tuple[str, ...]:
        if self.is_plain:
            return (self.primary,)
        others = self.instead.shift if isinstance(self.instead, Blend) else ("base", "rl")
        return (*sorted({*others, self.primary}),)

    @property
    def name(self) -> str:
        if self.is_plain:
            return self.primary
        where = "scripted" if self.scripted else self.gate or "always"
        budget = "" if self.budget is None else f",budget={self.budget}"
        return f"{self.primary}+{self.instead or other_role(self.primary)}[{where}{budget}]"

    def after(self, switches: int) -> "Policy":
        """What is left of the policy. Once its budget is spent, the other model is not run."""
        return Policy(self.primary) if self.budget is not None and switches >= self.budget else self

    def choose(self, step: "Step", responses: Int[Tensor, " response"]) -> Choice:
        own = step.draw(self.primary)[responses]
        if self.is_plain:
            return Choice(own, torch.zeros_like(own, dtype=torch.bool), own)
        offered = self._offer(step)[responses]
        if self.gate:
            fired = self.gate.fires(step.measure(self.gate, self.primary)[responses])
        elif self.scripted:
            fired = step.is_scripted()[responses] & (offered != own)
        else:
            fired = torch.ones_like(own, dtype=torch.bool)
        return Choice(torch.where(fired, offered, own), fired, own)

    def _offer(self, step: "Step") -> Int[Tensor, " response"]:
        if isinstance(self.instead, AnyOfTop):
            return step.any_of_top(self.primary, self.instead.count)
        # A gate that has seen the token has seen its draw, and reusing that would bias the redraw.
        stream = Stream.REDRAW if self.gate and self.gate.judges_the_token else Stream.TOKEN
        return step.draw(self.instead or other_role(self.primary), stream)
