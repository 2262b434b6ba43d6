"""Where each site lies in a model. TransformerLens knows that for each architecture."""

import sys
from collections.abc import Collection
from dataclasses import dataclass
from inspect import signature
from typing import Any

from torch import nn

from ..core.errors import InputError, first_line
from .site import COMPONENTS, Component, Site

Layers = dict[int, nn.Module]
"""A module by layer. A hybrid or a mixture of experts lacks some at some layers."""

_WHY_ABSENT = {
    "mlp": "none of its modules gives an MLP's output alone",
    "neuron": "its MLPs have no single down projection, as in a mixture of experts",
    **dict.fromkeys("qkv", "its attention does not hand over queries, keys and values"),
}


@dataclass(frozen=True)
class Layout:
    architecture: str
    heads: int
    kv_heads: int
    blocks: list[nn.Module]
    attentions: Layers
    projections: Layers
    """Attention's output projection."""
    mlps: Layers
    mlp_parts: dict[str, Layers]
    """The `gate`, `up` and `down` projections."""
    norms_after: dict[str, Layers]
    """What Gemma and OLMo put between the residual and `attention` or `mlp`."""
    final_norm: nn.Module | None
    shows_qkv: bool

    def layers(self, component: str) -> list[Any]:
        """The layers that have this component. One that belongs to no layer has `[None]`."""
        by_component: dict[str, Collection[int | None]] = {
            **dict.fromkeys(("head", "attention"), self.projections),
            **dict.fromkeys("qkv", self.projections if self.shows_qkv else ()),
            "mlp": self.mlps,
            "neuron": self.mlp_parts["down"],
            "residual": range(len(self.blocks)),
            "embedding": [None],
            "readout": [None] if self.final_norm else [],
        }
        return list(by_component.get(component, ()))

    def units(self, component: str, layer: int | None) -> int | None:
        """How many heads or neurons a component has there, if it has any."""
        if component == "neuron" and layer is not None:
            down: Any = self.mlp_parts["down"][layer]
            return getattr(down, "in_features", None) or down.nx  # GPT-2 has no nn.Linear.
        counts = {"head": self.heads, "q": self.heads, "k": self.kv_heads, "v": self.kv_heads}
        return counts.get(component)

    def require(self, component: str) -> None:
        if not self.layers(component):
            why = f": {_WHY_ABSENT[component]}" if component in _WHY_ABSENT else ""
            usable = ", ".join(name for name in COMPONENTS if self.layers(name))
            raise InputError(f"{self.architecture} has no '{component}' site{why}. Use: {usable}.")

    def sites(self, component: Component, layers: Collection[int] | None = None) -> list[Site]:
        """Every site of one kind, in all layers or in some. Raises if the model has none."""
        self.require(component)
        return [
            Site.at(component, layer, unit)
            for layer in self.layers(component)
            if layers is None or layer is None or layer in layers
            for unit in _each(self.units(component, layer))
        ]

    def require_layers(self, layers: Collection[int]) -> None:
        if absent := set(layers) - set(range(len(self.blocks))):
            raise InputError(
                f"{self.architecture} has no layer {min(absent)}. Use 0 to {len(self.blocks) - 1}."
            )

    def require_site(self, site: Site) -> None:
        self.require(site.component)
        if site.layer not in (layers := self.layers(site.component)):
            whole = len(layers) == len(self.blocks)
            usable = f"0 to {layers[-1]}" if whole else ", ".join(map(str, layers))
            raise InputError(f"{self.architecture} has no {site}. Use one of the layers {usable}.")
        if site.unit not in _each(count := self.units(site.component, site.layer)):
            advice = f"After the dot, use 0 to {(count or 1) - 1}."
            if site.component in "kv" and (site.unit or 0) < self.heads:
                advice = (
                    f"k and v count key-value heads, and head {site.layer}.{site.unit} reads "
                    f"{self.read_by(Site('head', site.layer, site.unit), site.component)}."
                )
            raise InputError(f"{self.architecture} has no {site}. {advice}")

    def read_by(self, head: Site, component: Any) -> Site:
        """The q, k or v that a head reads. Grouped heads share their k and v."""
        group = 1 if component == "q" else self.heads // self.kv_heads
        return Site(component, head.layer, (head.head_index or 0) // group)


def _each(count: int | None) -> Collection[Any]:
    return [None] if count is None else range(count)


def find_layout(module: Any) -> Layout:
    from transformer_lens.factories.architecture_adapter_factory import ArchitectureAdapterFactory
    from transformer_lens.model_bridge.sources import build_bridge_config_from_hf

    architecture = type(module).__name__
    try:
        config = build_bridge_config_from_hf(module.config, architecture, "", module.dtype)
        parts = ArchitectureAdapterFactory.select_architecture_adapter(config).component_mapping
        blocks = list(module.get_submodule(parts["blocks"].name))
    except ImportError as error:
        raise InputError(
            f"TransformerLens lacks a package to find the sites of {architecture}: "
            f"{first_line(error)}"
        ) from error
    except (ValueError, KeyError, AttributeError) as error:
        raise InputError(
            f"TransformerLens does not know where the sites of {architecture} lie, so it cannot "
            "be patched or looked into. Leave out those steps; the others work."
        ) from error

    def in_blocks(*route: str) -> Layers:
        by_layer = {
            layer: _follow(block, parts["blocks"].submodules, route)
            for layer, block in enumerate(blocks)
        }
        return {layer: part for layer, part in by_layer.items() if part is not None}

    # An MLP that is given the residual adds it, and so never gives its output alone.
    mlps = {
        layer: mlp
        for layer, mlp in in_blocks("mlp").items()
        if "residual" not in signature(mlp.forward).parameters
    }
    return Layout(
        architecture=architecture,
        heads=config.n_heads,
        kv_heads=config.n_key_value_heads or config.n_heads,
        blocks=blocks,
        attentions=in_blocks("attn"),
        projections=in_blocks("attn", "o"),
        mlps=mlps,
        mlp_parts={
            "gate": in_blocks("mlp", "gate"),
            "up": in_blocks("mlp", "in"),
            "down": in_blocks("mlp", "out"),
        },
        norms_after={"attention": in_blocks("ln1_post"), "mlp": in_blocks("ln2_post")},
        final_norm=_follow(module, parts, ("ln_final",)),
        shows_qkv=module.is_backend_compatible() and eager_attention(module) is not None,
    )


def eager_attention(module: nn.Module) -> Any:
    """The plain attention function that transformers keeps beside an architecture's classes."""
    return getattr(sys.modules[type(module).__module__], "eager_attention_forward", None)


def _follow(module: nn.Module, parts: dict[str, Any], route: tuple[str, ...]) -> nn.Module | None:
    try:
        for step in route:
            module, parts = module.get_submodule(parts[step].name), parts[step].submodules
    except (KeyError, AttributeError):
        return None
    return module
