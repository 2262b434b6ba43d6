"""Responses from a file, as problems and as the token ids that both models read."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from ..core.errors import InputError, counted
from ..core.values import digest
from ..data.columns import shared_columns, value_in
from ..data.matching import problems_asked
from ..data.problem import ONLY_IDS, Problem
from ..data.prompt_warnings import chat_template_warnings
from ..data.prompts import Prompt
from ..data.readers.rollout_reader import MARK, NO_VERDICT, RolloutSource
from ..data.readers.rollout_record import RolloutRecord
from ..data.task import Task
from ..grading.content_hash import content_hash
from ..grading.grader import Grading, grader_for
from ..stats.scores import WEIGHT
from ..storage.tables import make_table
from .file_tokens import FileTokenizer, Unreadable
from .file_warnings import left_out_note, respelt_note, score_warnings, token_warnings
from .verdicts import grade_responses

if TYPE_CHECKING:
    from ..pair.model_pair import ModelPair


class ImportedRollouts:
    """A file's responses, grouped into one problem for each distinct prompt."""

    def __init__(self, source: RolloutSource, known: Sequence[Problem] = ()) -> None:
        """`known` problems give their answers to the prompts that ask their questions."""
        self.role, self._marks = source.policy or "rl", source.context_between
        self.name = source.path.name
        self.is_one_of_two = False
        self.left_out = ""
        """What `readable` says of the responses that it has left out."""
        records, self.notes = source.read()
        self.responses = _by_problem(records)
        self.is_of_first_release = False
        """Whether that release began the run, which then resumes with the findings that it had."""
        questions = [record.question or _user_text(record) for record in self._first_records]
        matches = list(zip(self.responses.items(), problems_asked(questions, known), strict=True))
        self.known_ids = {name: match and match.id for (name, _), match in matches}
        """By problem, the id of the known one that it asks."""
        self.problems = [_problem(*asked, match) for asked, match in matches]
        unanswered = sum(problem.answer is None for problem in self.problems)
        if known and unanswered:
            prompts = counted(unanswered, "prompt")
            self.notes.append(f"`problems` has no answer for {prompts} of the file.")

    def take_problems(self, problems: Mapping[str, Problem]) -> None:
        """By its present id, what each problem is to be."""
        self.problems = list(problems.values())
        self.responses = {problems[name].id: group for name, group in self.responses.items()}
        self.is_one_of_two = True

    def readable(self, pair: "ModelPair", task: Task) -> "ImportedRollouts":
        """In the pair's tokens, without the responses that it cannot read. Notes count both."""
        tokenizer, faults = self._tokenizer(pair, task), list[Unreadable]()

        def is_readable(problem: Problem, record: RolloutRecord) -> bool:
            try:
                if record.is_bare and tokenizer.may_be_unreadable(record):
                    [encoded] = replace(task, problems=[problem]).encode(pair)
                    tokenizer.response(record, encoded.prompt_ids)
                elif tokenizer.may_be_unreadable(record):
                    tokenizer.response(record, tokenizer.prompt_ids(record))
            except Unreadable as fault:
                faults.append(fault)
                return False
            return True

        spelt = {name: [*map(tokenizer.spelt_out, group)] for name, group in self.responses.items()}
        respelt = sum(
            new is not old
            for name, group in self.responses.items()
            for new, old in zip(spelt[name], group, strict=True)
        )
        kept = {p.id: [r for r in spelt[p.id] if is_readable(p, r)] for p in self.problems}
        if not faults and not respelt:
            return self
        if not any(kept.values()):
            raise faults[0]
        readable = copy.copy(self)
        vars(readable).pop("fingerprint", None)
        readable.responses = {name: group for name, group in kept.items() if group}
        readable.problems = [problem for problem in self.problems if kept[problem.id]]
        if faults:
            readable.left_out = left_out_note(faults, len(self.problems) - len(readable.problems))
        if respelt:
            readable.notes = [*self.notes, respelt_note(respelt)]
        return readable

    @cached_property
    def fingerprint(self) -> str:
        return digest([_content(record) for record in self._records], self._marks)

    @property
    def _records(self) -> list[RolloutRecord]:
        return [record for group in self.responses.values() for record in group]

    @property
    def _first_records(self) -> list[RolloutRecord]:
        return [group[0] for group in self.responses.values()]

    @property
    def needs_prompt(self) -> bool:
        return any(record.is_bare for record in self._first_records)

    @property
    def has_verdicts(self) -> bool:
        return any(record.correct is not None for record in self._records)

    @cached_property
    def has_rewards(self) -> bool:
        return any(record.reward is not None for record in self._records)

    def gives_rewards(self, grading: Grading) -> bool:
        """Whether the file's scores are what a run measures."""
        return grading.outcome == "reward" and not grading.reward and self.has_rewards

    def prompted(self, task: Task, pair: "ModelPair") -> Task:
        """The task, with its problems asked as the file asked them, and any others alike."""
        tokenizer, rendered, trajectories = self._tokenizer(pair, task), {}, 0
        for problem in task.problems:
            group = self.responses[problem.id]
            trajectories += sum(map(tokenizer.has_context, group))
            if not group[0].is_bare:
                rendered[problem.id, problem.question] = tokenizer.prompt_ids(group[0])
        task = replace(task, _rendered=rendered, _trajectories=trajectories)
        if self.needs_prompt:
            return task
        chats = [
            {m["role"]: m["content"] for m in record.messages or ()}
            for record in self._first_records
        ]
        is_chat = all(chats) and bool(pair.tokenizer.chat_template)
        system_messages = {chat.get("system") for chat in chats}
        system = system_messages.pop() if is_chat and len(system_messages) == 1 else None
        kept = task.prompt.model_dump(include={"stop", "chat_template_kwargs", "tools"})
        return replace(task, prompt=Prompt(chat=is_chat, system=system, **kept))

    def warnings(self, pair: "ModelPair", task: Task) -> list[str]:
        """The reader's notes, and each way in which the tokens may not be those sampled."""
        records, has_template = self._records, bool(pair.tokenizer.chat_template)
        notes = self.notes
        if self.gives_rewards(task.grading):
            notes = [note for note in notes if not note.startswith(NO_VERDICT)]
            notes += score_warnings(records, task.is_graded)
        by_template = [
            problem
            for problem, record in zip(self.problems, self._first_records, strict=True)
            if has_template and record.messages and not record.prompt_ids
        ]
        if by_template:
            as_chat = task.prompt.model_copy(update={"chat": True, "system": None})
            notes = [*notes, *chat_template_warnings(as_chat, by_template, pair.tokenizer)]
        notes = [*notes, *token_warnings(records, self._tokenizer(pair, task), has_template)]
        lead = f"In {self.name}, the {self.role} model's file: " * self.is_one_of_two
        return [lead + note for note in [*notes, self.left_out] if note]

    def content(self, problem_ids: Sequence[str]) -> list[Any]:
        """What these problems' responses hold, for the hash that names their shard."""
        groups = [[name, *map(_content, self.responses[name])] for name in problem_ids]
        return [*groups, self._marks, self.has_rewards]

    def rows_key(self, grading: Grading, problem_ids: Sequence[str] | None = None) -> list[str]:
        """A hash of the responses' own rows, if the reward reads them."""
        if not grader_for(grading).reads_rows:
            return []
        names = self.responses if problem_ids is None else problem_ids
        return [content_hash([record.row for name in names for record in self.responses[name]])]

    def differs_within_a_prompt(self, column: str) -> bool:
        return any(
            len({repr(value_in(record.row, column)) for record in group}) > 1
            for group in self.responses.values()
        )

    def graded(
        self, pair: "ModelPair", task: Task, prompts: dict[str, tuple[int, ...]]
    ) -> pd.DataFrame:
        """The `rollouts` table, for some of the task's problems with their prompts' ids."""
        rollouts = grade_responses(pair, task, self.ungraded(pair, task, prompts))
        file_correct = self.sources(list(prompts)).file_correct
        has_gold = _has_gold(task, rollouts)
        rollouts["correct"] = rollouts.correct.where(has_gold, file_correct)
        rollouts["unreadable"] = rollouts.unreadable.where(has_gold)
        if self.gives_rewards(task.grading):
            scores = [record.reward for name in prompts for record in self.responses[name]]
            rollouts["reward"] = [math.nan if score is None else score for score in scores]
        elif task.grading.outcome == "reward":
            rollouts["reward"] = rollouts.reward.where(has_gold, file_correct.astype(float))
        elif self.is_of_first_release:
            rollouts["outcome"] = None
        return rollouts

    def weighted(self, rollouts: pd.DataFrame) -> pd.DataFrame:
        """Beside another file, each problem counts equally, however many responses it has here."""
        sizes = rollouts.groupby("problem_id").problem_id.transform("size")
        is_uneven = self.is_one_of_two and sizes.nunique() > 1
        return rollouts.assign(**{WEIGHT: 1 / sizes}) if is_uneven else rollouts

    def ungraded(
        self, pair: "ModelPair", task: Task, prompts: dict[str, tuple[int, ...]]
    ) -> pd.DataFrame:
        tokenizer = self._tokenizer(pair, task)
        rows = [
            {
                "rollout_id": self._id(problem_id, index),
                "problem_id": problem_id,
                "sample_index": index,
                "policy": self.role,
                "prompt_ids": prompt_ids,
                **tokenizer.response(record, prompt_ids)._asdict(),
                "finish": "length" if record.is_truncated else "stop",
                "switch_positions": [],
                "changed_tokens": 0,
                # These two are for rewards, and are not stored.
                "turns": record.turns,
                "row": record.row,
            }
            for problem_id, prompt_ids in prompts.items()
            for index, record in enumerate(self.responses[problem_id])
        ]
        return pd.DataFrame(rows)

    def _tokenizer(self, pair: "ModelPair", task: Task) -> FileTokenizer:
        return FileTokenizer(pair, task.prompt, self._marks)

    def sources(self, problem_ids: Sequence[str]) -> pd.DataFrame:
        """The `rollout_sources` table: each response's place in the file, and its verdict there."""
        rows = [
            {
                "rollout_id": self._id(problem_id, index),
                "place": record.place,
                "file_correct": record.correct,
                "tokenised_again": record.token_ids is None,
            }
            for problem_id in problem_ids
            for index, record in enumerate(self.responses[problem_id])
        ]
        return make_table("rollout_sources", rows)

    def _id(self, problem_id: str, index: int) -> str:
        return f"{MARK}{self.role}/{problem_id}/{index}"


