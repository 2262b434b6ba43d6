"""Finding known questions inside prompts, in time that does not grow with their number."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import NamedTuple

from .problem import Problem

_ANCHOR = 24


class Match(NamedTuple):
    problem: Problem
    after: str
    """What follows it in the prompt."""


class QuestionIndex:
    """Case and spacing do not count."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self._by_anchor: dict[str, list[tuple[int, str, Problem]]] = {}
        by_text = {_plain(problem.question): problem for problem in problems}
        # A prompt may list the options in another form, so a stem that no other has counts too.
        stems = Counter(_plain(problem.stem) for problem in by_text.values())
        by_text |= {stem: p for p in by_text.values() if stems[stem := _plain(p.stem)] == 1}
        for text, problem in by_text.items():
            start = self._least_used_anchor(text)
            anchor = text[start : start + _ANCHOR]
            self._by_anchor.setdefault(anchor, []).append((start, text, problem))
        self._sizes = {len(anchor) for anchor in self._by_anchor}

    def within(self, prompt: str) -> list[Match]:
        """The one that ends last comes last. A question cuts no number, and ends no word short."""
        plain, matches = _plain(prompt), []
        for size in self._sizes:
            for at in range(len(plain) - size + 1):
                for start, text, problem in self._by_anchor.get(plain[at : at + size], ()):
                    end = at - start + len(text)
                    is_cut = text[-1:].isalnum() and plain[end : end + 1].isalnum()
                    is_cut |= text[:1].isdigit() and plain[: at - start][-1:].isdigit()
                    if at >= start and plain.startswith(text, at - start) and not is_cut:
                        matches.append((end, len(text), Match(problem, plain[end:])))
        matches.sort(key=itemgetter(0, 1))
        return [match for _end, _length, match in matches]

    def _least_used_anchor(self, text: str) -> int:
        """Where that anchor starts. Questions from one template share most of their text."""

        def uses(start: int) -> int:
            return len(self._by_anchor.get(text[start : start + _ANCHOR], ()))

        return min(range(0, max(1, len(text) - _ANCHOR + 1), 4), key=uses)


def problems_asked(prompts: Sequence[str], known: Iterable[Problem]) -> list[Problem | None]:
    """The problem whose question each prompt ends with.

    A known question may also be a worked example, or the start of a longer one. So what follows
    it must look like an instruction: it has no number or question mark, or it follows others too.
    """
    index = QuestionIndex(known)
    last_matches = [next(reversed(index.within(prompt)), None) for prompt in prompts]
    questions_before = defaultdict(set)
    for match in filter(None, last_matches):
        questions_before[match.after].add(match.problem.question)

    def is_asked(match: Match) -> bool:
        after = match.after
        for option in sorted(match.problem.options, key=len, reverse=True):
            after = after.replace(_plain(option), "", 1)
        return len(questions_before[match.after]) > 1 or not re.search(r"[\d?]", after)

    return [match.problem if match and is_asked(match) else None for match in last_matches]


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())
