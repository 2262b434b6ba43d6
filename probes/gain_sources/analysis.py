"""`gain_sources`: whether RL's gain is new ability, better sampling, or only format.

Everything is read off the two models' graded responses to the same problems.

1. pass@k shows whether the base catches up when it gets more tries, as in Limit of RLVR
   (arXiv:2504.13837).
2. The gain is split by whether the base ever solved the problem, by how often it did, and by the
   kind of failure that RL removed.
"""

from collections.abc import Sequence, Set
from statistics import median_low
from typing import TYPE_CHECKING, Annotated, ClassVar

import pandas as pd
from pydantic import BeforeValidator, Field, PositiveInt

from ...workbench.analysis import GradedAnalysis
from ...workbench.core.errors import InputError, require_columns
from ...workbench.core.values import listed
from ...workbench.data.readers.rollout_reader import MARK
from ...workbench.data.task import Task
from ...workbench.findings.measure import Measure
from ...workbench.findings.outcome import Outcome
from ...workbench.findings.pass_mark import pass_mark_sentences, tells_apart
from ...workbench.findings.sentences import (
    accuracy_highlight,
    failure_note,
    gain_highlight,
    gain_sentence,
)
from ...workbench.findings.unreadable import FormatEffect, unreadable_counts
from ...workbench.stats import scores
from ...workbench.stats.intervals import Estimate, mean
from . import findings
from .pass_at_k import common_sizes, default_ks, pass_at_k, right_counts
from .result import GainSourcesResult
from .splits import gain_by_difficulty, gain_parts, gains_by_problem, who_solved

if TYPE_CHECKING:
    from ...workbench.workspace import Workspace


class GainSources(GradedAnalysis):
    topic: ClassVar[str] = "Findings"
    takes_turns: ClassVar[bool] = True
    _reads_both_files: ClassVar[bool] = True

    ks: Annotated[tuple[PositiveInt, ...], BeforeValidator(listed), Field(min_length=1)] | None = (
        None
    )
    """For pass@k. By default the powers of two up to the number of samples."""

    def check(self, workspace: "Workspace") -> None:
        files, task = [file.imported for file in workspace.setting.files.values()], workspace.task
        if not files or not all(file.has_verdicts for file in files):
            super().check(workspace)
        sizes = [
            min((len(file.responses[p.id]) for file in files), default=task.sampling.samples)
            for p in task.problems
        ]
        self._checked_ks(median_low(sizes), bool(files))

    def run(self, workspace: "Workspace") -> tuple[GainSourcesResult, pd.DataFrame]:
        rollouts = workspace._rollouts_of("base", "rl")
        result = self.explain(workspace.task, *_by_model(rollouts))
        workspace.save_all(result)
        return result, rollouts

    def _writers(self, roles: Sequence[str]) -> Sequence[str]:
        return self.roles

    def _needs_weights(self, roles: Sequence[str], served: Set[str], in_files: Set[str]) -> bool:
        return not set(self.roles) <= served | in_files

    def _to_slice(self, result: tuple[GainSourcesResult, pd.DataFrame]) -> pd.DataFrame:
        return result[1]

    def explain(self, task: Task, base: pd.DataFrame, rl: pd.DataFrame) -> GainSourcesResult:
        """The tables for the two models' rollouts. This needs no pair."""
        sizes = common_sizes(base, rl)
        ks = self._checked_ks(median_low(sizes.tolist()))
        counts = right_counts(base, rl)
        if counts.empty:
            raise InputError(
                "No problem has a graded response from both models. "
                "Add answers or `grading.reward`."
            )
        # More tries solve more, so who solves a problem is judged on equally many.
        even = [r[r.groupby("problem_id").cumcount() < r.problem_id.map(sizes)] for r in (base, rl)]
        base, rl = _graded(base, counts.index), _graded(rl, counts.index)
        knows_lengths = not any(map(_may_hide_truncation, (base, rl)))
        return GainSourcesResult(
            pass_at_k=pass_at_k(counts, ks),
            solved=who_solved(right_counts(*even)),
            gain_by_difficulty=gain_by_difficulty(base, rl),
            gain_parts=gain_parts(task, counts, base, rl, knows_lengths),
        )

    def report(
        self, result: tuple[GainSourcesResult, pd.DataFrame], workspace: "Workspace"
    ) -> Outcome:
        sources, rollouts = result
        base, rl = _by_model(rollouts)
        samples, problems = median_low(common_sizes(base, rl).tolist()), len(sources.solved)
        curve = sources.pass_at_k[sources.pass_at_k.problems > 0].to_dict("records")
        gains, parts, solvers = gains_by_problem(base, rl), sources.parts(), sources.solvers()
        gain, measure = mean(gains, gains.index), Measure.of(rollouts)
        if measure.is_reward:
            # The error of a subtraction must not lift a bound above 0.
            gain = Estimate(*(round(number, 12) for number in gain))
        elif scores.is_constant(base) and scores.is_constant(rl):
            gain = scores.gain(base, rl)
        format_effect = FormatEffect.of(base, rl)
        overall = gain_sentence(gain, problems, measure) + unreadable_counts(base, rl)
        overall += format_effect.note() + failure_note(rollouts)
        pass_mark = pass_mark_sentences(
            "Sorting problems into solved and unsolved", workspace.task.grading, rollouts
        )
        splits = [
            findings.passes(curve),
            findings.who_solves(solvers, samples),
            findings.reach(parts, int(base.groupby("problem_id").size().median()), measure),
            findings.difficulty(sources.gain_by_difficulty, _is_from_a_file(base)),
            findings.bounds(parts, measure),
            findings.failures(parts, measure),
        ]
        if pass_mark and not tells_apart(rollouts):
            splits = []
        return Outcome(
            findings=[overall, *findings.uneven_samples(base, rl, curve), *pass_mark, *splits],
            key_finding=overall,
            summary={
                "gain": gain,
                "pass_at_k": curve,
                "solved_by": solvers,
                "parts": parts,
                **format_effect.summary,
            },
            charts=sources.charts(),
            highlights=[
                accuracy_highlight("base", base),
                accuracy_highlight("rl", rl),
                gain_highlight(gain, problems, measure, format_effect),
            ],
        )

    def _checked_ks(self, samples: int, from_files: bool = False) -> list[int]:
        if self.ks is None:
            return default_ks(samples)
        if (most := max(self.ks)) > samples:
            fix = "Lower `ks`" if from_files else "Raise `sampling.samples`, or lower `ks`"
            raise InputError(
                f"pass@{most} needs at least {most} samples of each problem, and there are "
                f"{samples}. {fix}."
            )
        return sorted({1, *self.ks})


