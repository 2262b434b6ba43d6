"""What one model makes of a fixed text, in a form that outlasts the model or its weights."""

import copy
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from safetensors.torch import load_file, save_file
from torch import Tensor

from ...workbench.engine.scoring import Scored, read_ahead
from ...workbench.engine.session import held
from ...workbench.models.model import Model
from ...workbench.stats import divergence
from ...workbench.storage.files import atomic

_POSITIONS_AT_ONCE = 8192
_STATES = "final_states"


class Reading(NamedTuple):
    """With the head, the final states give the whole distribution at every position."""

    states: Float[Tensor, "pos d"]
    """On the host, response after response."""
    readout: Model

    @classmethod
    def of(cls, model: Model, texts: pd.DataFrame) -> "Reading":
        by_row = {
            row: scored.states[0][scored.contexts[pairs]]
            for scored in read_ahead(model, texts)
            for row, pairs in scored.pairs_of.items()
        }
        states = torch.cat([by_row[row] for row in sorted(by_row)])
        if not states.isfinite().all():
            raise model.not_finite("while text was scored")
        return cls(states, model.readout())

    def save(self, path: Path) -> None:
        head = self.readout.module.get_output_embeddings().state_dict()
        tensors = {key: tensor.to("cpu", copy=True).contiguous() for key, tensor in head.items()}
        with atomic(path) as partial_path:
            save_file(tensors | {_STATES: self.states}, partial_path)

    @classmethod
    def load(cls, path: Path, like: Model) -> "Reading":
        """`like` has the architecture of the model that was saved, and other weights."""
        tensors, readout = load_file(path), like.readout()
        states, live = tensors.pop(_STATES), like.module.get_output_embeddings()
        if tensors.keys() <= {"weight", "bias"}:  # The live head may be wrapped in an adapter.
            vocabulary, width = tensors["weight"].shape
            head = torch.nn.Linear(width, vocabulary, "bias" in tensors, device="meta")
            head.load_state_dict(tensors, assign=True)
            head.to(live.weight.device).requires_grad_(False)
        else:
            head = copy.deepcopy(live)
            vars(head).pop("forward", None)  # A trainer's patch would go on calling the live head.
            head.load_state_dict(tensors)
        readout.module = SimpleNamespace(get_output_embeddings=lambda: head)
        return cls(states, readout)

    def against(self, base: "Reading") -> Mapping[str, np.ndarray]:
        """At each position: `js`, `kl`, `entropy`, `top_id` and `top_base`."""
        readouts, parts = [base.readout, self.readout], []
        metrics = partial(_token_metrics, self.readout.vocab_size)
        with held(*readouts), torch.inference_mode():
            for start in range(0, len(self.states), _POSITIONS_AT_ONCE):
                states = [side._for_head(start) for side in (base, self)]
                each = np.arange(len(states[0]))
                parts.append(Scored(readouts, states, each, each, {}, []).reduce(metrics))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _for_head(self, start: int) -> Float[Tensor, "pos d"]:
        states = self.states[start : start + _POSITIONS_AT_ONCE].to(self.readout.device)
        head = self.readout.module.get_output_embeddings()
        return states.float() if head.weight.dtype == torch.float32 else states


def _token_metrics(
    vocab_size: int, _: Tensor, *padded_logits: Float[Tensor, "pos padded"]
) -> dict[str, Tensor]:
    base_logits, logits = (padded[:, :vocab_size] for padded in padded_logits)
    base, measured = divergence.distribution(base_logits), divergence.distribution(logits)
    return {
        "js": divergence.js(measured, base),
        "kl": divergence.kl(measured, base),
        "entropy": divergence.entropy(measured),
        "top_id": logits.argmax(-1),
        "top_base": base_logits.argmax(-1),
    }
