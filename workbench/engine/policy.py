"""Who picks each token."""

from dataclasses import dataclass
from functools import cached_property

from ..models.spec import other_role
from .clusters import ClusterGate, NearestCluster
from .gate import Gate, GateKind
from .rng import Stream

SERVER_MARK = "server/"
"""Before the ids of a server's responses, as they share no draws with the engine's."""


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
class Draw:
    """The token that a model, or a blend of models, picks with a sequence's random number."""

    source: str | Blend
    stream: Stream = Stream.TOKEN


@dataclass(frozen=True)
class DrawAmongTop:
    """One of a model's likeliest tokens, each as probable as the others."""

    role: str
    count: int


@dataclass(frozen=True)
class Measure:
    """What a gate looks at, at temperature 1 over the whole vocabulary."""

    kind: GateKind
    generating_policy: str | None
    """For a measure of a token, the model that drew it."""


Query = Draw | DrawAmongTop | Measure | NearestCluster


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
    on_server: bool = False
    """For a plain policy: the model's server writes, with draws of its own."""

    @cached_property
    def is_plain(self) -> bool:
        return self.gate is None and self.instead is None and not self.scripted

    @cached_property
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

    @cached_property
    def offer(self) -> "Draw | DrawAmongTop":
        """What is written at a switch."""
        if isinstance(self.instead, AnyOfTop):
            return DrawAmongTop(self.primary, self.instead.count)
        # A gate that has seen the token has seen its draw, and reusing that would bias the redraw.
        stream = Stream.REDRAW if self.gate and self.gate.judges_the_token else Stream.TOKEN
        return Draw(self.instead or other_role(self.primary), stream)

    @cached_property
    def others_draw(self) -> Draw:
        """The token that a gate on meaning looks at. At a plain switch, it is what is written."""
        if self.instead is None and isinstance(self.offer, Draw):
            return self.offer
        return Draw(other_role(self.primary))

    def query_for(self, leaf: Gate) -> Query | None:
        """What one part of its gate needs from the models."""
        if isinstance(leaf, ClusterGate):
            return leaf.query
        if not leaf.is_measure:
            return self.others_draw
        if leaf.kind == "random":
            return None
        return Measure(leaf.kind, self.primary if leaf.judges_the_token else None)

    @cached_property
    def queries(self) -> list[Query]:
        """All that it asks of the models in a step, in the order that they are needed."""
        if self.is_plain:
            return [Draw(self.primary)]
        by_leaf = map(self.query_for, self.gate.leaves if self.gate else ())
        return list(dict.fromkeys([Draw(self.primary), self.offer, *filter(None, by_leaf)]))
