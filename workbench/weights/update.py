"""What training added to a model: two models' tensors, matched by name."""

import re
from collections.abc import Collection
from itertools import groupby
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from ..core.errors import InputError, counted, suggest
from ..models.checkpoint import Checkpoint
from ..models.devices import with_float64
from .adapted_weights import AdaptedWeights
from .derived import Derived, weights_of
from .spectra import Svd, as_matrix, norm, row_blocks
from .tensors import ALL, Weights

_KINDS = {
    "norm": r"norm|(^|\.)ln_",
    "embedding": r"embed|wte|wpe|lm_head",
    "attention": r"attn|attention",
    "mlp": r"mlp|feed_forward|moe|expert|(^|\.)fc\d",
    "other": "",
}


class Part(NamedTuple):
    """One tensor, and its place in the model as its name tells it."""

    name: str
    key: str
    shape: tuple[int, ...]
    layer: int | None
    module: str
    kind: str

    @classmethod
    def of(cls, name: str, weights: Weights) -> "Part":
        place = re.fullmatch(r"(?:.*?\.)??(\d+)\.(.*)", name)
        module = re.sub(r"\.\d+(?=\.)", "", place[2] if place else name).removesuffix(".weight")
        kind = next(kind for kind, pattern in _KINDS.items() if re.search(pattern, module))
        layer = int(place[1]) if place else None
        return cls(name, weights.keys[name], weights.shapes[name], layer, module, kind)

    @property
    def is_matrix(self) -> bool:
        return sum(size > 1 for size in self.shape) > 1

    @property
    def labels(self) -> set[str]:
        """What `modules` may call it."""
        return {self.kind, self.module, *self.module.split(".")}

    @property
    def columns(self) -> dict[str, str | int | None]:
        return {"tensor": self.key, "layer": self.layer, "module": self.module, "kind": self.kind}


class Update:
    def __init__(self, start: Checkpoint, end: Checkpoint, device: torch.device) -> None:
        """Reads only the files' headers. Raises if the two do not have the same tensors."""
        self.start, self.end, self.device = start, end, with_float64(device)
        self.sides = first, second = weights_of(start), weights_of(end)
        self._require_match()
        are_tied = first.is_tied and second.is_tied
        names = [name for name in first.keys if not (are_tied and name == first.head)]
        parts = (Part.of(name, first) for name in sorted(names))
        self.parts = sorted(parts, key=lambda part: -1 if part.layer is None else part.layer)
        """Tied tensors stand once."""

    def chosen(self, layers: Collection[int] = (), modules: Collection[str] = ()) -> list[Part]:
        known = {part.layer for part in self.parts if part.layer is not None}
        if absent := set(layers) - known:
            raise InputError(f"The model has no layer {min(absent)}. Use 0 to {max(known)}.")
        labels = sorted({label for part in self.parts for label in part.labels})
        if unknown := [module for module in modules if module not in labels]:
            advice = suggest(unknown[0], [label for label in labels if "." not in label])
            raise InputError(f"The model has no module '{unknown[0]}'. {advice}")
        parts = [
            part
            for part in self.parts
            if (not layers or part.layer in layers) and (not modules or part.labels & {*modules})
        ]
        if not parts:
            raise InputError("No tensor is both in those `layers` and `modules`. Leave one out.")
        return parts

    @property
    def lora_rank(self) -> int | None:
        """The highest, if the update is a LoRA adapter's or an unmasked edit of one."""
        end = self.end
        while isinstance(end, Derived) and not (end.spec.edit and end.spec.edit.mask):
            end = end.like
        is_adapter = end.adapted and not self.start.adapted
        return max(AdaptedWeights(end).ranks.values(), default=None) if is_adapter else None

    @property
    def added_rows(self) -> int:
        """How many rows of its embedding only the end has. They are no part of the update."""
        start_rows, end_rows = (side.shapes[side.embedding][0] for side in self.sides)
        return max(0, end_rows - start_rows)

    def is_zero(self) -> bool:
        names = (part.name for part in reversed(self.parts) if self.may_change(part.name))
        return not any(self.delta(name).any() for name in names)

    def may_change(self, name: str) -> bool:
        """False where that is known without reading, as for a tensor that an adapter lacks."""
        return self.sides[0].origin(name) != self.sides[1].origin(name)

    def before(self, name: str, rows: slice = ALL) -> Tensor:
        return _finite(self.sides[0].read(name, rows).to(self.device), name, self.start)

    def after(self, name: str, rows: slice = ALL) -> Tensor:
        """In the shape of `before`, whose padding rows stand in for any that it lacks."""
        start_shape, end_shape = (side.shapes[name] for side in self.sides)
        if start_shape == end_shape:
            return _finite(self.sides[1].read(name, rows).to(self.device), name, self.end)
        trimmed = self.sides[1].read(name)[: start_shape[0]]
        tensor = _finite(trimmed.to(self.device), name, self.end)
        return torch.cat([tensor, self.before(name)[len(tensor) :]])[rows]

    def delta(self, name: str, rows: slice = ALL) -> Tensor:
        return difference(self.before(name, rows), self.after(name, rows))

    def _require_match(self) -> None:
        first, second = self.sides
        causes = []
        for side, other, model in ((first, second, self.start), (second, first, self.end)):
            if extra := [key for name, key in side.keys.items() if name not in other.keys]:
                causes.append(f"only {model.spec} has {_some(extra)}")
        reshaped = []
        for name in (name for name in first.keys if name in second.keys):
            start_shape, end_shape = first.shapes[name], second.shapes[name]
            # Vocabularies may be padded to different sizes.
            first_axis = 1 if name in first.by_token else 0
            if start_shape[first_axis:] != end_shape[first_axis:]:
                sizes = f"{_size(start_shape)} against {_size(end_shape)}"
                reshaped.append(f"{first.keys[name]} ({sizes})")
        if reshaped:
            causes.append(f"they differ in the shape of {_some(reshaped)}")
        if causes:
            raise InputError(
                f"The tensors of {self.start.spec} and {self.end.spec} do not match: "
                f"{'; '.join(causes)}. Use two whole checkpoints of one architecture."
            )


def difference(before: Tensor, after: Tensor) -> Tensor:
    """In float32, whatever each is stored in."""
    delta = after.to(torch.float32, copy=True)
    delta_matrix, before_matrix = as_matrix(delta), as_matrix(before)
    for rows in row_blocks(delta_matrix):  # Mixed dtypes would otherwise copy one of them whole.
        delta_matrix[rows] -= before_matrix[rows].float()
    return delta


def real_directions(svd: Svd, before: Tensor) -> Float[Tensor, "row top"]:
    """An update's left singular vectors, less those that float32's rounding could have made."""
    floor = torch.finfo(torch.float32).eps * (norm(before) + 8 * float(svd.values[0]))
    return svd.left[:, svd.values[: svd.left.shape[1]] > floor]


def by_layer(parts: list[Part]) -> list[list[Part]]:
    return [list(group) for _, group in groupby(parts, lambda part: part.layer)]


def _finite(tensor: Tensor, name: str, model: Checkpoint) -> Tensor:
    if tensor.is_floating_point() and not torch.stack(tensor.aminmax()).isfinite().all():
        raise InputError(
            f"The tensor {name} of {model.spec} holds NaN or infinity. Use another checkpoint."
        )
    return tensor


def _some(names: list[str]) -> str:
    more = f" and {counted(len(names) - 3, 'other')}" if len(names) > 3 else ""
    return ", ".join(names[:3]) + more


def _size(shape: tuple[int, ...]) -> str:
    return " × ".join(map(str, shape))
