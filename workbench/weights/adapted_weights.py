"""A LoRA adapter's weights, merged into its base's one tensor at a time, in float32.

A tensor is the base's, or the adapter's own copy of it. Trainable tokens replace some of its rows.
LoRA adds a product of two factors to it, and DoRA then sets the length of each output's weights.
"""

import math
import re
from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from ..core.errors import InputError
from ..models.checkpoint import Checkpoint
from .adapter_files import AdapterFiles, module_key
from .experts import Piece, pieces_by_parameter
from .tensors import ALL, StoredWeights, Weights, with_rows

_LORA_PART = re.compile(r"(.+)\.lora_(?:embedding_)?(A|B|B\.bias|magnitude_vector)(?:\.weight)?")
_TOKENS = ".trainable_tokens_delta"
# With any of these, the adapter is not a change to the base's weights that is known here.
_VARIANTS = (
    *("use_qalora", "use_bdlora", "layer_replication", "alora_invocation_tokens"),
    *("arrow_config", "kasa_config"),
)
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")


class _Lora(NamedTuple):
    """What is added to one stored tensor."""

    keys: dict[str, str]
    """Those of `A` and `B`, and for DoRA of `magnitude_vector`."""
    target: str
    """The module or parameter, as `alpha_pattern` names it."""
    is_transposed: bool
    """Whether the tensor has a row for each input, as embeddings and GPT-2's projections do."""
    experts: int = 0
    """How many the factors hold side by side, if they are for a stack of experts."""
    piece: Piece = Piece("")


