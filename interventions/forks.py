"""`forks`: whether RL's gain at a decision is a better choice or better follow-through.

At a decision, each model's token is forced and each model continues, which gives four cells.
Changing the token, with the continuing model held, measures the choice. Changing the continuing
model, with the token held, measures the follow-through. All four cells share their draws,
unless a server continues some.
"""

from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import pandas as pd
from pydantic import Field

from ..workbench.analysis import GradedAnalysis, NothingToAnalyse
from ..workbench.core import limits
from ..workbench.core.errors import InputError, counted
from ..workbench.data.task import Task
from ..workbench.findings.charts import Chart, Series
from ..workbench.findings.measure import Measure
from ..workbench.findings.outcome import Outcome
from ..workbench.findings.sentences import NO_DECISION, failure_note, few_problems
from ..workbench.findings.unreadable import unreadable_note
from ..workbench.rollouts.searches import Round, Search
from ..workbench.rollouts.starts import Start, problems_of
from ..workbench.selection.decisions import DecisionAnalysis
from ..workbench.stats import scores
from ..workbench.stats.authorship import cannot_call_tools
from ..workbench.stats.intervals import Estimate, mean, share, student, wilson
from ..workbench.storage import columns
from ..workbench.storage.tables import as_table, declare, make_table

if TYPE_CHECKING:
    from ..workbench.pair.model_pair import ModelPair
    from ..workbench.workspace import Workspace

_CELLS = list(product(("base", "rl"), repeat=2))
_SAMPLES = 16
_EXAMPLES = 3

_CELL = [*columns.count("case"), *columns.text("token_of continued_by")]
FORK_CONTINUATIONS = declare("fork_continuations", _CELL, columns.CONTINUATION)
FORKS = declare(
    "forks",
    _CELL,
    columns.text("problem_id"),
    columns.count("token_id"),
    columns.number("accuracy low high"),
    columns.count("n"),
    columns.OUTCOME,
)


class ForksResult(NamedTuple):
    forks: pd.DataFrame
    """Four rows for each decision."""
    fork_continuations: pd.DataFrame

    def by_decision(self) -> pd.DataFrame:
        """Each decision's four accuracies as TOKEN_CONTINUER, `choice` and `follow_through`.

        The last two add up to `rl_rl - base_base`.
        """
        cells = self.forks.assign(cell=self.forks.token_of + "_" + self.forks.continued_by)
        table = cells.pivot(index=["case", "problem_id"], columns="cell", values="accuracy")
        return table.assign(
            choice=(table.rl_base + table.rl_rl - table.base_base - table.base_rl) / 2,
            follow_through=(table.base_rl + table.rl_rl - table.base_base - table.rl_base) / 2,
        ).reset_index()

    def means(self) -> dict[str, Estimate]:
        """Those six over all decisions, with intervals over problems."""
        table = self.by_decision()
        level = mean if Measure.of(self.forks).is_reward else share
        cells = {name: level(table[name], table.problem_id) for name in table.columns[2:-2]}
        return cells | {name: mean(table[name], table.problem_id) for name in table.columns[-2:]}

    def charts(self) -> list[Chart]:
        means, series = self.means(), []
        for role, name in (("base", "the base"), ("rl", "RL")):
            cells = zip(*(means[f"{token}_{role}"] for token in ("base", "rl")), strict=True)
            tokens = ["the base's token", "RL's token"]
            values, low, high = map(list, cells)
            series.append(Series(f"{name} continues", tokens, values, low, high, colour=role))
        title, measure = "Choice and follow-through", Measure.of(self.forks)
        return [Chart(title, "bar", "forced", measure.name, series, measure.percent())]


