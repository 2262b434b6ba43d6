"""Each way in which a file's tokens or scores may not be what a user takes them for."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from ..core.errors import counted
from ..data.readers.rollout_record import RolloutRecord
from .file_tokens import FileTokenizer, Unreadable

# Search-R1, ReTool and others put a tool's output between these, in the middle of a response.
_INLINE_OUTPUT = re.compile(
    r"<(information|interpreter|observation|result|output|documents|tool_result|tool_output)>"
    r".*?</\1>|```output\n",
    re.DOTALL,
)
_TEXT_AFTER_A_CALL = re.compile(r"</tool_call>\s*(?!<tool_call>|<\|)\S")
_LOST = "The chat prompt has lost its special tokens, and is"
_TOKENISED_AGAIN = "There are no token ids, so the text is tokenised again"


def score_warnings(records: Sequence[RolloutRecord], has_golds: bool) -> Iterator[str]:
    """For a run that measures the file's scores."""
    if unscored := [record for record in records if record.reward is None]:
        yield (
            f"The file has no score for {counted(len(unscored), 'response')}, such as "
            f"{unscored[0].place}. The mean reward leaves those out."
        )
    if has_golds and any(record.reward not in (None, 0, 1) for record in records):
        yield (
            "Only the file's responses have its scores. Any that a step samples, as `forks` and "
            "`cross_sample` do, get the built-in grader's 1 or 0 as their reward, so the two means "
            "cannot be compared. To score both alike, set `grading.reward`."
        )


def left_out_note(faults: Sequence[Unreadable], problems: int) -> str:
    """`problems` are those that have no response left."""
    causes = {
        False: "with an id that stands for none of the pair's tokens",
        True: "too long for the models' context",
    }
    parts = [
        f"{counted(len(places), 'response')} {cause}, such as {places[0]}"
        for is_too_long, cause in causes.items()
        if (places := [fault.place for fault in faults if fault.is_too_long == is_too_long])
    ]
    text = f"Left out: {'; '.join(parts)}."
    if problems:
        text += f" That leaves {counted(problems, 'problem')} with no response."
    if any(fault.is_too_long for fault in faults):
        text += " Long responses are often wrong, so the accuracy may be too high."
    return text


def respelt_note(responses: int) -> str:
    return (
        f"Tokens that only one model has stand in {counted(responses, 'response')} of the file, or "
        "in their prompts. Both models read them spelt out as plain text."
    )


def token_warnings(
    records: Sequence[RolloutRecord], tokenizer: FileTokenizer, has_template: bool
) -> list[str]:
    counts = Counter(cause for r in records for cause in _causes(r, tokenizer, has_template))
    total = counted(len(records), "response")
    return [f"{cause}: {count:,} of the file's {total}." for cause, count in counts.items()]


def _causes(record: RolloutRecord, tokenizer: FileTokenizer, has_template: bool) -> Iterator[str]:
    if record.token_ids is None and record.turns:
        yield f"{_TOKENISED_AGAIN}, and the chat template shows which turns are the model's"
        has_calls = any(turn.get("tool_calls") for turn in record.turns)
        if has_calls and not tokenizer.spells_calls(record):
            yield "The chat template has no form for tool calls, so they are written as <tool_call>"
    elif record.token_ids is None:
        yield (
            f"{_TOKENISED_AGAIN}, without an end token, and may split otherwise than it was sampled"
        )
    if record.is_bare:
        yield "There is only a question, so `prompt` stands in"
    if record.is_stripped and record.prompt_ids is None:
        if has_template and record.messages is not None:
            yield f"{_LOST} rebuilt with the chat template"
        else:
            yield f"{_LOST} read as it stands, unlike what the model saw"
    if record.mask is None and not (record.turns and record.token_ids is None):
        yield from _without_a_mask(record, tokenizer)


def _without_a_mask(record: RolloutRecord, tokenizer: FileTokenizer) -> Iterator[str]:
    text = tokenizer.text_of(record)
    pieces = tokenizer.by_author(text)
    written = [piece.text for piece in pieces if piece.is_written]
    if len(written) < len(pieces):
        yield "There is no mask, so a tool's output is told by the marks around it"
    elif tokenizer.chat_format.other_turns(text):
        yield (
            "The response goes on with a user's turn, which is taken to be the model's own "
            "invention. If it is not, add a `response_mask`, or give the turns as `messages`"
        )
        return
    if marks := next(filter(None, map(_marks_of_output, written)), None):
        yield (
            "What may be a tool's output counts as the model's own. To make it context, set "
            f"`rollouts.context_between: [{marks}]`"
        )


def _marks_of_output(text: str) -> str | None:
    """As a config would have them."""
    if output := _INLINE_OUTPUT.search(text):
        return f'"<{output[1]}>", "</{output[1]}>"' if output[1] else '"```output", "```"'
    if "\nObservation:" in text:
        return r'"Observation:", "\n"'
    return "OPENING, CLOSING" if _TEXT_AFTER_A_CALL.search(text) else None
