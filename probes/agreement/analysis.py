"""`agreement`: whether two trainings changed the same decisions, and in the same way.

The definition is forkpoint's own.

1. The base writes the responses, so that the text favours no trained model.
2. Every model reads them. A model changes a decision where its top token is not the base's.
3. For each two models, count the decisions that both change, and those that go to the same token.
"""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

from pydantic import BeforeValidator, Field

from ...workbench.analysis import Analysis, NothingToAnalyse
from ...workbench.core.errors import InputError
from ...workbench.core.values import listed
from ...workbench.data.task import Task
from ...workbench.findings.outcome import Outcome
from ...workbench.models.spec import ModelSpec, require_model_name
from ...workbench.storage.tables import make_table
from .overlap import overlap
from .result import MODEL_AGREEMENT, AgreementResult

if TYPE_CHECKING:
    from ...workbench.pair.model_pair import ModelPair, ModelSource
    from ...workbench.workspace import Workspace

_RESPONSES = 256


class Agreement(Analysis):
    topic: ClassVar[str] = "Findings"
    samples_itself: ClassVar[bool] = True
    takes_turns: ClassVar[bool] = True
    _uses_rl: ClassVar[bool] = False

    models: Annotated[tuple[str, ...], BeforeValidator(listed)] = ()
    """Two or more names in `models`, or ids of `train` steps. By default all of those."""
    responses: int = Field(_RESPONSES, ge=1)
    """The most of the base's responses to read. Every problem's first one comes first."""

    @property
    def further_models(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.models))

    def in_config(self, trained: Sequence[str], models: Sequence[str]) -> Self:
        return self.model_copy(update={"models": self.models or (*models, *trained)})

    def check(self, workspace: "Workspace") -> None:
        if len(self.further_models) < 2:
            raise InputError(
                f"{self.name_in_messages} needs two or more trained models. Name each in `models`, "
                "as in {grpo: PATH, dapo: PATH}."
            )

    def run(self, workspace: "Workspace") -> AgreementResult:
        from .reading import base_choices, top_tokens

        rollouts = workspace.sample([workspace.pair.alone("base")])
        texts = rollouts[rollouts.token_ids.map(len) > 0].sort_values("sample_index", kind="stable")
        if (texts := texts.head(self.responses).sort_index()).empty:
            raise NothingToAnalyse("The base's responses are all empty, so they have no decisions.")
        base, tops = base_choices(workspace, texts), {}
        for name in self.further_models:
            tops[name] = top_tokens(workspace, name, texts)
            workspace.pair.unload(name)  # So that any number of them fit.
        rows = [
            {"model": model, "other": other} | overlap(base, tops[model], tops[other])
            for model, other in combinations(tops, 2)
        ]
        result = AgreementResult(make_table(MODEL_AGREEMENT, rows))
        workspace.save_all(result)
        return result

    def report(self, result: AgreementResult, workspace: "Workspace") -> Outcome:
        findings = result.findings()
        return Outcome(
            findings=findings,
            summary={"pairs": result.model_agreement.to_dict("records")},
            details=[result.detail()],
            charts=result.charts(),
        )

    def _repeats_for(self) -> set[str]:
        return {"problems"}

    def _unloads_further_models(self) -> bool:
        return True

    def _writers(self, roles: Sequence[str]) -> Sequence[str]:
        return ["base"]


def agreement(
    pair: "ModelPair",
    task: Task,
    models: Mapping[str, "ModelSource"],
    *,
    responses: int = _RESPONSES,
) -> AgreementResult:
    """Whether these trainings of the pair's base changed the same decisions, in the same way."""
    if not isinstance(models, Mapping):
        raise InputError("Give the models by name, as in {'grpo': PATH, 'dapo': PATH}.")
    for name, source in models.items():
        spec = ModelSpec.model_validate(source).placed(pair.spec.rl)
        pair = pair.with_model(require_model_name(name), spec)
    return Agreement.of(models=list(models), responses=responses).apply(pair, task)
