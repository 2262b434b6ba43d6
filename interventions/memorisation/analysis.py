"""`memorisation`: whether RL's gain is recall, and which layers hold it.

The method is the Anchor-Adapter analysis (arXiv:2601.11061), with number variants
(arXiv:2507.12885) and Min-kNN distance (arXiv:2602.11792).

1. A problem is *gained* if RL solves it greedily and the base does not. The paper calls these
   problems leaked, which is a label and no proof.
2. Four analyses ask whether RL recalls the answers: `perplexity`, `partial_prompt`, `variants`
   and `min_knn`.
3. Four ask in which layers a memory lies: `lens`, `counterfactual`, `probes` and `ode`.
4. Three try to move or remove it, on the gained problems: `patching`, `reset` and `steering`.
5. Eight signs are read off the tables, and weighed into a verdict.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, get_args

import pandas as pd
from pydantic import BeforeValidator, Field

from ...workbench.analysis import Analysis
from ...workbench.core import limits
from ...workbench.core.errors import InputError
from ...workbench.core.values import listed
from ...workbench.data.formulas import variants_of
from ...workbench.data.problem import Problem
from ...workbench.data.task import Task
from ...workbench.engine.policy import Policy
from ...workbench.findings.measure import Measure
from ...workbench.findings.outcome import Outcome
from ...workbench.findings.pass_mark import chart_in_pass_terms, in_pass_terms, pass_mark_sentences
from . import findings
from .evidence import weigh
from .result import MemorisationResult

if TYPE_CHECKING:
    from ...workbench.pair.model_pair import ModelPair
    from ...workbench.workspace import Workspace

AnalysisName = Literal[
    "perplexity",
    "partial_prompt",
    "variants",
    "min_knn",
    "lens",
    "counterfactual",
    "probes",
    "ode",
    "patching",
    "reset",
    "steering",
]
_BLACK_BOX = {"perplexity", "partial_prompt", "variants", "min_knn"}


class Memorisation(Analysis):
    topic: ClassVar[str] = "Circuits"
    samples_itself: ClassVar[bool] = True

    analyses: Annotated[tuple[AnalysisName, ...], BeforeValidator(listed)] = Field(
        get_args(AnalysisName), min_length=1
    )
    """By default all."""
    lead: str | None = None
    """What stands between a prompt and an answer given outright. By default a space."""
    layers: Annotated[tuple[int, ...], BeforeValidator(listed)] = ()
    """The MLPs to reset, keep and steer. By default they are searched for."""
    neurons: int = Field(50, ge=1)
    """How many to steer."""
    factors: Annotated[tuple[float, ...], BeforeValidator(listed)] = Field(
        (0, 0.2, 0.5, 1.5, 2, 3), min_length=1
    )
    """What steering multiplies the neurons by."""
    variants: int = Field(4, ge=1, le=limits.SAMPLES)
    """How many times each problem's numbers are redrawn."""
    completions: int = Field(32, ge=2, le=limits.SAMPLES)
    """For Min-kNN distance."""

    def check(self, workspace: "Workspace") -> None:
        pair = workspace.pair
        pair.require("rl")
        workspace.task.require_answers("Testing for memorisation")
        self._redrawn(workspace.task)  # This refuses a formula that does not give its answer.
        if set(self.analyses) - _BLACK_BOX:
            pair.require_same_shape()
            pair.layout.require_layers(self.layers)
            if absent := set(self.layers) - set(pair.layout.mlps):
                raise InputError(f"Layer {min(absent)} has no MLP. Take it out of `layers`.")

    def run(self, workspace: "Workspace") -> MemorisationResult:
        from .study import Study, Tables

        study, variants = Study(workspace, self.lead, self.layers), self._redrawn(workspace.task)
        analyses: dict[str, Callable[[], Tables]] = {
            "perplexity": study.perplexity,
            "partial_prompt": study.partial_prompt,
            "variants": partial(study.variants, variants),
            "min_knn": partial(study.min_knn, variants, self.completions),
            "lens": study.lens,
            "counterfactual": study.counterfactual,
            "probes": study.probes,
            "ode": study.ode,
            "patching": study.patching,
            "reset": study.reset,
            "steering": partial(study.steering, self.neurons, self.factors),
        }
        measured = study.run({name: analyses[name] for name in self.analyses})
        result = measured._replace(memory_evidence=weigh(measured))
        for name, table in result._asdict().items():
            # The costly tables were stored when they were computed.
            if name not in workspace.store.tables:
                workspace.save(name, table)
        return result

    def report(self, result: MemorisationResult, workspace: "Workspace") -> Outcome:
        greedy = workspace.sampler().on(workspace.task.greedy(), "greedy")
        labelled = pd.concat([greedy[Policy("base")], greedy[Policy("rl")]])
        pass_mark = pass_mark_sentences("This test", workspace.task.grading, labelled)
        verdict = " ".join([findings.verdict(result), *pass_mark])
        measure = Measure.of(labelled)
        details = [in_pass_terms(text, measure) for text in findings.details(result)]
        return Outcome(
            findings=[verdict, *details],
            key_finding=verdict,
            headline=findings.VERDICT_CLAUSES[result.verdict],
            summary={
                "verdict": result.verdict,
                "problems": len(result.memory_labels),
                "gained": result.memory_labels.gained.sum(),
                "layers": result.layers,
                "signs": result.memory_evidence.drop(columns="meaning").to_dict("records"),
                "skipped": result.memory_skipped.analysis.tolist(),
            },
            charts=[chart_in_pass_terms(chart, measure) for chart in result.charts()],
        )

    def _redrawn(self, task: Task) -> dict[Problem, list[Problem]]:
        """The variants of each problem that has any."""
        by_problem = {}
        for problem in task.problems:
            if variants := variants_of(problem, self.variants, task.sampling.seed):
                by_problem[problem] = variants
        return by_problem


def memorisation(pair: "ModelPair", task: Task, **options: Any) -> MemorisationResult:
    """Test whether RL's gain is recall. The options are those of the `memorisation` step."""
    if not isinstance(task, Task):
        raise InputError("Memorisation is tested on problems. Pass a `Task`.")
    return Memorisation.of(**options).apply(pair, task)
