"""Which steps speak for a run, and which of them may speak together."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from .record import RunRecord, StepRecord
from .scope import Scope, scopes


class StepGroup(NamedTuple):
    """Steps with the same models, problems and sampling, so that their figures can be compared."""

    entries: list[StepRecord]
    contrast: str
    """What sets it apart from the other groups, if anything does."""


def differing_parts(record: RunRecord) -> set[str]:
    """Those of a scope's parts in which any two of the finished steps differ."""
    done = set(_of_finished_steps(record))
    return {part for scope in done for other in done for part in scope.differences(other)}


def _of_finished_steps(record: RunRecord) -> list[Scope]:
    by_step = scopes(record)
    return [by_step[entry["id"]] for entry in record["steps"] if entry["state"] == "done"]


def summed_up(record: RunRecord) -> set[str]:
    """The ids of the steps that another speaks for."""
    return {step_id for entry in record["steps"] for step_id in entry.get("speaks_for", ())}


def first_of_each_kind(record: RunRecord, entries: Iterable[StepRecord]) -> list[StepRecord]:
    """A second step of a kind counts too, if it has other models or other problems."""
    by_step, firsts = scopes(record), dict[object, StepRecord]()
    silent = summed_up(record)
    for entry in (entry for entry in entries if entry["id"] not in silent):
        scope = by_step[entry["id"]]
        # Two users' files can each have a class of one name, on different topics.
        kind = entry["name"], entry["topic"], scope.base, scope.rl, scope.problems
        firsts.setdefault(kind, entry)
    return list(firsts.values())


def grouped(record: RunRecord, entries: Iterable[StepRecord]) -> list[StepGroup]:
    by_step, groups = scopes(record), list[list[StepRecord]]()
    for entry in entries:
        scope = by_step[entry["id"]]
        for group in groups:
            if not any(scope.differences(by_step[member["id"]]) for member in group):
                group.append(entry)
                break
        else:
            groups.append([entry])
    shown = [by_step[entry["id"]] for group in groups for entry in group]
    # In a run of several pairs, "RL" always needs a name.
    if differing_parts(record) & {"base", "rl"}:
        shown = _of_finished_steps(record)
    return [
        StepGroup(group, max((by_step[entry["id"]].contrast(shown) for entry in group), key=len))
        for group in groups
    ]


def answering(record: RunRecord, said: Callable[[StepRecord], str]) -> list[StepGroup]:
    """The steps that have `said` something for the run's answer, in its order."""
    entries = sorted(filter(said, record["steps"]), key=lambda entry: not entry["leads_headline"])
    return grouped(record, first_of_each_kind(record, entries))


def takeaway_of(entry: StepRecord) -> str:
    return entry["takeaway"] or _as_sentence(entry["headline"])


def headline(record: RunRecord) -> str:
    groups = answering(record, lambda entry: entry["headline"])
    clauses = (
        _label(groups, group, group.entries) + "; ".join(e["headline"] for e in group.entries)
        for group in groups
    )
    return " ".join(map(_as_sentence, clauses))


def takeaways(record: RunRecord) -> list[str]:
    groups = answering(record, takeaway_of)
    return [
        _label(groups, group, [entry]) + takeaway_of(entry)
        for group in groups
        for entry in group.entries
    ]


def from_steps(step_ids: Sequence[str]) -> str:
    """As in "From profile and cross_sample"."""
    return "From " + " and ".join(filter(None, (", ".join(step_ids[:-1]), step_ids[-1])))


def _label(groups: list[StepGroup], group: StepGroup, entries: list[StepRecord]) -> str:
    """Empty where there is nothing to mistake it for."""
    if len(groups) == 1 and not group.contrast:
        return ""
    steps = from_steps([entry["id"] for entry in entries])
    return f"{steps}, {group.contrast}: " if group.contrast else f"{steps}: "


def _as_sentence(clause: str) -> str:
    return clause and f"{clause[0].upper()}{clause[1:]}."
