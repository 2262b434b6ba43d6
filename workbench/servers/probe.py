"""Whether a server holds a model's weights, by the log-probabilities that each gives a few texts.

Two engines never agree exactly, and a server does not say what its dtype is. So there are two
tests:

1. The mean difference must be within a few times what rounding to bfloat16 does to this model.
2. RL may move log-probabilities by less than that. So the differences must also not point towards
   the pair's other model, which rounding has no reason to do.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from ..core.errors import InputError
from ..engine.session import held
from ..models.model import Model
from .client import Json, Refused, ServerClient

LogProbs = Float[np.ndarray, " place"]

TIMES_ROUNDING = 2.5
MOST_SHARE_OF_ANOTHER = 0.15
_LEAST_STANDARD_ERRORS = 5
_BFLOAT16_STEP = 2**-8
_SINGLE_PLACES = 48
_FIRST_PLACES = 32


class Probe(NamedTuple):
    texts: list[list[int]]
    cuts: list[tuple[int, int]] | None = None
    """For a server that cannot score a prompt: texts and lengths at which its top token is read."""

    def start(self) -> "Probe":
        """Its first few places, which cost a busy server next to nothing."""
        if self.cuts:
            return Probe(self.texts, self.cuts[: _FIRST_PLACES // 4])
        return Probe([self.texts[0][: _FIRST_PLACES + 1]])

    def by_top_tokens(self) -> "Probe":
        places = [(n, cut) for n, text in enumerate(self.texts) for cut in range(1, len(text))]
        chosen = np.unique(np.linspace(0, len(places) - 1, _SINGLE_PLACES).astype(int))
        return Probe(self.texts, [places[index] for index in chosen])


async def read_on_server(client: ServerClient, probe: Probe) -> LogProbs | None:
    """None if the server does not give these log-probabilities."""
    one_token: Json = {"max_tokens": 1, "temperature": 0.0}
    numbers = []
    try:
        for number, length in probe.cuts or ():
            prompt = probe.texts[number][:length]
            choice = await client.complete(one_token | {"prompt": prompt, "logprobs": 1})
            numbers.append(_first_log_prob(choice["logprobs"]))
        for text in () if probe.cuts else probe.texts:
            choice = await client.complete(one_token | {"prompt": text, "prompt_logprobs": 0})
            scored = zip(text[1:], choice["prompt_logprobs"][1:], strict=True)
            numbers += [by_id[str(token)]["logprob"] for token, by_id in scored]
        return np.array(numbers, float)
    except Refused:
        return None
    except InputError:
        raise
    except (LookupError, TypeError, ValueError):
        return None


def _first_log_prob(logprobs: Json) -> float:
    """vLLM has the completions API's layout, and llama.cpp the chat API's."""
    if "content" in logprobs:
        return logprobs["content"][0]["logprob"]
    return logprobs["token_logprobs"][0]


def read_locally(model: Model, probe: Probe, with_rounding: bool = False) -> LogProbs:
    """Over the padded vocabulary, as a server has it."""
    by_text = []
    with held(model), torch.inference_mode(), _rounded(model) if with_rounding else nullcontext():
        for text in probe.texts:
            ids = model.ids(text)
            logp = model.padded_logits(model.run(ids[None]).last_hidden_state[0]).log_softmax(-1)
            read = logp.amax(-1) if probe.cuts else logp[:-1].gather(-1, ids[1:, None])[:, 0]
            by_text.append(read.double().cpu().numpy())
    if probe.cuts:
        return np.array([by_text[number][length - 1] for number, length in probe.cuts])
    return np.concatenate(by_text)


@contextmanager
def _rounded(model: Model) -> Iterator[None]:
    """Noise of the size of bfloat16's rounding, which would not change a model in bfloat16."""
    generator = torch.Generator().manual_seed(0)

    def perturb(module: Any, inputs: Any, output: Any) -> Any:
        if not isinstance(output, Tensor) or not output.is_floating_point():
            return None
        noise = torch.rand(output.shape, generator=generator).to(output.device) * 2 - 1
        return (output * (1 + _BFLOAT16_STEP * noise)).to(output.dtype)

    with ExitStack() as hooks:
        for part in model.module.modules():
            hooks.enter_context(part.register_forward_hook(perturb))
        yield


def mean_difference(first: LogProbs, second: LogProbs) -> float:
    return float(np.abs(first - second).mean())


def share_of_the_way(served: LogProbs, model: LogProbs, other: LogProbs) -> float:
    """How far the server lies from `model` towards `other`. 0 unless that is beyond chance."""
    direction, difference = other - model, served - model
    if not (squared_length := direction @ direction):
        return 0.0
    share = difference @ direction / squared_length
    # Rounding is larger at unlikely tokens, so each place has its own variance.
    error = np.linalg.norm(direction * (difference - share * direction)) / squared_length
    return float(share) if abs(share) > _LEAST_STANDARD_ERRORS * error else 0.0


def last_tokens(prompts: Sequence[Sequence[int]], count: int, length: int) -> list[list[int]]:
    """The ends of the first few distinct prompts."""
    distinct = list(dict.fromkeys(map(tuple, prompts)))[:count]
    return [[int(token) for token in prompt[-length:]] for prompt in distinct]
