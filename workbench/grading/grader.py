"""Verdicts on responses, from the built-in grader or from the user's reward functions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from .conventions import Attempt
from .judge import is_right, read_answer
from .rewards import Reward, RewardRunner
from .settings import Grading as Grading
from .undone import leaves_work_undone
from .worker import Call, GradingWorker, WorkerError

# Raise this when a built-in verdict could change, so that runs grade their stored responses again.
RULES_VERSION = 2


class Verdict(NamedTuple):
    correct: bool | None
    """None if there is no gold answer, or if the grader failed."""
    answer: str | None = None
    """What the built-in grader took as the response's answer."""
    reward: float | None = None
    grade_error: str | None = None


class Grader:
    def __init__(self, grading: Grading) -> None:
        self._pass_mark = grading.pass_mark
        self._runner = RewardRunner(grading) if grading.functions else None
        self._worker = GradingWorker([f"{__package__}.symbolic:equivalent"], grading.timeout)

    @property
    def reads_rows(self) -> bool:
        """Whether a verdict can depend on more of a problem than its question and answer."""
        return self._runner is not None and self._runner.reads_rows

    @property
    def gold_parameters(self) -> list[str]:
        """Those of the reward functions that get the gold answer, whatever their names."""
        return self._runner.gold_parameters if self._runner else []

    def check(self) -> None:
        """Raise now, and not after hours of sampling, if a reward function does not load."""
        if self._runner:
            self._runner.check()

    def grade(
        self,
        response: str,
        gold: str | None,
        question: str = "",
        truncated: bool | None = None,
        options: Sequence[str] = (),
    ) -> Verdict:
        if self._runner:
            return self.reward([Attempt(response, gold, question)])[0]
        answer = read_answer(response, gold, options, truncated)
        if gold is None:
            return Verdict(None, answer)
        try:
            correct = answer is not None and is_right(answer, gold, options, self._algebra)
        except WorkerError as error:
            return Verdict(None, answer, grade_error=str(error))
        if correct and answer and not options:
            correct = not leaves_work_undone(answer, gold, question)
        return Verdict(correct, answer, float(correct))

    def reward(self, attempts: Sequence[Attempt]) -> list[Verdict]:
        """The verdicts of the user's reward, which grades several responses at once."""
        assert self._runner is not None
        return [self._verdict(reward) for reward in self._runner.rewards(attempts)]

    def same_answer(self, answer: str, other: str, options: Sequence[str] = ()) -> bool:
        """Whether an answer would be right if the other were the gold. Raises `WorkerError`."""
        return answer == other or is_right(answer, other, options, self._algebra)

    def _verdict(self, reward: Reward) -> Verdict:
        if isinstance(reward, WorkerError):
            return Verdict(None, grade_error=str(reward))
        return Verdict(None if reward is None else reward >= self._pass_mark, reward=reward)

    def _algebra(self, answer: str, gold: str) -> bool:
        return bool(self._worker.call(Call((answer, gold), {}))[0])


@dataclass(frozen=True)
class _GraderKey:
    grading: Grading = field(compare=False)
    fingerprint: str
    files: tuple[str, ...]
    workers: int | None


def grader_for(grading: Grading) -> Grader:
    """A shared grader, since starting a worker takes seconds."""
    files = tuple(function for function in grading.functions if isinstance(function, str))
    return _grader(_GraderKey(grading, grading.fingerprint, files, grading.workers))


@lru_cache(maxsize=4)
def _grader(key: _GraderKey) -> Grader:
    return Grader(key.grading)


def grade(
    response: str, gold: str | float | None, options: Sequence[str] = (), question: str = ""
) -> Verdict:
    """Whether a response's final answer equals the gold one. Any thread may call it.

    `options` are the texts of the choices A, B and so on. With the `question`, an answer that
    only repeats its expression is wrong.
    """
    text = None if gold is None else str(gold)
    return grader_for(Grading()).grade(response, text, question, options=options or ())
