"""A response as LaTeX text, each token shaded by its divergence. It can run over pages."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from ..views.profiled import NAMES_IN_TEXT, Profiled
from ..views.spelling import pieces
from ..views.verdicts import verdict_of
from .latex import escaped, sentences, typewritten

_NEAR_ZERO = 0.01
_KEY = (0.02, 0.1, 0.3, 0.69)
# A box cannot break, so a long token is set as several. A code point is as wide as a word.
_PARTS = re.compile(r"[ -~]{0,11}[^ -~]|[ -~]{1,12}")
_MOST_IN_PARAGRAPH = 2000
"""TeX holds a whole paragraph in its fixed memory."""


class Token(NamedTuple):
    text: str
    js: float | None = 0
    """None for context, such as a tool's output, which the model did not write."""
    is_changed: bool = False


def response_latex(profile: Profiled, rollout_id: str, origin: str) -> str:
    response = profile.response(rollout_id)
    rows = response.tokens.select(["position", "js", "js_top_p"]).to_pylist()
    measured = {r["position"]: (r["js"], r[profile.judged_by] > profile.cutoff) for r in rows}
    texts = pieces(profile.spell(response.rollout["token_ids"]))
    tokens = _whole_characters(
        [Token(text, *measured.get(position, (None, False))) for position, text in enumerate(texts)]
    )
    gold, is_cut = response.problem["answer"], response.rollout["finish"] == "length"
    judged = "JS after top-p" if profile.judged_by == "js_top_p" else "JS"
    caption = sentences(
        f"Response {rollout_id}, written by {NAMES_IN_TEXT[response.rollout['policy']]}: "
        f"{verdict_of(response.rollout)}{', cut off at the length limit' * is_cut}",
        "" if pd.isna(gold) else f"The gold answer is {gold}",
        origin,
        f"A token is underlined if its {judged} is above {profile.cutoff:g}",
        "Grey text is context that the model did not write" * (len(rows) < len(texts)),
    )
    key = " ".join(rf"\fptoken{{{shade(js)}}}{{\,{js:g}\,}}" for js in _KEY)
    words = re.findall(r" ?[^ ]+| ", response.problem["question"])
    question = coloured_text([Token(word) for word in words])
    return (
        f"\\par\\medskip\\noindent\\textbf{{Question}}\\nopagebreak\n{question}"
        f"\\smallskip\\noindent\\textbf{{Response}}\\nopagebreak\n{coloured_text(tokens)}"
        f"\\smallskip{{\\footnotesize\\raggedright\\noindent {escaped(caption)} "
        f"Its shade is its JS in nats: {key}\\par}}\\medskip\n"
    )


def _whole_characters(tokens: list[Token]) -> list[Token]:
    """A character that is split over tokens is marked like the most divergent of them."""
    shown, held = [], list[Token]()
    for token in tokens:
        held.append(token)
        if token.text:
            js = token.js if len(held) == 1 else max(part.js or 0 for part in held)
            is_changed = any(part.is_changed for part in held)
            shown.append(Token(token.text, None if token.js is None else js, is_changed))
            held = []
    return shown


def shade(js: float) -> int:
    """From 0 to 100, the same for every response. The root keeps small divergences visible."""
    return min(100, round(100 * math.sqrt(js / math.log(2)))) if js >= _NEAR_ZERO else 0


def coloured_text(tokens: Sequence[Token]) -> str:
    return "\\begin{fpresponse}\n" + "%\n".join(_pieces(tokens)) + "%\n\\end{fpresponse}\n"


def _pieces(tokens: Sequence[Token]) -> Iterator[str]:
    in_paragraph = 0
    for token in tokens:
        for text in _PARTS.findall(token.text):
            if in_paragraph > _MOST_IN_PARAGRAPH * (1 if text[0] == " " else 1.5):
                yield r"\par"
                in_paragraph = 0
            if not in_paragraph:
                before = r"\leavevmode{}"
            elif text[0] == " " and text.strip():
                before, text = r"\ ", text[1:]
            else:  # A line breaks inside a word or a number only if it must.
                before = r"\penalty500{}"
            ends_line = text.endswith("\n")
            yield before + _marked(typewritten(text), token) + r"\par" * ends_line
            in_paragraph = 0 if ends_line else in_paragraph + 1


def _marked(latex: str, token: Token) -> str:
    if token.js is None:
        return rf"\fpcontext{{{latex}}}"
    if token.is_changed:
        return rf"\fpchanged{{{shade(token.js)}}}{{{latex}}}"
    return rf"\fptoken{{{shade(token.js)}}}{{{latex}}}" if shade(token.js) else f"{{{latex}}}"
