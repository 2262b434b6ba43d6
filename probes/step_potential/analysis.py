"""Step potential: when in a response the answer is known.

The method is from "Step Potential Advantage Estimation" (SPAE, arXiv:2601.03823).

1. At the start of a response and after each reasoning step, append a probe that asks for the
   answer at once, and sample a few guesses.
2. Along each guess, score the true answer's tokens. `accuracy` is their geometric mean
   probability, and `confidence` is exp(-mean entropy).
3. Combine the two into a potential, from -1 (sure and wrong) to 1 (sure and right).
"""

from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd
from pydantic import Field

from ...workbench.analysis import Analysis, policy_option
from ...workbench.core import limits
from ...workbench.core.errors import InputError, counted, require_columns
from ...workbench.data.task import Task
from ...workbench.findings.measure import Measure
from ...workbench.findings.outcome import Outcome
from ...workbench.findings.pass_mark import chart_in_pass_terms, in_pass_terms, pass_mark_sentences
from ...workbench.models.spec import Role
from ...workbench.stats.authorship import require_no_tools
from ...workbench.stats.intervals import mean
from ...workbench.stats.scores import share_estimator
from ...workbench.storage.tables import make_table
from .result import SOLVED, STEP_POTENTIAL, StepPotentialResult

if TYPE_CHECKING:
    from ...workbench.pair.model_pair import ModelPair
    from ...workbench.workspace import Workspace

_SEPARATOR = ".\n\n"
_PROBE = "**Final Answer**\n\\boxed{"
_SAMPLES = 5
_MAX_STEPS = 32
_ROLLOUT_COLUMNS = ["rollout_id", "problem_id", "prompt_ids", "token_ids"]


class StepPotential(Analysis):
    topic: ClassVar[str] = "Decisions"
    config_only: ClassVar[frozenset[str]] = Analysis.config_only | {"rollouts"}

    policy: Role = "rl"
    """The model that writes the responses, and is asked for its answer."""
    rollouts: int = Field(64, ge=1)
    """How many responses to follow: one to each problem before a second to any."""
    separator: str = Field(_SEPARATOR, min_length=1)
    """The text that ends a step."""
    probe: str = _PROBE
    """The text that asks for the answer."""
    samples: int = Field(_SAMPLES, ge=1, le=limits.SAMPLES)
    """Guesses after each step."""
    max_steps: int = Field(_MAX_STEPS, ge=1, le=limits.SAMPLES)
    """Of a response with more steps, take this many, evenly spaced."""

    @property
    def generating_policy(self) -> Role:
        return self.policy

    def check(self, workspace: "Workspace") -> None:
        workspace.pair.require(self.policy)
        # A Python call has no id. Without answers, it returns an empty table.
        if self.id and not any(problem.answer for problem in workspace.task.problems):
            raise InputError(
                f"{self.name_in_messages} scores the true answer's tokens, and no problem has an "
                "answer. Add answers, or leave the step out."
            )

    def run(
        self, workspace: "Workspace", rollouts: pd.DataFrame | None = None
    ) -> StepPotentialResult:
        from .potential import ProbeSettings, probe_rollouts

        if rollouts is None:
            rollouts = self._choose_rollouts(workspace)
        if rollouts.empty:
            return StepPotentialResult(make_table(STEP_POTENTIAL, []))
        settings = ProbeSettings(
            model=self.policy,
            separator=self.separator,
            probe=self.probe,
            samples=self.samples,
            max_steps=self.max_steps,
        )
        table = workspace.rollout_cache.map_shards(
            STEP_POTENTIAL,
            "Asking after each step",
            probe_rollouts,
            rollouts,
            2 * self.samples,
            settings,
        )
        return StepPotentialResult(table)

    def _choose_rollouts(self, workspace: "Workspace") -> pd.DataFrame:
        answered = [problem.id for problem in workspace.task.problems if problem.answer]
        rollouts = workspace.rollouts(self.policy).sort_values("sample_index", kind="stable")
        require_no_tools(rollouts, self.name_in_messages)
        return rollouts[rollouts.problem_id.isin(answered)].head(self.rollouts)

    def report(self, result: StepPotentialResult, workspace: "Workspace") -> Outcome:
        table = result.step_potential
        if table.empty:
            no_room = "No prompt leaves room for the probe and the answer."
            return Outcome(findings=[no_room], summary={"rollouts": 0})
        followed = table.groupby("rollout_id").first()
        solved = table[table.potential > SOLVED].groupby("rollout_id").first()
        rollouts = workspace.rollouts(self.policy)
        summary = {
            "rollouts": len(followed),
            "steps": len(table) - len(followed),
            "solved_share": share_estimator(rollouts)(
                followed.index.isin(solved.index), followed.problem_id
            ),
            "checking_share": mean(1 - solved.position / solved.length, solved.problem_id),
            "solved_then_wrong": int((~solved.correct.fillna(True)).sum()),
        }
        findings, measure = [_solved_sentence(summary)], Measure.of(rollouts)
        if len(solved):
            findings.append(in_pass_terms(_checking_sentence(summary), measure))
        if not summary["steps"]:
            findings.append(
                f"No response holds {self.separator!r}. Set `separator` to what ends a step."
            )
        grading = workspace.task.grading
        findings += pass_mark_sentences("The split by how a response ends", grading, rollouts)
        charts = [chart_in_pass_terms(chart, measure) for chart in result.charts()]
        return Outcome(findings=findings, summary=summary, charts=charts)


def step_potential(
    pair: "ModelPair",
    task: Task,
    rollouts: pd.DataFrame,
    *,
    model: Role | None = None,
    separator: str = _SEPARATOR,
    probe: str = _PROBE,
    samples: int = _SAMPLES,
    max_steps: int = _MAX_STEPS,
    policy: Role | None = None,
) -> StepPotentialResult:
    """One model's potential at the start of each rollout, and after each `separator` in it.

    `policy` is the model that is asked, by default RL. `model` is another name for it. Of more
    than `max_steps` steps, that many are taken, evenly spaced.
    """
    analysis = StepPotential.of(
        **policy_option(policy, model),
        separator=separator,
        probe=probe,
        samples=samples,
        max_steps=max_steps,
    )
    require_columns(rollouts, "sample", *_ROLLOUT_COLUMNS)
    require_no_tools(rollouts, analysis.name_in_messages)
    return analysis.apply(pair, task, rollouts=rollouts.filter([*_ROLLOUT_COLUMNS, "correct"]))


def _solved_sentence(summary: dict[str, Any]) -> str:
    return (
        f"In {counted(summary['rollouts'], 'response')} with {counted(summary['steps'], 'step')}, "
        f"the answer is known (potential above {SOLVED}) at some point in "
        f"{summary['solved_share'].percent()}."
    )


def _checking_sentence(summary: dict[str, Any]) -> str:
    return (
        f"In those, {summary['checking_share'].percent()} of the tokens come after that "
        f"point, and {summary['solved_then_wrong']:,} still end wrong."
    )