class AdaptedWeights(Weights):
    def __init__(self, adapter: Checkpoint) -> None:
        assert adapter.adapted
        self._adapter, self._skeleton = adapter, adapter.adapted.skeleton
        self._require_known()
        self._base = base = StoredWeights(adapter.adapted)
        self._stored = AdapterFiles(adapter)
        self._files, self._config = self._stored.files, self._stored.config
        self.laid_out_like(base)
        size = self._stored.vocab_size
        if size != adapter.config.get_text_config().vocab_size:
            self.shapes = self.shapes | {n: (size, *self.shapes[n][1:]) for n in self.by_token}
        self._loras: dict[str, _Lora] = {}
        self._replaced: dict[str, str] = {}
        self._tokens: dict[str, tuple[str, list[int]]] = {}
        self._biases: dict[str, tuple[str, _Lora]] = {}
        self._sort_tensors()

        ends = {self.embedding, self.head}
        if base.is_tied and self.embedding in self._tokens:  # peft gives the head these rows too.
            self._tokens.setdefault(self.head, self._tokens[self.embedding])
        are_alike = self._tokens.get(self.embedding) == self._tokens.get(self.head)
        self.is_tied &= are_alike and not ends & {*self._loras, *self._replaced}

    @property
    def ranks(self) -> dict[str, int]:
        """By tensor, the most that its update's rank can be. Empty if that is not bounded."""
        if self._config.get("use_dora"):
            return {}
        # A whole stack is read as one matrix, in which the experts' ranks add up.
        return {
            name: self._files.shapes[lora.keys["A"]][0]
            if lora.piece.expert is None
            else self._rank(lora)
            for name, lora in self._loras.items()
        }

    def read(self, name: str, rows: slice = ALL) -> Tensor:
        lora = self._loras.get(name)
        is_dora = lora is not None and "magnitude_vector" in lora.keys
        is_resized = self.shapes[name] != self._base.shapes[name] and name not in self._replaced
        if rows != ALL and (is_dora or is_resized or name in self._tokens):
            return self.read(name)[rows]
        if name in self._replaced:
            weight = self._files.read(self._replaced[name], rows)
        else:
            weight = self._base.read(name, rows)
        if is_resized:
            weight = with_rows(weight, self.shapes[name][0])
        if name in self._tokens:
            key, ids = self._tokens[name]
            weight = weight.float().index_copy(0, torch.tensor(ids), self._files.read(key).float())
        if name in self._biases:
            key, of_weight = self._biases[name]
            weight = weight + self._scale(of_weight) * self._files.read(key, rows).float()
        if lora is None:
            return weight
        left, right = self._factors(name, lora)
        weight = (
            (left[rows] @ (right[rows] if right.ndim == 3 else right))
            .mul_(self._scale(lora))
            .add_(weight)
        )
        if not is_dora:
            return weight
        axis = 0 if lora.is_transposed else 1
        lengths = self._files.read(lora.keys["magnitude_vector"]).float().unsqueeze(axis)
        return weight.mul_(lengths / weight.norm(dim=axis, keepdim=True))

    def origin(self, name: str) -> object:
        changes = self._loras, self._replaced, self._tokens, self._biases
        return self if any(name in names for names in changes) else self._base.origin(name)

    def read_other(self, key: str) -> Tensor:
        return self._base.read_other(key)

    def _factors(
        self, name: str, lora: _Lora
    ) -> tuple[Float[Tensor, "*expert row rank"], Float[Tensor, "*expert rank column"]]:
        down, up = (self._files.read(lora.keys[side]).float() for side in "AB")
        if lora.experts:  # In `A` the expert varies slowest, and in `B` fastest.
            down = down.unflatten(0, (lora.experts, -1))
            up = up.unflatten(1, (-1, lora.experts)).permute(2, 0, 1)
        left, right = (down.mT, up.mT) if lora.is_transposed else (up, down)
        if (expert := lora.piece.expert) is None:
            return left, right
        return left[expert].split(self.shapes[name][0])[lora.piece.part], right[expert]

    def _rank(self, lora: _Lora) -> int:
        return self._files.shapes[lora.keys["A"]][0] // (lora.experts or 1)

    def _scale(self, lora: _Lora) -> float:
        alphas, rank = self._config.get("alpha_pattern") or {}, self._rank(lora)
        matching = (
            alpha for end, alpha in alphas.items() if re.fullmatch(rf"(.*\.)?({end})", lora.target)
        )
        alpha = next(matching, self._config["lora_alpha"])
        return alpha / (math.sqrt(rank) if self._config.get("use_rslora") else rank)

    def _sort_tensors(self) -> None:
        """Find the base's tensor for each of the adapter's, or raise."""
        shapes, misfits = self._files.shapes, []
        # peft nests a layer for each of a module's targeted parameters, so the depth counts too.
        parts = defaultdict[tuple[str, int], dict[str, str]](dict)
        for key, renamed in self._stored.keys.items():
            path = module_key(renamed)
            if part := _LORA_PART.fullmatch(path):
                parts[part[1], key.count(".base_layer")][part[2]] = key
                continue
            if path.endswith(_TOKENS):
                name = self._base.name_of(f"{path.removesuffix(_TOKENS)}.weight")
                ids = self._stored.trained_tokens(path.removesuffix(_TOKENS))
                self._tokens[name] = key, ids
                fits = name in self.shapes and shapes[key] == (len(ids), *self.shapes[name][1:])
            else:
                name = self._name_of_parameter(path)
                self._replaced[name] = key
                fits = shapes[key] == self.shapes.get(name)
            misfits += [] if fits else [key]
        for (path, _), keys in parts.items():
            loras = self._loras_for(path, keys) if {"A", "B"} <= keys.keys() else {}
            self._loras |= loras
            if not loras:
                misfits += keys.values()
            elif "B.bias" in keys:
                [(name, lora)] = loras.items()
                self._biases[bias := name.removesuffix("weight") + "bias"] = keys["B.bias"], lora
                misfits += [] if bias in self.shapes else [keys["B.bias"]]
        if misfits:
            raise self._adapter.misfit(
                f"{len(misfits):,} tensors have no counterpart of their shape, such as {misfits[0]}"
            )

    def _loras_for(self, path: str, keys: dict[str, str]) -> dict[str, _Lora]:
        """By stored tensor. Empty unless the factors' product has the shape of one."""
        sizes = self._files.shapes[keys["B"]][0], self._files.shapes[keys["A"]][1]
        # An adapter for separate experts names modules that the loaded model does not have.
        module = self._modules.get(path)
        targeted = self._stored.targeted_parameters(path)
        for attribute in targeted:
            shape = getattr(module, attribute).shape
            if len(shape) != 3:
                continue
            is_transposed = getattr(module, "is_transposed", False)
            if shape[1:] == (sizes[::-1] if is_transposed else sizes):
                lora = _Lora(keys, f"{path}.{attribute}", is_transposed, shape[0])
                pieces = self._pieces.get(lora.target, ())
                return {piece.name: lora._replace(piece=piece) for piece in pieces}
        name = self._name_of_parameter(f"{path}.weight")
        is_transposed = isinstance(module, torch.nn.Embedding) or hasattr(module, "nf")
        if self.shapes.get(name) != (sizes[::-1] if is_transposed else sizes):
            return {}
        return {name: _Lora(keys, f"{path}.weight" if targeted else path, is_transposed)}

    def _name_of_parameter(self, path: str) -> str:
        """transformers may load a tensor under another name, as it does Mixtral's router."""
        if (name := self._base.name_of(path)) in self.shapes:
            return name
        pieces = self._pieces.get(path, ())
        return pieces[0].name if len(pieces) == 1 else name

    @cached_property
    def _modules(self) -> dict[str, torch.nn.Module]:
        return dict(self._skeleton.named_modules())

    @cached_property
    def _pieces(self) -> dict[str, list[Piece]]:
        return pieces_by_parameter(self._skeleton, self.keys)

    def _require_known(self) -> None:
        config = self._adapter.adapter_config
        causes = [f"sets {option}" for option in _VARIANTS if config.get(option)]
        if config.get("peft_type") != "LORA":
            causes = [f"is of the kind {config.get('peft_type')}"]
        elif config.get("init_lora_weights", True) not in _PLAIN_STARTS:
            causes.append(f"starts from {config['init_lora_weights']}")
        if causes:
            raise InputError(
                f"The adapter {self._adapter.spec} {causes[0]}, and only LoRA and DoRA can be read "
                "tensor by tensor. Merge it in float32 with peft's `merge_and_unload`, and save it."
            )
