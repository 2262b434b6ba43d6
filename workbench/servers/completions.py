"""A response as a request to /v1/completions, and the answer as its tokens."""

from collections.abc import Sequence as Ids
from typing import Any

from ..engine.settings import Sampling
from ..engine.stopping import StopRule
from ..models.vocabulary import encode_after
from .client import Json

_SEEDS = 2**31
"""Some servers take no larger one."""


def completion_request(
    context: Ids[int],
    tokens: int,
    sampling: Sampling,
    stop_rule: StopRule,
    key: int | None,
    card: Json,
) -> Json:
    """With every setting, since a server fills in the checkpoint's own for any that is left out."""
    body = {
        "prompt": [int(token) for token in context],
        "max_tokens": tokens,
        "n": 1,
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "top_k": sampling.top_k or -1,
        "min_p": 0.0,
        "repetition_penalty": 1.0,
        "presence_penalty": 0.0,
        "frequency_penalty": 0.0,
        "stop": list(stop_rule.strings),
        "stop_token_ids": sorted(stop_rule.end_tokens),
        "include_stop_str_in_output": True,
        "skip_special_tokens": False,
        "return_token_ids": True,
    }
    if key is not None:
        body["seed"] = key % _SEEDS
    if card.get("owned_by") == "llamacpp":  # It would apply the temperature last.
        body["samplers"] = ["temperature", "top_k", "top_p"]
    return body


def has_ids(choice: Json) -> bool:
    return isinstance(choice.get("token_ids"), list)


def tokens_of(choice: Json, tokenizer: Any, previous: int) -> list[int]:
    """Its own ids, or else its text tokenised again, to follow the token `previous`."""
    if has_ids(choice):
        return choice["token_ids"]
    return encode_after(tokenizer, previous, choice.get("text") or "")
