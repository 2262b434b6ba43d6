"""A step's profile, read a response at a time. The whole of `tokens` is never in memory."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ...experiments.stored import entry_of, options_of
from ...probes.profile.analysis import Profile
from ...workbench.core.errors import InputError, suggest
from ...workbench.findings.measure import Measure
from ...workbench.models.spec import other_role
from ...workbench.stats.authorship import written_mask
from ...workbench.storage.run import Run
from .catalog import listed, rows_in, whole

NAMES = {"base": "base", "rl": "RL"}
NAMES_IN_TEXT = {"base": "the base", "rl": "RL"}
USUAL_CUTOFF: float = Profile.model_fields["cutoff"].default


@dataclass(frozen=True)
class Response:
    rollout: dict[Any, Any]
    problem: dict[Any, Any]
    tokens: pa.Table

    @property
    def length(self) -> int:
        """With the tokens that are context, which have no row."""
        return len(self.rollout["token_ids"])

    def is_context(self, position: int) -> bool:
        return not written_mask(self.rollout)[position]

    def row(self, position: int) -> pd.Series:
        if self.is_context(position):
            raise InputError(f"The model did not write token {position:,}. Choose one of its own.")
        number = int(np.searchsorted(self.tokens["position"].to_numpy(), position))
        return pd.Series(self.tokens.slice(number, 1).to_pylist()[0])

    @property
    def most_divergent(self) -> int:
        return self.tokens["position"][int(np.argmax(self.tokens["js"]))].as_py()

    @property
    def main_decision(self) -> int:
        """The most divergent position where the top tokens differ, or failing that of all."""
        differs = self.tokens["rank_base_of_rl_top"].to_numpy() > 1
        return self.tokens["position"][int(np.lexsort([self.tokens["js"], differs])[-1])].as_py()


class Profiled:
    def __init__(self, run: Run, step_id: str) -> None:
        self.run, self.step_id = run, step_id
        options = options_of(run, step_id) if entry_of(run, step_id)["name"] == "profile" else {}
        self.cutoff: float = options.get("cutoff", USUAL_CUTOFF)
        self.judged_by = "js_top_p" if options.get("truncated") else "js"
        self.response = lru_cache(maxsize=4)(self._response)
        self.counterpart = lru_cache(maxsize=4)(self._counterpart)

    @cached_property
    def problems(self) -> pd.DataFrame:
        return self.run.table("problems", step=self.step_id).set_index("problem_id")

    @cached_property
    def index(self) -> pd.DataFrame:
        """By response: its `length`, `decisions`, `mean_js`, `max_js` and both models' scores."""
        totals = self.run.table("token_totals", step=self.step_id).set_index("rollout_id")
        totals = totals.rename(columns={"shard": "shard_of_tokens"})
        index = listed(self.run, self.step_id).join(totals, how="inner")
        scores, rows = listed(self.run).score, index.to_dict("records")
        for role in NAMES:
            index[f"{role}_score"] = scores.reindex([written_by(role, row) for row in rows]).array
        return index

    @cached_property
    def measure(self) -> Measure:
        return Measure.of(self.index)

    def tokens_of(self, ids: list[str], columns: list[str] | None = None) -> pa.Table:
        return rows_in(self.run, "tokens", self.index.shard_of_tokens[ids], ids, columns)

    def _counterpart(self, rollout_id: str) -> dict[Any, Any] | None:
        """The other model's response to the same problem, with the same sample index."""
        rollout, every = self.index.loc[rollout_id].to_dict(), listed(self.run)
        other = written_by(other_role(rollout["policy"]), rollout)
        return whole(self.run, every.loc[[other]])[other] if other in every.index else None

    def spell(self, ids: Iterable[int]) -> list[bytes]:
        return spell(self.run, self.step_id, ids)

    def _response(self, rollout_id: str) -> Response:
        if rollout_id not in self.index.index:
            raise InputError(
                f"The step '{self.step_id}' has no response '{rollout_id}'. Its ids run from "
                f"{self.index.index[0]} to {self.index.index[-1]}."
            )
        rollout = whole(self.run, self.index.loc[[rollout_id]])[rollout_id]
        problem = self.problems.loc[rollout["problem_id"]].to_dict()
        return Response(rollout, problem, self.tokens_of([rollout_id]))


def profile_ids(run: Run) -> list[str]:
    """The steps that hold a profile. Where several share one, a `profile` step stands for them."""
    owners: dict[tuple[str, ...], str] = {}
    for entry in sorted(run.record["steps"], key=lambda entry: entry["name"] != "profile"):
        if {"token_totals", "rollouts"} <= entry["tables"].keys():
            owners.setdefault(tuple(entry["tables"]["tokens"]), entry["id"])
    return list(owners.values())


def profile_holding(run: Run, step_id: str) -> str:
    """The one of `profile_ids` that has this step's profile."""
    shards = entry_of(run, step_id)["tables"]["tokens"]
    return next(
        name for name in profile_ids(run) if entry_of(run, name)["tables"]["tokens"] == shards
    )


@lru_cache(maxsize=8)
def profiled(run: Run, step_id: str | None = None) -> Profiled:
    having = [entry["id"] for entry in run.record["steps"] if "token_totals" in entry["tables"]]
    if not profile_ids(run):
        raise InputError("This run has no token profile. Add `- profile` to its steps, and run it.")
    if step_id is not None and step_id not in having:
        raise InputError(f"This run has no profile in '{step_id}'. {suggest(step_id, having)}")
    return Profiled(run, step_id or profile_ids(run)[0])


def spell(run: Run, step_id: str, ids: Iterable[int]) -> list[bytes]:
    vocabulary = _vocabulary(run, step_id)
    return [vocabulary.get(token, b"") for token in ids]


@lru_cache(maxsize=4)
def _vocabulary(run: Run, step_id: str) -> dict[int, bytes]:
    table = pa.Table.from_batches(run.scan("vocabulary", step=step_id))
    return dict(zip(table["token_id"].to_numpy().tolist(), table["bytes"].to_numpy(), strict=True))


def written_by(role: str, rollout: dict[Any, Any]) -> str:
    """The id of one model's response to the same problem, with the same settings and source."""
    place = f"/{rollout['problem_id']}/{rollout['sample_index']}"
    return rollout["rollout_id"].removesuffix(rollout["policy"] + place) + role + place
