"""Lets the engine supply attention, while transformers runs the rest of any architecture."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

from jaxtyping import Float, Int
from torch import Tensor
from transformers import AttentionInterface

from ..models.model import Model


class AttentionCall(NamedTuple):
    """One layer's inputs to attention, for the new tokens alone, after RoPE."""

    layer: int
    query: Float[Tensor, "batch head pos d"]
    key: Float[Tensor, "batch kv_head pos d"]
    value: Float[Tensor, "batch kv_head pos d"]
    scale: float | None
    window: int | None
    """For a sliding-window layer, how many tokens a query sees, itself included."""


Attend = Callable[[AttentionCall], Float[Tensor, "batch pos head d"]]
_NAME = "forkpoint"
_attend: ContextVar[Attend] = ContextVar("attend")


def forward(
    model: Model,
    input_ids: Int[Tensor, "batch pos"],
    positions: Int[Tensor, "#batch pos"],
    attend: Attend,
) -> Float[Tensor, "batch pos d"]:
    """Final hidden states, with `attend` in place of the model's attention, masks and cache."""
    usual, token = model.config._attn_implementation, _attend.set(attend)
    model.config._attn_implementation = _NAME
    try:
        return model.run(input_ids, position_ids=positions).last_hidden_state
    finally:
        model.config._attn_implementation = usual
        _attend.reset(token)


def _dispatch(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, **options: Any
) -> tuple[Tensor, None]:
    scale, window = options.get("scaling"), options.get("sliding_window")
    return _attend.get()(AttentionCall(module.layer_idx, query, key, value, scale, window)), None


AttentionInterface.register(_NAME, _dispatch)
