"""What a pair's files and settings say about it, before any weights are loaded."""

import sys
from functools import cached_property

import torch

from ..core.errors import InputError
from ..models import placement
from ..models.checkpoint import Checkpoint
from ..models.devices import choose_device
from ..models.layout import Layout, find_layout
from ..models.spec import ModelSpec, PairSpec
from ..weights.editing import find_model
from .shared_vocabulary import SharedVocabulary


class PairFiles:
    def __init__(
        self, spec: PairSpec, members: dict[str, Checkpoint], vocabulary: SharedVocabulary
    ) -> None:
        self.spec = spec
        self.members = members
        """By role: `base`, `rl` if there is one, and then any further models."""
        self.vocabulary = vocabulary
        self.keeps_declared_length = False
        """Whether YaRN is not to stretch the context, as in a run that began without that."""

    @classmethod
    def of(cls, spec: PairSpec, may_lack_weights: bool = False) -> "PairFiles":
        members = {"base": Checkpoint.find(spec.base)}
        if spec.rl:
            members["rl"] = _find_for_base(spec.rl, members["base"], spec)
        if may_lack_weights:
            members = {role: member.weights_optional() for role, member in members.items()}
        return cls(spec, members, SharedVocabulary(members.values()))

    def find(self, spec: ModelSpec) -> Checkpoint:
        """The files of a model that goes with this base."""
        return _find_for_base(spec, self.members["base"], self.spec)

    def with_member(self, name: str, spec: ModelSpec) -> "PairFiles":
        """These files and a further model's, which must read the same ids."""
        checkpoint = self.find(spec)
        self.vocabulary.require_match(name, checkpoint)
        if refusal := checkpoint.quantisation_refusal:
            raise InputError(refusal)
        files = PairFiles(self.spec, self.members | {name: checkpoint}, self.vocabulary)
        files.keeps_declared_length = self.keeps_declared_length
        return files

    @cached_property
    def context_length(self) -> int:
        if self.keeps_declared_length:
            return self.declared_length
        return min(member.context_length or sys.maxsize for member in self.members.values())

    @cached_property
    def declared_length(self) -> int:
        """The context before YaRN stretches it."""
        return min(member.declared_length or sys.maxsize for member in self.members.values())

    @cached_property
    def end_tokens(self) -> frozenset[int]:
        return frozenset().union(*(member.end_tokens for member in self.members.values()))

    @cached_property
    def places(self) -> dict[str, dict[str, float]]:
        """By member and device, the share of the member that lies there."""
        places = {}
        for role, member in self.members.items():
            shares = placement.shares_of(self.spec, member)
            places[role] = {str(choose_device(name)): share for name, share in shares.items()}
        return places

    @property
    def devices(self) -> dict[str, torch.device]:
        """Each member's first device."""
        return {role: torch.device(next(iter(names))) for role, names in self.places.items()}

    @cached_property
    def layout(self) -> Layout:
        """The base's sites, found without loading it."""
        self.require_unsharded("Looking inside a model")
        return find_layout(self.members["base"].skeleton)

    def require_unsharded(self, purpose: str) -> None:
        if any(placement.device_map_of(self.spec, member) for member in self.members.values()):
            raise InputError(
                f"{purpose} needs each model on one device. For that step, give each model a "
                "`device`, and no `device_map` on it or on the pair."
            )


def _find_for_base(spec: ModelSpec, base: Checkpoint, pair: PairSpec) -> Checkpoint:
    device = choose_device(spec.device or pair.device)
    return find_model(spec.placed(pair.rl), base, device)
