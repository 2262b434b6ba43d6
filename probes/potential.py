"""Step potential: when in a response is the answer known? (arXiv:2601.03823)

After each step, the model is asked for its answer at once. Over the true answer's tokens,
`accuracy` is their geometric mean probability and `confidence` is exp(-mean entropy).
"""

import re
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from ..workbench import divergence
from ..workbench.charts import Chart, Series
from ..workbench.continuations import Start, problems_of
from ..workbench.engine.loop import decode
from ..workbench.engine.policy import Policy
from ..workbench.engine.scoring import score
from ..workbench.engine.session import running
from ..workbench.engine.stopping import StopRule
from ..workbench.engine.tree import shared_length
from ..workbench.errors import InputError, require_counts
from ..workbench.models.model import Model
from ..workbench.models.pair import ModelPair
from ..workbench.models.spec import Role
from ..workbench.models.vocabulary import token_bytes
from ..workbench.statistics import mean
from ..workbench.storage.tables import make_table
from ..workbench.task import Task

SOLVED = 0.9
_ANSWER_TOKENS = 10


class StepPotential(NamedTuple):
    step_potential: pd.DataFrame

    def charts(self) -> list[Chart]:
        table, series = self.step_potential, []
        fifths = np.ceil(5 * table.position / table.length) / 5
        for name, verdict in (("right", True), ("wrong", False)):
            own = table[(table.correct == verdict).fillna(False)]
            rows = [
                {"way": way} | mean(part.potential, part.problem_id).columns("potential", "")
                for way, part in own.groupby(fifths)
            ]
            if rows:
                series.append(Series.of(f"ends {name}", pd.DataFrame(rows), "way", "potential"))
        way, levels = "way through the response", {"solved": SOLVED}
        return [Chart("Step potential", "line", way, "mean potential", series, "x", levels)]


def step_potential(
    pair: ModelPair,
    task: Task,
    rollouts: pd.DataFrame,
    *,
    model: Role = "rl",
    separator: str = ".\n\n",
    probe: str = "**Final Answer**\n\\boxed{",
    samples: int = 5,
) -> StepPotential:
    """One model's potential at the start of each rollout, and after each `separator` in it."""
    require_counts(samples=samples)
    if not separator:
        raise InputError("The separator is empty. Give the text that ends a step.")
    pair.require(model)
    golds = {problem.id: problem.answer for problem in task.problems}
    spelling, steps, starts, answers = token_bytes(pair.tokenizer, pair.vocab_size), [], [], []
    for row, problem in zip(
        rollouts.to_dict("records"), problems_of(pair, task, rollouts), strict=True
    ):
        if not (gold := golds[problem.problem_id]):
            continue
        asking, answer = _tokenised(pair.tokenizer, probe, gold)
        ids = list(row["token_ids"])
        for done, position in enumerate(step_ends([spelling[t] for t in ids], separator)):
            prefix = [*ids[:position], *asking]
            if len(problem.prompt_ids) + len(prefix) + len(answer) <= pair.context_length:
                steps.append(row | {"steps_done": done, "position": position, "length": len(ids)})
                fork = ("potential", prefix)
                starts += [Start(problem, prefix, Policy(model), n, fork) for n in range(samples)]
                answers += [answer] * samples
    if steps:
        logp, entropy = _read(pair.model(model), _guess(pair, task, starts, answers), answers)
        accuracy, confidence = (np.exp(f).reshape(-1, samples).mean(1) for f in (logp, -entropy))
        for row, a, c in zip(steps, accuracy, confidence, strict=True):
            row |= {"accuracy": a, "confidence": c, "potential": potential(a, c)}
    return StepPotential(make_table("step_potential", steps))


def potential(accuracy: float, confidence: float) -> float:
    """1 when sure and right, -1 when sure and wrong, and 0 when unsure."""
    return 1.5 * accuracy * confidence + 0.5 * accuracy - confidence


def step_ends(tokens: Sequence[bytes], separator: str) -> list[int]:
    """How many tokens are written at the start, and when each step is complete."""
    offsets = np.cumsum([len(token) for token in tokens])
    ends = [found.end() for found in re.finditer(re.escape(separator.encode()), b"".join(tokens))]
    return sorted({0, *(np.searchsorted(offsets, ends) + 1).tolist()})


def _tokenised(tokenizer: Any, probe: str, gold: str) -> tuple[list[int], list[int]]:
    """Together, since the probe's last character may belong to the answer's first token."""
    alone, both = (tokenizer.encode(t, add_special_tokens=False) for t in (probe, probe + gold))
    split = min(shared_length(alone, both), len(both) - 1)
    return both[:split], both[split : split + _ANSWER_TOKENS]


def _guess(
    pair: ModelPair, task: Task, starts: list[Start], answers: list[list[int]]
) -> list[list[int]]:
    """Each start with the model's own answer, which is needed up to the true one's last token."""
    responses = [
        start.response(task.sampling.seed, len(start.prefix) + len(answer) - 1)
        for start, answer in zip(starts, answers, strict=True)
    ]
    if queue := deque(r for r in responses if r.limit > len(r.token_ids)):
        never = StopRule(pair.tokenizer, frozenset(), ())
        decode(pair, queue, task.sampling, never, lambda response: None)
    return [[*response.prompt_ids, *response.token_ids] for response in responses]


def _read(model: Model, texts: list[list[int]], answers: list[list[int]]) -> np.ndarray:
    """For each text, the mean log-probability of the true answer's tokens, and the mean entropy."""

    def figures(tokens: Tensor, logits: Tensor) -> dict[str, Tensor]:
        own = divergence.distribution(logits[:, : model.vocab_size])
        logp = own.log_probs.gather(-1, tokens[:, None])[:, 0]
        return {"logp": logp, "entropy": divergence.entropy(own)}

    asked = pd.DataFrame(
        {
            "text": number,
            "prompt_ids": text[: len(text) + 1 - len(answer) + at],
            "token_ids": [true],
        }
        for number, (text, answer) in enumerate(zip(texts, answers, strict=True))
        for at, true in enumerate(answer)
    )
    values = np.zeros((len(asked), 2))
    with running(model):
        for scored in score([model], asked):
            found = scored.reduce(figures)
            for row, [at] in scored.pairs_of.items():
                values[row] = found["logp"][at], found["entropy"][at]
    if np.isnan(values).any():
        raise model.not_finite("while it was asked for its answer")
    return pd.DataFrame(values).groupby(asked.text).mean().to_numpy().T