def agreement(
    imported: ImportedRollouts, task: Task, rollouts: pd.DataFrame, sources: pd.DataFrame
) -> str:
    """How the file's verdicts compare with the grader's."""
    has_file_verdict, has_gold = sources.file_correct.notna(), _has_gold(task, rollouts)
    origin = f"{imported.name}, for {imported.role}" if imported.is_one_of_two else "a file"
    text = f"Read from {origin}: {counted(len(rollouts), 'response')}. {imported.left_out}".strip()
    if WEIGHT in rollouts:
        text += " Its problems have different numbers of responses, and each counts equally."
    if imported.gives_rewards(task.grading):
        return f"{text} Their rewards are the file's own scores."
    if adopted := (has_file_verdict & ~has_gold).sum():
        text += f" With no gold answer, the file's verdict stands for {adopted:,}."
    has_both = has_file_verdict & has_gold & rollouts.correct.notna()
    if not has_both.any():
        return text
    differing = sources[has_both & (sources.file_correct != rollouts.correct).fillna(False)]
    compared = has_both.sum()
    text += f" Our verdict is the file's in {compared - len(differing):,} of {compared:,}"
    if differing.empty:
        return f"{text}."
    return (
        f"{text}, and ours is used. They first differ at {differing.place.iloc[0]}; in all, only "
        f"the file calls {differing.file_correct.sum():,} right, and only we "
        f"{(~differing.file_correct).sum():,}."
    )


