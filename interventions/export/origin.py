"""The models and the problems that correction data came from."""

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ...workbench.core.errors import InputError
from ...workbench.data.problem import Message, Problem
from ...workbench.data.prompts import Prompt
from ...workbench.models.spec import ModelSpec
from ...workbench.rollouts.written_rules import WrittenRules


@dataclass
class DatasetOrigin:
    """What some formats need besides token ids."""

    models: Mapping[str, str] = field(default_factory=dict)
    find_tokenizer: Callable[[], Any] | None = None
    problems: Mapping[str, Problem] = field(default_factory=dict)
    prompt: Prompt | None = None
    base: ModelSpec | None = None
    reward: str | None = None
    messages_for: Callable[[Problem], list[Message]] | None = None
    """The whole chat that the model saw."""
    without_columns: Set[str] = frozenset()
    """The problems whose other columns the run has not kept."""
    rules: WrittenRules = field(default_factory=WrittenRules)
    """For a gate on meaning."""
    selection: Mapping[str, Any] = field(default_factory=dict)
    """The options that chose the rollouts, if a step did."""

    def add_stored(self, problems: Mapping[str, Problem], have_columns: bool = False) -> None:
        """Problems from a run's table. Their `messages` are chats as the model saw them."""
        usual, prompt = self.messages_for, self.prompt or Prompt()

        def messages_for(problem: Problem) -> list[Message]:
            if usual and problem.id not in problems:
                return usual(problem)
            return list(problem.messages) or prompt.messages(problem.question)

        self.problems, self.messages_for = {**self.problems, **problems}, messages_for
        if not have_columns:
            self.without_columns = {*self.without_columns, *problems}

    @cached_property
    def tokenizer(self) -> Any:
        if self.find_tokenizer is None:
            raise InputError("This format needs the tokenizer. Pass `pair=`; no model is loaded.")
        return self.find_tokenizer()
