"""Teacher forcing: final hidden states for text that is already written."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import groupby

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from ..core import progress
from ..models.devices import is_out_of_memory, release_memory, rows_at_once, work_scale
from ..models.model import Model
from ..stats.divergence import distribution
from .attention import AttentionCall, forward
from .prefill import tokens_per_pass
from .routing import RouteRecorder, Routes
from .session import running
from .tree import Ids, Tree, passes
from .tree_attention import TreeAttention

ROWS_PER_UNEMBEDDING = 128


def final_states(
    model: Model, tree: Tree, watch: Callable[[AttentionCall], None] = lambda call: None
) -> Float[Tensor, "node d"]:
    """The state after each node. `watch` sees each layer's keys and values, on the fast path."""
    if model.slow_path_reason:
        states: dict[int, Tensor] = {}
        for path in tree.paths:
            hidden = _states_by_own_attention(model, model.ids(tree.tokens[path]))
            states |= dict(zip(path.tolist(), hidden, strict=True))
        return torch.stack([states[node] for node in range(len(tree.tokens))])

    attention_on = cache(partial(TreeAttention, tree.depth, tree.end))

    def attend(call: AttentionCall) -> Tensor:
        watch(call)
        return attention_on(call.query.device)(call)

    return forward(model, model.ids(tree.tokens)[None], model.ids(tree.depth)[None], attend)[0]


def _states_by_own_attention(model: Model, ids: Int[Tensor, " pos"]) -> Float[Tensor, "pos d"]:
    """Each state is the one that the model has when its input ends there, as in sampling."""
    switch = model.rope_switch
    early = model.run(ids[None, :switch]).last_hidden_state[0]
    if switch is None or len(ids) <= switch:
        return early
    return torch.cat([early, model.run(ids[None]).last_hidden_state[0, switch:]])


@dataclass(frozen=True)
class Scored:
    """The distinct (context, next token) pairs among some rollouts' response positions."""

    models: Sequence[Model]
    states: list[Float[Tensor, "node d"]]
    """For each model."""
    contexts: Int[np.ndarray, " pair"]
    """The node whose state predicts each pair's token."""
    tokens: Int[np.ndarray, " pair"]
    pairs_of: dict[int, Int[np.ndarray, " pos"]]
    """By a rollout's row number, its pair at each position."""
    routes: list[Routes | None]
    """For each model, its experts at each node, if they were asked for and could be read."""

    def reduce(self, metrics: Callable[..., dict[str, Tensor]]) -> dict[str, np.ndarray]:
        """`metrics(tokens, *each model's padded logits)` for every pair, a few pairs at a time."""
        home, done = self.models[0], 0
        results: dict[str, Tensor] = {}
        size = ROWS_PER_UNEMBEDDING * work_scale(home.device)
        for start in range(0, len(self.tokens), size):
            chunk = slice(start, start + size)
            inputs = [home.ids(self.tokens[chunk])] + [
                model.padded_logits(states[self.contexts[chunk]]).to(home.device)
                for model, states in zip(self.models, self.states, strict=True)
            ]
            for piece in zip(*(t.split(rows_at_once(inputs[1])) for t in inputs), strict=True):
                # Copied out at once: small results kept among freed logits fragment the heap, until
                # it is as large as all the logits together.
                for name, values in metrics(*piece).items():
                    if name not in results:
                        results[name] = values.new_empty(len(self.tokens), *values.shape[1:])
                    results[name][done : done + len(values)] = values
                done += len(piece[0])
            del inputs, piece
        return {name: values.cpu().numpy() for name, values in results.items()}


def per_rollout(
    model: Model, rollouts: pd.DataFrame, metrics: Callable[[Tensor, Tensor], dict[str, Tensor]]
) -> list[dict[str, np.ndarray]]:
    """For each rollout, `metrics(tokens, logits)` at each of its positions."""
    measured: dict[int, dict[str, np.ndarray]] = {}
    with running(model):
        for scored in score([model], rollouts):
            columns = scored.reduce(
                lambda tokens, logits: metrics(tokens, logits[:, : model.vocab_size])
            )
            if any(np.isnan(values).any() for values in columns.values()):
                raise model.not_finite("while text was scored")
            for row, pairs in scored.pairs_of.items():
                measured[row] = {name: values[pairs] for name, values in columns.items()}
    return [measured[row] for row in range(len(rollouts))]


def log_probs(model: Model, texts: Sequence[tuple[Ids, Ids]]) -> list[Float[np.ndarray, " pos"]]:
    """For each prompt and continuation, the log-probability of each token of the continuation."""

    def metrics(tokens: Tensor, logits: Tensor) -> dict[str, Tensor]:
        return {"logp": distribution(logits).log_probs.gather(-1, tokens[:, None])[:, 0]}

    rollouts = pd.DataFrame(texts, columns=["prompt_ids", "token_ids"])
    return [row["logp"].astype(np.float64) for row in per_rollout(model, rollouts, metrics)]


