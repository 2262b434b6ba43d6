"""Where each site lies in a model. TransformerLens knows that for each architecture."""

from dataclasses import dataclass
from typing import Any

from torch import nn

from ..errors import InputError
from ..site import Component, Site


@dataclass(frozen=True)
class Layout:
    architecture: str
    heads: int
    blocks: list[nn.Module]
    projections: dict[int, nn.Module]
    """By layer, attention's output projection. A hybrid model lacks it at some layers."""
    mlps: dict[int, nn.Module]
    final_norm: nn.Module | None

    def sites(self, component: Component) -> list[Site]:
        """Every site of one kind. Raises if there is none."""
        found = {
            "head": [Site("head", n, h) for n in self.projections for h in range(self.heads)],
            "attention": [Site("attention", n) for n in self.projections],
            "mlp": [Site("mlp", n) for n in self.mlps],
            "residual": [Site("residual", n) for n in range(len(self.blocks))],
            "embedding": [Site("embedding")],
            "readout": [Site("readout")] if self.final_norm else [],
        }
        if not found.get(component):
            usable = ", ".join(name for name, sites in found.items() if sites)
            raise InputError(f"{self.architecture} has no '{component}' site. Use: {usable}.")
        return found[component]


def find_layout(module: Any) -> Layout:
    from transformer_lens.factories.architecture_adapter_factory import ArchitectureAdapterFactory
    from transformer_lens.model_bridge.sources import build_bridge_config_from_hf

    architecture = type(module).__name__
    try:
        config = build_bridge_config_from_hf(module.config, architecture, "", module.dtype)
        parts = ArchitectureAdapterFactory.select_architecture_adapter(config).component_mapping
        blocks = list(module.get_submodule(parts["blocks"].name))
    except (ValueError, KeyError, AttributeError) as error:
        raise InputError(
            f"TransformerLens does not know where the sites of {architecture} lie, so it cannot "
            "be patched. Leave out the patching steps; the others work."
        ) from error

    def in_blocks(*route: str) -> dict[int, nn.Module]:
        found = {
            layer: _follow(block, parts["blocks"].submodules, route)
            for layer, block in enumerate(blocks)
        }
        return {layer: part for layer, part in found.items() if part is not None}

    final_norm = _follow(module, parts, ("ln_final",))
    return Layout(
        architecture, config.n_heads, blocks, in_blocks("attn", "o"), in_blocks("mlp"), final_norm
    )


def _follow(module: nn.Module, parts: dict[str, Any], route: tuple[str, ...]) -> nn.Module | None:
    try:
        for step in route:
            module, parts = module.get_submodule(parts[step].name), parts[step].submodules
    except (KeyError, AttributeError):
        return None
    return module
