"""Responses with another model's tokens in them: mixed ones, minimal fixes and forks."""

from collections import Counter
from functools import lru_cache, partial
from typing import Any, NamedTuple

import pandas as pd

from ...experiments.stored import finished
from ...workbench.core.errors import counted
from ...workbench.findings.sentences import MODEL_LABELS
from ...workbench.models.spec import other_role
from ...workbench.storage.run import Run
from . import markup
from .catalog import listed, whole
from .mixed_response import mixed_column
from .profiled import NAMES, spell
from .token_view import Spell


class FixedProblem(NamedTuple):
    step_id: str
    problem_id: str
    question: str


@lru_cache(maxsize=8)
def triples(run: Run, step_id: str, policy: str) -> pd.DataFrame:
    """By problem and sample, the `base`, `mixed` and `rl` scores.

    First come those that the switches turned furthest towards the other model's side.
    """
    rows = listed(run, step_id)
    scores = rows.pivot(index=["problem_id", "sample_index"], columns="policy", values="score")
    # The control of a gate that never fired is the primary model itself.
    table = pd.DataFrame({"base": scores["base"], "mixed": scores[policy], "rl": scores["rl"]})
    primary = primary_of(policy)
    moved = table.mixed - table[primary]
    turned = (moved if primary == "base" else -moved).clip(lower=0)
    follows = table.mixed == table[other_role(primary)]
    table = table.assign(turned=turned, follows=follows).reset_index()
    return table.sort_values(["turned", "follows"], ascending=False, kind="stable")


def primary_of(policy: str) -> str:
    return policy.partition("+")[0]


@lru_cache(maxsize=4)
def three_ways(run: Run, step_id: str, policy: str, problem_id: str, sample_index: int) -> str:
    rows = listed(run, step_id)
    rows = rows[(rows.problem_id == problem_id) & (rows.sample_index == sample_index)]
    rollouts = whole(run, rows[rows.policy.isin(["base", policy, "rl"])]).values()
    by_policy = {row["policy"]: row for row in rollouts}
    base, rl = (plain_column(by_policy[role]) for role in NAMES)
    mixed, primary = by_policy[policy], by_policy[primary_of(policy)]
    middle = mixed_column(mixed, primary, partial(spell, run, step_id))
    asked = markup.question(_problem(run, step_id, problem_id))
    return asked + markup.side_by_side(base, middle, rl)


def plain_column(rollout: dict[Any, Any]) -> str:
    title = f"{MODEL_LABELS[rollout['policy']]}: {markup.outcome(rollout)}"
    return markup.column(title, markup.escaped(rollout["text"]), rollout["policy"])


@lru_cache(maxsize=8)
def fixed_problems(run: Run) -> list[FixedProblem]:
    """The problems that have a minimal fix, smallest first."""
    fixed = []
    for entry in finished(run, "minimal_fix"):
        if "minimal_fixes" in entry["tables"]:
            fixes = run.table("minimal_fixes", step=entry["id"], columns=["problem_id", "size"])
            questions = run.table("problems", step=entry["id"]).set_index("problem_id").question
            ids = fixes.dropna().sort_values("size", kind="stable").problem_id
            fixed += [
                FixedProblem(entry["id"], problem_id, questions[problem_id]) for problem_id in ids
            ]
    return fixed


@lru_cache(maxsize=8)
def fix_markup(run: Run, step_id: str, problem_id: str, with_question: bool = False) -> str:
    where = {"problem_id": problem_id}
    fix = run.table("minimal_fixes", step=step_id, where=where).to_dict("records")[0]
    rows = listed(run, step_id)
    [failed] = whole(run, rows[(rows.problem_id == problem_id) & (rows.policy == "base")]).values()
    shown = markup.minimal_fix(fix, failed, partial(spell, run, step_id))
    return markup.question(_problem(run, step_id, problem_id)) + shown if with_question else shown


def _problem(run: Run, step_id: str, problem_id: str) -> dict[Any, Any]:
    return run.table("problems", step=step_id, where={"problem_id": problem_id}).iloc[0].to_dict()


def continuations(rows: list[dict[Any, Any]], spell: Spell, role: str) -> list[str]:
    """A fork's texts from its forced token on, commonest first, each with its count."""
    counts = Counter((tuple(row["token_ids"].tolist()), markup.outcome(row)) for row in rows)
    forced, shown = rows[0]["prefix_length"] - 1, []
    for (ids, outcome), count in counts.most_common():
        text = markup.with_marks(spell(ids[forced:]), [0], role).removesuffix("&#10;")
        shown.append(
            markup.tag("div", "fp-item", markup.note(f"{outcome}, {counted(count, 'time')}"), text)
        )
    return shown
