"""Where two mixtures of experts send a token to different experts, and how often rounding does."""

from collections.abc import Sequence

import numpy as np
import torch

from ..engine.attention import implemented_by
from ..engine.routing import RouteRecorder, expert_layers, swapped_experts
from ..engine.scoring import Scored, final_states
from ..engine.tree import Ids, Tree
from ..models.model import Model
from ..pair.model_pair import ModelPair

_FLOOR_TOKENS = 1024
"""Of each text. Plain attention holds all its scores at once."""


def has_experts(pair: ModelPair) -> bool:
    return any(expert_layers(pair.members[role].skeleton) for role in ("base", "rl"))


def routed_layers(pair: ModelPair) -> list[int]:
    """The layers that have experts, if the two models have them alike."""
    base, rl = (
        {
            layer: [parameter.shape for parameter in experts.parameters()]
            for layer, experts in expert_layers(pair.members[role].skeleton).items()
        }
        for role in ("base", "rl")
    )
    return list(base) if base == rl else []


def routing_columns(scored: Scored, layers: Sequence[int]) -> dict[str, np.ndarray]:
    """For each of its pairs. Empty if the two models' choices cannot be held against each other."""
    base, rl = scored.routes
    if base is None or rl is None or base.shape != rl.shape:
        return {}
    swapped = swapped_experts(base, rl).numpy()[scored.contexts]
    by_layer = np.zeros((len(swapped), scored.models[0].config.num_hidden_layers), np.int32)
    by_layer[:, layers] = swapped
    return {"swapped_experts": by_layer, "rerouted_share": (swapped > 0).mean(1)}


def rerouted_by_rounding(model: Model, texts: Sequence[Ids]) -> float:
    """The share of a model's choices that change when it attends through another kernel."""
    if not expert_layers(model.module):
        return 0.0
    if model.slow_path_reason and model.config._attn_implementation == "eager":
        return np.nan
    swapped = []
    for text in texts:
        tree = Tree.of([text[: min(_FLOOR_TOKENS, model.rope_switch or _FLOOR_TOKENS)]])
        with (recorder := RouteRecorder(model)).recording():
            final_states(model, tree)
            with implemented_by(model.config, "eager"):
                model.run(model.ids(tree.tokens)[None])
        if not (passes := recorder.passes()):
            return np.nan
        swapped.append(swapped_experts(*passes))
    return float((torch.cat(swapped) > 0).float().mean())
