"""A run's own copy of its tokenizer, so that text exports need neither torch nor the models."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from tokenizers import Tokenizer


class StoredTokenizer:
    """Has what exports use of a transformers tokenizer."""

    def __init__(self, json: str, bos_token_id: Any, eos_token_id: Any) -> None:
        self._backend = Tokenizer.from_str(json)
        self._backend.no_truncation()
        self._backend.no_padding()
        self.bos_token_id, self.eos_token_id = (
            None if pd.isna(token) else int(token) for token in (bos_token_id, eos_token_id)
        )

    @staticmethod
    def row_of(tokenizer: Any) -> dict[str, Any] | None:
        """The `tokenizer` table's row; None for a tokenizer that is written in Python."""
        if not hasattr(tokenizer, "backend_tokenizer"):
            return None
        ends = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
        return {"json": tokenizer.backend_tokenizer.to_str(), **ends}

    def whole(self) -> Any:
        """As a transformers tokenizer, which takes seconds to import."""
        from transformers import PreTrainedTokenizerFast

        end = None if self.eos_token_id is None else self._backend.id_to_token(self.eos_token_id)
        return PreTrainedTokenizerFast(tokenizer_object=self._backend, eos_token=end)

    def encode(self, text: str) -> list[int]:
        return self._backend.encode(text).ids

    def decode(
        self,
        ids: Sequence[int],
        clean_up_tokenization_spaces: bool = False,
        skip_special_tokens: bool = False,
    ) -> str:
        return self._backend.decode(list(map(int, ids)), skip_special_tokens)
