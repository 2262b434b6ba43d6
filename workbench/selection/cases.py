"""What the analyses that look inside a model have in common: they take decisions, or contrasts."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import model_validator

from ..analysis import NothingToAnalyse
from ..core.values import ConfigPath
from ..data.contrasts import read_contrasts
from ..findings.sentences import NO_DECISION
from ..models.spec import Role
from ..rollouts.cases import CONTRAST_MODEL, Cases, CaseSource, require_two_models
from .decisions import DecisionAnalysis

if TYPE_CHECKING:
    from ..pair.model_pair import ModelPair
    from ..workspace import Workspace


class CaseAnalysis(DecisionAnalysis):
    """Its cases are a file's contrasts, the decisions in its problems, or given by the caller."""

    config_only: ClassVar[frozenset[str]] = DecisionAnalysis.config_only | {"contrasts"}

    bos: bool = False
    """Put BOS before each contrast."""
    model: Role = CONTRAST_MODEL
    """Which model reads the contrasts."""
    contrasts: ConfigPath | None = None
    """In place of decisions: a file of clean, corrupted, answer and foil, for one model."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.contrasts and self.chooses_decisions:
            raise ValueError("choose decisions or give `contrasts`, not both")
        return self

    @property
    def needs_problems(self) -> bool:  # type: ignore[override]
        return self.contrasts is None

    def check(self, workspace: "Workspace") -> None:
        if self.contrasts:
            Cases.of(workspace.pair, read_contrasts(self.contrasts), self.bos, self.model)
        elif workspace.has_problems:
            require_two_models(workspace.pair, self.bos, self.model)

    def choose_cases(
        self, workspace: "Workspace", given: CaseSource, purpose: str, empty_summary: dict[str, Any]
    ) -> Cases:
        """If the problems hold no decision, `purpose` and `empty_summary` go into the finding."""
        source = given
        if self.contrasts:
            source = read_contrasts(self.contrasts)
        elif workspace.has_problems:
            source = self.choose_decisions(workspace)
            if source.empty:
                raise NothingToAnalyse(f"{NO_DECISION} {purpose}.", cases=0, **empty_summary)
        cases = Cases.of(workspace.pair, source, self.bos, self.model)
        return replace(cases, have_stand_ins=self.between is not None)


def first_decision(pair: "ModelPair", cases: Cases) -> str:
    """Sentences to append to a finding, which show the first case if it is a decision."""
    if cases.decisions is None:
        return ""
    first, decode = cases.decisions.iloc[0], pair.tokenizer.decode
    base, rl = (repr(decode([token])) for token in (first.token_base, first.token_rl))
    tokens = f"the base's token is {base} and RL's {rl}"
    if cases.have_stand_ins:
        tokens = f"{base} stands in for the base's choice and {rl} for RL's"
    return (
        f" The {'first' if len(cases) > 1 else 'decision'} is at "
        f"{first.rollout_id}:{first.position}. After "
        f"{'...' + decode(first.context_ids[-8:])!r}, {tokens}."
    )


def rounding_note(pair: "ModelPair") -> list[str]:
    if pair.precision == "float32":
        return []
    return [
        f"In {pair.precision}, rounding can move an effect by a few hundredths. "
        "To trust smaller ones, give this step `pair: {dtype: float32}`."
    ]
