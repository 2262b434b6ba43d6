"""From a step's name to its analysis: a built-in one, an installed package's, or a user's file."""

import importlib
from functools import cache
from importlib.metadata import entry_points

from ..workbench.analysis import Analysis
from ..workbench.core.errors import InputError, suggest
from ..workbench.data.readers.row import field_name

ENTRY_POINT_GROUP = "forkpoint.analyses"
# Each is written as an entry point is. Their modules import no torch, so that a mistake in a
# config is reported at once.
_BUILT_IN = (
    "probes.sample:Sample",
    "probes.profile:Profile",
    "probes.reranking:Reranking",
    "probes.gain_sources:GainSources",
    "probes.sharpening:Sharpening",
    "interventions.cross_sample:CrossSample",
    "interventions.behaviours:Behaviours",
    "interventions.extrapolate:Extrapolate",
    "interventions.transfer:Transfer",
    "interventions.prefix_transfer:PrefixTransfer",
    "interventions.forks:Forks",
    "interventions.pivotal_tokens:PivotalTokens",
    "probes.step_potential:StepPotential",
    "interventions.minimal_fix:MinimalFix",
    "interventions.steering:Steering",
    "interventions.patch:Patch",
    "interventions.patch:PathPatch",
    "interventions.patch:AttributionPatch",
    "interventions.circuit:Circuit",
    "probes.lens:Lens",
    "interventions.memorisation:Memorisation",
    "probes.weights:WeightsAnalysis",
    "interventions.weight_edits:WeightEdits",
    "probes.trajectory:Trajectory",
    "interventions.forecast:Forecast",
    "probes.representations:Representations",
    "interventions.export:Export",
    "interventions.train:Train",
    "probes.compare:Compare",
    "probes.agreement:Agreement",
    "experiments.summary:Summary",
)


@cache
def built_in() -> dict[str, type[Analysis]]:
    kinds = []
    for reference in _BUILT_IN:
        module, _, class_name = reference.partition(":")
        kinds.append(getattr(importlib.import_module(f"..{module}", __package__), class_name))
    return {kind.name: kind for kind in kinds}


def installed() -> dict[str, set[str]]:
    """By step name, each `MODULE:Class` that installed packages give it. Nothing is imported."""
    references: dict[str, set[str]] = {}
    for point in entry_points(group=ENTRY_POINT_GROUP):
        references.setdefault(field_name(point.name), set()).add(f"{point.module}:{point.attr}")
    return references


def reference_of(name: str) -> str:
    """The `FILE.py:Class` or `MODULE:Class` that the name of a user's analysis stands for."""
    if ":" in name:
        return name
    packaged = installed()
    if name.endswith(".py"):
        raise InputError(f"The step '{name}' names a file. Add its class, as in {name}:Lengths.")
    if name not in packaged:
        raise InputError(f"There is no step '{name}'. {suggest(name, [*built_in(), *packaged])}")
    if len(references := sorted(packaged[name])) > 1:
        raise InputError(
            f"Several installed packages have a step '{name}'. Name one of these in its place: "
            f"{', '.join(references)}."
        )
    return references[0]
