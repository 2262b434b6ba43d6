"""Pieces of HTML for the app and the report. All text passes through `escaped`."""

import html
import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd

from ...workbench.core.errors import counted
from ...workbench.data.readers.chats import with_calls_as_text
from .spelling import label, marked_pieces, pieces, visible
from .token_view import Spell
from .verdicts import measure_of, verdict_of


def escaped(text: object) -> str:
    # Streamlit trims the lines of HTML, so a newline goes as an entity.
    return html.escape(visible(str(text))).replace("\n", "&#10;")


def tag(name: str, style: str, *inner: str) -> str:
    """`inner` is markup."""
    return f"<{name}{f' class={style!r}' if style else ''}>{''.join(inner)}</{name}>"


def sentences(lines: Iterable[str]) -> str:
    return tag("ul", "fp-findings", *(tag("li", "", escaped(line)) for line in lines))


def note(text: str) -> str:
    return tag("div", "fp-note", escaped(text))


def table(rows: pd.DataFrame) -> str:
    def line(cell: str, values: Iterable[Any]) -> str:
        return tag("tr", "", *(tag(cell, "", "" if pd.isna(v) else escaped(v)) for v in values))

    body = (line("td", row) for row in rows.itertuples(index=False))
    return tag("div", "fp-table", tag("table", "", line("th", rows.columns), *body))


def detail(stored: Mapping[str, Any]) -> str:
    """One of a step's small tables."""
    rows = table(pd.DataFrame(stored["rows"], columns=stored["columns"]))
    title = tag("div", "fp-title", escaped(stored["title"]))
    return tag("div", "fp-detail", title, rows, note(stored["note"]) if stored["note"] else "")


def worked_example(stored: Mapping[str, Any], origin: str) -> str:
    """`origin` says which step it is from, where nothing above it does."""

    def branch(side: Mapping[str, str], role: str) -> str:
        sign = {"right": "✓ ", "wrong": "✗ "}.get(side["verdict"], "")
        shared = tag("span", "fp-faint", escaped(stored["shared"]))
        body = shared + mark(side["token"], role) + escaped(side["rest"])
        return column(f"{side['label']}: {sign}{side['verdict']}", body, role)

    asked = tag("div", "fp-question", tag("div", "fp-asked", escaped(stored["question"])))
    both = side_by_side(branch(stored["before"], "base"), branch(stored["after"], "rl"))
    return tag("div", "fp-example", asked, both, note(f"{stored['caption']} {origin}".strip()))


def change(row: Mapping[Any, Any]) -> str:
    """A changed position: the text before it, and the two models' tokens."""
    before = tag("span", "fp-faint", escaped(row["context"].replace("\n", "↵")))
    tokens = f"{mark(row['text_base'], 'base')} → {mark(row['text_rl'], 'rl')}"
    about = note(f"{row['rollout_id']}:{row['position']} · JS {row['js']:.3f} nats")
    return tag("div", "fp-text", before, tokens) + about


def card(name: str, figure: str, notes: Iterable[str], colour: str | None = None) -> str:
    style = f"fp-card fp-{colour}" if colour in ("base", "rl") else "fp-card"
    number, has_unit, _ = figure.partition(" points")
    unit = tag("span", "", has_unit) if has_unit else ""
    parts = tag("span", "", escaped(name)), tag("b", "", escaped(number), unit)
    return tag("div", style, *parts, *(tag("small", "", escaped(line)) for line in notes if line))


def cards(each: Iterable[str]) -> str:
    return tag("div", "fp-cards", *each)


def question(problem: Mapping[Any, Any], rollout: Mapping[Any, Any] | None = None) -> str:
    notes = [] if pd.isna(problem["answer"]) else [f"Gold answer: {problem['answer']}"]
    if rollout is not None:
        model = {"base": "The base", "rl": "RL"}[rollout["policy"]]
        notes.append(f"{model} wrote this: {outcome(rollout)}")
    text = tag("div", "fp-asked", escaped(problem["question"]))
    return tag("div", "fp-question", _chat(problem), text, note(" · ".join(notes)))


