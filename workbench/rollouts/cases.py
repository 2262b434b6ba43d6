"""What is patched or looked into: two runs of one length, and two tokens to choose between."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import pandas as pd

from ..core.errors import InputError, require_columns
from ..data.contrasts import Contrast
from ..engine.tree import shared_length
from ..models.spec import Role

if TYPE_CHECKING:
    from ..pair.model_pair import ModelPair

CaseSource = pd.DataFrame | Sequence[Contrast]
"""A `decisions` table, or contrasts."""
LEAST_GAP = 1e-4  # Logits are no more exact than this.
CONTRAST_MODEL: Role = "base"
"""Which model reads contrasts, unless the user says."""
RUN_LABELS = {"base": "base", "rl": "RL model", "clean": "clean run", "corrupted": "corrupted run"}


@dataclass(frozen=True)
class Case:
    """The logit difference is the last position's logit of `answer` minus that of `foil`.

    The names and values of these fields are hashed into the names of shards.
    """

    recipient_ids: tuple[int, ...]
    donor_ids: tuple[int, ...]
    answer: int
    foil: int
    start: int
    """Patches cover this position and all later ones."""
    number: int = 0
    problem: str = ""
    """Intervals resample these."""


@dataclass(frozen=True)
class Cases:
    each: tuple[Case, ...]
    roles: tuple[Role, Role]
    """The recipient's model, and the donor's."""
    sides: tuple[str, str]
    """What to call the two runs: keys of `RUN_LABELS`."""
    decisions: pd.DataFrame | None = field(default=None, compare=False)
    """The table that the cases were read from, unless they are contrasts."""
    have_stand_ins: bool = field(default=False, compare=False)
    """Whether the two tokens were named, and so need not be the models' own choices."""

    @classmethod
    def of(
        cls, pair: "ModelPair", source: CaseSource, bos: bool = False, model: Role = CONTRAST_MODEL
    ) -> "Cases":
        """RL gives to the base at a decision. In a contrast, the clean run gives to the other."""
        _require_cases(source)
        if isinstance(source, pd.DataFrame):
            require_two_models(pair, bos, model)
            cases = cls(_decisions(source), ("base", "rl"), ("base", "rl"), source)
        else:
            pair.require(model)
            each = [_contrast(pair, contrast, bos, n) for n, contrast in enumerate(source)]
            cases = cls(tuple(each), (model, model), ("corrupted", "clean"))
        for case in cases.each:
            _require_readable(pair, case)
        return cases

    def __len__(self) -> int:
        return len(self.each)

    @property
    def are_contrasts(self) -> bool:
        return self.decisions is None

    @property
    def noun(self) -> str:
        return "contrast" if self.are_contrasts else "decision"

    def reversed(self) -> "Cases":
        """With the two runs swapped. The logit difference keeps its sign."""
        each = [
            replace(case, recipient_ids=case.donor_ids, donor_ids=case.recipient_ids)
            for case in self.each
        ]
        return replace(self, each=tuple(each), roles=self.roles[::-1], sides=self.sides[::-1])

    def over_last(self, count: int | None) -> "Cases":
        """Patched at this many last positions, or at all."""

        def start(case: Case) -> int:
            if count:
                return max(0, len(case.donor_ids) - count)
            # Until one model's two prompts part, the runs are equal and a patch changes nothing.
            return shared_length(case.donor_ids, case.recipient_ids) if self.are_contrasts else 0

        return replace(self, each=tuple(replace(case, start=start(case)) for case in self.each))


def require_two_models(pair: "ModelPair", bos: bool, model: Role) -> None:
    """Without contrasts, the two runs are those of the two models on the same tokens."""
    if bos or model != CONTRAST_MODEL:
        raise InputError("`bos` and `model` go with `contrasts`. Leave them out.")
    pair.require_same_shape()
    if pair.members["base"].is_steered or pair.members["rl"].is_steered:
        pair.warn(
            "Steering vectors belong to no head or MLP, so patching those leaves them out, and "
            "direct attribution counts them as `other`. A `residual` site includes them."
        )


def _require_cases(source: object) -> None:
    if not isinstance(source, pd.DataFrame) and not (
        isinstance(source, Sequence) and all(isinstance(item, Contrast) for item in source)
    ):
        raise InputError("Cases are what `top_decisions` returned, or a list of `Contrast`.")
    if not len(source):
        raise InputError("There is no case. Give at least one decision or contrast.")


def _decisions(table: pd.DataFrame) -> tuple[Case, ...]:
    require_columns(table, "top_decisions", "context_ids", "token_rl", "token_base", "problem_id")
    numbers = table.case if "case" in table else range(len(table))
    if len(set(numbers)) < len(table):
        raise InputError("Some decisions share a `case` number. Give each its own.")
    cases = []
    for number, decision in zip(numbers, table.to_dict("records"), strict=True):
        ids = tuple(map(int, decision["context_ids"]))
        case = Case(
            recipient_ids=ids,
            donor_ids=ids,
            answer=int(decision["token_rl"]),
            foil=int(decision["token_base"]),
            start=len(ids) - 1,
            number=int(number),
            problem=str(decision["problem_id"]),
        )
        cases.append(case)
    return tuple(cases)


def _contrast(pair: "ModelPair", contrast: Contrast, bos: bool, number: int) -> Case:
    clean, corrupted, answer, foil = contrast.encode(pair.tokenizer, bos)
    start = shared_length(clean, corrupted)
    return Case(corrupted, clean, answer, foil, start, number, str(number))


def _require_readable(pair: "ModelPair", case: Case) -> None:
    if not 0 < len(case.donor_ids) <= pair.context_length:
        raise InputError(
            f"Case {case.number} has {len(case.donor_ids):,} tokens, and the context holds "
            f"{pair.context_length:,}. Give it at least one, and no more than that."
        )
    ids = (*case.donor_ids, case.answer, case.foil)
    if min(ids) < 0 or max(ids) >= pair.vocab_size:
        raise InputError(
            f"Case {case.number} has ids outside the {pair.vocab_size:,} of the vocabulary. "
            "Tokenise it with `pair.tokenizer`."
        )