class Forks(DecisionAnalysis, GradedAnalysis):
    topic: ClassVar[str] = "Decisions"
    _continues: ClassVar[bool] = True

    samples: int = Field(_SAMPLES, ge=1, le=limits.SAMPLES)
    """Continuations in each of the four cells."""

    def check(self, workspace: "Workspace") -> None:
        super().check(workspace)
        if not self.at:
            workspace.task.require_no_tools(self.name_in_messages)

    def run(
        self, workspace: "Workspace", decisions: pd.DataFrame | None = None
    ) -> tuple[ForksResult, pd.DataFrame]:
        if decisions is None:
            decisions = self.choose_decisions(workspace, graded_only=True)
        if decisions.empty:
            raise NothingToAnalyse(f"{NO_DECISION} to fork.", decisions=0)
        if "in_trajectory" in decisions and (with_tools := decisions.in_trajectory.eq(True)).any():
            trajectories = decisions.rollout_id[with_tools].nunique()
            raise cannot_call_tools(self.name_in_messages, trajectories)
        continuations = workspace.rollout_cache.map_shards(
            FORK_CONTINUATIONS,
            "Forking",
            _continue_forks,
            decisions,
            len(_CELLS) * self.samples,
            self.samples,
            writers=self.roles,
        )
        workspace.save(FORKS, cells := _cell_accuracies(decisions, continuations))
        return ForksResult(cells, continuations), decisions

    def _writers(self, roles: Sequence[str]) -> Sequence[str]:
        return self.roles

    def report(self, result: tuple[ForksResult, pd.DataFrame], workspace: "Workspace") -> Outcome:
        forked, decisions = result
        means, problems = forked.means(), decisions.problem_id.nunique()
        per_cell = len(forked.fork_continuations) // len(forked.forks)
        measure = Measure.of(forked.forks)
        shown = {name: measure.value(estimate.value, 0) for name, estimate in means.items()}
        cells = (
            f"At {counted(len(decisions), 'decision')} in {counted(problems, 'problem')}, with "
            f"{counted(per_cell, 'continuation')} in each cell: after the base's token, the "
            f"base {measure.verb} {shown['base_base']} "
            f"and RL {measure.preposition}{shown['base_rl']}; "
            f"after RL's token, {shown['rl_base']} and {shown['rl_rl']}."
            + unreadable_note(forked.fork_continuations, "continuation")
            + failure_note(forked.fork_continuations)
        )
        if self.between:
            base, rl = (repr(workspace.pair.tokenizer.decode([token])) for token in self.between)
            cells += f" Here {base} stands in for the base's token and {rl} for RL's."
        unit = " in mean reward" if measure.is_reward else ""
        worth = (
            f"RL's choice is worth {measure.difference(means['choice'])}{unit}, and its "
            f"follow-through {measure.difference(means['follow_through'])}.{few_problems(problems)}"
        )
        return Outcome(
            findings=[cells, worth, *_best_choices(forked, decisions, workspace.pair)],
            key_finding=worth,
            summary={"decisions": len(decisions), "problems": problems, **means},
            charts=forked.charts(),
        )


def forks(
    pair: "ModelPair", task: Task, decisions: pd.DataFrame, samples: int = _SAMPLES
) -> ForksResult:
    """Fork at each row of `top_decisions`, with `samples` continuations in each of four cells."""
    analysis = Forks.of(samples=samples)
    if not isinstance(decisions, pd.DataFrame) or "context_ids" not in decisions or decisions.empty:
        raise InputError("There is no decision to fork. Pass what `top_decisions` returned.")
    if not decisions.case.is_unique:
        raise InputError("Some decisions share a `case` number. Give each its own.")
    result, _ = analysis.apply(pair, task, decisions=decisions)
    return result


def _continue_forks(
    pair: "ModelPair", task: Task, decisions: pd.DataFrame, samples: int
) -> Search[pd.DataFrame]:
    starts, labels, samples = [], [], samples if task.sampling.temperature else 1
    for decision, problem in zip(
        decisions.to_dict("records"), problems_of(pair, task, decisions), strict=True
    ):
        written = decision["context_ids"][len(problem.prompt_ids) :]
        for (token_of, continued_by), index in product(_CELLS, range(samples)):
            prefix = [*written, decision[f"token_{token_of}"]]
            starts.append(
                Start(problem, prefix, pair.alone(continued_by), index, ("fork", written))
            )
            labels.append((decision["case"], token_of, continued_by, len(prefix)))
    finished = yield Round(task, starts)
    names = ["case", "token_of", "continued_by", "prefix_length"]
    return as_table(FORK_CONTINUATIONS, finished.join(pd.DataFrame(labels, columns=names)))


def _cell_accuracies(decisions: pd.DataFrame, continuations: pd.DataFrame) -> pd.DataFrame:
    cells, rows = continuations.groupby(["case", "token_of", "continued_by"]), []
    outcome = Measure.of(continuations).outcome
    is_binary = scores.outcomes(continuations).dropna().isin((0, 1)).all()
    for decision, (token_of, continued_by) in product(decisions.to_dict("records"), _CELLS):
        cell = cells.get_group((decision["case"], token_of, continued_by))
        outcomes = scores.outcomes(cell).dropna().to_numpy()
        estimate = wilson(int(outcomes.sum()), len(outcomes)) if is_binary else student(outcomes)
        rows.append(
            decision
            | {"token_of": token_of, "continued_by": continued_by, "n": len(outcomes)}
            | {"token_id": decision[f"token_{token_of}"], "outcome": outcome}
            | estimate.columns("accuracy", "")
        )
    return make_table(FORKS, rows)


def _best_choices(forked: ForksResult, decisions: pd.DataFrame, pair: "ModelPair") -> list[str]:
    decode, by_case = pair.tokenizer.decode, decisions.set_index("case")
    table, measure, examples = forked.by_decision(), Measure.of(forked.forks), []
    for row in table[table.choice > 0].nlargest(_EXAMPLES, "choice").to_dict("records"):
        decision = by_case.loc[row["case"]]
        shown = {cell: measure.value(row[cell], 0) for cell in map("_".join, _CELLS)}
        examples.append(
            f"Problem {row['problem_id']}, after {'...' + decode(decision.context_ids[-10:])!r}: "
            f"{decode([decision.token_rl])!r} for {decode([decision.token_base])!r} takes the base "
            f"from {shown['base_base']} to {shown['rl_base']}, "
            f"and RL from {shown['base_rl']} to {shown['rl_rl']}."
        )
    caution = "The best choices follow. Being picked from many flatters them."
    return [caution, *examples] if examples else []
