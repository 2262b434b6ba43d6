"""What an analysis may ask for: its pair and task, and the results that analyses share."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from .core.errors import InputError, require_columns
from .data.problem import Problem
from .data.task import Task
from .engine.policy import Policy
from .models.spec import Role
from .pair.model_pair import ModelPair
from .rollouts.continuations import go_on_from
from .rollouts.decisions import TOP_K, TOP_P
from .rollouts.executor import Executor
from .rollouts.imported import ImportedRollouts, agreement
from .rollouts.profile_cache import cached_noise_floor, cached_profile
from .rollouts.rollout_cache import RolloutCache
from .rollouts.sampler import Sampler
from .rollouts.shard_runner import ShardRunner
from .rollouts.written_rules import WrittenRules
from .storage.shard_store import MemoryStore, ShardStore
from .storage.user_tables import UserTables


class FileTask(NamedTuple):
    imported: ImportedRollouts
    task: Task
    """The step's problems, asked as this file asked them."""


@dataclass(frozen=True, kw_only=True)
class RunSetting:
    """What a run gives one step, besides its pair and task. A Python call has the defaults."""

    store: ShardStore = field(default_factory=MemoryStore)
    executor: Executor = field(default_factory=Executor)
    scope: str = ""
    """Goes before rollout ids, to keep them apart where a step has settings of its own."""
    profile_settings: tuple[int, float] = (TOP_K, TOP_P)
    """The top-k and top-p of the profile that the run's steps share."""
    files: Mapping[str, FileTask] = field(default_factory=dict)
    """By role, the files that hold models' responses. The step's task is the first one's."""
    excluded: int = 0
    """How many of its problems the step does not get, as they are kept for evaluation."""
    reserved: Sequence[Problem] = ()
    """For a step that makes training data: all the problems that are kept for evaluation."""
    trained: Sequence[Problem] = ()
    """For a step that evaluates: all the problems that the run's steps train on or export."""
    chooser: "Workspace | None" = None
    """Where its decisions are chosen, if that is in another dtype."""
    finished_profile: Callable[..., pd.DataFrame] | None = None
    """`Run.table` of another run's profile, which named decisions are then read from."""
    code_fingerprint: str = ""
    """For a user's analysis: its code, options, models and problems."""
    shared: dict[Any, Any] = field(default_factory=dict)
    """Work that the run's steps hand on to each other in memory."""

    @property
    def imported(self) -> ImportedRollouts | None:
        return next((file.imported for file in self.files.values()), None)


class Workspace:
    """Whatever is asked for is computed once: in a run's folder, or else in memory."""

    def __init__(
        self, pair: ModelPair, task: Task | None = None, setting: RunSetting | None = None
    ) -> None:
        self.pair, self.setting = pair, setting or RunSetting()
        self.store = self.setting.store
        self.notes: list[str] = []
        """Findings about what the step was given."""
        self._file_notes: dict[str, str] = {}
        self._runner = ShardRunner(pair, self.store, self.setting.executor)
        self._rollouts = RolloutCache(self._runner, task, self.setting.scope) if task else None
        fingerprint = self.setting.code_fingerprint
        self._tables = UserTables(self.store, fingerprint) if fingerprint else self.store

    @property
    def has_problems(self) -> bool:
        return self._rollouts is not None

    @property
    def task(self) -> Task:
        return self.rollout_cache.task

    @property
    def rollout_cache(self) -> RolloutCache:
        if self._rollouts is None:
            raise InputError("This step needs problems. Add `problems: {path: FILE}`.")
        return self._rollouts

    def _origins(self) -> list[str]:
        """Findings on where the step's responses came from."""
        served = self._rollouts.servers.findings() if self._rollouts else []
        return [*self._file_notes.values(), *served]

    def warn_of_prompts(self) -> None:
        """For a Python call. A run keeps these among its own warnings."""
        for warning in self.task.warnings(self.pair) if self.has_problems else ():
            warnings.warn(warning, stacklevel=3)

    def rollouts(self, policy: str) -> pd.DataFrame:
        """The graded responses of `base` or `rl`: sampled, or from the config's `rollouts`."""
        if policy not in self.setting.files:
            return self.sample([self.pair.alone(policy)])
        imported, task = self.setting.files[policy]
        rollouts = imported.weighted(self.rollout_cache.asked_as(task).read_file(imported))
        sources = imported.sources([problem.id for problem in task.problems])
        self.store.save("rollout_sources", sources)
        self._file_notes[policy] = agreement(imported, task, rollouts, sources)
        return rollouts

    def _rollouts_of(self, *roles: str) -> pd.DataFrame:
        """`rollouts` of several models, which sample at the same time."""
        if self.setting.files:
            return pd.concat(map(self.rollouts, roles), ignore_index=True)
        return self.sample([self.pair.alone(role) for role in roles])

    def sample(self, policies: Sequence[Policy], only: Sequence[Problem] = ()) -> pd.DataFrame:
        """Several policies' graded responses on shared draws, to all problems or `only` some."""
        return self.rollout_cache.sample(policies, only)

    def sampler(self) -> Sampler:
        """For an analysis that chooses its policies as it goes."""
        return Sampler(self.rollout_cache)

    def tokens(self, rollouts: pd.DataFrame, *top_k_and_p: Any) -> Iterator[pd.DataFrame]:
        """The rollouts' profile, as the table `tokens`, a few whole responses at a time."""
        self.pair.require("rl")
        require_columns(rollouts, "workspace.rollouts", "rollout_id", "prompt_ids", "token_ids")
        settings = top_k_and_p or self.setting.profile_settings
        return cached_profile(self._runner, rollouts, *settings) if len(rollouts) else iter(())

    @cached_property
    def _rules(self) -> WrittenRules:
        return WrittenRules.of(self.pair, self.task if self.has_problems else None)

    def noise_floor(self, rollouts: pd.DataFrame) -> pd.DataFrame:
        return cached_noise_floor(self._runner, rollouts)

    def cached(self, table: str, key: Any, compute: Callable[[], pd.DataFrame]) -> pd.DataFrame:
        """The part of a table that has this key. It is computed only if it has not been yet."""
        return self._tables.cached(table, key, compute)

    def save(self, table: str, frame: pd.DataFrame) -> None:
        """Keep a result that is cheap to make afresh."""
        self._tables.save(table, frame)

    def save_all(self, result: NamedTuple) -> None:
        """Keep a result whose fields are named after tables."""
        for table, frame in result._asdict().items():
            self.save(table, frame)


def sample(
    pair: ModelPair, task: Task, policy: Role = "rl", *, prefix: Sequence[int] = ()
) -> pd.DataFrame:
    """Sample and grade one model's responses. Returns the `rollouts` table.

    Every response starts with the token ids in `prefix`.
    """
    workspace = Workspace(pair, task)
    workspace.warn_of_prompts()
    if len(prefix):
        workspace.rollout_cache.servers.check(policy)
        return go_on_from(pair, task, pair.alone(policy), prefix)
    return workspace.rollouts(policy)
