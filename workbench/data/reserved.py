"""Keeping the problems that are reserved for evaluation out of training data."""

from collections.abc import Iterable, Sequence

from .matching import QuestionIndex
from .near_repeats import near_repeats
from .problem import Problem
from .problems import question_key


def without_reserved(
    problems: Iterable[Problem],
    reserved: Sequence[Problem],
    are_prompts: bool,
    drop_near_repeats: bool,
) -> list[Problem]:
    """Problems that `are_prompts` come from a file of responses, and wrap their questions."""
    keys = {question_key(problem.question) for problem in reserved}
    kept = [problem for problem in problems if question_key(problem.question) not in keys]
    if are_prompts:
        index = QuestionIndex(reserved)
        kept = [problem for problem in kept if not index.within(problem.question)]
    if drop_near_repeats:
        close = {repeat.problem.id for repeat in near_repeats(kept, reserved)}
        kept = [problem for problem in kept if problem.id not in close]
    return kept
