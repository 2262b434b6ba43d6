"""A rule that picks out token positions. Cross-sampling, exports and training share it."""

import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike
from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    model_serializer,
    model_validator,
)

from ..core.errors import InputError
from ..core.values import Value, listed
from . import gate_function
from .token_groups import Group

GateKind = Literal["js", "kl", "entropy", "log_ratio", "disagree", "surprisal", "random"]
GATE_KINDS: tuple[GateKind, ...] = get_args(GateKind)
ONE_MODEL_KINDS: tuple[GateKind, ...] = ("entropy", "surprisal", "random")
_RULE_KINDS = ("tokens", "replacing", "span", "group", "function")
_COMBINATIONS = ("all", "any", "not_")
_WORDS_SHOWN = 6
MEASURE_NAMES: dict[str, str] = {
    "js": "JS",
    "kl": "KL",
    "entropy": "base entropy",
    "log_ratio": "log-ratio",
    "disagree": "disagreement",
    "surprisal": "relative surprisal",
    "random": "random",
}


def relative_surprisal(log_probs: ArrayLike, entropies: ArrayLike) -> np.ndarray:
    """Of written tokens. A model that is certain is as surprised as it expects to be."""
    entropy = np.asarray(entropies, float)
    return np.where(entropy < 1e-8, 1, -np.asarray(log_probs) / entropy.clip(1e-8))


def _level(given: Any) -> float | str:
    percentile = re.fullmatch(r"[pP](\d+(?:\.\d+)?)", str(given).strip())
    if percentile and float(percentile[1]) <= 100:
        return f"p{float(percentile[1]):g}"
    try:
        if not isinstance(given, bool) and not math.isnan(number := float(given)):
            return number
    except (TypeError, ValueError):
        pass
    several = " For several, use `gates`." if isinstance(given, list | tuple) else ""
    raise ValueError(
        f"{given!r} is no threshold. Give a number, or a percentile from p0 to p100.{several}"
    )


# JSON has no infinity, so it is stored as text.
Level = Annotated[
    float | str,
    BeforeValidator(_level),
    PlainSerializer(lambda level: str(level) if level in (math.inf, -math.inf) else level),
]


def _words(given: Any) -> list[str]:
    words = listed(given)
    if not words or any(word in (None, "") or isinstance(word, bool) for word in words):
        raise ValueError('give a list of tokens, and put quotes around each, as in ["wait", "-"]')
    return [str(word) if isinstance(word, int) else word for word in words]


Words = Annotated[tuple[str, ...], BeforeValidator(_words)]
Mask = Any
"""An array of flags."""


