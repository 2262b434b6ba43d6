"""Which models make a pair, and how to hold them."""

import re
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from ..core.errors import InputError
from ..core.values import Value, beside_config, listed
from .checkpoint_list import spelt_out, steps_in
from .edit_spec import Edit
from .location import Location
from .server_spec import ServerSpec

Role = Literal["base", "rl"]
Precision = Literal["auto", "float32", "bfloat16", "float16"]


def other_role(role: str) -> Role:
    return "rl" if role == "base" else "base"


def require_model_name(name: str) -> str:
    if name in ("base", "rl") or not re.fullmatch(r"\w[\w.-]*", str(name)):
        raise InputError(
            f"'{name}' cannot name a model. Use letters and digits, and not base or rl."
        )
    return name


def _several_seeds(seeds: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    for method, models in seeds.items():
        if len(set(models)) < max(2, len(models)):
            raise ValueError(
                f"'{method}' needs two or more models, each named once. List one for each seed"
            )
    return seeds


Seeds = Annotated[
    dict[str, Annotated[tuple[str, ...], BeforeValidator(listed)]], AfterValidator(_several_seeds)
]
"""By a name for each method of training, the names of the models that its seeds gave."""


def _device_map(given: Any) -> Any:
    if not isinstance(given, dict | list | tuple) and not re.match(
        "auto$|balanced|sequential$", str(given)
    ):
        raise ValueError("give `auto`, or {module: device}. For one device, use `device`")
    return list(given.items()) if isinstance(given, dict) else given


DeviceMap = Annotated[
    Literal["auto", "balanced", "balanced_low_0", "sequential"] | tuple[tuple[str, int | str], ...],
    BeforeValidator(_device_map),
]


class ModelSpec(Location):
    path: str = ""
    """A hub id or a folder. An `edit` without one is of the pair's RL model."""
    device: str | None = None
    """This model's device, in place of the pair's."""
    device_map: DeviceMap | None = None
    """This model's, in place of the pair's."""
    step: int | None = Field(None, ge=0)
    """Its training step, where its name does not say."""
    edit: Edit | None = None
    """Keep only part of its update."""
    allow_pickle: bool = False
    """Load `.bin` weights, through torch's restricted unpickler."""
    trust_remote_code: bool = False
    """Run the modelling code that comes with it."""
    lora_alpha: float | None = Field(None, gt=0)
    """For an adapter, the alpha that it was trained with, where its files have lost it."""
    server: ServerSpec | None = None
    """Where it [samples](servers.md), in the steps in which it writes alone."""

    @model_validator(mode="after")
    def _is_somewhere(self) -> Self:
        if self.server and not self.path:
            raise ValueError("give a `path` beside `server`, for the model's tokenizer and config")
        if not self.path and not self.edit:
            raise ValueError("give a `path`, or an `edit` of the RL model")
        return self

    def edited(self, edit: Edit | None) -> "ModelSpec":
        if edit and self.edit:
            raise InputError(
                f"{self} is already an edit. Give the new one a `path`, or save this one first."
            )
        # A server holds the model as it was before the edit.
        return self.model_copy(update={"edit": edit, "server": None}) if edit else self

    def placed(self, rl: "ModelSpec | None") -> "ModelSpec":
        """With the RL model's files, if it is an edit that names none."""
        if self.path:
            return self
        if rl is None or not rl.path:
            raise InputError(f"The edit '{self.edit}' is of no model. Give it a `path`.")
        return rl.edited(self.edit).model_copy(update={"device": self.device or rl.device})

    def __str__(self) -> str:
        return super().__str__() + (f"[{self.edit}]" if self.edit else "")


def steps_of(models: tuple[ModelSpec, ...]) -> list[int | None]:
    named = steps_in([Location.__str__(model) for model in models])
    return [
        step if model.step is None else model.step
        for model, step in zip(models, named, strict=True)
    ]


class PairSpec(Value):
    base: ModelSpec
    """A hub id, a folder or a PEFT adapter; or a mapping with the keys of a model."""
    rl: ModelSpec | None = None
    """Likewise. It may be left out where no step needs it, or for the last of `checkpoints`."""
    dtype: Precision = "auto"
    """`auto` is [half precision](precision.md) on CUDA, and elsewhere float32 if that fits."""
    device: str = "auto"
    """`auto` takes CUDA, then MPS, then the CPU."""
    device_map: DeviceMap | None = None
    """Spread each model over several GPUs: transformers' `auto`, or `{module: device}`."""
    one_at_a_time: bool = False
    """Hold only one model, for the steps that can: they sample and profile in turns."""
    allow_identical: bool = False
    """Accept two models with the same weights, as a null experiment."""
    checkpoints: tuple[ModelSpec, ...] = ()
    """The same training at earlier steps, in order: a list, a glob, or `{path, revisions}`."""

    @field_validator("base")
    @classmethod
    def _unedited(cls, base: ModelSpec) -> ModelSpec:
        if base.edit:
            raise ValueError("an edit is measured from the base. Save it first: `forkpoint edit`")
        return base

    @field_validator("checkpoints", mode="before")
    @classmethod
    def _spelt_out(cls, given: Any, info: ValidationInfo) -> list[Any]:
        rl = info.data.get("rl")
        return list(spelt_out(given, beside_config("", info), rl and rl.path))

    @field_validator("checkpoints")
    @classmethod
    def _in_order(cls, checkpoints: tuple[ModelSpec, ...]) -> tuple[ModelSpec, ...]:
        steps = zip(checkpoints, steps_of(checkpoints), strict=True)
        known = [(checkpoint, step) for checkpoint, step in steps if step is not None]
        for (first, first_step), (second, second_step) in pairwise(known):
            if second_step <= first_step:
                raise ValueError(
                    f"the checkpoints are out of order: {second} (step {second_step}) comes after "
                    f"{first} (step {first_step}). List each step once, in training order, or set "
                    "each one's `step`"
                )
        return checkpoints

    @model_validator(mode="after")
    def _ends_with_rl(self) -> Self:
        if self.rl is None and self.checkpoints:
            vars(self)["rl"] = self.checkpoints[-1]
        if any(checkpoint.server and checkpoint != self.rl for checkpoint in self.checkpoints):
            raise ValueError("checkpoints are sampled on shared draws, so remove their `server`")
        if len(self.served) == 2 and not self.allow_identical:
            base, rl = self.served.values()
            if (base.url, base.model) == (rl.url, rl.model):
                raise ValueError(
                    f"both models are '{rl.model}' on {rl}. Give each its own `server.model`: a "
                    "LoRA has a name of its own"
                )
        return self

    @property
    def served(self) -> dict[str, ServerSpec]:
        """By role, the servers of those that have one."""
        models = {"base": self.base, "rl": self.rl}
        return {role: model.server for role, model in models.items() if model and model.server}

    def on_cpu(self) -> "PairSpec":
        """The same models, whatever devices and servers they were given."""
        nowhere = {"device": None, "device_map": None, "server": None}
        models = {role: getattr(self, role) for role in ("base", "rl")}
        unplaced = {
            role: model and model.model_copy(update=nowhere) for role, model in models.items()
        }
        here = {"device": "cpu", "device_map": None, "one_at_a_time": False}
        return self.model_copy(update=unplaced | here)
