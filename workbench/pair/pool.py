"""The models of a pair that are in memory: loading them, making room, and unloading them.

A name stands for one of three things:

- A member, such as `base` or `rl`.
- An auxiliary model: one of many that take turns in memory, such as a run's checkpoints.
- A variant: loaded models that are run with an edit. It holds no weights of its own.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch

from ..core import costs, progress
from ..core.errors import InputError
from ..core.values import digest
from ..engine.self_test import verify_model
from ..engine.session import held
from ..models import placement
from ..models.checkpoint import Checkpoint
from ..models.devices import free_bytes, release_memory
from ..models.model import Model
from ..weights.derived import Derived
from ..weights.in_memory import InMemory
from .files import PairFiles
from .loading import load_module
from .precision import DtypeChooser
from .preflight import further_model_warnings
from .warning_list import WarningList

# Raise this when a fix or a new default changes results, so that runs compute them again.
_ENGINE_VERSION = 1


class VariantRecipe(NamedTuple):
    roles: tuple[str, ...]
    build: Callable[..., Model]
    """It is given the variant's name, and then the loaded model of each role."""


@dataclass(eq=False)
class ModelPool:
    files: PairFiles
    dtype_chooser: DtypeChooser
    warnings: WarningList
    loaded: dict[str, Model] = field(default_factory=dict)
    auxiliaries: dict[str, Checkpoint] = field(default_factory=dict)
    variants: dict[str, VariantRecipe] = field(default_factory=dict)
    loading_seconds: float = 0.0
    before_loading: Callable[[], None] | None = None
    """A hook that frees memory which is held elsewhere, such as by an executor's workers."""

    def for_files(self, files: PairFiles) -> "ModelPool":
        """A pool for more members. It starts with what is loaded, unless they change the dtype."""
        dtype_chooser = replace(self.dtype_chooser, files=files)
        has_same_dtype = dtype_chooser.choice.name == self.dtype_chooser.choice.name
        loaded = dict(self.loaded) if has_same_dtype else {}
        return replace(self, files=files, dtype_chooser=dtype_chooser, loaded=loaded)

    def with_loaded(self, model: Model) -> "ModelPool":
        """A pool over the same loaded models, in which `model` also stands under its name."""
        recipe = VariantRecipe((), lambda name: model)
        return replace(self, variants=self.variants | {model.name: recipe})

    def add_auxiliary(self, name: str, checkpoint: Checkpoint) -> None:
        self.files.vocabulary.require_match(name, checkpoint)
        previous = self.auxiliaries.get(name)
        if previous and previous.fingerprint != checkpoint.fingerprint:
            self.unload(name)
        self.auxiliaries[name] = checkpoint

    def add_variant(self, name: str, recipe: VariantRecipe) -> None:
        self.require(*recipe.roles)
        self.variants[name] = recipe

    def require(self, *roles: str) -> None:
        members = self.files.members
        for role in roles:
            if role == "rl" and role not in members:
                raise InputError("This needs the RL model, and the pair has none. Set `pair.rl`.")
            if role not in (*members, *self.auxiliaries, *self.variants):
                raise InputError(f"A pair has no '{role}' model. Use 'base' or 'rl'.")

    def fingerprint(self, *roles: str) -> str:
        weights: list[Any] = []
        for role in roles:
            if role in self.variants:
                weights.append([role, self.fingerprint(*self.variants[role].roles)])
            else:
                weights.append(self._checkpoint(role).fingerprint)
        precision = self.dtype_chooser.choice.name
        return digest(_ENGINE_VERSION, weights, precision, self.files.vocabulary.fingerprint)

    def model(self, role: str) -> Model:
        self.require(role)
        if role in self.variants:
            recipe = self.variants[role]
            return recipe.build(role, *map(self.model, recipe.roles))
        source, loaded = self._checkpoint(role), self.loaded.get(role)
        if loaded and isinstance(source, InMemory) and not source.is_seen_by(loaded.module):
            self.unload(role)
        if role not in self.loaded:
            self.loaded[role] = self._load(role)
        return self.loaded[role]

    def unload(self, *roles: str) -> None:
        """Free these models' memory, or every model's."""
        for role in roles or list(self.loaded):
            self.loaded.pop(role, None)

    def unload_auxiliaries(self) -> None:
        for name in self.auxiliaries:
            self.unload(name)

    def _checkpoint(self, role: str) -> Checkpoint:
        return (self.auxiliaries | self.files.members)[role]

    @costs.charged_to("once")
    def _load(self, role: str) -> Model:
        files, checkpoint = self.files, self._checkpoint(role)
        # An auxiliary model goes where the RL model does.
        placed_as = role if role in files.members else "rl"
        shares = files.places[placed_as]
        devices = [torch.device(name) for name in shares]
        device_map = placement.device_map_of(files.spec, files.members[placed_as])
        dtype = self.dtype_chooser.choice.dtype

        base_module = None
        is_beside_base = shares == files.places["base"]
        if placement.shares_base(
            files.spec, checkpoint, files.members["base"], is_beside_base, dtype
        ):
            base = self.model("base")
            with held(base), torch.inference_mode(False):
                base_module = base.shared_weight_copy()
        else:
            self._make_room(role, devices, dtype)

        started = time.perf_counter()
        with progress.task(f"Loading the {role} model"), torch.inference_mode(False):
            module = load_module(checkpoint, dtype, devices[0], device_map, base_module)
            model = Model(module, role, files.vocabulary.size, shares if device_map else None)
            verify_model(model)
        model.end_aliases = files.vocabulary.end_aliases(checkpoint, model.config.vocab_size)
        self.loading_seconds += time.perf_counter() - started
        self._warn_about(model, checkpoint)
        return model

    def _make_room(self, role: str, devices: list[torch.device], dtype: torch.dtype) -> None:
        """For an auxiliary model, others on its devices are unloaded until it fits."""
        if self.before_loading:
            self.before_loading()
        if self.files.spec.one_at_a_time:
            self.unload()
            release_memory()
        if role not in self.auxiliaries:
            return
        needed_bytes = self.auxiliaries[role].parameter_count * dtype.itemsize
        neighbours = [name for name, model in self.loaded.items() if model.device in devices]
        # The RL model goes first, and then the base.
        neighbours.sort(key=lambda name: (name != "rl", name != "base"))
        for neighbour in neighbours:
            if needed_bytes > placement.SHARE_FOR_WEIGHTS * sum(map(free_bytes, devices)):
                self.unload(neighbour)
                release_memory()

    def _warn_about(self, model: Model, checkpoint: Checkpoint) -> None:
        if model.slow_path_reason and model.name in self.files.members:
            self.warnings.warn(
                f"The {model.name} model runs on the slow path: {model.slow_path_reason}."
            )
        if model.name not in ("base", "rl"):
            for warning in further_model_warnings(self.files, checkpoint):
                self.warnings.warn(warning)
        precision = self.dtype_chooser.choice.name
        if isinstance(checkpoint, Derived) and precision != "float32":
            self.warnings.warn(
                f"Edits and forecasts are rounded to {precision}, which loses part of a "
                "small update. Set `pair.dtype: float32` if that fits."
            )
