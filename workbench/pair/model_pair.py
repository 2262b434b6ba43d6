"""A base model beside its RL-trained version.

Analyses use `ModelPair`, which stands in front of three parts. `PairFiles` knows what the files
say, `DtypeChooser` decides the dtype, and `ModelPool` holds the models that are in memory.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from ..core.errors import InputError
from ..engine.policy import Policy
from ..models.checkpoint import Checkpoint
from ..models.layout import Layout
from ..models.model import Model
from ..models.server_spec import ServerSpec
from ..models.spec import ModelSpec, PairSpec, Precision
from . import bridges
from .files import PairFiles
from .pool import ModelPool, VariantRecipe
from .precision import DtypeChooser, EarlierDtypes
from .preflight import Preflight, preflight, shape
from .warning_list import WarningList

ModelSource = str | Path | dict[str, Any] | ModelSpec


class ModelPair:
    """Two models that read the same token ids. Each is loaded when it is first needed."""

    def __init__(
        self,
        spec: PairSpec,
        *,
        began_in: Callable[[PairFiles], EarlierDtypes] | None = None,
        may_try_weights: bool = True,
        pool: ModelPool | None = None,
        may_lack_weights: bool | None = None,
    ) -> None:
        """Find the files, and check nothing. `load` is the usual way in.

        `began_in` looks up what `dtype: auto` stood for in a run that is being resumed. A pair
        that is made from another is given a `pool`, which brings its own files and dtype. By
        default, weights may be lacking if a model has a server.
        """
        if pool is None:
            may_lack_weights = bool(spec.served) if may_lack_weights is None else may_lack_weights
            files, warnings = PairFiles.of(spec, may_lack_weights), WarningList()
            may_try_weights &= not any(member.is_absent for member in files.members.values())
            earlier_dtypes = began_in(files) if began_in else {}
            dtype_chooser = DtypeChooser(files, earlier_dtypes, may_try_weights, warnings)
            pool = ModelPool(files, dtype_chooser, warnings)
        self.spec = spec
        self.pool = pool
        self.files = pool.files
        self.members = pool.files.members
        self.warnings: list[str] = pool.warnings

    @classmethod
    def load(
        cls,
        base: ModelSource,
        rl: ModelSource | None = None,
        *,
        dtype: Precision = "auto",
        device: str = "auto",
        device_map: str | Mapping[str, int | str] | None = None,
        one_at_a_time: bool = False,
        allow_identical: bool = False,
        checkpoints: ModelSource | Sequence[ModelSource] = (),
    ) -> "ModelPair":
        """Open two hub ids, folders or PEFT adapters. Raises if they cannot be compared.

        A mapping gives one model's `path` with its `revision`, `subfolder`, `device`, `step`,
        `edit` or `server`. `checkpoints` are the same training at other steps: a list, a glob of
        folders, or a mapping with `revisions`.
        """
        spec = PairSpec.of(
            base=base,
            rl=rl,
            dtype=dtype,
            device=device,
            device_map=device_map,
            one_at_a_time=one_at_a_time,
            allow_identical=allow_identical,
            checkpoints=checkpoints,
        )
        return cls(spec).checked()

    @classmethod
    def from_models(
        cls, base: Any, rl: Any = None, *, tokenizer: Any, allow_identical: bool = False
    ) -> "ModelPair":
        """Pair two models that are in memory. One PEFT model is RL, and with its adapter off, base.

        Nothing is copied or changed, and the pair follows their weights as training goes on.
        """
        from .memory_pool import pool_over

        pool = pool_over(base, rl, tokenizer, allow_identical)
        return cls(pool.files.spec, pool=pool).checked()

    def checked(self) -> "ModelPair":
        """Run the preflight, and raise if the two models cannot be compared."""
        _ = self.places  # Raises for a device that is absent.
        if "rl" in self.members:
            report = preflight(self.files, self.pool.dtype_chooser, download=True)
            if report.refusals:
                raise InputError(report.refusals[0])
            self.warnings += report.warnings
        return self

    # Pairs that are made from this one.

    def with_model(self, name: str, spec: ModelSpec) -> "ModelPair":
        """A pair with a further model that reads the same ids. It shares what is loaded."""
        files = self.files.with_member(name, spec)
        return ModelPair(self.spec, pool=self.pool.for_files(files))

    def with_loaded(self, model: Model) -> "ModelPair":
        """A pair in which a model that is only in memory can be sampled, under its name."""
        return ModelPair(self.spec, pool=self.pool.with_loaded(model))

    def for_training(self) -> "ModelPair":
        """This pair, or a new one in bfloat16 if `auto` took float16, where gradients vanish."""
        if self.spec.dtype != "auto" or self.precision != "float16":
            return self
        self.unload()
        return ModelPair(self.spec.model_copy(update={"dtype": "bfloat16"}))

    # The models.

    def model(self, role: str) -> Model:
        """One of the two, loaded now if need be. Its `module` is the transformers model."""
        return self.pool.model(role)

    def find(self, spec: ModelSpec) -> Checkpoint:
        """The files of a model that goes with this base."""
        return self.files.find(spec)

    def add_auxiliary(self, name: str, model: Checkpoint) -> str:
        """Let `name` stand for one of many models that take turns, such as a checkpoint.

        It runs on the pair's terms and the RL model's device, where it may push others out.
        """
        self.pool.add_auxiliary(name, model)
        return name

    def add_variant(self, name: str, roles: tuple[str, ...], build: Callable[..., Model]) -> str:
        """Let `name` stand for `build(name, *models)`. It must spell out the whole edit."""
        self.pool.add_variant(name, VariantRecipe(roles, build))
        return name

    def alone(self, role: str) -> Policy:
        """A model that writes by itself, and need share no draws: on its server, if it has one."""
        return Policy(role, on_server=role in self.servers)

    def is_loaded(self, role: str) -> bool:
        return role in self.pool.loaded

    def unload(self, *roles: str) -> None:
        """Free these models' memory, or every model's. They are loaded again if needed."""
        self.pool.unload(*roles)

    def unload_auxiliaries(self) -> None:
        self.pool.unload_auxiliaries()

    def fingerprint(self, *roles: str) -> str:
        """A hash that changes whenever these models' distributions could."""
        return self.pool.fingerprint(*roles)

    def to_transformer_lens(self) -> tuple[Any, ...]:
        """The base and RL models as TransformerLens bridges over the same weights."""
        models = map(self.model, self.members)
        return tuple(bridges.to_transformer_lens(model, self.tokenizer) for model in models)

    def to_nnsight(self) -> tuple[Any, ...]:
        """The base and RL models wrapped by nnsight, over the same weights."""
        models = map(self.model, self.members)
        return tuple(bridges.to_nnsight(model, self.tokenizer) for model in models)

    # What an analysis may insist on, or warn of.

    def require(self, *roles: str) -> None:
        self.pool.require(*roles)

    def require_unsharded(self, purpose: str) -> None:
        self.files.require_unsharded(purpose)

    def require_same_shape(self) -> None:
        self.require("rl")
        base, rl = shape(self.members["base"]), shape(self.members["rl"])
        if base != rl:
            raise InputError(
                f"Comparing two models' insides needs one architecture, and these differ: base is "
                f"{base}; rl is {rl}. Leave out the steps that patch or look inside."
            )

    def warn(self, warning: str) -> None:
        self.pool.warnings.warn(warning)

    # What the parts know. Each is worked out when it is first read.

    @property
    def has_tokenizer(self) -> bool:
        return self.files.vocabulary.has_tokenizer

    @property
    def tokenizer(self) -> Any:
        """The shared tokenizer: the RL model's, unless only the base has a chat template."""
        return self.files.vocabulary.tokenizer

    @property
    def vocab_size(self) -> int:
        return self.files.vocabulary.size

    @property
    def vocabulary_fingerprint(self) -> str:
        return self.files.vocabulary.fingerprint

    @property
    def context_length(self) -> int:
        return self.files.context_length

    @cached_property
    def end_tokens(self) -> frozenset[int]:
        return self.files.end_tokens

    @property
    def end_at_once(self) -> list[int]:
        """The tokens of a response that is known only to be empty."""
        end = self.tokenizer.eos_token_id
        return sorted(self.end_tokens)[:1] if end is None else [end]

    @property
    def servers(self) -> dict[str, ServerSpec]:
        """By member, for those that have one."""
        specs = {role: member.spec for role, member in self.members.items()}
        return {role: spec.server for role, spec in specs.items() if spec.server}

    @property
    def layout(self) -> Layout:
        return self.files.layout

    @property
    def places(self) -> dict[str, dict[str, float]]:
        return self.files.places

    @property
    def devices(self) -> dict[str, torch.device]:
        return self.files.devices

    @property
    def precision(self) -> str:
        """The name of the dtype, such as `bfloat16`."""
        return self.pool.dtype_chooser.choice.name

    @property
    def dtype(self) -> torch.dtype:
        return self.pool.dtype_chooser.choice.dtype

    @property
    def loading_seconds(self) -> float:
        return self.pool.loading_seconds


def check(
    base: ModelSource, rl: ModelSource, *, dtype: Precision = "auto", device: str = "auto"
) -> Preflight:
    """Report whether two models can be compared, without loading or downloading weights."""
    spec = PairSpec(base=base, rl=rl, dtype=dtype, device=device)
    pair = ModelPair(spec, may_try_weights=False)
    return preflight(pair.files, pair.pool.dtype_chooser, download=False)
