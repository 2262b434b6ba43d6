"""Which models make a pair, and how to hold them."""

import re
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from ..errors import InputError
from ..values import ConfigPath, Value, beside_config, digest, listed
from .checkpoint_list import spelt_out, steps_in

Role = Literal["base", "rl"]
Precision = Literal["auto", "float32", "bfloat16", "float16"]


def other_role(role: str) -> Role:
    return "rl" if role == "base" else "base"


def is_hub_id(name: str) -> bool:
    return re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name) is not None


def require_model_name(name: str) -> str:
    if name in ("base", "rl") or not re.fullmatch(r"\w[\w.-]*", str(name)):
        raise InputError(
            f"'{name}' cannot name a model. Use letters and digits, and not base or rl."
        )
    return name


def _items(given: Any) -> list[Any]:
    return [own.strip() for own in given.split(",")] if isinstance(given, str) else listed(given)


def _device_map(given: Any) -> Any:
    if not isinstance(given, dict | list | tuple) and not re.match(
        "auto$|balanced|sequential$", str(given)
    ):
        raise ValueError("give `auto`, or {module: device}. For one device, use `device`")
    return list(given.items()) if isinstance(given, dict) else given


def _layer_numbers(given: Any) -> list[Any]:
    """`0-9` stands for those ten."""
    layers: list[Any] = []
    for item in _items(given):
        span = re.fullmatch(r"(\d{1,4}) *- *(\d{1,4})", str(item))
        if span and int(span[1]) > int(span[2]):
            raise ValueError(f"{item} runs backwards. Write it as {span[2]}-{span[1]}")
        layers += range(int(span[1]), int(span[2]) + 1) if span else [item]
    return layers


Layers = Annotated[tuple[NonNegativeInt, ...], BeforeValidator(_layer_numbers)]
Names = Annotated[tuple[str, ...], BeforeValidator(_items)]
DeviceMap = Annotated[
    Literal["auto", "balanced", "balanced_low_0", "sequential"] | tuple[tuple[str, int | str], ...],
    BeforeValidator(_device_map),
]
Share = Annotated[float, Field(gt=0, le=1)]


class Location(Value):
    """Where one model's files are. A bare string stands for `path`."""

    path: str
    """A hub id or a folder, holding a whole model or a PEFT adapter."""
    revision: str | None = None
    """A hub branch, tag or commit."""
    subfolder: str | None = None
    """Within `path`."""

    @classmethod
    def _expand(cls, shorthand: Any) -> Any:
        return {"path": str(shorthand)} if isinstance(shorthand, str | Path) else shorthand

    @field_validator("path", mode="before")
    @classmethod
    def _as_text(cls, path: Any) -> Any:
        return str(path) if isinstance(path, Path) else path

    @field_validator("path")
    @classmethod
    def _folder_before_hub(cls, path: str, info: ValidationInfo) -> str:
        folder = beside_config(path, info)
        return path if not path or (is_hub_id(path) and not folder.exists()) else str(folder)

    def for_transformers(self) -> tuple[str, dict[str, str]]:
        """What `from_pretrained` takes: a name, and keywords."""
        if not is_hub_id(self.path):
            return str(Path(self.path, self.subfolder or "")), {}
        return self.path, self.model_dump(include={"revision", "subfolder"}, exclude_none=True)

    def __str__(self) -> str:
        subfolder = f"/{self.subfolder}" if self.subfolder else ""
        return self.path + subfolder + (f"@{self.revision}" if self.revision else "")


class Mask(Value):
    """Which of each tensor's entries keep their update. Give one kind, with its share."""

    largest: Share | None = None
    """Those that the update moves most."""
    principal: Share | None = None
    """Those that are largest in the base's rank-64 reconstruction."""
    off_principal: Share | None = None
    """Those that are smallest there."""
    random: Share | None = None
    """Any, at random."""
    seed: int = 0
    """For `random`."""
    path: ConfigPath | None = None
    """A safetensors file under the checkpoint's keys, which is not 0 where an entry is kept."""

    @classmethod
    def _expand(cls, shorthand: Any) -> Any:
        return {"path": shorthand} if isinstance(shorthand, str | Path) else shorthand

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if len(self.model_dump(exclude={"seed"}, exclude_none=True)) != 1:
            raise ValueError("give one of largest, principal, off_principal, random and path")
        return self

    def __str__(self) -> str:
        if self.path:
            return f"mask={self.path.stem}-{digest(str(self.path))[:4]}"
        return ",".join(f"{k}={v:g}" for k, v in self.model_dump(exclude_defaults=True).items())