def top_ids(model: Model, texts: pd.DataFrame) -> list[Int[np.ndarray, " pos"]]:
    """For each rollout, the model's top token at each position."""
    tops = per_rollout(model, texts, lambda _, logits: {"top": logits.argmax(-1)})
    return [row["top"] for row in tops]


def score(
    models: Sequence[Model], rollouts: pd.DataFrame, with_routes: bool = False
) -> Iterator[Scored]:
    """Run the models over the rollouts, a few at a time, in the order that shares the most."""
    prompts, responses = rollouts.prompt_ids.tolist(), rollouts.token_ids.tolist()
    # A response's last token predicts nothing, so it is not run.
    inputs = [np.concatenate([p, r])[:-1] for p, r in zip(prompts, responses, strict=True)]
    waiting = list(passes(inputs, tokens_per_pass(models[0])))[::-1]
    while waiting:
        rows = waiting.pop()
        tree = Tree.of([inputs[row] for row in rows])
        recorders = [RouteRecorder(model) for model in models if with_routes]
        if (states := _states_if_they_fit(models, tree, recorders, len(rows) > 1)) is None:
            release_memory()
            progress.note(f"  Out of memory. Scoring {len(rows) // 2:,} responses in a pass.")
            waiting += [rows[len(rows) // 2 :], rows[: len(rows) // 2]]
            continue
        progress.count_tokens_read(sum(len(responses[row]) for row in rows))
        contexts = [path[len(prompts[r]) - 1 :] for r, path in zip(rows, tree.paths, strict=True)]
        pairs = [np.concatenate(contexts), np.concatenate([responses[row] for row in rows])]
        distinct, pair_at = np.unique(pairs, axis=1, return_inverse=True)
        split = np.split(pair_at.ravel(), np.cumsum([len(nodes) for nodes in contexts])[:-1])
        routes = [recorder.by_node(tree) for recorder in recorders] or [None] * len(models)
        pairs_of = dict(zip(rows, split, strict=True))
        yield Scored(models, states, distinct[0], distinct[1], pairs_of, routes)


def _states_if_they_fit(
    models: Sequence[Model], tree: Tree, recorders: Sequence[RouteRecorder], can_halve: bool
) -> list[Tensor] | None:
    try:
        with ExitStack() as stack:
            for recorder in recorders:
                stack.enter_context(recorder.recording())
            return [final_states(model, tree) for model in models]
    except (RuntimeError, MemoryError) as error:
        if can_halve and is_out_of_memory(error):
            return None
        raise


def read_ahead(model: Model, rollouts: pd.DataFrame, with_routes: bool = False) -> list[Scored]:
    """`score`, keeping only the states, on the host, and the head: the model can then go."""
    with running(model):
        return [
            replace(scored, models=[model.readout()], states=[scored.states[0].cpu()])
            for scored in score([model], rollouts, with_routes)
        ]


def together(readings: Sequence[list[Scored]]) -> Iterator[Scored]:
    """Several models' `read_ahead` of the same rollouts, as if scored side by side."""
    pass_of_row = [
        {row: scored for scored in reading for row in scored.pairs_of} for reading in readings
    ]

    def passes_holding(row: int) -> list[int]:
        return [id(by_row[row]) for by_row in pass_of_row]

    # A model that ran out of memory has halved some passes, so the smallest lead.
    for _, group in groupby(pass_of_row[0], passes_holding):
        rows = list(group)
        yield _side_by_side([by_row[rows[0]] for by_row in pass_of_row], rows)


def _side_by_side(model_passes: list[Scored], rows: list[int]) -> Scored:
    """These rows of one pass of each model, with their pairs numbered alike."""
    lead = model_passes[0]
    pairs = [np.concatenate([scored.pairs_of[row] for row in rows]) for scored in model_passes]
    _, first_positions, pair_at = np.unique(pairs[0], return_index=True, return_inverse=True)
    heads, states, routes = [], [], []
    for scored, model_pairs in zip(model_passes, pairs, strict=True):
        nodes = scored.contexts[model_pairs[first_positions]]
        heads.append(scored.models[0])
        states.append(scored.states[0][nodes].to(scored.models[0].device))
        routes.append(None if scored.routes[0] is None else scored.routes[0][nodes])
    tokens = lead.tokens[pairs[0][first_positions]]
    ends = np.cumsum([len(lead.pairs_of[row]) for row in rows])
    pairs_of = dict(zip(rows, np.split(pair_at, ends[:-1]), strict=True))
    return Scored(heads, states, np.arange(len(first_positions)), tokens, pairs_of, routes)
