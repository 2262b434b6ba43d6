"""A file's prompts and responses as the token ids that both models read."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..core.errors import InputError
from ..core.thinking import without_opening
from ..data.prompts import Prompt
from ..data.readers.rollout_record import RolloutRecord
from ..models.vocabulary import encode_after
from .spans import SpeltTokens, end_of
from .trajectories import ChatFormat, Piece

if TYPE_CHECKING:
    from ..pair.model_pair import ModelPair


_TEMPLATE_TOKENS = 4096
"""More than a chat template or a prompt adds to a record's own text."""


class Unreadable(InputError):
    """A response that the right models may well have written, and that the pair cannot read."""

    def __init__(self, message: str, place: str, is_too_long: bool) -> None:
        super().__init__(message)
        self.place, self.is_too_long = place, is_too_long


class TokenisedResponse(NamedTuple):
    token_ids: Sequence[int]
    context_positions: list[int]
    text: str


class FileTokenizer:
    def __init__(self, pair: "ModelPair", prompt: Prompt, marks: Sequence[tuple[str, str]]) -> None:
        """Of `prompt`, only what it passes to the chat template is used.

        A tool's output lies between each pair of `marks`.
        """
        self._pair, self._tokenizer, self._prompt, self._marks = pair, pair.tokenizer, prompt, marks
        self.chat_format = ChatFormat(pair.tokenizer, prompt, pair.end_tokens)

    def prompt_ids(self, record: RolloutRecord) -> tuple[int, ...]:
        if record.prompt_ids:
            self._require_readable(record, record.prompt_ids, 0)
            return record.prompt_ids
        if record.messages and self._tokenizer.chat_template:
            text = self._prompt.chat_text(record.messages, self._tokenizer, record.tools)
            return tuple(self._encode(text))
        if record.messages and not record.is_stripped:
            raise _no_chat_template(record)
        return Prompt().encode(record.prompt, self._tokenizer)

    def response(self, record: RolloutRecord, prompt_ids: Sequence[int]) -> TokenisedResponse:
        ids, is_written = self._ids_and_mask(record, prompt_ids)
        self._require_readable(record, ids, len(prompt_ids))
        if not any(is_written):
            raise InputError(f"{record.place} has no token that the model wrote. Remove it.")
        if all(is_written) and not record.turns:
            text = without_opening(record.response, end_of(self._tokenizer, prompt_ids))
            text = text or self._tokenizer.decode(ids, skip_special_tokens=True)
        else:
            text = self._tokenizer.decode(ids[:-1] if ids[-1] in self._pair.end_tokens else ids)
        return TokenisedResponse(ids, np.flatnonzero(np.logical_not(is_written)).tolist(), text)

    def spelt_out(self, record: RolloutRecord) -> RolloutRecord:
        """With shared tokens for those that only one model has. If it has none, it is itself."""
        spellings = self._pair.files.vocabulary.spellings
        prompt, response = record.prompt_ids or (), record.token_ids or ()
        if not spellings or spellings.keys().isdisjoint((*prompt, *response)):
            return record
        in_prompt, in_response = (
            [spellings.get(t, [t]) for t in ids] for ids in (prompt, response)
        )
        mask = record.mask and tuple(np.repeat(record.mask, [*map(len, in_response)]).tolist())
        return replace(
            record,
            prompt_ids=record.prompt_ids and tuple(chain(*in_prompt)),
            token_ids=record.token_ids and tuple(chain(*in_response)),
            mask=mask,
        )

    def may_be_unreadable(self, record: RolloutRecord) -> bool:
        """False for most, without tokenising anything: a token is at least a byte."""
        ids = (*(record.prompt_ids or ()), *(record.token_ids or ()))
        texts: list[Any] = (
            [] if record.prompt_ids else [record.prompt, record.messages, record.tools]
        )
        texts += [] if record.token_ids else [record.response, record.turns]
        length = len(ids) + (_TEMPLATE_TOKENS + len(repr(texts).encode()) if texts else 0)
        return length > self._pair.context_length or max(ids, default=0) >= self._pair.vocab_size

    def has_context(self, record: RolloutRecord) -> bool:
        """Whether the model did not write all of a response. This tokenises nothing."""
        if record.mask is not None:
            return not all(record.mask)
        if record.turns and not record.token_ids:
            return len(record.turns) > 1
        return bool(self.chat_format.tool_spans(self.text_of(record), self._marks))

    def text_of(self, record: RolloutRecord) -> str:
        """With its special tokens, where the file has them."""
        ids = record.token_ids
        return SpeltTokens(self._tokenizer, ids).text if ids else record.response

    def spells_calls(self, record: RolloutRecord) -> bool:
        """Whether the chat template has a form for tool calls. The first trajectory shows it."""
        if self.chat_format.spells_calls is None:
            self.pieces(record)
        return bool(self.chat_format.spells_calls)

    def pieces(self, record: RolloutRecord) -> list[Piece]:
        """Of a response that the file has as turns."""
        if not self._tokenizer.chat_template:
            raise _no_chat_template(record)
        chat = record.messages or ({"role": "user", "content": record.prompt},)
        return self.chat_format.pieces(record.place, chat, record.turns, record.tools)

    def _ids_and_mask(
        self, record: RolloutRecord, prompt_ids: Sequence[int]
    ) -> tuple[Sequence[int], Sequence[bool]]:
        if record.token_ids and record.mask is not None:
            return record.token_ids, record.mask
        if record.token_ids:
            spelt = SpeltTokens(self._tokenizer, record.token_ids)
            spans = self.chat_format.tool_spans(spelt.text, self._marks, len(record.turns) > 1)
            if len(record.turns) > 1 and not spans:
                raise InputError(
                    f"{record.place} has several turns, and its token ids do not show where they "
                    "end. Add their mask as `response_mask`, or drop the ids."
                )
            return record.token_ids, (~spelt.touching(spans)).tolist()
        ids, is_written = list[int](), list[bool]()
        for piece in self.pieces(record) if record.turns else self._split(record, prompt_ids):
            more = encode_after(self._tokenizer, ids[-1] if ids else prompt_ids[-1], piece.text)
            ids += more
            is_written += [piece.is_written] * len(more)
        if record.turns and record.is_truncated and ids[1:] and ids[-1] in self._pair.end_tokens:
            return ids[:-1], is_written[:-1]  # The template has closed what the model did not.
        return (ids, is_written) if ids else (self._pair.end_at_once, [True])

    def _split(self, record: RolloutRecord, prompt_ids: Sequence[int]) -> list[Piece]:
        prompt_end = end_of(self._tokenizer, prompt_ids)
        return self.by_author(without_opening(record.response, prompt_end))

    def by_author(self, text: str) -> list[Piece]:
        """The text of a response that has no mask, cut at the marks around a tool's output."""
        pieces, done = [], 0
        for start, stop in sorted(self.chat_format.tool_spans(text, self._marks)):
            pieces += [Piece(text[done:start], True), Piece(text[max(done, start) : stop], False)]
            done = max(done, stop)
        return [piece for piece in [*pieces, Piece(text[done:], True)] if piece.text]

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False)

    def _require_readable(self, record: RolloutRecord, ids: Sequence[int], before: int) -> None:
        """Raises unless the ids are in the pair's vocabulary, and fit in its context."""
        pair = self._pair
        if not ids or min(ids) < 0 or max(ids) >= pair.vocab_size:
            message = (
                f"{record.place} has no tokens, or ids outside the pair's {pair.vocab_size:,}. Use "
                "the models that wrote it, or drop its ids."
            )
            # An id that no model scores shows another tokenizer, under which no row is right.
            scored = max(m.config.get_text_config().vocab_size for m in pair.members.values())
            is_padding = ids and min(ids) >= 0 and max(ids) < scored
            raise Unreadable(message, record.place, False) if is_padding else InputError(message)
        if (length := before + len(ids)) > pair.context_length:
            message = (
                f"{record.place} has {length:,} tokens, and the models' context holds "
                f"{pair.context_length:,}. Shorten or remove it."
            )
            raise Unreadable(message, record.place, True)


def _no_chat_template(record: RolloutRecord) -> InputError:
    return InputError(
        f"{record.place} has a chat, and neither model has a chat template. Use the models "
        "that wrote it, or save the rendered prompts in the file."
    )
