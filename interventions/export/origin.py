"""The models and the problems that correction data came from."""

from collections.abc import Callable, Mapping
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
    is_stored: bool = False
    """Whether the problems are those of a run's table, which has none of their other columns."""
    rules: WrittenRules = field(default_factory=WrittenRules)
    """For a gate on meaning."""
    selection: Mapping[str, Any] = field(default_factory=dict)
    """The options that chose the rollouts, if a step did."""

    @cached_property
    def tokenizer(self) -> Any:
        if self.find_tokenizer is None:
            raise InputError("This format needs the tokenizer. Pass `pair=`; no model is loaded.")
        return self.find_tokenizer()
