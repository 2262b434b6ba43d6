"""Which decisions an analysis takes: the most divergent, or some by name."""

import re
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import pandas as pd
from pydantic import BeforeValidator, Field, NonNegativeInt, model_validator

from ..analysis import Analysis
from ..core.errors import InputError
from ..core.values import listed
from ..data.readers.rollout_reader import MARK
from ..engine.policy import SERVER_MARK
from ..models.spec import Role
from ..rollouts.decisions import decision_at, rank_decisions, top_decisions

if TYPE_CHECKING:
    from ..workspace import Workspace


def _place(given: Any) -> str:
    if not re.fullmatch(r"\S.*:[0-9]{1,9}", text := str(given).strip()):
        raise ValueError(f"{given!r} is not a response's id and a position. Write it as rl/3/1:12.")
    return text


class DecisionAnalysis(Analysis):
    """In a run it chooses its decisions. In a Python call, it is given them."""

    usual_decisions: ClassVar[int] = 8
    config_only: ClassVar[frozenset[str]] = Analysis.config_only | {
        "decisions", "skip", "at", "between", "policy"
    }  # fmt: skip

    decisions: int | None = Field(None, ge=1)
    """How many of the most divergent decisions to take: by default 8, or for `circuit` 32."""
    skip: int = Field(0, ge=0)
    """Pass over this many before them."""
    at: Annotated[tuple[Annotated[str, BeforeValidator(_place)], ...], BeforeValidator(listed)] = ()
    """In place of those: decisions by response and position, such as `rl/3/1:12`."""
    between: tuple[NonNegativeInt, NonNegativeInt] | None = None
    """With `at`: the ids of two tokens that stand for the base's choice and RL's."""
    policy: Role = "rl"
    """Whose responses the decisions come from."""

    @model_validator(mode="after")
    def _by_rank_or_by_name(self) -> Self:
        if self.at and (self.decisions or self.skip):
            raise ValueError("give `at`, or `decisions` and `skip`, not both")
        if self.between and (len(self.at) != 1 or self.between[0] == self.between[1]):
            raise ValueError("`between` takes two different token ids, and one place in `at`")
        return self

    @property
    def generating_policy(self) -> Role:
        return self.policy

    @property
    def chooses_decisions(self) -> bool:
        return bool(self.decisions or self.skip or self.at)

    @property
    def named_rollouts(self) -> tuple[str, ...]:
        return self.at

    def choose_decisions(self, workspace: "Workspace", graded_only: bool = False) -> pd.DataFrame:
        """The `decisions` table, which is empty if the models' top tokens never differ."""
        chooser = workspace.setting.chooser or workspace
        decisions = self._named(chooser) if self.at else self._most_divergent(chooser, graded_only)
        workspace.save("decisions", decisions)
        if chooser is not workspace:
            chooser.pair.unload()
        return decisions

    def _most_divergent(self, workspace: "Workspace", graded_only: bool) -> pd.DataFrame:
        count = self.skip + (self.decisions or self.usual_decisions)
        rollouts = workspace.rollouts(self.policy)
        wanted = rollouts.rollout_id[rollouts.correct.notna() | (not graded_only)]
        best_of_each_shard = [
            top_decisions(rollouts, tokens[tokens.rollout_id.isin(wanted)], count)
            for tokens in workspace.tokens(rollouts)
        ]
        decisions = rank_decisions(rollouts, pd.concat(best_of_each_shard), count)
        if 0 < len(decisions) <= self.skip:
            raise InputError(
                f"{self.name_in_messages} skips {self.skip:,} decisions, and there are only "
                f"{len(decisions):,}. Lower `skip`."
            )
        return decisions.iloc[self.skip :]

    def _named(self, workspace: "Workspace") -> pd.DataFrame:
        if self.between and max(self.between) >= workspace.pair.vocab_size:
            raise InputError(
                f"`between` has the id {max(self.between):,}, and the vocabulary ends before "
                f"{workspace.pair.vocab_size:,}. Give two of its ids."
            )
        places = [place.rsplit(":", 1) for place in self.at]
        rollouts, tokens = self._profile_of(workspace, {rollout_id for rollout_id, _ in places})
        rows = [
            decision_at(rollouts, tokens, rollout_id, int(position), self.between)
            for rollout_id, position in places
        ]
        return rank_decisions(rollouts, pd.concat(rows), len(places))

    def _profile_of(
        self, workspace: "Workspace", rollout_ids: set[str]
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Rollouts that include these, and their tokens. The model in an id overrides `policy`."""
        if read_table := workspace.setting.finished_profile:
            where = {"rollout_id": rollout_ids}
            return read_table("rollouts", where=where), read_table("tokens", where=where)
        scope = workspace.setting.scope
        unmarked = (
            name.removeprefix(scope).removeprefix(SERVER_MARK).removeprefix(MARK)
            for name in rollout_ids
        )
        policies = {name.partition("/")[0] for name in unmarked}
        roles = sorted(policies & {"base", "rl"}) or [self.policy]
        by_role = [workspace.rollouts(role) for role in roles]
        tokens = [
            shard[shard.rollout_id.isin(rollout_ids)]
            for rollouts in by_role
            for shard in workspace.tokens(rollouts)
        ]
        return pd.concat(by_role), pd.concat(tokens)