def prompt_key(record: RolloutRecord) -> str:
    return digest(record.prompt, record.messages, record.prompt_ids, record.options, record.tools)


def _by_problem(records: list[RolloutRecord]) -> dict[str, list[RolloutRecord]]:
    """The records of each prompt, under the file's ids if every prompt has a different one."""
    groups: dict[Any, list[RolloutRecord]] = {}
    for record in records:
        groups.setdefault(prompt_key(record), []).append(record)
    ids = [group[0].problem_id for group in groups.values()]
    if None in ids or len(set(ids)) < len(ids):
        ids = [f"p{number}" for number in range(len(ids))]
    return dict(zip(map(str, ids), groups.values(), strict=True))


def _problem(problem_id: str, group: list[RolloutRecord], known: Problem | None) -> Problem:
    """The file's own parts outrank those of the `known` problem that it asks."""
    first, known = group[0], known or Problem("", "")
    # A column that differs between the responses, such as a score, is not the problem's.
    row = shared_columns([record.row for record in group])
    return Problem(
        problem_id,
        _user_text(first) or f"Prompt {problem_id}{ONLY_IDS}",
        _gold(group) or known.answer,
        row={**known.row, **row},
        messages=first.messages or (known.messages if first.is_bare else ()),
        options=first.options or known.options,
        tools=first.tools,
        set_name=known.set_name,
    )


def _has_gold(task: Task, rollouts: pd.DataFrame) -> pd.Series:
    gradable = {
        problem.id for problem in task.problems if problem.answer is not None or task.grading.reward
    }
    return rollouts.problem_id.isin(gradable)


def _content(record: RolloutRecord) -> dict[str, Any]:
    return vars(record) | {"place": None, "row": None}


def _user_text(record: RolloutRecord) -> str:
    """A chat's last user message, or else the whole prompt."""
    user_messages = [m["content"] for m in record.messages or () if m["role"] == "user"]
    return user_messages[-1] if user_messages else record.prompt


def _gold(group: list[RolloutRecord]) -> str | None:
    with_gold = [record for record in group if record.answer is not None]
    if not with_gold:
        return None
    first, *others = with_gold
    for other in others:
        if other.answer != first.answer:
            raise InputError(
                f"{first.place} and {other.place} have one prompt and two gold answers. Mend one, "
                "or name the gold's field with `rollouts.answer_field`."
            )
    return first.answer