def _chat(problem: Mapping[Any, Any]) -> str:
    """Folded away, where the model saw more than one message."""
    messages = json.loads(stored) if isinstance(stored := problem.get("messages"), str) else []
    if len(messages) < 2:
        return ""
    turns = (
        tag("div", "fp-text", tag("b", "", escaped(f"{turn['role']}: ")), escaped(turn["content"]))
        for turn in map(with_calls_as_text, messages)
    )
    title = tag("summary", "fp-note", f"The whole chat, of {len(messages)} messages")
    return tag("details", "", title, *turns)


def outcome(rollout: Mapping[Any, Any]) -> str:
    sign = {"right": "✓ ", "wrong": "✗ "}.get(said := verdict_of(rollout), "")
    return sign + said + ", cut off at the length limit" * (rollout["finish"] == "length")


def column(title: str, body: str, role: str = "mixed", footer: str = "") -> str:
    heading = tag("div", "fp-title", escaped(title))
    return tag("div", f"fp-response fp-{role}", heading, tag("div", "fp-text", body), footer)


def side_by_side(*columns: str) -> str:
    return tag("div", "fp-columns", *columns)


def mark(text: str, role: str) -> str:
    """A token that shows even if it is white space or part of a character."""
    return tag("mark", f"fp-{role}", escaped(text.replace("\n", "↵\n") or "…"))


def with_marks(tokens: Sequence[bytes], marked: Collection[int], role: str) -> str:
    parts = marked_pieces(tokens, marked)
    return "".join(mark(piece, role) if is_marked else escaped(piece) for piece, is_marked in parts)


def swap(text: str, role: str, displaced: bytes) -> str:
    """A token with the one that it displaced above it, where the two cannot read as one number."""
    line, newline, rest = text.partition("\n")
    was = escaped(label(displaced))
    token = mark(line + "↵" * len(newline), role)
    # As an attribute, it also stays out of text that is copied.
    both = f"<ruby title='in place of {was}'>{token}<rt data-displaced='{was}'></rt></ruby>"
    return both + escaped(newline) + (mark(rest, role) if rest else "")


def with_parts(tokens: Sequence[bytes], drawn: Mapping[int, Callable[[str], str]]) -> str:
    """Text in which the tokens at some positions are each drawn by a function of their own."""
    texts = pieces(tokens)
    for at in sorted(drawn):
        # A token that ends inside a character would have nothing to show, so it takes that one.
        holder = next((later for later in range(at, len(texts)) if texts[later]), at)
        if holder not in drawn:
            texts[at], texts[holder] = texts[holder][0], texts[holder][1:]
    return "".join(drawn.get(at, escaped)(text) for at, text in enumerate(texts))


def minimal_fix(fix: Mapping[Any, Any], failed: Mapping[Any, Any], spell: Spell) -> str:
    """The base's failure, marked where it goes wrong, beside the same with RL's tokens."""
    swaps = {
        at: partial(swap, role="rl", displaced=token)
        for at, token in zip(fix["positions"].tolist(), spell(fix["tokens_base"]), strict=True)
    }
    failure = with_marks(spell(failed["token_ids"]), [min(swaps)], "base")
    fixed = with_parts(spell(fix["token_ids"]), swaps)
    measure = measure_of(failed)
    mended = "reaches the pass mark" if measure.is_reward else "✓ right"
    chances = (
        f"Sampling on from the fix, the base {measure.passes} in {fix['chance_with']:.0%}, "
        f"against {fix['chance_without']:.0%} without it."
    )
    return side_by_side(
        column(f"The base, greedily: {outcome(failed)}", failure, "base"),
        column(f"With {counted(len(swaps), 'token')} from RL: {mended}", fixed),
    ) + ("" if pd.isna(fix["chance_with"]) else note(chances))


def chart_heading(chart: Mapping[str, Any]) -> str:
    title = tag("div", "fp-title", escaped(chart["title"]))
    return tag("div", "fp-chart-heading", title, note(chart["note"]) if chart["note"] else "")
