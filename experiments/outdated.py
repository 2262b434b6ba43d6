"""Stored results that the first engine got wrong. A resumed run keeps them, and says so."""

from dataclasses import replace
from typing import TYPE_CHECKING

from ..workbench.core.errors import counted
from ..workbench.data.problem import Problem
from ..workbench.data.prompts import Prompt, other_turns
from ..workbench.data.templates import columns_used
from ..workbench.storage.run import Run

if TYPE_CHECKING:
    from ..workbench.pair.model_pair import ModelPair

_ENGINE = 2


def engine_of(previous: Run | None) -> int:
    """The oldest engine that may have written shards in a run's folder."""
    return previous.record["engine"] if previous else _ENGINE


class EarlierAsking:
    """The first release showed a model only the question. Asking more would sample again."""

    def __init__(self, previous: Run | None, prompt: Prompt | None) -> None:
        self._template = f"{prompt.system or ''}\n{prompt.template}" if prompt else ""
        self._answers: dict[tuple[str, str], str | None] = {}
        self._kept: set[tuple[str, str]] = set()
        if previous and engine_of(previous) == 1 and "problems" in previous.tables:
            stored = (row for batch in previous.scan("problems") for row in batch.to_pylist())
            self._answers = {(row["problem_id"], row["question"]): row["answer"] for row in stored}

    def kept(self, problems: list[Problem]) -> list[Problem]:
        return [self._as_asked(problem) for problem in problems] if self._answers else problems

    def warnings(self) -> list[str]:
        note = (
            "This run was begun by an earlier forkpoint, which showed the models the question of "
            f"{counted(len(self._kept), 'problem')} without the options, chat or other columns. "
            "They are still asked so, which may mislead. Run the config into a new folder."
        )
        return [note] if self._kept else []

    def _as_asked(self, problem: Problem) -> Problem:
        if (key := (problem.id, problem.stem)) not in self._answers:
            return problem
        is_placed = bool(columns_used(self._template, [problem]))
        has_more = problem.stem != problem.question or problem.tools or any(other_turns(problem))
        if not (is_placed or has_more):
            return problem
        self._kept.add(key)
        answer = self._answers[key] if problem.options else problem.answer
        bare = Problem(problem.id, problem.stem, answer, problem.formula)
        return bare if is_placed else replace(bare, row=problem.row)


def outdated_warnings(engine: int, pair: "ModelPair") -> list[str]:
    from ..workbench.models.model import has_sinks
    from ..workbench.models.rope import rope_switch_of

    if engine > 1:
        return []
    faults = []
    for model in pair.members.values():
        if length := rope_switch_of(model.config):
            faults.append(f"mixed up LongRoPE's factors in texts of over {length:,} tokens")
        if model.context_length != model.declared_length:
            faults.append(f"ended texts at {model.declared_length:,} tokens in spite of YaRN")
        if pair.precision != "float32" and has_sinks(model.skeleton):
            faults.append("could leave out attention sinks in half precision")
    return [
        f"This run was begun by an earlier forkpoint, which {fault}. Its stored results are kept, "
        "and may be wrong. Run the config into a new folder."
        for fault in faults
    ]
