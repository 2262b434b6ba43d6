"""Finding the problems that nearly repeat others, as when only names or objects were changed.

A problem nearly repeats another if all of these hold:

1. Their numbers are the same, in the same order.
2. Their answers are not known to differ.
3. A few edits turn one's words into the other's. Replacing one word throughout is one edit.

That finds a template which was filled twice, and a question which was lightly edited. It does not
find a paraphrase or a translation.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from difflib import SequenceMatcher
from typing import NamedTuple

from .problem import Problem

_MOST_EDITS_PER_WORD = 0.15
_LONGEST_ASIDE = 8
_RAREST_WORDS = 12
_MOST_CANDIDATES = 20
_NUMBER = re.compile(r"\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?")
# Chinese and Japanese have no spaces, so each of their characters is a word.
_WORD = re.compile(rf"{_NUMBER.pattern}|[\u3040-\u9fff]|[^\W\d\u3040-\u9fff]+|[-+*/=<>^%]")
_SENTENCE_END = re.compile(r"[.!]\s+")


class NearRepeat(NamedTuple):
    problem: Problem
    original: Problem


class _Wording(NamedTuple):
    problem: Problem
    numbers: tuple[str, ...]
    words: tuple[str, ...]
    """In lower case."""
    names: frozenset[str]
    """Those of the words that are only ever capitalised."""


def near_repeats(problems: Iterable[Problem], originals: Iterable[Problem]) -> list[NearRepeat]:
    """Each of the problems that nearly repeats one of the originals, with the nearest of those."""
    wordings = [_wording(problem) for problem in problems]
    wanted = {wording.numbers for wording in wordings}
    distinct = {problem.question: problem for problem in originals}.values() if wanted else ()
    candidates = [_wording(problem) for problem in distinct if _numbers(problem.stem) in wanted]
    holders = defaultdict[tuple[tuple[str, ...], str], list[int]](list)
    for number, candidate in enumerate(candidates):
        for word in dict.fromkeys(candidate.words):
            holders[candidate.numbers, word].append(number)
    repeats = []
    for wording in wordings:
        # Only a few are aligned, so that the time does not grow as the product of the two sets.
        lists = (holders.get((wording.numbers, word)) for word in dict.fromkeys(wording.words))
        rarest = sorted(filter(None, lists), key=len)[:_RAREST_WORDS]
        votes = Counter(number for holding in rarest for number in holding)
        likely = (candidates[number] for number, _ in votes.most_common(_MOST_CANDIDATES))
        distances = [
            (_edits_per_word(wording, other), other.problem)
            for other in likely
            if not _answers_differ(wording, other)
        ]
        if distances and (nearest := min(distances, key=lambda d: d[0]))[0] <= _MOST_EDITS_PER_WORD:
            repeats.append(NearRepeat(wording.problem, nearest[1]))
    return repeats


def _numbers(text: str) -> tuple[str, ...]:
    return tuple(n.replace(",", "") for n in _NUMBER.findall(unicodedata.normalize("NFKC", text)))


def _wording(problem: Problem) -> _Wording:
    text, numbers = unicodedata.normalize("NFKC", problem.stem), _numbers(problem.stem)
    opening, *rest = _SENTENCE_END.split(text, maxsplit=1)
    # A short opening with no number, such as "It is a sunny day.", makes no new problem.
    if numbers and rest and not _numbers(opening) and len(opening.split()) <= _LONGEST_ASIDE:
        text = rest[0]
    written = [word.replace(",", "") for word in _WORD.findall(text)]
    words = tuple(word.casefold() for word in written)
    common = {word.casefold() for word in written if not word.istitle()}
    return _Wording(problem, numbers, words, frozenset(words) - common)


def _edits_per_word(first: _Wording, second: _Wording) -> float:
    edits, swaps = 0, set[tuple[str, str]]()
    alignment = SequenceMatcher(None, first.words, second.words, autojunk=False)
    for action, start, end, other_start, other_end in alignment.get_opcodes():
        old, new = first.words[start:end], second.words[other_start:other_end]
        if action != "equal":
            swaps.update(zip(old, new, strict=False))
            edits += abs(len(old) - len(new))
    if first.numbers:  # Without numbers, a name is often what is asked about.
        swaps = {
            (old, new) for old, new in swaps if not (old in first.names and new in second.names)
        }
    return (edits + len(swaps)) / max(len(first.words), len(second.words))


def _answers_differ(first: _Wording, second: _Wording) -> bool:
    """One value has many spellings, so with numbers in the question only plain numbers count."""
    answers = [_answer(wording.problem) for wording in (first, second)]
    if not all(answers):
        return False
    if all(_NUMBER.fullmatch(answer.removeprefix("-")) for answer in answers):
        return len({float(answer.replace(",", "")) for answer in answers}) > 1
    return not first.numbers and answers[0] != answers[1]


def _answer(problem: Problem) -> str:
    """An option's text stands for its letter, since options get shuffled."""
    answer = (problem.answer or "").strip()
    by_letter = {chr(ord("A") + n): option for n, option in enumerate(problem.options)}
    return "".join(by_letter.get(answer, answer).casefold().split())
