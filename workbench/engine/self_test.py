"""At load, hold the engine's shortcuts against the model's own forward pass."""

from typing import Any

import torch
from torch import Tensor

from ..errors import InputError, first_line
from ..models.model import Model
from .attention import AttentionCall
from .decoder import BatchedDecoder, Context
from .scoring import final_states
from .tree import Tree

_PLAIN_LAYERS = {"full_attention", "sliding_attention"}


@torch.inference_mode()
def verify_model(model: Model) -> None:
    """Refuse a model whose logits we cannot reproduce, and set `slow_because` if need be."""
    tokens = [(37 * n + 11) % model.vocab_size for n in range(6)]
    output = model.module(input_ids=model.ids([tokens]), use_cache=True)
    own = output.logits[0, :, : model.vocab_size].to(model.device).float()
    if not own.isfinite().all():
        raise model.not_finite("on a short test input")
    hidden = model.run(model.ids([tokens])).last_hidden_state[0]
    if not _agree(model.logits(hidden), own, model) or "past_key_values" not in output:
        raise InputError(
            f"{type(model.module).__name__} computes its logits or keeps its cache in a way that "
            "forkpoint cannot reproduce, so results would be wrong. Use another architecture."
        )
    model.slow_because = _misfit_by_config(model) or _misfit_by_trial(model, tokens, own[-1:])


def _misfit_by_config(model: Model) -> str | None:
    """What a short trial would not reveal."""
    config = model.config
    if other := set(getattr(config, "layer_types", None) or ()) - _PLAIN_LAYERS:
        return f"it has {', '.join(sorted(other))} layers"
    if getattr(config, "attn_logit_softcapping", None):
        return "it soft-caps attention scores"
    rope = str(getattr(config, "rope_parameters", ""))
    if "dynamic" in rope or "longrope" in rope:
        return "its RoPE depends on the length of the input"
    if not model.module.is_backend_compatible():
        return "its attention cannot be replaced"
    return None


def _misfit_by_trial(model: Model, tokens: list[int], expected: Tensor) -> str | None:
    decoder = BatchedDecoder(model, 2, len(tokens))
    prompt = Context(tuple(tokens[:-1]), len(tokens) - 1)
    decoy = Context((tokens[0], 0, 0), 3)
    calls: list[AttentionCall] = []
    try:
        final_states(model, Tree.of([tokens]), calls.append)
        decoder.advance([decoy, prompt])
        hidden = decoder.advance([prompt.then(tokens[-1]), decoy.then(0)])[:1]
    except (RuntimeError, TypeError, ValueError, AttributeError, IndexError) as error:
        return f"batched attention failed on it ({first_line(error)})"
    # No trial is as long as a window, so see that attention is told of each one in the config.
    if any((call.window or None) != _window(model.config, call.layer) for call in calls):
        return "its sliding window is applied outside its attention"
    return None if _agree(model.logits(hidden), expected, model) else "its attention is unusual"


def _window(config: Any, layer: int) -> int | None:
    kinds = getattr(config, "layer_types", None)
    slides = not kinds or kinds[layer] == "sliding_attention"
    return (getattr(config, "sliding_window", None) or None) if slides else None


def _agree(ours: Tensor, own: Tensor, model: Model) -> bool:
    tolerance = 1e-3 if model.dtype == torch.float32 else 0.1
    return bool((ours - own).norm() <= tolerance * own.norm())
