"""The catalog of steps. A step's module holds its options, its work and its findings.

These modules import no torch until they run, so a mistake in a config is reported at once.
"""

from .cross_sample import CrossSample
from .export import Export
from .patch import Patch, PathPatch
from .profile import Profile
from .sample import Sample
from .step import Step

CATALOG: dict[str, type[Step]] = {
    step.name: step for step in (Sample, Profile, CrossSample, Patch, PathPatch, Export)
}
