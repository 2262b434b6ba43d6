"""Several policies' rollouts on one task, each sampled once."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
import pandas as pd

from ..data.task import Task
from ..engine.gate import Gate
from ..engine.policy import Policy
from ..stats import scores
from ..storage.tables import make_table
from .measures import measure_responses
from .rollout_cache import RolloutCache


class Sampler:
    def __init__(self, cache: RolloutCache, grade_errors: list[str] | None = None) -> None:
        self.pair, self.task, self.cached = cache.pair, cache.task, cache.store.cached
        self.grade_errors = [] if grade_errors is None else grade_errors
        """One for each failed verdict, those of its side experiments included."""
        self._cache = cache
        self._sampled: dict[str, pd.DataFrame] = {}

    def sample(self, policies: Sequence[Policy]) -> None:
        """In one loop, so that the policies share work."""
        if new := {policy.name: policy for policy in policies if policy.name not in self._sampled}:
            rollouts = self._cache.sample(list(new.values()))
            self.grade_errors += rollouts.grade_error.dropna().tolist()
            self._sampled |= {name: rollouts[rollouts.policy == name] for name in new}

    def __getitem__(self, policy: Policy) -> pd.DataFrame:
        self.sample([policy])
        return self._sampled[policy.name]

    def pass_rates(self, policy: Policy) -> pd.Series:
        """By problem, the share of its graded responses that are right."""
        return scores.by_problem(scores.as_verdicts(self[policy]))

    def mean_outcomes(self, policy: Policy) -> pd.Series:
        """`pass_rates`, or the mean rewards under `grading.outcome: reward`."""
        return scores.by_problem(self[policy])

    def on(self, task: Task, trial: str) -> "Sampler":
        """A sampler for a side experiment, whose responses a run keeps in the `trials` table."""
        return Sampler(self._cache.for_trial(task, trial), self.grade_errors)

    def all_rollouts(self) -> pd.DataFrame:
        return pd.concat(self._sampled.values(), ignore_index=True)

    @cached_property
    def draw_keys(self) -> dict[str, str]:
        return {prompt.problem_id: prompt.draw_key for prompt in self._cache.prompts}

    def calibrated(self, gates: Sequence[Gate], role: str) -> dict[Gate, Gate]:
        """Each gate with a threshold. A percentile is taken over that model's own responses."""
        leaves = dict.fromkeys(leaf for gate in gates for leaf in gate.leaves)
        relative = [leaf for leaf in leaves if leaf.percentile is not None]
        thresholds = {}
        if relative:
            texts = self[Policy(role)][["prompt_ids", "token_ids"]]
            inputs = [self.pair.fingerprint("base", "rl"), role, relative, texts.to_dict("list")]
            table = self.cached("thresholds", inputs, partial(self._measure, relative, role, texts))
            thresholds = dict(zip(relative, table.threshold, strict=True))

        def calibrate(leaf: Gate) -> Gate:
            return leaf.at(thresholds[leaf]) if leaf in thresholds else leaf

        return {gate: gate.with_leaves(calibrate) for gate in gates}

    def _measure(self, gates: list[Gate], role: str, texts: pd.DataFrame) -> pd.DataFrame:
        measured = measure_responses(self.pair, texts, {gate.kind for gate in gates}, role)
        rows = [
            {"writer": role, "gate": gate.kind, "percentile": gate.percentile}
            | {"threshold": gate.calibrated(np.concatenate(measured[gate.kind])).threshold}
            for gate in gates
        ]
        return make_table("thresholds", rows)
