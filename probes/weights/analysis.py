"""`weights`: the size and shape of RL's update, tensor by tensor. No model is loaded.

1. Read each tensor from the two models' files, and subtract the base's from RL's.
2. Measure that update's norm, its sparsity in bfloat16, its spectrum and its stable rank.
3. Measure how far it moves the weights' own spectrum and principal directions, and how much of it
   lies on principal weights. Gaussian noise of the same norm gives each its chance level.
4. Compare its changed entries and leading directions with those of any other run.

The unchanged share and the metrics of step 3 come from *The Path Not Taken* (arXiv:2511.08567).
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, ClassVar

import pandas as pd
from pydantic import Field

from ...workbench.analysis import Analysis
from ...workbench.core import progress
from ...workbench.core.errors import InputError
from ...workbench.findings.outcome import Outcome
from ...workbench.models.edit_spec import Layers, Names
from ...workbench.models.spec import ModelSpec, require_model_name
from ...workbench.storage.tables import make_table
from . import findings
from .result import WEIGHT_OVERLAPS, WEIGHTS, WeightsResult

if TYPE_CHECKING:
    from ...workbench.pair.model_pair import ModelPair, ModelSource
    from ...workbench.workspace import Workspace

_TOP_K = 64
_PRINCIPAL_SHARE = 0.5
_GEOMETRY = True


class WeightsAnalysis(Analysis):
    name: ClassVar[str] = "weights"
    topic: ClassVar[str] = "Weights"
    needs_problems: ClassVar[bool] = False
    takes_turns: ClassVar[bool] = True
    runs_models: ClassVar[bool] = False
    offer: ClassVar[str] = "geometry of the update"

    others: Names = ()
    """Further runs from the same base, by their names in `models`, to hold against RL's."""
    layers: Layers = ()
    """By default all."""
    modules: Names = ()
    """By default all; otherwise as in an edit."""
    top_k: int = Field(_TOP_K, ge=1)
    """Singular values of the update to keep, and principal directions of the weights."""
    principal_share: float = Field(_PRINCIPAL_SHARE, gt=0, lt=1)
    """The share of a matrix's entries that count as principal."""
    geometry: bool = _GEOMETRY
    """Take the weights' own SVDs too, for drift, angles and principal overlap."""

    @property
    def further_models(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.others))

    def check(self, workspace: "Workspace") -> None:
        from .updates import update_of

        for name in ("rl", *self.others):
            update_of(workspace.pair, name).chosen(self.layers, self.modules)

    def run(self, workspace: "Workspace") -> WeightsResult:
        from ...workbench.weights.update import by_layer
        from .geometry import measure_tensors
        from .overlaps import measure_overlaps
        from .updates import update_of

        update = update_of(workspace.pair)
        other_updates = {name: update_of(workspace.pair, name) for name in self.further_models}
        parts = update.chosen(self.layers, self.modules)
        options = self.top_k, self.principal_share, self.geometry
        metrics, overlaps = [], [make_table(WEIGHT_OVERLAPS, [])]
        with progress.task(f"Reading {len(parts):,} tensors", len(parts)) as advance:
            for layer_parts in by_layer(parts):
                tensor_names = [part.name for part in layer_parts]
                inputs = [update.start.fingerprint, update.end.fingerprint, tensor_names]
                measure = partial(measure_tensors, update, layer_parts, *options)
                metrics.append(workspace.cached(WEIGHTS, [inputs, options], measure))
                for name, other in other_updates.items():
                    measure = partial(measure_overlaps, update, other, name, layer_parts)
                    key = [inputs, name, other.end.fingerprint]
                    overlaps.append(workspace.cached(WEIGHT_OVERLAPS, key, measure))
                advance(len(layer_parts))
        return WeightsResult(
            pd.concat(metrics, ignore_index=True), pd.concat(overlaps, ignore_index=True)
        )

    def report(self, result: WeightsResult, workspace: "Workspace") -> Outcome:
        from .updates import update_of

        update = update_of(workspace.pair)
        summary = findings.summarise(result, self.further_models)
        is_whole_model = update.chosen(self.layers, self.modules) == update.parts
        headline = f"{summary['unchanged_share']:.0%} of the weights are unchanged in bfloat16"
        return Outcome(
            findings=[
                *findings.sentences(result, summary, update.lora_rank),
                *findings.left_out(update),
            ],
            summary=summary,
            headline=headline if is_whole_model else "",
            charts=result.charts(),
        )


def weights(
    pair: "ModelPair",
    others: "Mapping[str, ModelSource] | None" = None,
    *,
    layers: Sequence[int] | str = (),
    modules: Sequence[str] | str = (),
    top_k: int = _TOP_K,
    principal_share: float = _PRINCIPAL_SHARE,
    geometry: bool = _GEOMETRY,
) -> WeightsResult:
    """The size and shape of RL's update to each tensor. No model is loaded.

    `others` are further runs from the same base, by name, whose updates are held against RL's.
    Without `geometry`, the weights' own SVDs are left out, which take most of the time.
    """
    if not isinstance(others, Mapping | None):
        raise InputError("Give the other runs by name, as in {'seed2': 'runs/seed2'}.")
    analysis = WeightsAnalysis.of(
        others=list(others or ()),
        layers=layers,
        modules=modules,
        top_k=top_k,
        principal_share=principal_share,
        geometry=bool(geometry),
    )
    for name, source in (others or {}).items():
        pair = pair.with_model(require_model_name(name), ModelSpec.model_validate(source))
    return analysis.apply(pair)