class Edit(Value):
    """What to keep of the update that leads from the base to a model. Applied in this order."""

    start: Location | None = None
    """Take the update from this model, in place of the base."""
    layers: Layers = ()
    """Keep it only in these layers; `0-9` stands for ten."""
    modules: Names = ()
    """And only in these: `attention`, `mlp`, `embedding`, `norm`, or a name such as `q_proj`."""
    rank: int | None = Field(None, ge=1)
    """Keep this many of each matrix's leading singular directions. Vectors stay whole."""
    mask: Mask | None = None
    """Keep only some of each tensor's entries."""
    rescale: bool = False
    """Give what is left of each tensor's update the norm of the whole."""
    scale: float = 1
    """Multiply it by this: below 1 interpolates, and above 1 extrapolates."""

    def __str__(self) -> str:
        """It tells any two edits apart, and can be part of a rollout's id."""
        start = self.start and f"{Path(str(self.start)).name}-{digest(self.start)[:4]}"
        parts = (
            start and f"start={start}",
            self.layers and f"layers={_spans(self.layers)}",
            self.modules and f"modules={'+'.join(self.modules)}",
            self.rank and f"rank={self.rank}",
            self.mask and str(self.mask),
            self.rescale and "rescaled",
            self.scale != 1 and f"scale={self.scale:.10g}",
        )
        return ",".join(str(part) for part in parts if part) or "whole"


def _spans(layers: tuple[int, ...]) -> str:
    firsts, lasts = (sorted(n for n in {*layers} if n + side not in layers) for side in (-1, 1))
    return "+".join(f"{a}-{b}" if b > a else str(a) for a, b in zip(firsts, lasts, strict=True))


def _swept(given: Any) -> list[Any]:
    """An edit whose `rank` or `scale` is a list stands for one with each."""
    edits = listed(given)
    for key in ("rank", "scale"):
        each = [
            [own | {key: value} for value in own[key]]
            if isinstance(own, dict) and isinstance(own.get(key), list | tuple | range)
            else [own]
            for own in edits
        ]
        edits = [edit for own in each for edit in own]
    return edits


class Edits(Value):
    edits: Annotated[tuple[Edit, ...], BeforeValidator(_swept), Field(min_length=1)] = tuple(
        Edit(rank=rank) for rank in (1, 2, 4, 16, 64)
    )
    """In each, `rank` and `scale` may be lists."""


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

    @model_validator(mode="after")
    def _is_somewhere(self) -> Self:
        if not self.path and not self.edit:
            raise ValueError("give a `path`, or an `edit` of the RL model")
        return self

    def edited(self, edit: Edit | None) -> "ModelSpec":
        if edit and self.edit:
            raise InputError(
                f"{self} is already an edit. Give the new one a `path`, or save this one first."
            )
        return self.model_copy(update={"edit": edit or self.edit})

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
    return [n if own.step is None else own.step for own, n in zip(models, named, strict=True)]


class PairSpec(Value):
    base: ModelSpec
    """A hub id, a folder or a PEFT adapter; or a mapping with the keys of a model."""
    rl: ModelSpec | None = None
    """Likewise. It may be left out where no step needs it, or for the last of `checkpoints`."""
    dtype: Precision = "auto"
    """`auto` is float32 if the weights then take at most 60% of each device, else bfloat16."""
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
        for (first, a), (second, b) in pairwise((own, n) for own, n in steps if n is not None):
            if b <= a:
                raise ValueError(
                    f"the checkpoints are out of order: {second} (step {b}) comes after {first} "
                    f"(step {a}). List each step once, in training order, or set each one's `step`"
                )
        return checkpoints

    @model_validator(mode="after")
    def _ends_with_rl(self) -> Self:
        if self.rl is None and self.checkpoints:
            vars(self)["rl"] = self.checkpoints[-1]
        return self

    def on_cpu(self) -> "PairSpec":
        """The same models, whatever devices they were given."""
        nowhere = {"device": None, "device_map": None}
        models = {role: getattr(self, role) for role in ("base", "rl")}
        unplaced = {r: own and own.model_copy(update=nowhere) for r, own in models.items()}
        here = {"device": "cpu", "device_map": None, "one_at_a_time": False}
        return self.model_copy(update=unplaced | here)
