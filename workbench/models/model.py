"""One loaded language model, split into its trunk and its readout."""

import copy
import threading
from collections.abc import Mapping
from functools import cached_property
from types import SimpleNamespace
from typing import Any, Literal

import torch
from jaxtyping import Float, Int
from torch import Tensor

from ..core.errors import InputError
from .devices import kv_bytes_per_token, send
from .layout import Layout, find_layout
from .rope import rope_switch_of
from .unembedding import unembed
from .wrappers import text_trunk

Batches = Literal["any", "equal", "none"]
"""Which texts a model's own cache can decode together: those of any lengths, or of equal ones."""


class Model:
    """Gives final hidden states, and logits for the few of them that are asked for."""

    def __init__(
        self, module: Any, name: str, vocab_size: int, shares: Mapping[str, float] | None = None
    ) -> None:
        """`shares` are those of it on each device, if a `device_map` placed it."""
        self.module = module
        """The transformers model."""
        self.name = name
        self.vocab_size = vocab_size
        self.config = module.config.get_text_config()
        self.shares = shares or {str(module.device): 1}
        self.device = torch.device(next(iter(self.shares)))
        """Where its inputs go, and its states and logits come back to."""
        self.dtype: torch.dtype = module.dtype
        self.lock = threading.RLock()
        self.slow_path_reason: str | None = None
        """Why this model cannot use the engine's own attention, if it cannot."""
        self.batches: Batches = "any"
        self.state_bytes = 0
        """What its own cache holds for any text, however short, such as a recurrent state."""
        self.end_aliases: dict[int, int] = {}
        """For each end token that the other model lacks, the shared one that stands for it."""

    @property
    def parts(self) -> tuple["Model", ...]:
        """The loaded models that it runs."""
        return (self,)

    @property
    def after_prompt(self) -> "Model":
        """What reads the tokens that follow a prompt."""
        return self

    @property
    def cache_bytes_per_token(self) -> int:
        return kv_bytes_per_token(self.config, self.dtype, self.device)

    @property
    def rope_switch(self) -> int | None:
        return rope_switch_of(self.config)

    def run(self, input_ids: Int[Tensor, "batch pos"], **options: Any) -> Any:
        """The trunk's output: `last_hidden_state`, and a cache if `use_cache` is set."""
        output = text_trunk(self.module)(input_ids=input_ids, **{"use_cache": False} | options)
        output.last_hidden_state = output.last_hidden_state.to(self.device)
        return output

    def logits(
        self,
        hidden: Float[Tensor, "pos d"],
        tokens: Int[Tensor, " chosen"] | None = None,
        capped: bool = True,
    ) -> Float[Tensor, "pos vocab"]:
        """Logits in float32, for the chosen tokens or for all that the tokenizer has."""
        head = self.module.get_output_embeddings()
        if tokens is None:
            return self.padded_logits(hidden)[:, : self.vocab_size]
        if self.end_aliases and capped:
            return self.padded_logits(hidden.to(self.dtype))[:, tokens]
        if type(head) is not torch.nn.Linear or head.weight.device != self.device:
            every = unembed(head, hidden.to(self.dtype)).to(self.device)
            return self._rescaled(every[:, tokens], capped)
        bias = None if head.bias is None else head.bias[tokens].float()
        raw = torch.nn.functional.linear(hidden.float(), head.weight[tokens].float(), bias)
        return self._rescaled(raw, capped)

    def padded_logits(self, hidden: Float[Tensor, "pos d"]) -> Float[Tensor, "pos padded"]:
        logits = self._rescaled(
            unembed(self.module.get_output_embeddings(), hidden).to(self.device)
        )
        # Left out like other added tokens, they would leave the model no way to stop.
        for added, shared in self.end_aliases.items():
            logits[..., shared] = torch.stack([logits[..., shared], logits[..., added]]).logsumexp(
                0
            )
            logits[..., added] = -torch.inf
        return logits

    def _rescaled(self, logits: Tensor, capped: bool = True) -> Tensor:
        if scale := getattr(self.config, "logit_scale", None):  # Cohere
            logits = logits * scale
        if divisor := getattr(self.config, "logits_scaling", None):  # Granite
            logits = logits / divisor
        if cap := capped and getattr(self.config, "final_logit_softcapping", None):  # Gemma 2
            logits = torch.tanh(logits / cap) * cap
        return logits

    def ids(self, values: Any) -> Tensor:
        """Integers as a tensor on this model's device."""
        return send(torch.tensor(values, dtype=torch.long), self.device)

    def not_finite(self, where: str) -> InputError:
        advice = "Its weights may hold NaN: check the checkpoint, or try `pair.dtype: float32`."
        if self.dtype == torch.float16:
            advice = "Most likely float16 has overflowed: set `pair.dtype: bfloat16`."
        return InputError(
            f"The {self.name} model gave a logit that is not finite {where}. {advice}"
        )

    @cached_property
    def layout(self) -> Layout:
        if len(self.shares) > 1:
            raise InputError("Looking inside a model needs it on one device. Drop `device_map`.")
        return find_layout(self.module)

    def readout(self) -> "Model":
        """A copy that can only turn final states into logits, and so holds only the head."""
        head, light = self.module.get_output_embeddings(), copy.copy(self)
        light.module = SimpleNamespace(get_output_embeddings=lambda: head)
        vars(light).pop("layout", None)
        return light

    def shared_weight_copy(self) -> Any:
        """A second module over the same weights, for libraries that rewire what they wrap."""
        return copy.deepcopy(self.module, {id(p): p for p in self.module.parameters()})


def has_sinks(module: torch.nn.Module) -> bool:
    return any("sink" in name for name, _ in module.named_parameters())
