"""`compare`: the base, RL and trained models, on problems that no training may see.

1. Sample every model: on its server, or else on shared draws.
2. Give each its accuracy and pass@k, its gain over the base, and what making it cost.
3. With an RL model, give each further model its share of RL's gain, and see whether it changes
   the base's top token where RL does (`agreement.py`).
4. Pool the models that differ only in their seed (`seeds.py`).
"""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import pandas as pd
from pydantic import BeforeValidator, Field, field_validator

from ...workbench.analysis import Analysis
from ...workbench.core.errors import InputError, suggest
from ...workbench.core.values import listed
from ...workbench.data.matching import QuestionIndex
from ...workbench.data.problems import ProblemSource, question_key
from ...workbench.data.seen_problems import seen_by
from ...workbench.data.task import Task
from ...workbench.findings.measure import Measure
from ...workbench.findings.outcome import Outcome
from ...workbench.findings.unreadable import unreadable_count
from ...workbench.models.spec import ModelSpec, Seeds, require_model_name
from ...workbench.rollouts import clean_split
from ...workbench.stats import scores
from ...workbench.stats.authorship import written_counts
from ...workbench.storage.tables import make_table
from ...workbench.weights.provenance import Provenance
from ..gain_sources.pass_at_k import chance_of_passing, default_ks
from . import findings
from .repeats import add_clean_scores, clean_findings, repeats_in, with_clean_seeds
from .result import CompareResult, PooledResult
from .seeds import copies_note, seeds_table
from .tables import COMPARISON, COMPARISON_AT_K, COMPARISON_SEEDS, COSTS

if TYPE_CHECKING:
    from ...workbench.pair.model_pair import ModelPair, ModelSource
    from ...workbench.workspace import Workspace


class Compare(Analysis):
    topic: ClassVar[str] = "Export"
    samples_itself: ClassVar[bool] = True
    takes_turns: ClassVar[bool] = True
    is_evaluation: ClassVar[bool] = True
    usual_part: ClassVar[str] = "test"

    models: Annotated[tuple[str, ...], BeforeValidator(listed)] = ()
    """Ids of `train` or `steering` steps, or names in `models`. By default those steps, or all."""
    trained_on: Annotated[tuple[ProblemSource, ...], BeforeValidator(listed)] = ()
    """Problems that a model was trained on elsewhere, such as RL's, to look for near repeats of."""
    rl_seconds: float | None = Field(None, gt=0)
    """What RL cost, if you know, to stand beside the others."""
    rl_tokens: int | None = Field(None, gt=0)
    """Likewise."""
    rl_sampled_tokens: int | None = Field(None, gt=0)
    """Likewise: the tokens that RL sampled."""
    seeds: Seeds = Field({})
    """By a name for each method, the models that it gave on different seeds. They are pooled."""

    @field_validator("seeds")
    @classmethod
    def _valid_names(cls, seeds: Seeds) -> Seeds:
        return {require_model_name(method): models for method, models in seeds.items()}

    @property
    def further_models(self) -> tuple[str, ...]:
        pooled = (model for models in self.seeds.values() for model in models)
        return tuple(dict.fromkeys([*self.models, *pooled]))

    def in_config(self, trained: Sequence[str], models: Sequence[str]) -> Self:
        if not (names := self.models or tuple(trained or models)):
            raise InputError(
                f"{self.name_in_messages} has no model to compare. Put a `train` step before "
                "it, or add `models: {NAME: PATH}`."
            )
        return self.model_copy(update={"models": names})

    def check(self, workspace: "Workspace") -> None:
        workspace.task.require_answers("Comparing models")
        for name, member in workspace.pair.members.items():
            if name in ("rl", *self.further_models) and (
                provenance := Provenance.of(member.folder)
            ):
                _require_unseen(workspace.task, name, provenance, member.folder)

    def run(self, workspace: "Workspace") -> CompareResult | PooledResult:
        from .agreement import agreement, top_tokens

        pair, sampler = workspace.pair, workspace.sampler()
        base = sampler[pair.alone("base")]
        rows = {"base": _scores(base)}
        has_rl = "rl" in pair.members
        if has_rl:
            rl = sampler[pair.alone("rl")]
            rows["rl"] = _scores(rl, base) | {name: getattr(self, f"rl_{name}") for name in COSTS}
            base_tops, rl_tops = top_tokens(workspace, "base", rl), top_tokens(workspace, "rl", rl)
        for name in self.further_models:
            rollouts = sampler[pair.alone(name)]
            row = rows[name] = _scores(rollouts, base)
            if provenance := Provenance.of(pair.members[name].folder):
                row |= {cost: getattr(provenance, cost) for cost in COSTS}
            if has_rl:
                row |= scores.gain(rl, rollouts).columns("over_rl")
                row |= scores.recovery(rollouts, base, rl).columns("recovery")
                row |= agreement(base_tops, rl_tops, top_tokens(workspace, name, rl))
            pair.unload(name)  # So that any number of them fit.

        repeats = repeats_in(workspace, self.trained_on)
        by_model = {name: sampler[pair.alone(name)] for name in rows}
        add_clean_scores(rows, by_model, repeats)
        if repeats:
            workspace.save(clean_split.NEAR_REPEATS, clean_split.repeats_table(repeats))
        samples = workspace.task.sampling.samples
        curves = [
            row for name in rows for row in _pass_at_k(name, sampler[pair.alone(name)], samples)
        ]
        comparison = make_table(COMPARISON, [row | {"model": name} for name, row in rows.items()])
        workspace.save(COMPARISON, comparison)
        workspace.save(COMPARISON_AT_K, at_k := make_table(COMPARISON_AT_K, curves))
        if not self.seeds:
            return CompareResult(comparison, at_k, sampler.all_rollouts())
        pool = partial(seeds_table, self.seeds, comparison=comparison, samples=samples)
        by_method = with_clean_seeds(pool, by_model, repeats)
        workspace.save(COMPARISON_SEEDS, by_method)
        return PooledResult(comparison, at_k, sampler.all_rollouts(), by_method)

    def _warnings(self, workspace: "Workspace") -> list[str]:
        repeats = repeats_in(workspace, self.trained_on)
        return clean_split.repeats_warning(repeats, len(workspace.task.problems), "evaluation")

    def _repeats_for(self) -> set[str]:
        return {"problems"}

    def _unloads_further_models(self) -> bool:
        return True

    def _writers(self, roles: Sequence[str]) -> Sequence[str]:
        return roles

    def _to_slice(self, result: CompareResult | PooledResult) -> pd.DataFrame:
        return result.rollouts

    def report(self, result: CompareResult | PooledResult, workspace: "Workspace") -> Outcome:
        if isinstance(result, PooledResult):
            return findings.with_seeds(self.report(result.by_model, workspace), result)
        rows = result.comparison.to_dict("records")
        first_trained = next(row for row in rows if row["model"] in self.models)
        setting = findings.setting(result)
        made = {
            name: Provenance.of(workspace.pair.members[name].folder) for name in self.further_models
        }
        on_files = [name for name, how in made.items() if how and how.from_file]
        return Outcome(
            findings=[
                setting,
                *(findings.performance(row, result.rollouts) for row in rows),
                *findings.file_costs(on_files),
                *clean_findings(result.comparison),
                *findings.pass_at_k(result, workspace.task.grading),
                *(findings.likeness(row) for row in rows if row["decisions"]),
            ],
            key_finding=setting,
            summary={"models": rows},
            headline=findings.headline(first_trained, result.rollouts),
            charts=result.charts(),
            highlights=[findings.highlight(first_trained, result.rollouts)],
        )


