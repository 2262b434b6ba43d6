"""Where a response thinks. Thinking runs from an opening mark to its closing one, both included."""

import re

_CLOSING = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<reasoning>": "</reasoning>",
    "[THINK]": "[/THINK]",
    "<seed:think>": "</seed:think>",
    "<|channel>thought": "<channel|>",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
}
_ANALYSIS = "<|channel|>analysis"
# In gpt-oss, these end a message of any channel.
_CHANNEL_END = re.compile(r"<\|(?:end|call|return)\|>")
# What is left of its channels once special tokens are stripped.
_STRIPPED_CHANNELS = re.compile(r"\s*analysis.*assistantfinal", re.DOTALL)
_MARK = re.compile("|".join(map(re.escape, [*_CLOSING, *_CLOSING.values(), _ANALYSIS])))
_OPEN_AT_END = re.compile(
    rf"({'|'.join(map(re.escape, _CLOSING))}|{re.escape(_ANALYSIS)}<\|message\|>)\s*\Z"
)


def opening_in(prompt: str) -> str:
    """The mark with which a prompt opens the thinking itself, or else an empty string."""
    opening = _OPEN_AT_END.search(prompt[-200:])
    return opening[1] if opening else ""


def has_mark(text: str) -> bool:
    """Whether thinking could open or close in it."""
    return bool(_MARK.search(text) or _CHANNEL_END.search(text))


def usual_opening(chat_template: str) -> str:
    """The mark that a template knows, or else `<think>`."""
    return next((mark for mark in _CLOSING if mark in chat_template), "<think>")


def closing_of(opening: str) -> str:
    return _CLOSING.get(opening, "<|end|>")


def without_opening(turn: str, prompt: str) -> str:
    """A turn without its first mark, if the prompt has opened the thinking already."""
    opening = opening_in(prompt)
    if not opening or not turn.lstrip().startswith(opening):
        return turn
    return turn.lstrip().removeprefix(opening).removeprefix(prompt.rpartition(opening)[2])


def thinking_spans(turn: str, opening: str = "") -> list[tuple[int, int]]:
    """The start and stop of each stretch of thinking in one turn of a model, in characters.

    `opening` is the mark that the prompt ended with. Without one, a closing mark that nothing
    opened still shows that all before it was thinking. Thinking that never closes runs to the end.
    """
    if stripped := _STRIPPED_CHANNELS.match(turn):
        return [(0, stripped.end())]
    text, spans, done = opening + turn, list[tuple[int, int]](), 0
    while mark := _MARK.search(text, done):
        if mark[0] in _CLOSING.values():
            start, done = spans.pop()[0] if spans else 0, mark.end()
        else:
            start, done = mark.start(), _end_of_thinking(text, mark)
        spans.append((start, done))
    shift = len(opening)
    return [(max(0, start - shift), stop - shift) for start, stop in spans if stop > shift]


def left_open(turn: str, opening: str = "") -> str:
    """The mark of thinking that has not closed when a turn ends, or else an empty string."""
    spans = thinking_spans(f"{turn} ", opening)
    if not spans or spans[-1][1] <= len(turn):
        return ""
    mark = _MARK.match(turn, spans[-1][0])
    return mark[0] if mark else opening


def _end_of_thinking(text: str, opening: re.Match[str]) -> int:
    closing = _CHANNEL_END if opening[0] == _ANALYSIS else re.escape(_CLOSING[opening[0]])
    end = re.compile(closing).search(text, opening.end())
    return end.end() if end else len(text)
