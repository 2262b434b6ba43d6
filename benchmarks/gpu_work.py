"""What `make gpu-check` times, each beside its peer and the most that the device could do."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

import forkpoint as fp
from forkpoint.workbench.engine.policy import Policy
from forkpoint.workbench.engine.session import cuda_settings
from forkpoint.workbench.rollouts.generation import roll_out

from . import flops, peers
from .harness import timed
from .random_pair import random_task
from .step_times import step_times

Row = dict[str, Any]


class Size(NamedTuple):
    rows: int
    context: int
    """Halfway through the steps."""
    steps: int
    profiled: int
    """Responses, each as long as the context."""


class Limits(NamedTuple):
    flops: float
    bytes: float
    """Both in a second."""


FULL_SIZES = {"usual": Size(256, 1000, 64, 64), "long": Size(8, 16_000, 64, 2)}
TOY_SIZES = {"usual": Size(8, 40, 12, 4), "long": Size(2, 80, 6, 1)}
_PROMPT = 16
_SAMPLES = 8


class Workbench:
    def __init__(self, pair: fp.ModelPair, size: Size, limits: Limits) -> None:
        self._pair, self._size, self._limits = pair, size, limits
        self._model = pair.model("rl")

    @cached_property
    def _task(self) -> fp.Task:
        prompts = [self._size.context - self._size.steps // 2] * self._size.rows
        return random_task(self._pair, prompts, max_new_tokens=self._size.steps)

    def sample(self) -> Row:
        return self._decoding(Policy("rl")) | self._peer("`generate`", self._generate_rate)

    def cross_sample(self) -> Row:
        """Every row runs both models and the gate at every step."""
        return self._decoding(Policy("base", fp.Gate(js=0.1)))

    def whole_job(self) -> Row:
        """All of `fp.sample`, with prompts, graphs, a batch that thins out, and grading."""
        prompts = [self._size.context // 10] * (2 * self._size.rows // _SAMPLES)
        # One token in 450 begins like one of these, which gives the lengths a long tail.
        stop, limit = (" 777", " 888", " 999"), self._size.context
        task = random_task(self._pair, prompts, stop, samples=_SAMPLES, max_new_tokens=limit)
        rollouts, seconds = timed(fp.sample, self._pair, task)
        tokens = int(rollouts.token_ids.map(len).sum())
        return {"rate": tokens / seconds, "unit": "tokens", "tokens": tokens}

    def profile(self) -> Row:
        luck, size = np.random.default_rng(0), self._size
        ids = luck.integers(self._pair.vocab_size, size=(size.profiled, size.context))
        rollouts = pd.DataFrame(
            {"prompt_ids": [*ids[:, :_PROMPT]], "token_ids": [*ids[:, _PROMPT:]]}
        )
        rollouts["rollout_id"] = rollouts.index.astype(str)
        fp.profile(self._pair, rollouts.head(max(1, size.profiled // 8)))
        tokens, seconds = timed(fp.profile, self._pair, rollouts)
        needed = 2 * flops.scoring(self._model, flops.texts(rollouts)) / len(tokens)

        def peer_rate() -> float:
            modules = [self._pair.model(role).module for role in ("base", "rl")]
            batch = rollouts.head(max(1, size.profiled // 8))
            peers.profile(*modules, batch)
            count, seconds = timed(peers.profile, *modules, batch)
            return count / seconds

        row = {
            "rate": len(tokens) / seconds,
            "unit": "tokens",
            "limit": self._limits.flops / needed,
        }
        return row | self._peer("whole logits", peer_rate)

    def patch(self) -> Row:
        """Every head, at one decision at the end of the context."""
        context = np.random.default_rng(0).integers(self._pair.vocab_size, size=self._size.context)
        decision = pd.DataFrame({"problem_id": ["0"], "context_ids": [context]})
        decision = decision.assign(token_rl=7, token_base=9)
        fp.patch(self._pair, decision, "head")
        result, seconds = timed(fp.patch, self._pair, decision, "head")
        heads, needed = (
            len(result.effects),
            flops.patching(self._model, len(context), len(context) - 1),
        )
        return {
            "rate": heads / seconds,
            "unit": "heads",
            "limit": heads * self._limits.flops / needed,
        }

    def _decoding(self, policy: Policy) -> Row:
        """The rate is the median step's. `whole_seconds` adds the prompts, compiling and graphs."""
        with step_times() as steps:
            _, whole = timed(roll_out, self._pair, self._task, [policy])
        rate = np.median([rows / seconds for rows, seconds in steps[1:]])
        rows, config = max(rows for rows, _ in steps), self._model.config
        weights = sum(p.numel() for p in self._model.module.model.layers.parameters())
        weights += config.vocab_size * config.hidden_size
        cached = rows * self._size.context
        moved = weights * self._model.dtype.itemsize + cached * self._model.cache_bytes_per_token
        products = 2 * weights * rows + 4 * cached * config.hidden_size * config.num_hidden_layers
        least = len(policy.roles) * max(moved / self._limits.bytes, products / self._limits.flops)
        row = {"rate": float(rate), "unit": "tokens", "limit": rows / least}
        return row | {"rows": rows, "whole_seconds": whole}

    def _generate_rate(self) -> float:
        prompts = [problem.prompt_ids for problem in self._task.encode(self._pair)]
        seconds = peers.generate_steps(self._model.module, prompts, self._task.sampling)
        return len(prompts) / float(np.median(seconds))

    def _peer(self, name: str, rate: Callable[[], float]) -> Row:
        """With our choice of attention kernels, as cuDNN would plan anew at each of its steps."""
        try:
            with cuda_settings():
                return {"peer": name, "peer_rate": rate()}
        except torch.OutOfMemoryError:
            return {"peer": f"{name}, which ran out of memory"}


WORKS: dict[str, tuple[Callable[[Workbench], Row], str]] = {
    "sample": (Workbench.sample, "usual"),
    "cross-sample": (Workbench.cross_sample, "usual"),
    "profile": (Workbench.profile, "usual"),
    "patch": (Workbench.patch, "usual"),
    "sample, long": (Workbench.sample, "long"),
    "profile, long": (Workbench.profile, "long"),
    "sample, whole job": (Workbench.whole_job, "usual"),
}
"""Each with the name of its size."""
