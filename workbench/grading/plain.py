"""Answers that are plain numbers or words, which need no computer algebra."""

import re
from fractions import Fraction
from typing import NamedTuple

_DECIMAL = r"(?:\d{1,200}(?:\.\d{0,200})?|\.\d{1,200})"
_GROUPED = r"[1-9]\d{0,2}(?:[, ]\d{3}){1,60}(?:\.\d+)?"
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
# One or two letters are variables unless they are a usual unit.
_UNIT_WORD = (
    r"(?!(?:sqrt|sin|cos|tan|log|abc|xyz)\b)"
    r"(?:[^\W\d_]{3,}|(?:[ghlmsL]|[ckm]m|[km]g|m[lL]|ft|in|yd|mi|lb|oz|hr|sq|of)\b)"
    r"(?:\^\{?-?\d\}?|[²³])?"
)
_UNIT = re.compile(
    rf"(?:(?<=[\d}}%])|(?<=\\pi)) +{_UNIT_WORD}(?:(?:[ /'-]| an? ){_UNIT_WORD}){{0,7}}$"
)
_ATTACHED_UNIT = re.compile(r"(?<=\d)(?:[ck]m|mm|[km]g|ml|mph|lbs?|ft|oz|hrs?|min|st|nd|rd|th)$")
_TEXT = r"\\(?:text|textbf|textrm|mathrm|mathbf|mbox)\s*\{([^{}]*)\}"
_USUAL_FORMS = {
    **dict.fromkeys(map(ord, "\t\u00a0\u2009\u202f\u3000"), " "),
    **dict.fromkeys(map(ord, "−–"), "-"),
    **{full_width: chr(full_width - 0xFEE0) for full_width in range(0xFF01, 0xFF5F)},
}


class Number(NamedTuple):
    value: Fraction
    places: int
    """Digits after the decimal point, as written."""
    percent: bool


def usual_characters(text: str) -> str:
    """Text with ordinary spaces, minus signs and digits in place of their typographic forms."""
    return text.translate(_USUAL_FORMS)


def tidy(answer: str) -> str:
    """An answer without the marks that do not change its meaning."""
    answer = usual_characters(answer).replace("{,}", ",").replace("**", "^")
    answer = re.sub(r"\\[dt]frac", r"\\frac", answer)
    answer = re.sub(
        r"\\?[$€£¥₹]|\\!|\\left(?![a-z])|\\right(?![a-z])|(?<!\\)\\[()\[\]]", "", answer
    )
    answer = re.sub(r"\^\s*\{\\circ\}|\^\s*\\circ|°[CF]?", "", answer)
    answer = re.sub(r"(?<!\\)\\[,;: ]|~", " ", answer).replace("\\%", "%")
    return " ".join(answer.split()).rstrip(".")


def without_unit(answer: str) -> str:
    answer = re.sub(
        rf"(?:(?<=[\d}}])|(?<=\\pi)) ?{_TEXT}(?:\^\{{?-?\d\}}?)?$", _unit_as_words, answer
    )
    for word, factor in _SCALES.items():
        if scaled := re.match(rf"(-?{_DECIMAL}) {word}\b", answer):
            return str(Fraction(scaled[1]) * factor)
    return _ATTACHED_UNIT.sub("", _UNIT.sub("", answer))


def _unit_as_words(match: re.Match[str]) -> str:
    return f" {word}" if (word := match[1].strip()) in _SCALES else ""


def plain_text(answer: str) -> str:
    return re.sub(_TEXT, r"\1", answer).strip()


def parse_number(answer: str) -> Number | None:
    """The exact value of a tidied integer, decimal, fraction or percentage."""
    text = re.sub(r"^[A-Za-z] ?= ?", "", answer)
    text = re.sub(r"^\([A-E]\) ?(?=.)", "", plain_text(without_unit(text)))  # A choice's label.
    text = without_unit(text)
    percent = text.endswith("%")
    text = text.removesuffix("%").strip()
    sign = -1 if text.startswith("-") else 1
    text = re.sub(r"^[-+] ?", "", text)
    if re.fullmatch(_GROUPED, text):
        text = re.sub("[, ]", "", text)
    text = re.sub(r" ?(?:\\times|\\cdot|[×x*]) ?10\^\{?([-+]?\d+)\}?$", r"e\1", text)
    if re.fullmatch(rf"{_DECIMAL}(?:[eE][-+]?\d{{1,3}})?", text):
        places = len(text.partition(".")[2]) if "e" not in text.lower() else 0
        return Number(sign * Fraction(text), places, percent)
    text = re.sub(r" ?\\frac(?:\{(\d+)\}|(\d))(?:\{(\d+)\}|(\d))$", r" \1\2/\3\4", text).strip()
    parts = re.fullmatch(r"(?:(\d{1,200}) )?(\d{1,200}) ?/ ?(\d{1,200})", text)
    if parts and int(parts[3]):
        return Number(
            sign * (int(parts[1] or 0) + Fraction(int(parts[2]), int(parts[3]))), 0, percent
        )
    return None


def same_number(first: Number, second: Number) -> bool:
    if first.value == second.value:
        return True
    if first.percent != second.percent:
        share, plain = (first, second) if first.percent else (second, first)
        return share.value / 100 == plain.value
    # Six significant decimals stand for a fraction that has no end, as in math-verify.
    return any(
        written.places >= 6
        and abs(written.value) >= 10 ** (5 - written.places)
        and round(exact.value, written.places) == written.value
        for written, exact in ((first, second), (second, first))
    )


def as_words(answer: str) -> str | None:
    """A tidied answer in lower case if it is words or a choice's letter, and not algebra."""
    text = plain_text(answer)
    if choice := re.fullmatch(r"\(([A-Za-z])\)", text):
        return choice[1].lower()
    if not re.fullmatch(r"[^\W\d_]+(?:[ ,'-]+[^\W\d_]+)*", text):
        return None
    is_prose = (
        text != answer or len(text) == 1 or re.search(r"[^\W\d_]{4}|^(?:yes|no|odd)$", text, re.I)
    )
    return text.casefold().removeprefix("the ") if is_prose else None
