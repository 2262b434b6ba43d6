"""The app's playground: one response to a typed prompt, and its profile. No config names it."""

from typing import TYPE_CHECKING, ClassVar

import numpy as np

from ..workbench.analysis import Analysis
from ..workbench.core.errors import InputError
from ..workbench.data.problem import Problem
from ..workbench.data.prompts import Prompt
from ..workbench.data.task import Sampling, Task
from ..workbench.findings.outcome import Outcome
from ..workbench.models.spec import Role
from ..workbench.storage.tables import make_table

if TYPE_CHECKING:
    from ..workbench.pair.model_pair import ModelPair
    from ..workbench.workspace import Workspace


class Play(Analysis):
    topic: ClassVar[str] = "Playground"
    needs_problems: ClassVar[bool] = False

    question: str
    prompt: Prompt
    policy: Role = "rl"
    prefix: tuple[int, ...] = ()
    """The ids that the response starts with."""
    typed: str = ""
    """Text that follows them."""

    @property
    def generating_policy(self) -> Role:
        return self.policy

    def check(self, workspace: "Workspace") -> None:
        """The app puts its form's fields in place of the keys that these errors name."""
        pair = workspace.pair
        pair.require("rl")
        if self.prompt.chat and not pair.tokenizer.chat_template:
            raise InputError(
                "Neither model has a chat template. Choose another way under `prompt`."
            )
        prompt_length, length = map(len, self._prompt_and_prefix(pair))
        if prompt_length + max(length, 1) > pair.context_length:
            with_edit = f" and the edited response {length:,}" if length else ""
            raise InputError(
                f"`question` has {prompt_length:,} tokens{with_edit}, and the models' context "
                f"holds {pair.context_length:,}. Shorten the text."
            )
        if length > (most := (self.sampling or Sampling()).max_new_tokens):
            raise InputError(
                f"With the edit, the response already has {length:,} tokens, and `max_new_tokens` "
                f"is {most:,}. Raise that above {length:,}, and try again."
            )

    def _prompt_and_prefix(self, pair: "ModelPair") -> tuple[list[int], list[int]]:
        from ..workbench.models.vocabulary import encode_after

        prompt_ids = [*self.prompt.encode(self.question, pair.tokenizer)]
        if not prompt_ids:
            raise InputError("`question` has no tokens. Type a question, or any text.")
        previous = [*prompt_ids, *self.prefix][-1]
        return prompt_ids, [*self.prefix, *encode_after(pair.tokenizer, previous, self.typed)]

    def run(self, workspace: "Workspace") -> Outcome:
        from ..workbench.core import progress
        from ..workbench.models.vocabulary import token_bytes
        from ..workbench.workspace import sample

        pair, problem = workspace.pair, Problem("0", self.question)
        task = Task([problem], self.prompt, self.sampling or Sampling()).sampled(samples=1)
        _, prefix = self._prompt_and_prefix(pair)
        with progress.task("Writing a response"):
            rollouts = sample(pair, task, self.policy, prefix=prefix)
        [tokens] = workspace.tokens(rollouts)
        used = np.unique(
            np.concatenate([tokens.token_id, *tokens.top_ids_base, *tokens.top_ids_rl])
        )
        spelt = token_bytes(pair.tokenizer, pair.vocab_size)
        asked = {"problem_id": problem.id, "question": problem.question}
        workspace.save("problems", make_table("problems", [asked]))
        workspace.save("rollouts", rollouts)
        vocabulary = {"token_id": used, "bytes": [spelt[token] for token in used]}
        workspace.cached("vocabulary", self, lambda: make_table("vocabulary", vocabulary))
        return Outcome(summary={"prefix": prefix}, findings=[])
