"""The engine's GPU path on a CPU. The tests use this too.

A graph becomes a list of torch's operations that is run again on the same tensors, so as on a GPU,
no Python runs in a replay, and whatever Python computed during the recording stays as it was. The
kernels are the real ones in Triton's interpreter, or for long runs plain stand-ins.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

from forkpoint.workbench.engine import graphs, kernels
from forkpoint.workbench.engine.attention import AttentionCall
from forkpoint.workbench.engine.kv_cache import LayerCache
from forkpoint.workbench.engine.nucleus import cut_by_sorting
from forkpoint.workbench.engine.paged_attention import PagedAttention
from forkpoint.workbench.models import fallbacks
from forkpoint.workbench.stats import divergence

_WAITS = {"_local_scalar_dense", "item", "is_nonzero", "nonzero", "masked_select", "equal"}


def _plain_attend(query: Tensor, keys: Tensor, values: Tensor, *rest: Any) -> Tensor:
    step, settings = (tensor.numpy() for tensor in rest[:3]), rest[3:]
    call = AttentionCall(0, query[:, :, None], keys, values, *settings)
    return PagedAttention(*step)(call, LayerCache(keys, values))[:, 0]


def _plain_nucleus(weights: Tensor, top_p: float) -> None:
    cut_by_sorting(weights, top_p * weights.sum(-1, keepdim=True))


def _plain_compare(first: Tensor, second: Tensor) -> Tensor:
    p, q, sums = divergence.distribution(first), divergence.distribution(second), []
    for logits, side, other in ((first, p, q), (second, q, p)):
        sums += [logits.amax(-1), -side.log_probs.amax(-1)]
        sums += [divergence.entropy(side), divergence.kl(side, other)]
    return torch.stack([*sums, divergence.js(p, q)])


STAND_INS = kernels.Kernels(
    _plain_attend,
    _plain_nucleus,
    _plain_compare,
    divergence.rank,
    apply_rotary_pos_emb,
    lambda gate, up: torch.nn.functional.silu(gate) * up,
)
_in_use = [STAND_INS]


@torch.library.custom_op("simulated::attend", mutates_args=())
def _attend(
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    table: Tensor,
    rows: Tensor,
    positions: Tensor,
    scale: float,
    window: int | None,
    soft_cap: float | None,
    sinks: Tensor | None,
) -> Tensor:
    settings = scale, window, soft_cap, sinks
    return _in_use[0].attend(query, keys, values, table, rows, positions, *settings).clone()


@torch.library.custom_op("simulated::keep_nucleus", mutates_args=["weights"])
def _keep_nucleus(weights: Tensor, top_p: float) -> None:
    _in_use[0].keep_nucleus(weights, top_p)


@torch.library.custom_op("simulated::compare", mutates_args=())
def _compare(first: Tensor, second: Tensor) -> Tensor:
    return _in_use[0].compare(first, second)


@torch.library.custom_op("simulated::rotate", mutates_args=())
def _rotate(query: Tensor, key: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    return _in_use[0].rotate(query, key, cos, sin)


@torch.library.custom_op("simulated::swiglu", mutates_args=())
def _swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return _in_use[0].swiglu(gate, up)


class Recording(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.operations: list[tuple[Any, ...]] = []
        self.replays = 0

    @property
    def names(self) -> list[str]:
        return [operation.__name__.split(".")[0] for operation, *_ in self.operations]

    @property
    def shapes(self) -> tuple[torch.Size, ...]:
        """Of every tensor that it reads or writes, the cache among them."""
        return tuple(
            leaf.shape for leaf in tree_leaves(self.operations) if isinstance(leaf, Tensor)
        )

    @property
    def token_shape(self) -> tuple[int, ...] | None:
        """Of the ids that it embeds, if it is a model's pass."""
        inputs = (
            args
            for name, (_, args, *_) in zip(self.names, self.operations, strict=True)
            if name == "embedding"
        )
        return next((tuple(args[1].shape) for args in inputs), None)

    def __torch_dispatch__(
        self, operation: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if operation.__name__.split(".")[0] in _WAITS:
            raise RuntimeError(f"{operation} waits for the device")
        result = operation(*args, **(kwargs or {}))
        self.operations.append((operation, args, kwargs or {}, result))
        return result

    def replay(self) -> None:
        self.replays += 1
        for operation, args, kwargs, recorded in self.operations:
            results = tree_leaves(operation(*args, **kwargs))
            for old, new in zip(tree_leaves(recorded), results, strict=True):
                if isinstance(old, Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


class Recorder:
    def __init__(self) -> None:
        self.recordings: list[Recording] = []

    def record(self, work: Callable[[], None]) -> Callable[[], None]:
        with Recording() as recording:
            work()
        self.recordings.append(recording)
        return recording.replay

    def join(self) -> None:
        pass


@contextmanager
def simulated_gpu(implementations: kernels.Kernels = STAND_INS) -> Iterator[list[Recording]]:
    """Yields the graphs that are recorded. Every kernel is checked anew."""
    recorder, _in_use[0] = Recorder(), implementations
    recordable = kernels.Kernels(
        _attend, _keep_nucleus, _compare, implementations.rank, _rotate, _swiglu
    )
    with (
        patch.object(graphs, "recorder_for", lambda device: recorder),
        patch.object(kernels, "for_device", lambda device: recordable),
        patch("forkpoint.workbench.engine.session.has_onednn", lambda device: False),
        patch.object(fallbacks, "_verdicts", {}),
        patch.object(fallbacks, "notes", []),
    ):
        yield recorder.recordings
