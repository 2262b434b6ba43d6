"""The catalog of steps. A step's module holds its options, its work and its findings.

These modules import no torch until they run, so a mistake in a config is reported at once.
"""

from .blend import Extrapolate, Transfer
from .circuit import CircuitStep
from .compare import Compare
from .cross_sample import CrossSample
from .export import Export
from .forecast import ForecastStep
from .forks import Forks
from .gain_sources import GainSourcesStep
from .lens import LensStep
from .memorisation import MemorisationStep
from .minimal_fix import MinimalFix
from .patch import AttributionPatch, Patch, PathPatch
from .pivotal_tokens import PivotalTokens
from .prefix_transfer import PrefixTransfer
from .profile import Profile
from .representations import RepresentationsStep
from .reranking import Reranking
from .sample import Sample
from .step import Step, TeachingStep
from .step_potential import StepPotential
from .train import Train
from .trajectory import TrajectoryStep
from .weight_edits import WeightEditsStep
from .weights import WeightsStep

__all__ = ["CATALOG", "Compare", "Profile", "Step", "TeachingStep", "Train"]

CATALOG: dict[str, type[Step]] = {
    step.name: step
    for step in (
        *(Sample, Profile, Reranking, GainSourcesStep),
        *(CrossSample, Extrapolate, Transfer, PrefixTransfer),
        *(Forks, PivotalTokens, StepPotential, MinimalFix),
        *(Patch, PathPatch, AttributionPatch, CircuitStep, LensStep, MemorisationStep),
        *(WeightsStep, WeightEditsStep, TrajectoryStep, ForecastStep, RepresentationsStep),
        *(Export, Train, Compare),
    )
}
