"""Finding each problem in both models' files, whose order, ids and prompts may all differ."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace

from ..core.errors import InputError, counted
from ..data.matching import problems_asked
from ..data.problem import ONLY_IDS, Problem
from ..data.problems import question_key
from ..grading.grader import grade
from .imported import ImportedRollouts, prompt_key

Keys = Mapping[str, Hashable | None]
"""By a problem's id, something that it has in common with itself in the other file."""


def pair_files(first: ImportedRollouts, second: ImportedRollouts) -> list[str]:
    """Give the second file's problems the first's ids, and each what only the other knows of them.

    Returns warnings for the steps that read both.
    """
    # Files that share any question ask alike, and a longer one there is another problem.
    exact = _matches((keys(first), keys(second)) for keys in (_prompts, _known, _questions))
    matches = exact or _matches(_by_wrapping(first, second))
    if not matches:
        raise InputError(
            f"{first.name} and {second.name} have no problem in common. If they wrap the same "
            "questions in different prompts, add `problems: {path: FILE}` with the bare questions."
        )
    in_first = {problem.id: problem for problem in first.problems}
    in_second, other_prompts = dict[str, Problem](), 0
    for problem in second.problems:
        if (match := matches.get(problem.id)) is None:
            in_second[problem.id] = replace(problem, id=f"{second.role}-{problem.id}")
            continue
        twin, records = (
            in_first[match],
            (first.responses[match][0], second.responses[problem.id][0]),
        )
        if not _same_gold(twin, problem):
            raise InputError(
                f"{records[0].place} and {records[1].place} ask the same question, with the gold "
                f"answers {twin.answer!r:.40} and {problem.answer!r:.40}. Mend one, or name the "
                "gold's field with `answer_field`."
            )
        other_prompts += len({(r.prompt, r.prompt_ids, str(r.messages)) for r in records}) > 1
        in_first[match] = _completed(twin, problem)
        in_second[problem.id] = replace(_completed(problem, twin), id=match)
    first.take_problems(in_first)
    second.take_problems(in_second)

    warnings = [
        f"{counted(alone, 'problem')} of {file.name} {'is' if alone == 1 else 'are'} not in "
        f"{other.name}. The steps that read both files take the {len(matches):,} that they share."
        for file, other in ((first, second), (second, first))
        if (alone := len(file.problems) - len(matches))
    ]
    if not exact:
        name = next(iter(matches.values()))
        places = " and ".join(file.responses[name][0].place for file in (first, second))
        warnings.append(
            "No question is the same in both files, so problems are paired where one's prompt "
            f"wraps the other's, as in {places}. To be sure, give the bare questions as `problems`."
        )
    for file in (first, second):
        steps = {
            str(r.row["step"])
            for group in file.responses.values()
            for r in group
            if "step" in r.row
        }
        if len(steps) > 1:
            warnings.append(
                f"{file.name} has responses from {len(steps)} training steps, and they are all "
                f"taken as the {file.role} model's. To study one checkpoint, give only its file."
            )
    if other_prompts:
        warnings.append(
            f"The two files ask {counted(other_prompts, 'problem')} with different prompts, so "
            "the difference between the models includes the effect of the prompt."
        )
    return warnings


def _matches(ways: Iterable[tuple[Keys, Keys]]) -> dict[str, str]:
    """From the second's ids to the first's. The files' own ids prove nothing, and are not used."""
    matches: dict[str, str] = {}
    for first_keys, second_keys in ways:
        taken = set(matches.values())
        by_key = _unique({name: key for name, key in first_keys.items() if name not in taken})
        unmatched = {name: key for name, key in second_keys.items() if name not in matches}
        matches |= {name: by_key[key] for key, name in _unique(unmatched).items() if key in by_key}
    return matches


def _by_wrapping(first: ImportedRollouts, second: ImportedRollouts) -> list[tuple[Keys, Keys]]:
    first_ids, second_ids = ({name: name for name in file.responses} for file in (first, second))
    return [(_wrapped(first, second), second_ids), (first_ids, _wrapped(second, first))]


def _unique(keys: Keys) -> dict[Hashable, str]:
    counts = Counter(keys.values())
    return {key: name for name, key in keys.items() if key is not None and counts[key] == 1}


def _prompts(file: ImportedRollouts) -> Keys:
    return {name: prompt_key(group[0]) for name, group in file.responses.items()}


def _known(file: ImportedRollouts) -> Keys:
    return file.known_ids


def _questions(file: ImportedRollouts) -> Keys:
    return {p.id: (question_key(p.question), p.options) for p in _bare_problems(file)}


def _wrapped(outer: ImportedRollouts, inner: ImportedRollouts) -> Keys:
    """For each of `outer`'s prompts, the problem of `inner` whose question it ends with."""
    prompts = [problem.question for problem in outer.problems]
    asked = problems_asked(prompts, _bare_problems(inner))
    return {p.id: match and match.id for p, match in zip(outer.problems, asked, strict=True)}


def _bare_problems(file: ImportedRollouts) -> list[Problem]:
    """With the question alone, where the file has it beside the prompt."""
    return [
        replace(problem, question=file.responses[problem.id][0].question or problem.question)
        for problem in file.problems
        if not problem.question.endswith(ONLY_IDS)
    ]


def _same_gold(first: Problem, second: Problem) -> bool:
    if first.answer is None or second.answer is None or first.answer == second.answer:
        return True
    return any(
        grade(f"\\boxed{{{one.answer}}}", str(other.answer), other.options).correct
        for one, other in ((first, second), (second, first))
    )


def _completed(problem: Problem, twin: Problem) -> Problem:
    answer = twin.answer if problem.answer is None else problem.answer
    row = {**twin.row, **problem.row}
    return replace(problem, answer=answer, row=row, set_name=problem.set_name or twin.set_name)
