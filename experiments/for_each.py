"""`for_each`: a config's steps, once for each trained model and each set of problems.

It is a short spelling. The run stores the steps that it stands for.
"""

import re
from collections.abc import Collection, Sequence
from itertools import groupby, product
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, model_validator

from ..workbench.analysis import Analysis
from ..workbench.core.errors import InputError, suggest
from ..workbench.core.values import Value, listed
from ..workbench.data.problems import ProblemSource
from ..workbench.models.spec import ModelSpec, PairSpec

_Names = Literal["all"] | Annotated[tuple[str, ...], BeforeValidator(listed)]


class ForEach(Value):
    models: _Names = ()
    """`all` for `pair.rl` and every one of `models`, or a list of names or of `train` steps."""
    problems: _Names = ()
    """`all` for every named set of `problems`, or a list of their names."""

    @model_validator(mode="before")
    @classmethod
    def _spelt_out(cls, given: Any) -> Any:
        if isinstance(given, dict | ForEach):
            return given
        names = {"model": "models", "problem": "problems"}
        if not all(isinstance(name, str) for name in listed(given)):
            raise ValueError("write `for_each: [models, problems]`, or only one of the two")
        return {names.get(name, name): "all" for name in listed(given)}

    def named_models(self, pair: PairSpec, models: dict[str, ModelSpec]) -> dict[str, ModelSpec]:
        """The config's `models`. `pair.rl` joins them under its folder's name, if need be."""
        rl = pair.rl
        if self.models != "all" or not rl or rl in models.values() or rl.path in models:
            return models
        name = re.sub(r"[^\w.-]+", "-", Path(str(rl)).name).strip(".-")
        while name in ("", "base", "rl", *models):
            name = f"{name}_model"
        return {name: rl} | models

    def chosen_models(
        self, models: dict[str, ModelSpec], trained: Sequence[str]
    ) -> dict[str, ModelSpec]:
        known = models | {name: ModelSpec.model_construct(path=name) for name in trained}
        advice = "Name them as `models: {grpo: PATH, dapo: PATH}`."
        return {name: known[name] for name in _chosen(self.models, models, known, "model", advice)}

    def chosen_sets(self, problems: ProblemSource | None) -> list[str]:
        known = dict(problems.sets) if problems else {}
        advice = "Name them as `problems: {gsm8k: FILE, math: FILE}`."
        return _chosen(self.problems, known, known, "set of problems", advice)


def _chosen(asked: _Names, usual: Any, known: Any, what: str, advice: str) -> list[str]:
    names = list(usual if asked == "all" else dict.fromkeys(asked))
    if asked and not (names and known):
        raise InputError(f"`for_each` finds no named {what}. {advice}")
    for name in names:
        if name not in known:
            raise InputError(f"`for_each` finds no {what} '{name}'. {suggest(name, known)}")
    return names


def repeated(
    steps: Sequence[Analysis],
    pair: PairSpec,
    problems: ProblemSource | None,
    models: dict[str, ModelSpec],
    sets: Sequence[str],
    with_own_model: Collection[str],
) -> list[Analysis]:
    """Each model has its turn at a stretch of steps, so that it is loaded once."""

    def sets_of(step: Analysis) -> Sequence[str | None]:
        source = step.problems or problems
        has_them = source and {*sets} <= source.members.keys()
        return (has_them and "problems" in step._repeats_for() and sets) or [None]

    def is_for_each_model(step: Analysis) -> bool:
        has_its_own = step.id in with_own_model or (step.pair and step.pair.rl != pair.rl)
        return bool(models) and "models" in step._repeats_for() and not has_its_own

    copies = []
    for is_repeated, stretch in groupby(steps, is_for_each_model):
        for model, step in product(models if is_repeated else [None], list(stretch)):
            for set_name in sets_of(step):
                changes: dict[str, Any] = {"id": _id(step.id, model, set_name)}
                if model:
                    with_model = {"rl": models[model], "checkpoints": ()}
                    changes["pair"] = (step.pair or pair).model_copy(update=with_model)
                if set_name and (source := step.problems or problems):
                    changes["problems"] = ProblemSource(sets=[(set_name, source.members[set_name])])
                copies.append(step.model_copy(update=changes))
    _require_distinct([step.id for step in copies])
    return copies


def _id(*parts: str | None) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", "-".join(filter(None, parts)))


def _require_distinct(ids: list[str]) -> None:
    if twice := [step_id for step_id in ids if ids.count(step_id) > 1]:
        raise InputError(
            f"With `for_each`, two steps would have the id '{twice[0]}'. Rename a model, a set "
            "of problems or a step, in ASCII letters and digits."
        )
