"""`sharpening`: how much of RL's gain the base gets alone, by favouring what it finds likeliest.

The procedure is forkpoint's own.

1. Take both models' responses at the run's temperature, which give the gain.
2. Let the base answer at lower temperatures and greedily. Choose the best of those on half of the
   problems, and measure it on the other half.
3. Let the base's responses vote.
4. Compare both models greedily. A temperature changes no top token, so none explains that gap.
"""

from collections.abc import Sequence, Set
from typing import TYPE_CHECKING, Annotated, ClassVar

import pandas as pd
from pydantic import BeforeValidator, Field

from ...workbench.analysis import GradedAnalysis
from ...workbench.core import limits
from ...workbench.core.errors import InputError
from ...workbench.core.values import listed
from ...workbench.data.task import Task
from ...workbench.findings.outcome import Outcome
from ...workbench.storage.tables import make_table
from .findings import describe
from .recovery import Endpoints, decoding_row
from .result import GAIN_BY_DECODING, SHARPENING, VOTE_ANSWERS, SharpeningResult
from .votes import merged_answers, vote

if TYPE_CHECKING:
    from ...workbench.pair.model_pair import ModelPair
    from ...workbench.workspace import Workspace

_TEMPERATURES = (0.6, 0.25)
_VOTES = (4, 8)

Temperature = Annotated[float, Field(ge=0)]
VoteSize = Annotated[int, Field(ge=1, le=limits.SAMPLES)]


class Sharpening(GradedAnalysis):
    topic: ClassVar[str] = "Behaviours"
    takes_turns: ClassVar[bool] = True

    temperatures: Annotated[tuple[Temperature, ...], BeforeValidator(listed)] | None = None
    """For the base, besides greedy decoding. By default 0.6 and 0.25, if below the run's."""
    votes: Annotated[tuple[VoteSize, ...], BeforeValidator(listed)] | None = None
    """How many responses vote. By default 4, 8 and any larger `samples`; none under your reward."""

    def check(self, workspace: "Workspace") -> None:
        super().check(workspace)
        task = workspace.task
        if not (temperature := task.sampling.temperature):
            raise InputError(
                f"{self.name_in_messages} lowers the temperature, and `sampling.temperature` is "
                "already 0. Raise it to the one that you evaluate with, such as 0.6."
            )
        if (highest := max(self.temperatures or [0])) >= temperature:
            raise InputError(
                f"`temperatures` has {highest:g}, which is not below the `sampling.temperature` "
                f"of {temperature:g}, and so sharpens nothing. Give lower ones."
            )
        if (
            voters := max(self._vote_sizes(task), default=0) * len(task.problems)
        ) > limits.RESPONSES:
            raise InputError(
                f"The votes need {voters:,} responses, and the limit is {limits.RESPONSES:,}. "
                "Lower `votes` or `problems.limit`."
            )

    def run(self, workspace: "Workspace") -> SharpeningResult:
        task, temperature = workspace.task, workspace.task.sampling.temperature
        sampled = workspace.sample([workspace.pair.alone(role) for role in self.roles])
        endpoints = Endpoints(*_by_model(sampled))
        greedy = _trial(workspace, task.greedy(), "greedy", *self.roles)
        greedy_base, greedy_rl = _by_model(greedy)
        cooled = {
            lower: _trial(workspace, task.sampled(temperature=lower), f"temperature {lower}")
            for lower in self._lower_temperatures(temperature)
        }
        by_temperature = cooled | {0.0: greedy_base}
        rows = [endpoints.row(base, lower) for lower, base in by_temperature.items()]
        rows.append(endpoints.best_row(by_temperature))

        trials, answers = [greedy, *cooled.values()], make_table(VOTE_ANSWERS, [])
        if sizes := self._vote_sizes(task):
            further = _further_voters(workspace, max(sizes))
            trials += further
            voters = _numbered(endpoints.base, *further)
            answers = merged_answers(workspace, voters)
            rows += [endpoints.row(vote(voters, answers, k), temperature, k) for k in sizes]

        decodings = [decoding_row(*endpoints, temperature), decoding_row(greedy_base, greedy_rl, 0)]
        table, gains = make_table(SHARPENING, rows), make_table(GAIN_BY_DECODING, decodings)
        workspace.save(SHARPENING, table)
        workspace.save(GAIN_BY_DECODING, gains)
        return SharpeningResult(
            table, gains, answers, sampled, pd.concat(trials, ignore_index=True)
        )

    def report(self, result: SharpeningResult, workspace: "Workspace") -> Outcome:
        return describe(result, workspace.task, has_default_votes=self.votes is None)

    def _writers(self, roles: Sequence[str]) -> Sequence[str]:
        return self.roles

    def _needs_weights(self, roles: Sequence[str], served: Set[str], in_files: Set[str]) -> bool:
        return not set(self.roles) <= served

    def _lower_temperatures(self, temperature: float) -> list[float]:
        asked = _TEMPERATURES if self.temperatures is None else self.temperatures
        return sorted({lower for lower in asked if 0 < lower < temperature}, reverse=True)

    def _vote_sizes(self, task: Task) -> list[int]:
        if self.votes is not None:
            return sorted(set(self.votes))
        if task.grading.functions:  # Its answers may be programs or proofs.
            return []
        return sorted({*_VOTES, max(*_VOTES, task.sampling.samples)})


def sharpening(
    pair: "ModelPair",
    task: Task,
    *,
    temperatures: Sequence[float] | None = None,
    votes: Sequence[int] | None = None,
) -> SharpeningResult:
    """How much of the gain the base gets by lower `temperatures`, greedily, and by majority vote.

    `votes` are the numbers of responses that vote. Under your own reward there is no vote unless
    you give them.
    """
    return Sharpening.of(temperatures=temperatures, votes=votes).apply(pair, task)


def _by_model(rollouts: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    return rollouts[rollouts.policy == "base"], rollouts[rollouts.policy == "rl"]


def _trial(workspace: "Workspace", task: Task, name: str, *roles: str) -> pd.DataFrame:
    """Responses of the base, or of the `roles`, under other sampling settings than the run's."""
    policies = [workspace.pair.alone(role) for role in roles or ["base"]]
    return workspace.rollout_cache.for_trial(task, name).sample(policies)


def _further_voters(workspace: "Workspace", count: int) -> list[pd.DataFrame]:
    """Sets of the run's size, each on a seed of its own, so that a larger vote reuses them."""
    task, sampling = workspace.task, workspace.task.sampling
    return [
        _trial(
            workspace,
            task.sampled(seed=sampling.seed + n, samples=min(sampling.samples, count - done)),
            f"voters {n}",
        )
        for n, done in enumerate(range(sampling.samples, count, sampling.samples), 1)
    ]


def _numbered(*sets: pd.DataFrame) -> pd.DataFrame:
    voters = pd.concat(sets, ignore_index=True)
    return voters.assign(voter=voters.groupby("problem_id").cumcount())
