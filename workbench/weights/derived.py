"""A model that has no files: each of its tensors is computed from other models' when it is read."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from ..core.errors import InputError
from ..core.values import digest
from ..models import wrappers
from ..models.checkpoint import Checkpoint
from ..models.spec import ModelSpec
from .adapted_weights import AdaptedWeights
from .in_memory import InMemory, LiveWeights
from .tensors import ALL, StoredWeights, Weights


class ComputedWeights(Weights):
    def __init__(self, sources: Sequence[Weights], compute: Callable[[str], Tensor | None]) -> None:
        """`compute` gives a tensor by name, or None where it is the first source's."""
        self._start, self._last, self._compute = sources[0], sources[-1], compute
        self.laid_out_like(self._start)
        self.is_tied = all(source.is_tied for source in sources)

    @property
    def lacks_rows(self) -> bool:
        return any(self._last.shapes[name] > self.shapes[name] for name in self.by_token)

    def keep_added_rows(self) -> None:
        """Take the last source's rows, as they are, for the tokens that the first lacks."""
        self.shapes = self.shapes | {name: self._last.shapes[name] for name in self.by_token}

    def read(self, name: str, rows: slice = ALL) -> Tensor:
        computed = self._compute(self.embedding if self.is_tied and name == self.head else name)
        if self.shapes[name] != self._start.shapes[name]:
            shared = self._start.read(name) if computed is None else computed
            added = self._last.read(name, slice(len(shared), None)).to(shared.device)
            computed = torch.cat([shared, added])
        if computed is None:
            return self._start.read(name, rows)
        return computed if rows == ALL else computed[rows]

    def read_other(self, key: str) -> Tensor:
        return self._start.read_other(key)

    def each(self, dtype: torch.dtype) -> Iterator[tuple[str, Tensor]]:
        """Every tensor that a checkpoint of it would hold, by key."""
        names = [name for name in self.keys if not (self.is_tied and name == self.head)]
        of_text = ((self.keys[name], self.read(name)) for name in names)
        others = ((key, self.read_other(key)) for key in self.other_keys)
        for key, tensor in chain(of_text, others):
            yield key, tensor.to(dtype) if tensor.is_floating_point() else tensor


@dataclass(frozen=True, kw_only=True)
class Derived(Checkpoint):
    sources: Sequence[Checkpoint]
    """What it is made from, starting with the model that its update is added to."""
    weights: ComputedWeights
    recipe: dict[str, Any]
    """All else that its weights depend on, as JSON."""

    @classmethod
    def of(
        cls, spec: ModelSpec, sources: Sequence[Checkpoint], weights: ComputedWeights, **recipe: Any
    ) -> "Derived":
        like = sources[-1]
        if weights.lacks_rows and _last_id(like) >= weights.shapes[weights.embedding][0]:
            weights.keep_added_rows()
        return cls(spec, like.root, like.commit, sources=sources, weights=weights, recipe=recipe)

    @property
    def like(self) -> Checkpoint:
        """Whose config, tokenizer and end tokens it has."""
        return self.sources[-1]

    def stored_sources(self) -> Iterator[Checkpoint]:
        for source in self.sources:
            if isinstance(source, Derived):
                yield from source.stored_sources()
            else:
                yield from filter(None, (source.adapted, source))

    @cached_property
    def config(self) -> Any:
        # Its tensors have the keys of its first source's.
        config = wrappers.wrapped_like(self.like.config, self.sources[0].config)
        text = config.get_text_config()
        config.tie_word_embeddings = text.tie_word_embeddings = self.weights.is_tied
        if shape := self.weights.shapes.get(self.weights.embedding):
            text.vocab_size = shape[0]
        return config

    @cached_property
    def tokenizer(self) -> Any:
        return self.like.tokenizer

    @cached_property
    def tokenizer_key(self) -> str:
        return self.like.tokenizer_key

    @property
    def end_tokens(self) -> set[int]:
        return self.like.end_tokens

    @property
    def awaits_download(self) -> bool:
        return False

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.recipe, [source.fingerprint for source in self.sources])


def _last_id(model: Checkpoint) -> int:
    """Of those that stand for a token, and are not mere padding."""
    pad = getattr(model.config.get_text_config(), "pad_token_id", None)
    return max(len(model.tokenizer or ()) - 1, pad or 0, *model.end_tokens)


def weights_of(checkpoint: Checkpoint) -> Weights:
    if isinstance(checkpoint, Derived):
        return checkpoint.weights
    if checkpoint.is_steered:
        raise InputError(
            f"{checkpoint.spec} is a steered model: its vectors are added to activations, and it "
            "changes no weight. Leave out the steps and edits that read weights, or give them a "
            "trained model."
        )
    if checkpoint.quantisation:
        raise InputError(
            f"{(checkpoint.adapted or checkpoint).spec} is quantised, so its tensors are not its "
            "weights. Use the checkpoint that it was quantised from."
        )
    if isinstance(checkpoint, InMemory):
        return LiveWeights(checkpoint)
    return AdaptedWeights(checkpoint) if checkpoint.adapted else StoredWeights(checkpoint)
