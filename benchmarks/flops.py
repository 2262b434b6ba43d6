"""The arithmetic that a piece of work needs, with each distinct prefix computed once.

Only matrix products count: the layers' weights, attention, and the unembedding.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from forkpoint.workbench.engine.tree import Tree
from forkpoint.workbench.models.model import Model

Text = tuple[Sequence[int], Sequence[int]]
"""A prompt, and the response tokens whose distributions are needed."""


def texts(rollouts: pd.DataFrame) -> list[Text]:
    return list(zip(rollouts.prompt_ids, rollouts.token_ids, strict=True))


def scoring(model: Model, needed: Iterable[Text]) -> float:
    needed = [(prompt, response) for prompt, response in needed if len(response)]
    tree = Tree.of([[*prompt, *response[:-1]] for prompt, response in needed])
    read_out = {
        n
        for (prompt, _), path in zip(needed, tree.paths, strict=True)
        for n in path[len(prompt) - 1 :]
    }
    unembedding = 2 * model.vocab_size * model.config.hidden_size
    return len(model.layout.blocks) * _layer(model, tree.depth) + len(read_out) * unembedding


def patching(model: Model, length: int, start: int) -> float:
    """One donor run, one recipient run, and for each head all that comes after it."""
    layers, patched = len(model.layout.blocks), np.arange(start, length)
    mlp = 2 * sum(p.numel() for p in model.layout.mlps[0].parameters())
    last = _layer(model, patched[-1:])  # In the last layer only the last position counts.
    after = mlp + sum(
        mlp * len(patched) + (layers - 2 - layer) * _layer(model, patched) + last
        for layer in range(layers - 1)
    )
    return 2 * ((layers - 1) * _layer(model, np.arange(length)) + last) + model.layout.heads * after


def _layer(model: Model, depths: np.ndarray) -> float:
    weights = sum(p.numel() for p in model.layout.blocks[0].parameters() if p.ndim == 2)
    return float(2 * weights * len(depths) + 4 * model.config.hidden_size * (depths + 1).sum())
