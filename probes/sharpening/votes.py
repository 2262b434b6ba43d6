"""Majority vote: which of the base's answers are the same, and what the commonest one scores."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ...workbench.grading.grader import RULES_VERSION, Grading, grader_for
from ...workbench.grading.worker import WorkerError
from ...workbench.stats import scores
from ...workbench.stats.authorship import written_counts
from ...workbench.storage.tables import make_table
from .result import VOTE_ANSWERS

if TYPE_CHECKING:
    from ...workbench.workspace import Workspace


def merged_answers(workspace: "Workspace", voters: pd.DataFrame) -> pd.DataFrame:
    """The `vote_answers` table, in the voters' order. Comparing formulas is slow, so it is kept."""
    from ...workbench.rollouts.verdicts import grade_responses

    task, built_in = workspace.task, Grading(timeout=workspace.task.grading.timeout)
    options = {problem.id: problem.options for problem in task.problems}

    def merge() -> pd.DataFrame:
        read = voters
        if task.grading.functions:  # A reward does not say which answer it read.
            read = grade_responses(workspace.pair, replace(task, grading=built_in), voters)
        ballots = read[["problem_id", "answer"]].assign(voter=voters.voter)
        distinct: dict[str, list[str]] = {problem_id: [] for problem_id in options}
        rows = [
            row | count_as(row["answer"], distinct[name], options[name], built_in)
            for row, name in zip(_records(ballots), ballots.problem_id, strict=True)
        ]
        return make_table(VOTE_ANSWERS, rows)

    golds = [problem.answer for problem in task.problems]
    responses = voters[["problem_id", "text", "finish"]].to_dict("list")
    key = [responses, golds, options, built_in.timeout, RULES_VERSION]
    return workspace.cached(VOTE_ANSWERS, key, merge)


def count_as(
    answer: str | None, distinct: list[str], options: Sequence[str], grading: Grading
) -> dict[str, Any]:
    """The first of a problem's `distinct` answers that this one equals, or else it joins them."""
    if answer is None or answer in distinct:
        return {"counted_as": answer, "uncompared": False}
    uncompared = False
    for other in distinct:
        try:
            if grader_for(grading).same_answer(answer, other, options):
                return {"counted_as": other, "uncompared": False}
        except WorkerError:
            uncompared = True
    distinct.append(answer)
    return {"counted_as": answer, "uncompared": uncompared}


def vote(voters: pd.DataFrame, answers: pd.DataFrame, size: int) -> pd.DataFrame:
    """A row for each group of so many responses, which is scored as one response is.

    A tie scores the mean of the tied answers, which breaking it at random does on average. A group
    with no answer scores the mean of its responses.
    """
    ballots = pd.DataFrame(
        {
            "problem_id": voters.problem_id,
            "group": voters.voter // size,
            "answer": answers.counted_as,
            "score": scores.outcomes(voters),
            "tokens": np.asarray(written_counts(voters)),
            "truncated": voters.finish == "length",
        }
    )
    group = ["problem_id", "group"]
    ballots = ballots[ballots.groupby(group).score.transform("size") == size]
    by_answer = ballots.groupby([*group, "answer"], dropna=False).score.agg(["size", "mean"])
    support = by_answer["size"] * by_answer.index.get_level_values("answer").notna()
    winners = by_answer[support == support.groupby(group).transform("max")]
    score = winners["mean"].groupby(group).mean()
    groups = ballots.groupby(group)[["tokens", "truncated"]].sum()
    return groups.assign(correct=score, reward=score, outcome=voters.outcome.iloc[0]).reset_index()


def _records(frame: pd.DataFrame) -> list[dict[Any, Any]]:
    return frame.astype(object).where(frame.notna(), None).to_dict("records")
