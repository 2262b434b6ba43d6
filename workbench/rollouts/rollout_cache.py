"""A task's responses, sampled and graded only where a store does not hold them.

What goes into a shard's inputs is part of the run format: a change would make finished runs sample
again.
"""

import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import pandas as pd

from ..core import costs, progress
from ..core.errors import counted
from ..core.values import digest
from ..data.problem import Problem
from ..data.task import EncodedProblem, Task
from ..engine.policy import Policy
from ..grading.grader import RULES_VERSION
from ..models.vocabulary import token_bytes
from ..stats.authorship import require_no_tools
from ..storage.shards import shard_name
from ..storage.tables import SCHEMAS, make_table
from ..storage.tokenizer import StoredTokenizer
from .executor import Executor, Item, Shard, sample_shards
from .generation import Earlier, needs_draw_logs
from .imported import ImportedRollouts
from .reward_checks import FIRST_PROBLEMS, reward_warnings, try_reward
from .searches import Search
from .server_use import ServerUse
from .shard_runner import ShardRecipe, ShardRunner
from .starts import problems_of
from .verdicts import grade_responses, require_verdicts

# An interruption costs the shards in flight, so they are small. Their size changes no batch.
_RESPONSES_PER_SHARD = 32
_TOKENS_PER_SHARD = 32_768
_CONTINUATIONS_PER_SHARD = 512
_CONTINUED_TOKENS = 1 << 19


