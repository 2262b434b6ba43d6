"""RL's distributions along its own responses, and a model's divergence from them.

RL's top tokens are read once and stored. All the others count as one further outcome, so that a
model gains nothing by moving probability out of sight. Logits are made a few positions at a time.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from ...workbench.core import progress
from ...workbench.core.errors import counted
from ...workbench.core.values import digest
from ...workbench.engine.scoring import ROWS_PER_UNEMBEDDING, score
from ...workbench.engine.session import running
from ...workbench.engine.tree import Tree, passes
from ...workbench.pair.model_pair import ModelPair
from ...workbench.storage.tables import make_table
from ...workbench.workspace import Workspace
from .tables import STEERING_TARGETS

TOP_K = 64
_RESPONSES_PER_SHARD = 32


class Target(NamedTuple):
    """One of RL's responses, with RL's top tokens at each of its positions."""

    problem_id: str
    ids: Int[np.ndarray, " token"]
    """What a model reads: the prompt, and the response without its last token."""
    top_ids: Int[np.ndarray, "pos k"]
    top_logp: Float[np.ndarray, "pos k"]

    @property
    def positions(self) -> int:
        return len(self.top_ids)


class Chunk(NamedTuple):
    """Some distinct contexts of a tree, which are unembedded together."""

    nodes: Int[np.ndarray, " node"]
    counts: Int[np.ndarray, " node"]
    """How many responses pass through each."""
    top_ids: Int[np.ndarray, "node k"]
    top_logp: Float[np.ndarray, "node k"]


class Pass(NamedTuple):
    """Responses that are run together, each shared prefix once."""

    tree: Tree
    nodes_of: dict[int, Int[np.ndarray, " pos"]]
    """By a target's index, the node that predicts each of its positions."""
    chunks: list[Chunk]


def read_targets(workspace: Workspace, rollouts: pd.DataFrame, max_tokens: int) -> list[Target]:
    """For the first `max_tokens` tokens of each response."""
    pair, targets = workspace.pair, []
    texts = rollouts[["problem_id", "prompt_ids"]].assign(
        token_ids=[ids[:max_tokens] for ids in rollouts.token_ids]
    )
    description = f"Reading RL's distributions along {counted(len(texts), 'response')}"
    with progress.task(description, len(texts)) as advance:
        for start in range(0, len(texts), _RESPONSES_PER_SHARD):
            shard = texts.iloc[start : start + _RESPONSES_PER_SHARD]
            inputs = [pair.fingerprint("rl"), TOP_K, shard.to_dict("list")]
            stored = workspace.cached(STEERING_TARGETS, inputs, partial(_top_tokens, pair, shard))
            for text, top in zip(shard.to_dict("records"), stored.to_dict("records"), strict=True):
                ids = np.concatenate([text["prompt_ids"], text["token_ids"]])[:-1]
                shape = len(text["token_ids"]), -1
                tops = top["top_ids"].reshape(shape), top["top_logp"].reshape(shape)
                targets.append(Target(text["problem_id"], ids, *tops))
            advance(len(shard))
    return targets


def targets_key(pair: ModelPair, targets: Sequence[Target]) -> str:
    """Stands for both models and these texts in a shard's inputs."""
    texts = [[target.problem_id, target.ids, target.positions] for target in targets]
    return digest(pair.fingerprint("base", "rl"), TOP_K, texts)


def in_passes(targets: Sequence[Target]) -> Iterator[Pass]:
    for indices in passes([target.ids for target in targets]):
        batch = [targets[index] for index in indices]
        tree = Tree.of([target.ids for target in batch])
        paths = [path[-target.positions :] for path, target in zip(tree.paths, batch, strict=True)]
        nodes, firsts, counts = np.unique(
            np.concatenate(paths), return_index=True, return_counts=True
        )
        top_ids = np.concatenate([target.top_ids for target in batch])[firsts]
        top_logp = np.concatenate([target.top_logp for target in batch])[firsts]
        size = ROWS_PER_UNEMBEDDING
        chunks = [
            Chunk(*(column[start : start + size] for column in (nodes, counts, top_ids, top_logp)))
            for start in range(0, len(nodes), size)
        ]
        yield Pass(tree, dict(zip(indices, paths, strict=True)), chunks)


def kl_from_rl(logits: Float[Tensor, "node vocab"], chunk: Chunk) -> Float[Tensor, " node"]:
    """KL(RL || model) in nats, over RL's top tokens and the rest as one. It is at most the KL."""
    top_ids = torch.tensor(chunk.top_ids, dtype=torch.long, device=logits.device)
    rl_logp = logits.new_tensor(chunk.top_logp)
    top_logits = logits.gather(-1, top_ids)
    # From the other logits, since 1 minus the top tokens' probability would round to 0.
    rest_logit = logits.scatter(-1, top_ids, -torch.inf).logsumexp(-1, keepdim=True)
    logp = torch.cat([top_logits, rest_logit], -1).log_softmax(-1)
    rl_probs = torch.cat([rl_logp.exp(), (1 - rl_logp.exp().sum(-1, keepdim=True)).clamp(0)], -1)
    return (torch.xlogy(rl_probs, rl_probs) - rl_probs * logp).sum(-1)


def _top_tokens(pair: ModelPair, texts: pd.DataFrame) -> pd.DataFrame:
    rl, rows = pair.model("rl"), {}

    def metrics(tokens: Tensor, logits: Tensor) -> dict[str, Tensor]:
        top = logits[:, : rl.vocab_size].log_softmax(-1).topk(min(TOP_K, rl.vocab_size - 1))
        return {"top_ids": top.indices.int(), "top_logp": top.values}

    with running(rl):
        for scored in score([rl], texts):
            tops = scored.reduce(metrics)
            if np.isnan(tops["top_logp"]).any():
                raise rl.not_finite("while text was scored")
            for row, pairs in scored.pairs_of.items():
                rows[row] = {name: values[pairs].ravel() for name, values in tops.items()}
    by_text = [rows[row] | {"problem_id": name} for row, name in enumerate(texts.problem_id)]
    return make_table(STEERING_TARGETS, by_text)