def gain_sources(
    task: Task, base: pd.DataFrame, rl: pd.DataFrame, *, ks: Sequence[int] | None = None
) -> GainSourcesResult:
    """Compare two models' graded rollouts. `ks` defaults to powers of two. Runs no model."""
    analysis = GainSources.of(ks=ks)
    for rollouts in (base, rl):
        require_columns(
            rollouts, "sample", "problem_id", "sample_index", "text", "finish", "correct"
        )
    sizes = [rollouts.groupby("problem_id").size() for rollouts in (base, rl)]
    if is_read := _is_from_a_file(base) and _is_from_a_file(rl):
        _require_paired(base, rl)
    if base.empty or not (
        sizes[0].index.equals(sizes[1].index) if is_read else sizes[0].equals(sizes[1])
    ):
        raise InputError(
            "The two models' rollouts differ in their problems or in how many samples each has. "
            "Sample both on the same task, or read two files with `read_evaluations`."
        )
    if unknown := set(base.problem_id) - {problem.id for problem in task.problems}:
        raise InputError(f"The task has no problem {min(unknown)}. Pass the one that was sampled.")
    if task.grading.outcome == "reward":
        for rollouts in (base, rl):
            require_columns(rollouts, "sample", "reward")
    # The task decides what is measured, since a user's frames need not say.
    base, rl = (rollouts.assign(outcome=task.grading.outcome) for rollouts in (base, rl))
    return analysis.explain(task, base, rl)


def _is_from_a_file(rollouts: pd.DataFrame) -> bool:
    return "rollout_id" in rollouts and bool(rollouts.rollout_id.str.startswith(MARK).any())


def _may_hide_truncation(rollouts: pd.DataFrame) -> bool:
    """Many tools do not record why a response ended."""
    return _is_from_a_file(rollouts) and not (rollouts.finish == "length").any()


def _require_paired(base: pd.DataFrame, rl: pd.DataFrame) -> None:
    """Files that were read one by one number their problems in their own orders."""
    first, second = (
        dict(zip(map(tuple, rollouts.prompt_ids), rollouts.problem_id, strict=True))
        for rollouts in (base, rl)
    )
    if any(second.get(prompt, name) != name for prompt, name in first.items()):
        raise InputError(
            "The two files give one prompt different ids. Read them together, with "
            "`read_evaluations`."
        )


def _by_model(rollouts: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    return rollouts[rollouts.policy == "base"], rollouts[rollouts.policy == "rl"]


def _graded(rollouts: pd.DataFrame, problem_ids: pd.Index) -> pd.DataFrame:
    return rollouts[rollouts.correct.notna() & rollouts.problem_id.isin(problem_ids)]
