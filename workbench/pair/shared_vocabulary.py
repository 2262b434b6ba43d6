"""The tokens that every model of a pair reads and scores.

Fine-tuning may add tokens after the last id. Only one model can read those, so they are left out
as padding is: both models write, and are compared, over the ids that they share.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from ..core.errors import InputError, counted
from ..core.values import digest
from ..models.checkpoint import Checkpoint
from ..models.vocabulary import cut_tokenizer, first_added_id, map_difference, some_tokens


class SharedVocabulary:
    """The base and RL models decide it. Any further model must have all of its tokens."""

    def __init__(self, checkpoints: Iterable[Checkpoint]) -> None:
        """`checkpoints` are the base, and then the RL model if there is one."""
        self._checkpoints = list(checkpoints)
        self._matching_tokenizer_keys: set[str] = set()

    @property
    def has_tokenizer(self) -> bool:
        return any(checkpoint.tokenizer for checkpoint in self._checkpoints)

    @property
    def whole_tokenizer(self) -> Any:
        """The RL model's tokenizer, unless only the base has a chat template."""
        return self._tokenizers[0]

    @cached_property
    def tokenizer(self) -> Any:
        """`whole_tokenizer`, with the added tokens taken out, so that it gives only shared ids."""
        if self.added_tokens and not self.difference:
            return cut_tokenizer(self._tokenizers, self.size)
        return self.whole_tokenizer

    @cached_property
    def difference(self) -> str | None:
        """Why the two models' ids cannot be compared, if they cannot."""
        maps = self._maps
        return map_difference(maps[0], maps[1]) if len(maps) == 2 else None

    @cached_property
    def size(self) -> int:
        """The number of ids that stand for a token and that both models score."""
        sizes = [model.config.get_text_config().vocab_size for model in self._checkpoints]
        sizes += [max(tokens.values()) + 1 for tokens in self._maps]
        if len(self._maps) == 2 and not self.difference:
            sizes.append(first_added_id(*self._maps))
        return min(sizes)

    @cached_property
    def added_tokens(self) -> dict[str, list[str]]:
        """By role, the tokens that are left out. A model that has none is not listed."""
        by_role = zip(("base", "rl"), map(self.added_to, self._checkpoints), strict=False)
        return {role: tokens for role, tokens in by_role if tokens}

    def added_to(self, model: Checkpoint) -> list[str]:
        """One model's tokens past the shared ids."""
        if not model.tokenizer or len(model.tokenizer) <= self.size:
            return []
        # Some tokenizers, such as Gemma 3's, have a last token that neither model scores.
        scored = model.config.get_text_config().vocab_size
        ids = model.tokenizer.get_vocab()
        return [
            token
            for token in sorted(ids, key=ids.get)
            if ids[token] >= self.size
            and (ids[token] < scored or not all(token in tokens for tokens in self._maps))
        ]

    @cached_property
    def end_token(self) -> int | None:
        """The shared id that stands for an end token which was added."""
        ends = (token for model in self._checkpoints for token in sorted(model.end_tokens))
        return next((token for token in ends if token < self.size), None)

    def end_aliases(self, model: Checkpoint, scored: int) -> dict[int, int]:
        """`end_token`, for each end of this model that is left out. It has `scored` logits."""
        added = sorted(token for token in model.end_tokens if self.size <= token < scored)
        return {} if self.end_token is None else dict.fromkeys(added, self.end_token)

    @cached_property
    def spellings(self) -> dict[int, list[int]]:
        """For a file's ids: each added token as shared ones. Left out if both models add its id."""
        spellings: dict[int, list[list[int]]] = {}
        for model in self._checkpoints:
            ends = self.end_aliases(model, model.config.get_text_config().vocab_size)
            for token in self.added_to(model):
                added = model.tokenizer.convert_tokens_to_ids(token)
                as_text = self.tokenizer.encode(token, add_special_tokens=False)
                spellings.setdefault(added, []).append([ends[added]] if added in ends else as_text)
        return {added: ways[0] for added, ways in spellings.items() if len(ways) == 1}

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.has_tokenizer and self.whole_tokenizer.get_vocab(), self.size)

    def prompt_warnings(self, prompts: Sequence[Sequence[int]]) -> list[str]:
        texts = [self.tokenizer.decode(ids) for ids in prompts]
        warnings = []
        for role, added in self.added_tokens.items():
            if spelt := [token for token in added if any(token in text for text in texts)]:
                count = sum(any(token in text for token in spelt) for text in texts)
                warnings.append(
                    f"The {role} model's added tokens {some_tokens(spelt)} stand in "
                    f"{counted(count, 'prompt')}. Both models read them spelt out as plain text, "
                    f"so the {role} model is not asked as it was trained. Use a prompt without "
                    "them, or give the other model those tokens too."
                )
        return warnings

    def require_match(self, name: str, model: Checkpoint) -> None:
        """Raise unless a further model gives each shared token its id, and scores them all."""
        difference = None
        if model.tokenizer_key not in self._matching_tokenizer_keys and model.tokenizer:
            tokens, other_tokens = self.tokenizer.get_vocab(), model.tokenizer.get_vocab()
            difference = map_difference(tokens, other_tokens, name, self.size)
        if difference or model.config.get_text_config().vocab_size < self.size:
            raise InputError(
                f"{model.spec} does not have the pair's tokens: {difference or 'it scores fewer'}. "
                "Use a model of the same family."
            )
        self._matching_tokenizer_keys.add(model.tokenizer_key)

    @cached_property
    def _maps(self) -> list[dict[str, int]]:
        return [model.tokenizer.get_vocab() for model in self._checkpoints if model.tokenizer]

    @cached_property
    def _tokenizers(self) -> list[Any]:
        """In order of preference."""
        tokenizers = [model.tokenizer for model in reversed(self._checkpoints) if model.tokenizer]
        if not tokenizers:
            raise InputError(
                f"{self._checkpoints[0].spec} has no tokenizer files. Save them beside the model "
                "with `tokenizer.save_pretrained`."
            )
        return sorted(tokenizers, key=lambda tokenizer: not tokenizer.chat_template)
