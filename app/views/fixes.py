"""Which problems have a minimal fix, and why the others have none."""

from functools import lru_cache
from typing import NamedTuple

import pandas as pd

from ...experiments.stored import entry_of, finished, options_of
from ...interventions.minimal_fix.result import MINIMAL_FIXES
from ...workbench.findings.measure import Measure
from ...workbench.storage.run import Run
from . import markup
from .catalog import listed, whole
from .profiled import Profiled
from .scope import same_models

_GREEDILY = {"base": "The base, greedily", "rl": "RL, greedily"}


class Search(NamedTuple):
    """How far a `minimal_fix` step got with one problem."""

    step_id: str
    is_fixable: bool
    """Decoding greedily, the base fails and RL succeeds."""
    is_tried: bool
    """`max_problems` leaves some that are fixable untried."""
    has_fix: bool

    @property
    def has_none(self) -> bool:
        return not self.has_fix and (self.is_tried or not self.is_fixable)


@lru_cache(maxsize=16)
def searches(run: Run, step_id: str) -> dict[str, Search]:
    """By problem, for one `minimal_fix` step."""
    passed = listed(run, step_id).pivot(index="problem_id", columns="policy", values="correct")
    is_fixable = ~passed.base.astype("boolean").fillna(True) & passed.rl.astype("boolean")
    sizes = pd.Series(dtype=float)
    if MINIMAL_FIXES in entry_of(run, step_id)["tables"]:
        fixes = run.table(MINIMAL_FIXES, step=step_id, columns=["problem_id", "size"])
        sizes = fixes.set_index("problem_id")["size"]
    return {
        str(name): Search(step_id, bool(fixable), name in sizes, pd.notna(sizes.get(name)))
        for name, fixable in is_fixable.fillna(False).items()
    }


@lru_cache(maxsize=8)
def searches_for(profile: Profiled) -> dict[str, Search]:
    """By problem, from the run's steps that gave the profile's models the same question."""
    run, by_problem = profile.run, dict[str, Search]()
    for entry in finished(run, "minimal_fix"):
        if "rollouts" in entry["tables"] and _decode_alike(run, entry["id"], profile.step_id):
            asked = run.table("problems", step=entry["id"]).set_index("problem_id").question
            is_same = asked == profile.problems.question.reindex(asked.index)
            for name, search in searches(run, entry["id"]).items():
                if is_same[name] and (name not in by_problem or search.is_tried):
                    by_problem[name] = search
    return by_problem


def _decode_alike(run: Run, *step_ids: str) -> bool:
    """Of sampling, only the limit on length matters to greedy responses."""
    usual = run.record["config"]["sampling"]
    limits = {(options_of(run, name)["sampling"] or usual)["max_new_tokens"] for name in step_ids}
    return len(limits) == 1 and same_models(run, *step_ids)


@lru_cache(maxsize=8)
def prospects(profile: Profiled) -> pd.DataFrame:
    """By problem: the signs that it has a fix, which are also those of a gain worth reading.

    `known` is 1 if a step found that it has one, -1 if it found none, and otherwise 0. `gain` is
    RL's mean score minus the base's, where one that is missing counts as 0.
    """
    means = profile.index.groupby("problem_id")[["base_score", "rl_score"]].mean()
    base, rl = (means[name].fillna(0) for name in means)
    known = {name: -1 if search.has_none else 1 for name, search in searches_for(profile).items()}
    return means.assign(known=[known.get(name, 0) for name in means.index], gain=rl - base)


def why_none(run: Run, search: Search, problem_id: str) -> str:
    """Both models' greedy responses, under the reason that they leave nothing to fix."""
    rows = listed(run, search.step_id)
    greedy = {
        row["policy"]: row for row in whole(run, rows[rows.problem_id == problem_id]).values()
    }
    base, rl = (greedy[role]["correct"] for role in _GREEDILY)
    if search.is_fixable:
        reason = "a replay of RL's tokens failed, from a rounding tie or a failure of the grader"
    elif pd.isna(base) or pd.isna(rl):
        reason = "a greedy response could not be graded"
    elif base:
        reason = f"decoding greedily, the base {Measure.of(rows).passes} already"
    else:
        reason = "decoding greedily, RL fails too"
    columns = (
        markup.column(
            f"{title}: {markup.outcome(greedy[role])}", markup.escaped(greedy[role]["text"]), role
        )
        for role, title in _GREEDILY.items()
    )
    said = f"This problem has none: {reason}. Sampled responses can end otherwise than greedy ones."
    return markup.tag("p", "fp-sentence", markup.escaped(said)) + markup.side_by_side(*columns)
