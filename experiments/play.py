"""The app's playground: one response to a typed prompt, and its profile. No config names it."""

from typing import TYPE_CHECKING, ClassVar

import numpy as np

from ..workbench.analysis import Analysis
from ..workbench.data.problem import Problem
from ..workbench.data.prompts import Prompt
from ..workbench.data.task import Sampling, Task
from ..workbench.findings.outcome import Outcome
from ..workbench.models.spec import Role
from ..workbench.storage.tables import make_table

if TYPE_CHECKING:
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
        workspace.pair.require("rl")

    def run(self, workspace: "Workspace") -> Outcome:
        from ..workbench.core import progress
        from ..workbench.models.vocabulary import encode_after, token_bytes
        from ..workbench.workspace import sample

        pair, problem = workspace.pair, Problem("0", self.question)
        task = Task([problem], self.prompt, self.sampling or Sampling()).sampled(samples=1)
        previous = [*task.encode(pair)[0].prompt_ids, *self.prefix][-1]
        prefix = [*self.prefix, *encode_after(pair.tokenizer, previous, self.typed)]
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