def compare(
    pair: "ModelPair",
    task: Task,
    models: Mapping[str, "ModelSource"],
    *,
    seeds: Mapping[str, Sequence[str]] | None = None,
) -> Any:
    """Sample the pair and further models, such as `{"fixed": "runs/adapter"}`, on shared draws.

    `seeds`, such as `{"fixed": ["fixed_0", "fixed_1"]}`, adds the table `comparison_seeds`.
    """
    if not isinstance(models, Mapping) or not models:
        raise InputError("Give the models by name, as in {'corrected': 'runs/adapter'}.")
    for name, source in models.items():
        pair = pair.with_model(require_model_name(name), ModelSpec.model_validate(source))
    step = Compare.of(models=list(models), seeds=seeds or {})
    if unknown := [name for name in step.further_models if name not in models]:
        raise InputError(
            f"`seeds` lists '{unknown[0]}', which `models` does not name. "
            + suggest(unknown[0], models)
        )
    result = step.apply(pair, task)
    for pooled in step.seeds.values():
        if note := copies_note(pooled, result.rollouts):
            warnings.warn(note, stacklevel=2)
    return result


def _require_unseen(task: Task, model: str, provenance: Provenance, folder: Path) -> None:
    seen = set(provenance.questions)
    if provenance.from_file:  # Of a question that it could not make out, it kept the whole prompt.
        prompts = [problem.question for problem in seen_by(folder) if problem.answer is None]
        asked = filter(None, map(QuestionIndex(task.problems).within, prompts))
        seen |= {question_key(matches[-1].problem.question) for matches in asked}
    if overlap := [problem for problem in task.problems if question_key(problem.question) in seen]:
        raise InputError(
            f"The model '{model}' was trained or validated on {len(overlap):,} of these "
            f"problems, such as problem {overlap[0].id}. Compare on others."
        )


def _scores(rollouts: pd.DataFrame, base: pd.DataFrame | None = None) -> dict[str, Any]:
    """The columns that every model has, and its gain over the `base`."""
    row = {
        **scores.accuracy(rollouts).columns("accuracy", ""),
        "outcome": Measure.of(rollouts).outcome,
        "n": scores.graded_count(rollouts),
        "unreadable": unreadable_count(rollouts),
        "problems": scores.graded_problems(rollouts),
        "response_tokens": written_counts(rollouts).mean(),
    }
    return row if base is None else row | scores.gain(base, rollouts).columns("gain")


def _pass_at_k(model: str, rollouts: pd.DataFrame, samples: int) -> list[dict[str, Any]]:
    counts, rows = rollouts.groupby("problem_id").correct.agg(["sum", "count"]), []
    for k in default_ks(samples):
        chances = [chance_of_passing(right, graded, k) for right, graded in counts.values]
        passed = scores.share_estimator(rollouts)(chances, counts.index)
        rows.append({"model": model, "k": k} | passed.columns("passed", ""))
    return rows