class Gate(Value):
    """Fires where a measure passes a threshold, as in `Gate(js=0.1)` or `Gate(entropy="p80")`, or
    by meaning, as in `Gate(tokens=["wait"])`. Gates combine with `&`, `|` and `~`.

    A percentile is taken over the generating policy's responses. That policy is the primary model
    in cross-sampling, and the base in an export.
    """

    model_config = ConfigDict(allow_inf_nan=True)

    js: Level | None = None
    """Where the two models' Jensen-Shannon divergence is above this many nats."""
    kl: Level | None = None
    """Where KL(RL || base) is above this."""
    entropy: Level | None = None
    """Where the base model's entropy is above this."""
    log_ratio: Level | None = None
    """Where the drawn token has ln p(other) - ln p(generating) at or below this, such as -0.3."""
    disagree: Literal[True] | None = None
    """Where the two models' top tokens differ. With greedy decoding, this is the oracle."""
    surprisal: Level | None = None
    """Where the generating policy's surprisal at its token, over its entropy, is above this."""
    random: float | None = Field(None, ge=0, le=1)
    """With this probability at each position."""
    up_to: float | None = Field(None, allow_inf_nan=False)
    """With a gate that fires above a threshold: not past this value."""
    tokens: Words | None = None
    """Where the other model draws one of these tokens. A leading space and case do not matter."""
    replacing: Words | None = None
    """Where the generating policy draws one of these."""
    span: Literal["thinking", "answer"] | None = None
    """In this part of a response."""
    group: Group | None = None
    """Where the change is in this [built-in group](behaviours.md#the-groups)."""
    function: Annotated[str, BeforeValidator(gate_function.reference_to)] | None = None
    """Where [your function](config.md#gates), given as `FILE.py:NAME`, returns True."""
    all: Annotated[tuple["Gate", ...], Field(min_length=1)] | None = None
    """Where each of these gates fires."""
    any: Annotated[tuple["Gate", ...], Field(min_length=1)] | None = None
    """Where at least one does."""
    not_: "Gate | None" = None
    """Where this gate does not. A config spells it `not`."""

    @classmethod
    def _expand(cls, shorthand: Any) -> Any:
        if isinstance(shorthand, dict):
            return {"not_" if key == "not" else key: value for key, value in shorthand.items()}
        return {"disagree": True} if shorthand == "disagree" else shorthand

    @model_serializer(mode="wrap")
    def _as_typed(self, serialise: Any) -> dict[str, Any]:
        """A stored config lists every measure, and only the rules that are set."""
        return {
            key.removesuffix("_"): value
            for key, value in serialise(self).items()
            if value is not None or key not in (*_RULE_KINDS, *_COMBINATIONS)
        }

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if len(self._kinds) != 1:
            raise ValueError(
                "a gate takes one measure, such as {js: 0.1} or {entropy: p80}, or one rule, such "
                "as {tokens: [wait]}. Combine several with {all: [...]} or {any: [...]}"
            )
        if self.up_to is not None:
            if self.kind not in ("js", "kl", "entropy", "surprisal"):
                raise ValueError("`up_to` goes with js, kl, entropy or surprisal. Remove it.")
            if self.percentile is None and self.up_to <= self.threshold:
                raise ValueError("`up_to` is not above the threshold, so nothing fires. Raise it.")
        return self

    def __and__(self, other: "Gate") -> "Gate":
        return Gate(all=(self, other))

    def __or__(self, other: "Gate") -> "Gate":
        return Gate(any=(self, other))

    def __invert__(self) -> "Gate":
        return Gate(not_=self)

    @property
    def _kinds(self) -> list[str]:
        kinds = (*GATE_KINDS, *_RULE_KINDS, *_COMBINATIONS)
        return [kind for kind in kinds if getattr(self, kind) is not None]

    @property
    def kind(self) -> Any:
        """A `GateKind` for a gate on one measure, and otherwise its key in a config."""
        return self._kinds[0].removesuffix("_")

    @property
    def is_measure(self) -> bool:
        return self.kind in GATE_KINDS

    @property
    def parts(self) -> tuple["Gate", ...]:
        return self.all or self.any or ((self.not_,) if self.not_ else ())

    @property
    def leaves(self) -> Iterator["Gate"]:
        """The measures and rules that it combines, or else itself."""
        return (leaf for part in self.parts for leaf in part.leaves) if self.parts else iter([self])

    @property
    def percentile(self) -> float | None:
        level = getattr(self, self.kind) if self.is_measure else None
        return float(level[1:]) if isinstance(level, str) else None

    @property
    def threshold(self) -> float:
        """A percentile has none until it is `calibrated`. A rule has NaN."""
        assert self.percentile is None
        if not self.is_measure:
            return math.nan
        return 0.0 if self.disagree else getattr(self, self.kind)

    @property
    def needs_rl(self) -> bool:
        """Whether, on the base's responses, it reads the RL model."""
        return any(
            leaf.tokens or (leaf.is_measure and leaf.kind not in ONE_MODEL_KINDS)
            for leaf in self.leaves
        )

    @property
    def judges_the_token(self) -> bool:
        """Whether a measure of it depends on the token that was drawn."""
        return any(leaf.kind in ("log_ratio", "surprisal") for leaf in self.leaves)

    def with_leaves(self, change: Callable[["Gate"], "Gate"]) -> "Gate":
        if not (parts := tuple(part.with_leaves(change) for part in self.parts)):
            return change(self)
        return self.model_copy(update={self._kinds[0]: parts[0] if self.not_ else parts})

    def where(self, leaf_fires: Callable[["Gate", Mask], Mask], among: Mask) -> Mask:
        """Where it fires, `among` some places. A leaf is asked only about those still open."""
        if self.not_:
            return among & ~self.not_.where(leaf_fires, among)
        if self.any:
            fired = np.zeros_like(among)
            for part in self.any:
                fired |= part.where(leaf_fires, among & ~fired)
            return fired
        for part in self.all or ():
            among = part.where(leaf_fires, among)
        return among if self.all or not among.any() else among & leaf_fires(self, among)

    def calibrated(self, measures: ArrayLike) -> "Gate":
        """The gate with its percentile, if it has one, turned into a threshold."""
        if self.percentile is None:
            return self
        return self.at(float(np.percentile(np.asarray(measures, float), self.percentile)))

    def at(self, threshold: float) -> "Gate":
        if self.up_to is not None and self.up_to <= threshold:
            raise InputError(
                f"The gate {self} starts at {threshold:.3g}, so nothing fires. Raise `up_to`."
            )
        return self.model_copy(update={self.kind: float(f"{threshold:.6g}")})

    def fires(self, measure: Any) -> Any:
        """Where an array of this gate's measure passes. A random gate measures uniform draws."""
        if self.kind == "random":
            return measure < self.threshold
        if self.kind == "log_ratio":
            return measure <= self.threshold
        above = measure > self.threshold
        return above if self.up_to is None else above & (measure <= self.up_to)

    @property
    def name(self) -> str:
        """Of a rule. Unlike its `str`, it does not depend on what a function's file now holds."""
        given = getattr(self, self.kind)
        return f"{self.kind}={json.dumps(given) if isinstance(given, tuple) else given}"

    def __str__(self) -> str:
        """It is part of a policy's name, and so names shards."""
        if self.parts:
            return f"{self.kind}({';'.join(map(str, self.parts))})"
        if self.function:
            name, content = (
                gate_function.name_of(self.function),
                gate_function.fingerprint_of(self.function),
            )
            return f"function={name}#{content}"
        if not self.is_measure:
            return self.name
        if self.disagree:
            return "disagree"
        sign = {"random": "=", "log_ratio": "<="}.get(self.kind, ">")
        upper = "" if self.up_to is None else f",<={self.up_to:.10g}"
        return f"{self.kind}{sign}{self._level_text('.10g')}{upper}"

    def describe(self) -> str:
        if self.not_ and not self.not_.parts:
            return f"anywhere but {self.not_.describe()}"
        if self.parts:
            parts = [
                f"({p.describe()})" if p.parts and not p.not_ else p.describe() for p in self.parts
            ]
            return f"not {parts[0]}" if self.not_ else (" and " if self.all else " or ").join(parts)
        if words := self.tokens or self.replacing:
            shown = ", ".join(map(repr, words[:_WORDS_SHOWN]))
            more = f" or {len(words) - _WORDS_SHOWN} more" * (len(words) > _WORDS_SHOWN)
            return f"{'where the other model has' if self.tokens else 'in place of'} {shown}{more}"
        if self.span or self.group:
            return f"in the {self.span}" if self.span else f"in the group {self.group}"
        if self.function:
            return f"where {gate_function.name_of(self.function)} says so"
        if self.random == 1:
            return "at every position"
        if self.kind == "random":
            return f"at random with probability {self.threshold:g}"
        if self.disagree:
            return "where their top tokens differ"
        sign = "≤" if self.kind == "log_ratio" else ">"
        upper = "" if self.up_to is None else f" and ≤ {self.up_to:g}"
        return f"where {MEASURE_NAMES[self.kind]} {sign} {self._level_text('.3g')}{upper}"

    def _level_text(self, style: str) -> str:
        level = getattr(self, self.kind)
        return level if isinstance(level, str) else format(level, style)
