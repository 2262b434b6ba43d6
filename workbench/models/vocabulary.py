"""Token maps: comparing two, cutting one short, and the bytes that each token stands for."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast
from transformers.convert_slow_tokenizer import bytes_to_unicode

from ..core.errors import InputError

_EXAMPLES = 3


def map_difference(
    base: dict[str, int], rl: dict[str, int], other_name: str = "rl", needed: int = 0
) -> str | None:
    """How two token-to-id maps differ, with examples. None if they agree but for added tokens.

    Those come after every token that both have, and after the first `needed` ids.
    """
    shared = base.keys() & rl.keys()
    moved = sorted((token for token in shared if base[token] != rl[token]), key=base.__getitem__)
    last_shared = max((base[token] for token in shared), default=0)
    if not moved and first_added_id(base, rl) >= max(last_shared + 1, needed):
        return None
    causes = []
    if moved:
        token = moved[0]
        causes.append(
            f"{len(moved):,} tokens have different ids ({token!r} is {base[token]} in base and "
            f"{rl[token]} in {other_name})"
        )
    for name, tokens in (("base", base), (other_name, rl)):
        if extra := sorted(tokens.keys() - shared, key=tokens.__getitem__):
            causes.append(f"{len(extra):,} are only in {name} ({some_tokens(extra)})")
    return "; ".join(causes) or None


def first_added_id(base: dict[str, int], rl: dict[str, int]) -> int:
    """The lowest id of a token that only one map has, or else the id after the last."""
    ids = base | rl
    return min((ids[token] for token in base.keys() ^ rl.keys()), default=max(ids.values()) + 1)


def some_tokens(tokens: Sequence[str]) -> str:
    more = f" and {len(tokens) - _EXAMPLES:,} more" if len(tokens) > _EXAMPLES else ""
    return ", ".join(map(repr, tokens[:_EXAMPLES])) + more


def cut_tokenizer(tokenizers: Sequence[Any], size: int) -> Any:
    """The first of them, without the tokens from `size` on, whose text it then spells out.

    The others supply what it cannot keep, such as an end token.
    """
    backends = (_cut_backend(tokenizer, size) for tokenizer in tokenizers)
    if (backend := next(filter(None, backends), None)) is None:
        raise InputError(
            f"No tokenizer of the pair can be cut to the {size:,} tokens that both models have. "
            "Save the RL model's tokenizer beside the base, and resize the base's embeddings to it."
        )
    special = {
        role: token
        for tokenizer in reversed(tokenizers)
        for role, token in tokenizer.special_tokens_map.items()
        if isinstance(token, str) and backend.token_to_id(token) is not None
    }
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, chat_template=tokenizers[0].chat_template, **special
    )


def _cut_backend(tokenizer: Any, size: int) -> Tokenizer | None:
    """None if the tokens are part of its merges, or if it starts every text with one."""
    if not hasattr(tokenizer, "backend_tokenizer"):
        return None
    spec = json.loads(tokenizer.backend_tokenizer.to_str()) | {"padding": None, "truncation": None}
    spec["added_tokens"] = [token for token in spec["added_tokens"] if token["id"] < size]
    backend = Tokenizer.from_str(json.dumps(spec))
    return backend if max([*backend.get_vocab().values(), *backend.encode("").ids]) < size else None


def spelt_vocabulary(tokenizer: Any) -> list[bytes]:
    """`token_bytes` of every id, worked out once."""
    return _spelt_vocabulary(tokenizer, len(tokenizer))


@lru_cache(maxsize=2)
def _spelt_vocabulary(tokenizer: Any, size: int) -> list[bytes]:
    return token_bytes(tokenizer, size)


def token_bytes(tokenizer: Any, size: int) -> list[bytes]:
    """Each id's bytes. Text would not do: one character can span several tokens."""
    tokens = [token or "" for token in tokenizer.convert_ids_to_tokens(list(range(size)))]
    added = tokenizer.get_added_vocab()
    byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
    byte_level = all(token in added or set(token) <= byte_of.keys() for token in tokens)

    def spell(token: str) -> bytes:
        if token in added:
            return token.encode()
        if byte_level:
            return bytes(byte_of[character] for character in token)
        if raw := re.fullmatch(r"<0x([0-9A-F]{2})>", token):
            return bytes.fromhex(raw[1])
        return token.replace("\N{LOWER ONE EIGHTH BLOCK}", " ").encode()

    return [spell(token) for token in tokens]


def encode_after(tokenizer: Any, previous: int, text: str) -> list[int]:
    """Some tokenizers put a space before a text, so the previous token leads this one."""
    encode, lead = partial(tokenizer.encode, add_special_tokens=False), tokenizer.decode([previous])
    lead_ids, joined_ids = encode(lead), encode(lead + text)
    if joined_ids[: len(lead_ids)] == lead_ids and len(joined_ids) > len(lead_ids):
        return joined_ids[len(lead_ids) :]
    return encode(text)
