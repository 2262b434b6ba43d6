"""What RL taught, in words. The method is forkpoint's own.

1. A gate says which positions are changed. Further gates sort those into groups: built-in ones,
   the user's, and clusters of the change in the final state (`groups.py`, `clusters.py`).
2. RL's responses show each group's share of the changes, and both models' responses show how often
   each model does it (`changes.py`).
3. For each group, the base is cross-sampled twice on shared draws: with RL's token at the group's
   changes alone, and at all changes but the group's (`study.py`).
4. The leading group is held against as many replacements at changed positions chosen at random.
"""

import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, model_validator

from ...workbench.analysis import GradedAnalysis, NothingToAnalyse
from ...workbench.core.values import listed
from ...workbench.data.task import Task
from ...workbench.engine.gate import Gate
from ...workbench.engine.token_groups import GROUPS, Group
from ...workbench.findings.charts import Highlight
from ...workbench.findings.example import worked_example
from ...workbench.findings.measure import Measure
from ...workbench.findings.outcome import Outcome
from ...workbench.findings.sentences import failure_note, gain_sentence
from ...workbench.stats import scores
from ...workbench.stats.intervals import Estimate
from . import findings
from .groups import named_groups
from .result import BehavioursResult
from .tables import BEHAVIOURS, CONTROLS, POSITIONS

if TYPE_CHECKING:
    from ...workbench.pair.model_pair import ModelPair
    from ...workbench.workspace import Workspace

_CHANGED = Gate(js=0.01)
_CLUSTERS = 4
_MOST_TO_DISCOVER_ON = 64


def _built_in(given: Any) -> Any:
    return {True: GROUPS, False: ()}[given] if isinstance(given, bool) else listed(given)


class Behaviours(GradedAnalysis):
    topic: ClassVar[str] = "Behaviours"
    offer: ClassVar[str] = "groups of changes, with the share of the gain that each carries"

    gate: Gate = _CHANGED
    """Which positions count as changed."""
    groups: dict[str, Gate] = Field(default_factory=dict)
    """Your own groups, as gates by name, such as `{hedging: {tokens: [maybe, perhaps]}}`."""
    built_in: Annotated[tuple[Group, ...], BeforeValidator(_built_in)] = GROUPS
    """Which [built-in groups](behaviours.md#the-groups) to measure, or false for none."""
    clusters: int = Field(_CLUSTERS, ge=0, le=32)
    """How many to discover: 2 or more, or 0 for none."""
    discover_on: int | None = Field(None, ge=1)
    """How many of the problems they are found on. By default a quarter, up to 64."""
    control: bool = True
    """Hold the leading group against as many replacements at random changed positions."""

    @model_validator(mode="after")
    def _has_groups(self) -> Self:
        if self.clusters == 1:
            raise ValueError("one cluster would hold every change. Ask for 2 or more, or 0")
        if not (self.groups or self.built_in or self.clusters):
            raise ValueError("there is no group to measure. Give `groups`, or keep `built_in`")
        if any(gate.judges_the_token for gate in (self.gate, *self.groups.values())):
            raise ValueError(
                "`log_ratio` and `surprisal` make RL draw afresh, so the groups would not divide "
                "the same changes. Use `js`, `kl` or `entropy` here, or those in `cross_sample`"
            )
        for name in self.groups:
            if name in self.built_in or name.startswith("cluster ") or not name.strip():
                raise ValueError(f"'{name}' cannot name a group of yours. Give it another name")
        return self

    def check(self, workspace: "Workspace") -> None:
        super().check(workspace)
        workspace._rules.check(self.gate, *self.groups.values())

    def run(self, workspace: "Workspace") -> tuple[BehavioursResult, Gate, str]:
        """Also returns the gate with its threshold, and why there are no clusters."""
        from .study import Study

        study = Study(workspace, self.gate, named_groups(self.built_in, self.groups))
        usual = min(len(workspace.task.problems) // 4, _MOST_TO_DISCOVER_ON)
        why_none = self.clusters and study.add_clusters(self.clusters, self.discover_on or usual)
        if why_none and not (self.groups or self.built_in):
            raise NothingToAnalyse(f"There are no clusters, because {why_none}.")
        result = study.measure(self.control)
        for table, frame in zip((BEHAVIOURS, CONTROLS, POSITIONS), result, strict=False):
            workspace.save(table, frame)
        return result, study.changed, why_none or ""

    def report(self, result: tuple[BehavioursResult, Gate, str], workspace: "Workspace") -> Outcome:
        measured, changed, why_none = result
        rollouts, leader = measured.rollouts, measured.leader
        base, rl = (rollouts[rollouts.policy == role] for role in ("base", "rl"))
        gain, measure = scores.gain(base, rl), Measure.of(rollouts)
        answer = findings.answer(measured, gain, changed.describe())
        questions = {problem.id: problem.question for problem in workspace.task.problems}
        alone = rollouts[rollouts.policy == (leader and leader["policy"])]
        return Outcome(
            findings=[
                answer,
                *findings.necessity(measured),
                *findings.controls(measured, changed.describe()),
                gain_sentence(gain, scores.graded_problems(base), measure) + failure_note(rollouts),
                *[f"There are no clusters, because {why_none}."] * bool(why_none),
            ],
            takeaway=answer,
            headline=findings.clause(leader) if leader else "",
            example=worked_example(base, alone, questions, workspace.pair.tokenizer),
            details=findings.tables(measured, measure),
            summary={
                "gain": gain,
                "leader": leader and leader["name"],
                "groups": measured.behaviours.to_dict("records"),
                "controls": measured.behaviour_controls.to_dict("records"),
            },
            charts=measured.charts(),
            highlights=[
                Highlight(
                    f"Carried by {row['name']}",
                    Estimate.of(row, "recovery"),
                    note="of the gain, alone",
                )
                for row in filter(None, [leader])
            ],
        )


def behaviours(
    pair: "ModelPair",
    task: Task,
    groups: Mapping[str, Gate] | None = None,
    *,
    gate: Gate = _CHANGED,
    built_in: bool | Sequence[Group] = True,
    clusters: int = _CLUSTERS,
    discover_on: int | None = None,
    control: bool = True,
) -> BehavioursResult:
    """Sort the positions where `gate` fires into groups, and measure what each carries of the gain.

    `groups` are your own, as gates by name. They are measured beside the built-in ones.
    """
    options = {"built_in": built_in, "clusters": clusters, "discover_on": discover_on}
    analysis = Behaviours.of(gate=gate, groups=groups or {}, control=control, **options)
    result, _, why_none = analysis.apply(pair, task)
    if why_none:
        warnings.warn(f"There are no clusters, because {why_none}.", stacklevel=2)
    return result
