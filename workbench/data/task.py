"""What the models are asked, how they answer, and how answers are judged."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

from ..core import limits
from ..core.errors import InputError
from ..core.values import digest
from ..engine.settings import Sampling
from ..grading.content_hash import content_hash
from ..grading.grader import Grading, grader_for
from ..stats.authorship import cannot_call_tools
from .problem import Message, Problem
from .prompt_warnings import prompt_warnings
from .prompts import Prompt
from .readers.golds import ANSWER_FIELDS, OTHER_GOLD_FIELDS
from .templates import QUESTION, columns_used

if TYPE_CHECKING:
    from ..pair.model_pair import ModelPair


class EncodedProblem(NamedTuple):
    problem_id: str
    prompt_ids: tuple[int, ...]
    draw_key: str
    """Names the problem's random draws by its content, so that order changes no token."""


@dataclass(frozen=True)
class Task:
    """Problems, with the prompt, sampling settings and grader that go with them."""

    problems: Sequence[Problem]
    prompt: Prompt
    sampling: Sampling = field(default_factory=Sampling)
    grading: Grading = field(default_factory=Grading)
    _rendered: Mapping[tuple[str, str], tuple[int, ...]] = field(
        default_factory=dict, kw_only=True, repr=False, compare=False
    )
    """By a problem's id and question, the prompt that a file gave it."""
    _trajectories: int = field(default=0, kw_only=True, repr=False, compare=False)
    """How many of that file's responses have turns of a tool, without which none can be written."""

    def __post_init__(self) -> None:
        for name, kind in (("prompt", Prompt), ("sampling", Sampling), ("grading", Grading)):
            object.__setattr__(self, name, kind.model_validate(getattr(self, name)))
        if not len(self.problems) or not all(isinstance(p, Problem) for p in self.problems):
            raise InputError(
                "A task needs a list of one `Problem` or more, as `read_problems` gives."
            )
        object.__setattr__(self, "problems", tuple(self.problems))
        if (responses := len(self.problems) * self.sampling.samples) > limits.RESPONSES:
            raise InputError(
                f"{self.sampling.samples:,} samples of {len(self.problems):,} problems are "
                f"{responses:,} responses, and the limit is {limits.RESPONSES:,}. Lower `samples` "
                "or `problems.limit`."
            )
        repeated, count = Counter(problem.id for problem in self.problems).most_common(1)[0]
        if count > 1:
            raise InputError(f"{count} problems have the id '{repeated}'. Give each its own.")
        template = self.prompt.template
        if QUESTION not in template and not columns_used(template, self.problems):
            raise InputError(
                f"The prompt's template has no {QUESTION}, and names no column of the problems. "
                f"Put {QUESTION} where the question goes."
            )

    @property
    def is_graded(self) -> bool:
        return self.grading.reward is not None or any(p.answer is not None for p in self.problems)

    def require_answers(self, purpose: str) -> None:
        if not self.is_graded:
            raise InputError(
                f"{purpose} needs graded responses, and no problem has an answer. Add answers "
                "(`problems.answer_field` names their column), set `grading.reward`, or leave "
                "it out: profiling and patching need none."
            )

    def require_no_tools(self, who: str) -> None:
        """Before a model writes a response. `who` starts the message."""
        if self._trajectories:
            raise cannot_call_tools(who, self._trajectories)

    def messages_for(self, problem: Problem) -> list[Message]:
        """The chat that the model sees, before any chat template."""
        return self.prompt.messages_for(problem, self._columns)

    def warnings(self, pair: "ModelPair") -> list[str]:
        """Each part of the problems or the prompt that the model or the reward does not get."""
        asked = [p for p in self.problems if (p.id, p.question) not in self._rendered]
        unseen = list(prompt_warnings(self.prompt, asked, pair.tokenizer)) if asked else []
        if asked and pair.files.vocabulary.added_tokens:
            prompts = [problem.prompt_ids for problem in self.encode(pair)]
            unseen += pair.files.vocabulary.prompt_warnings(prompts)
        return unseen + [
            f"The reward's second parameter gets the gold answer, and not the column `{name}`. To "
            "read that column, take the parameter `row`."
            for name in grader_for(self.grading).gold_parameters
            if name not in (*ANSWER_FIELDS, *OTHER_GOLD_FIELDS)
            and any(str(p.row.get(name, p.answer)) != str(p.answer) for p in self.problems)
        ]

    def stored_row(self, problem: Problem) -> dict[str, Any]:
        """Of the table `problems`. `messages` is null for one that the template gives."""
        row = {"problem_id": problem.id, "question": problem.question, "answer": problem.answer}
        messages = self.messages_for(problem)
        if messages[1:] or messages != self.prompt.messages(problem.question):
            row["messages"] = json.dumps(messages, default=str)
        if problem.options:
            row["options"] = json.dumps(problem.options)
        return row

    def greedy(self) -> "Task":
        """The same problems, each answered once with every token the likeliest."""
        return self.sampled(samples=1, temperature=0.0)

    def sampled(self, **settings: Any) -> "Task":
        """The same problems, with some of the sampling settings changed."""
        return replace(self, sampling=self.sampling.model_copy(update=settings))

    def room(self, pair: "ModelPair", problem: EncodedProblem) -> int:
        """The most tokens that a response to this problem may have."""
        return min(self.sampling.max_new_tokens, pair.context_length - len(problem.prompt_ids))

    def encode(self, pair: "ModelPair") -> list[EncodedProblem]:
        """Tokenise each prompt, once. Raises if one leaves no room for a response."""
        if pair not in self._encoded:
            self._encoded[pair] = self._encode(pair)
        return list(self._encoded[pair])

    def fingerprint(self, pair: "ModelPair") -> str:
        """Changes whenever a policy's graded responses could, other than through its weights."""
        ends = [self.prompt.stop, sorted(pair.end_tokens), pair.context_length]
        problems = [problem.identity for problem in self.problems]
        settings = [self.sampling.unbatched, ends, self.grading_key()]
        return digest(self.encode(pair), problems, settings)

    def grading_key(self, problem_ids: Iterable[str] | None = None) -> str:
        """Changes with the reward, and with the rows of these problems if it reads them."""
        if not grader_for(self.grading).reads_rows:
            return self.grading.fingerprint
        names = self._by_id if problem_ids is None else dict.fromkeys(problem_ids)
        rows = [self._by_id[name].row for name in names]
        return digest(self.grading.fingerprint, content_hash(rows))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_encoded"}

    @cached_property
    def _by_id(self) -> dict[str, Problem]:
        return {problem.id: problem for problem in self.problems}

    @cached_property
    def _columns(self) -> list[str]:
        return columns_used(f"{self.prompt.system or ''}\n{self.prompt.template}", self.problems)

    @cached_property
    def _encoded(self) -> "WeakKeyDictionary[ModelPair, list[EncodedProblem]]":
        return WeakKeyDictionary()

    def _encode(self, pair: "ModelPair") -> list[EncodedProblem]:
        encoded, seen = [], Counter[str]()
        for problem in self.problems:
            ids = self._rendered.get((problem.id, problem.question))
            ids = ids or self.prompt.encode_problem(problem, pair.tokenizer, self._columns)
            if not ids:
                raise InputError(f"The prompt of problem {problem.id} is empty. Give it some text.")
            if len(ids) >= pair.context_length:
                raise InputError(
                    f"The prompt of problem {problem.id} has {len(ids):,} tokens, and the models' "
                    f"context holds {pair.context_length:,}. Shorten the question or the "
                    "template, or remove that problem."
                )
            key = digest(problem.question, seen[problem.question])
            encoded.append(EncodedProblem(problem.id, ids, key))
            seen[problem.question] += 1
        return encoded
