"""Which experts a mixture sends each token to.

The choice is read where the experts are given it, and not from the router's logits. It therefore
holds for routers with biases, groups or any other rule.
"""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from jaxtyping import Int
from torch import Tensor, nn

from ..models.model import Model
from ..models.wrappers import text_trunk
from .tree import Tree

Routes = Int[Tensor, "pos layer chosen"]
"""Experts' numbers, on the host. Only the layers that have experts are listed."""


def expert_layers(module: Any) -> dict[int, nn.Module]:
    """By layer, the module that holds its experts. Empty for a dense model."""
    return {
        int(place[1]): part
        for path, part in text_trunk(module).named_modules()
        if (place := re.search(r"\.(\d+)\.(?:\w+\.)?experts$", path))
    }


class RouteRecorder:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._layers = expert_layers(model.module)
        self._choices: dict[int, list[Tensor]] = {layer: [] for layer in self._layers}

    @contextmanager
    def recording(self) -> Iterator[None]:
        with ExitStack() as hooks:
            for layer, experts in self._layers.items():
                note = partial(self._note, layer)
                hooks.enter_context(experts.register_forward_pre_hook(note, with_kwargs=True))
            yield

    def passes(self) -> list[Routes]:
        """For each forward pass. Empty unless every layer showed its choice."""
        if not all(self._choices.values()):
            return []
        return [
            torch.stack([choice.cpu() for choice in by_layer], 1)
            for by_layer in zip(*self._choices.values(), strict=True)
        ]

    def by_node(self, tree: Tree) -> Routes | None:
        """After `final_states` has run the tree."""
        if not (passes := self.passes()):
            return None
        if not self._model.slow_path_reason:
            return passes[0]
        routes, remaining = (
            passes[0].new_empty(len(tree.tokens), *passes[0].shape[1:]),
            iter(passes),
        )
        for path in tree.paths:
            along = next(remaining)
            if len(along) < len(path):  # With LongRoPE, a second pass gives the later positions.
                along = torch.cat([along, next(remaining)[len(along) :]])
            routes[path] = along
        return routes

    def _note(self, layer: int, experts: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        for given in (*args, *kwargs.values()):
            if isinstance(given, Tensor) and given.dtype in (torch.int32, torch.int64):
                self._choices[layer].append(given.reshape(-1, given.shape[-1]).short())
                return


def swapped_experts(first: Routes, second: Routes) -> Int[Tensor, "pos layer"]:
    """How many of the experts that one model chose the other did not. Order does not count."""
    counts = [
        (in_first[:, :, None] != in_second[:, None, :]).all(-1).sum(-1)
        for in_first, in_second in zip(first.unbind(1), second.unbind(1), strict=True)
    ]
    return torch.stack(counts, 1)
