"""The base with vectors added to its layers' outputs. It holds no weights of its own."""

from contextlib import AbstractContextManager
from functools import partial

import torch

from ...workbench.core.values import digest
from ...workbench.engine.hooks import HookPoint, hooked
from ...workbench.engine.policy import Policy
from ...workbench.models.model import Model
from ...workbench.models.steering_files import Vectors
from ...workbench.models.variant import Variant
from ...workbench.pair.model_pair import ModelPair


def residuals(layers: "Vectors | list[int]") -> list[HookPoint]:
    return [HookPoint("residual", layer) for layer in layers]


def adding(model: Model, vectors: Vectors) -> AbstractContextManager[None]:
    """The vectors must be on the model's device. Gradients reach them."""
    by_point = dict(zip(residuals(vectors), vectors.values(), strict=True))
    return hooked(model, by_point, lambda point, value, _: value + by_point[point].to(value.dtype))


def steered(name: str, base: Model, vectors: Vectors) -> Model:
    placed = {layer: vector.to(base.device, base.dtype) for layer, vector in vectors.items()}
    return Variant(name, base, edit=partial(adding, base, placed))


def steered_policy(pair: ModelPair, label: str, vectors: Vectors) -> Policy:
    """Its name ends in a hash of the vectors, since stored responses are found by that name."""
    name = f"base+{label}[{fingerprint(vectors)[:8]}]"
    return Policy(pair.add_variant(name, ("base",), partial(steered, vectors=vectors)))


def fingerprint(vectors: Vectors) -> str:
    return digest([[layer, vector.numpy().tobytes().hex()] for layer, vector in vectors.items()])


def random_like(vectors: Vectors, seed: int, draw: int) -> Vectors:
    """Uniformly random directions, each with the norm of that layer's vector."""
    generator = torch.Generator().manual_seed(int(digest(seed, draw)[:15], 16))
    directions = {layer: torch.randn(len(v), generator=generator) for layer, v in vectors.items()}
    return {layer: d * (vectors[layer].norm() / d.norm()) for layer, d in directions.items()}