class RolloutCache:
    def __init__(self, runner: ShardRunner, task: Task, scope: str = "", trial: str = "") -> None:
        """`scope` goes before rollout ids, to keep them apart where a step has its own settings.

        The responses of a `trial`, which is a side experiment, go to the table `trials`.
        """
        self.pair, self.store, self.task = runner.pair, runner.store, task
        self.prompts = task.encode(self.pair)
        self._runner, self._scope, self._trial = runner, scope, trial
        self.servers = ServerUse(self.pair, task, self.store)
        self._reward_works, self._keeps_problems = False, not trial
        self._warned: set[str] = set()

    def for_trial(self, task: Task, trial: str) -> "RolloutCache":
        cache = RolloutCache(self._runner, task, self._scope, trial)
        cache._reward_works, cache._warned = self._reward_works, self._warned
        return cache

    def asked_as(self, task: Task) -> "RolloutCache":
        """For the same problems under other prompts. The run keeps only this cache's wording."""
        if task is self.task:
            return self
        cache = RolloutCache(self._runner, task, self._scope)
        cache._keeps_problems, cache._warned = False, self._warned
        return cache

    @costs.charged_to("problems")
    def sample(self, policies: Sequence[Policy], only: Sequence[Problem] = ()) -> pd.DataFrame:
        """Each policy's graded responses to all the task's problems, or `only` to some."""
        self.pair.require(*(role for policy in policies for role in policy.roles))
        encoded = {prompt.problem_id: prompt for prompt in self.prompts}
        prompts = [encoded[problem.id] for problem in only or self.task.problems]
        problems = self._describe(only or self.task.problems)
        sampling = self.task.sampling
        responses = min(_RESPONSES_PER_SHARD, _TOKENS_PER_SHARD // sampling.max_new_tokens)
        size = max(1, responses // sampling.samples)
        chunks = [slice(start, start + size) for start in range(0, len(problems), size)]
        graded: dict[Policy, list[pd.DataFrame]] = {policy: [] for policy in policies}
        # A sweep over many edits has a bar of its own.
        is_minor = self._trial and policies[0].name not in self.pair.members
        with progress.hushed() if is_minor else nullcontext():
            first = chunks[: math.ceil(FIRST_PROBLEMS / size)]
            self._try_reward([prompts[c] for c in first], policies, problems[first[0]])
            self._sample_missing([prompts[chunk] for chunk in chunks], policies)
            total = len(problems) * sampling.samples * len(graded)
            with progress.task(f"Grading {counted(total, 'response')}", total) as advance:
                for chunk in chunks:
                    for policy, shards in graded.items():
                        shards.append(self._graded(prompts[chunk], policy, problems[chunk]))
                        advance(len(shards[-1]))
        in_order = [shard for shards in graded.values() for shard in shards]
        return self._checked(in_order)

    @costs.charged_to("problems")
    def read_file(self, imported: ImportedRollouts) -> pd.DataFrame:
        """A file's responses to the task's problems, graded."""
        task, shards = self.task, []
        problems = self._describe(task.problems)
        with progress.task("Reading the file's responses", len(problems)) as advance:
            for start in range(0, len(problems), _RESPONSES_PER_SHARD):
                chunk = slice(start, start + _RESPONSES_PER_SHARD)
                prompts = {prompt.problem_id: prompt.prompt_ids for prompt in self.prompts[chunk]}
                shared = [imported.role, self.pair.vocabulary_fingerprint, self._rules(prompts)]
                inputs = [shared, prompts, problems[chunk], imported.content(list(prompts))]
                inputs += imported.rows_key(task.grading, list(prompts))
                grade = partial(imported.graded, self.pair, task, prompts)
                stored = self.store.load("rollouts", inputs)
                if not start and task.grading.functions and not _has_verdicts(stored):
                    try_reward(self.pair, task, imported.ungraded(self.pair, task, prompts))
                if stored is not None and stored.grade_error.notna().any():
                    # As a whole, because a reward may get turns that only the file has.
                    self.store.write(self.store.path("rollouts", inputs), "rollouts", grade())
                shards.append(self.store.cached("rollouts", inputs, grade))
                advance(len(prompts))
        return self._checked(shards)

    def map_shards(
        self,
        table: str,
        description: str,
        compute: Callable[..., pd.DataFrame | Search[pd.DataFrame]],
        rows: pd.DataFrame,
        responses_each: int,
        *options: Any,
        implied: Sequence[str] = (),
        writers: Sequence[str] = (),
    ) -> pd.DataFrame:
        """`compute(pair, task, rows, *options)` for some rollouts or decisions, a shard at a time.

        A row sets off about `responses_each` responses at once, which sizes the shards. Searches
        share one batch across shards. `implied` columns follow from the others, and name no shard.
        `writers` are the models that it lets write by `pair.alone`.
        """
        task = self.task
        require_no_tools(rows, "This step")
        if "prompt_ids" in rows or "context_ids" in rows:
            problems_of(self.pair, task, rows)  # A Python call may bring another task's rows.
        most = min(_CONTINUATIONS_PER_SHARD, _CONTINUED_TOKENS // task.sampling.max_new_tokens)
        size = max(1, most // responses_each)
        shared = [self.pair.fingerprint(*self.pair.members), self._how_sampled(), options]
        shared += self.servers.use(*writers)
        runner = self._runner_for(writers)
        problems = {
            problem.id: (prompt, problem.answer)
            for problem, prompt in zip(task.problems, self.prompts, strict=True)
        }
        parts = []
        for start in range(0, len(rows), size):
            chunk = rows.iloc[start : start + size]
            asked = [problems[problem_id] for problem_id in chunk.problem_id]
            content = chunk.drop(columns=list(implied)).to_json(orient="values")
            inputs = digest(shared, task.grading_key(chunk.problem_id), asked, content)
            parts.append(ShardRecipe(inputs, Item(compute, (task, chunk, *options), len(chunk))))
        if self._follows_rules and "grade_error" in SCHEMAS[table].names:
            parts = [self._under_current_rules(table, part) for part in parts]
        runner.compute_missing(table, description, parts)
        shards = [
            self._cached_and_graded(table, part.inputs, runner.mender(table, part))
            for part in parts
        ]
        return pd.concat(shards, ignore_index=True)

    def _runner_for(self, writers: Iterable[str]) -> ShardRunner:
        if served := [role for role in writers if role in self.pair.servers]:
            return ShardRunner(self.pair, self.store, self.servers.executor(served))
        return self._runner

    def _under_current_rules(self, table: str, part: ShardRecipe) -> ShardRecipe:
        """Continuations that earlier rules graded are graded again, and not written again."""
        *earlier, current = [part.inputs, *([part.inputs, n] for n in range(2, RULES_VERSION + 1))]
        if not self.store.holds(path := self.store.path(table, current)):
            shards = (self.store.load(table, inputs) for inputs in earlier)
            if (stored := next((shard for shard in shards if shard is not None), None)) is not None:
                self.store.write(path, table, self._graded_again(table, stored))
        return part._replace(inputs=current)

    def _try_reward(
        self,
        chunks: list[list[EncodedProblem]],
        policies: Sequence[Policy],
        problems: list[dict[str, Any]],
    ) -> None:
        """The first shards are sampled alone, so that a broken reward costs no response in flight.

        `problems` are those of the first shard.
        """
        if self._reward_works or not self.task.grading.functions:
            return
        plain = [Policy(role) for policy in policies for role in policy.roles]
        for policy in dict.fromkeys([*policies, *plain]):
            if (responses := self._stored(chunks[0], policy)) is not None:
                inputs = self._graded_inputs(responses, problems)
                self._reward_works |= _has_verdicts(self.store.load(self._table, inputs))
        if not self._reward_works:
            self._sample_missing(chunks, policies, " to try the reward on")
            shards = [self._stored(prompts, policy) for prompts in chunks for policy in policies]
            try_reward(self.pair, self.task, pd.concat(shards, ignore_index=True))
            self._reward_works = True

    def _checked(self, shards: list[pd.DataFrame]) -> pd.DataFrame:
        rollouts = require_verdicts(pd.concat(shards, ignore_index=True))
        for warning in reward_warnings(self.task.grading, rollouts):
            if self.store.step_id:
                self.pair.warn(warning)
            elif warning not in self._warned:
                self._warned.add(warning)
                warnings.warn(warning, stacklevel=2)
        return rollouts

    def _sample_missing(
        self, chunks: list[list[EncodedProblem]], policies: Sequence[Policy], purpose: str = ""
    ) -> None:
        """Responses are kept ungraded too, so that a new grader samples nothing."""
        shards = []
        for group, prompts in enumerate(chunks, 1):
            missing = [policy for policy in policies if self._stored(prompts, policy) is None]
            earlier = self._earlier(prompts, policies) if missing else {}
            size = len(prompts) * self.task.sampling.samples
            for policy in missing:
                path = self.store.path("responses", self._inputs(prompts, policy))
                shards.append(Shard("responses", path, (prompts, policy, earlier), size, group))
        if type(self._runner.executor) is Executor:
            self._execute(shards, purpose)
        else:  # Its workers are of no use to a server.
            for on_server in (True, False):
                self._execute([s for s in shards if s.item[1].on_server == on_server], purpose)

    def _execute(self, shards: list[Shard], purpose: str) -> None:
        names = list(dict.fromkeys(shard.item[1].name for shard in shards))
        source = " and ".join(names) if len(names) <= 2 else f"{len(names)} policies"
        description = f"Sampling {sum(shard.size for shard in shards):,} responses from {source}"
        roles = {role for shard in shards for role in shard.item[1].roles}
        work = partial(sample_shards, self.task)
        served = dict.fromkeys(shard.item[1].primary for shard in shards if shard.item[1].on_server)
        self._runner_for(served).execute(description + purpose, roles, work, shards)

    def _earlier(self, prompts: list[EncodedProblem], policies: Sequence[Policy]) -> Earlier:
        """The stored responses that new ones to these prompts have to agree with."""
        if not needs_draw_logs(self.pair, policies):
            return {}
        plain = [Policy(role) for policy in policies for role in policy.roles]
        stored = {
            policy: self._stored(prompts, policy) for policy in dict.fromkeys([*plain, *policies])
        }
        return {policy: frame for policy, frame in stored.items() if frame is not None}

    def _stored(self, prompts: list[EncodedProblem], policy: Policy) -> pd.DataFrame | None:
        return self.store.load("responses", self._inputs(prompts, policy))

    def _inputs(self, prompts: list[EncodedProblem], policy: Policy) -> list[Any]:
        """All that one policy's responses to some prompts depend on."""
        pair, role = self.pair, policy.primary
        writer: Any = pair.fingerprint(*policy.roles)
        if policy.on_server:  # The dtype here is of no account there.
            weights = pair.members[role].fingerprint
            writer = [self.servers.use(role), weights, pair.vocabulary_fingerprint]
        return [prompts, *self._how_sampled(), policy.name, writer]

    def _how_sampled(self) -> list[Any]:
        ends = [self.task.prompt.stop, sorted(self.pair.end_tokens), self.pair.context_length]
        return [self.task.sampling.unbatched, ends]

    def _graded(
        self, prompts: list[EncodedProblem], policy: Policy, problems: list[dict[str, Any]]
    ) -> pd.DataFrame:
        responses = self._stored(prompts, policy)
        assert responses is not None
        named = responses.assign(rollout_id=self._scope + responses.rollout_id, trial=self._trial)
        grade = partial(grade_responses, self.pair, self.task, named, self._table)
        return self._cached_and_graded(self._table, self._graded_inputs(responses, problems), grade)

    @property
    def _follows_rules(self) -> bool:
        """Whether the built-in grader gives verdicts. With no gold answer, it gives none."""
        return not self.task.grading.functions and self.task.is_graded

    @property
    def _table(self) -> str:
        return "trials" if self._trial else "rollouts"

    def _graded_inputs(self, responses: pd.DataFrame, problems: list[dict[str, Any]]) -> list[Any]:
        content = responses.assign(rollout_id=self._scope + responses.rollout_id).to_dict("list")
        return [[content, problems, self._rules(responses.problem_id)], self._trial]

    def _rules(self, problem_ids: Iterable[str]) -> Any:
        """All that the verdicts on given responses to these problems depend on."""
        key = self.task.grading_key(problem_ids)
        return [key, RULES_VERSION] if self._follows_rules else key

    def _cached_and_graded(
        self, table: str, inputs: Any, compute: Callable[[], pd.DataFrame]
    ) -> pd.DataFrame:
        """A failure of the grader may have been passing, such as a reward's server being down."""
        stored = self.store.load(table, inputs)
        if stored is not None and "grade_error" in stored and stored.grade_error.notna().any():
            failed = stored[stored.grade_error.notna()]
            regraded = self._graded_again(table, failed).set_index(failed.index)
            mended = pd.concat([stored.drop(failed.index), regraded]).sort_index()
            self.store.write(self.store.path(table, inputs), table, mended)
        elif stored is not None:
            self.store.note_use(table, shard_name(table, digest(inputs)))
            return stored
        return self.store.cached(table, inputs, compute)

    def _graded_again(self, table: str, stored: pd.DataFrame) -> pd.DataFrame:
        prompts = {prompt.problem_id: prompt.prompt_ids for prompt in self.prompts}
        asked = stored.assign(prompt_ids=stored.problem_id.map(prompts))
        return grade_responses(self.pair, self.task, asked, table)

    def _describe(self, problems: Sequence[Problem]) -> list[dict[str, Any]]:
        """A run keeps the problems and the vocabulary, so that their responses can be shown."""
        rows = [self.task.stored_row(problem) for problem in problems]
        if self.store.is_on_disk and self._keeps_problems:
            self.store.cached("problems", rows, partial(make_table, "problems", rows))
            self._keep_vocabulary()
        return rows

    @costs.charged_to("once")
    def _keep_vocabulary(self) -> None:
        pair, store = self.pair, self.store

        def spell() -> pd.DataFrame:
            spelt = token_bytes(pair.tokenizer, pair.vocab_size)
            return make_table("vocabulary", {"token_id": range(len(spelt)), "bytes": spelt})

        store.cached("vocabulary", pair.vocabulary_fingerprint, spell)
        # Writing a tokenizer out and hashing it takes megabytes, so a step does it once.
        if "tokenizer" not in store.tables and (row := StoredTokenizer.row_of(pair.tokenizer)):
            store.cached("tokenizer", row, partial(make_table, "tokenizer", [row]))


def _has_verdicts(graded: pd.DataFrame | None) -> bool:
    return graded is not None and bool(graded.grade_error.isna().any())
