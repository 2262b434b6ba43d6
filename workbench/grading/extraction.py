"""Finding the one answer that a response commits to.

In order of trust: answer tags, the last box, `####`, a stated answer ("the answer is"), and the
last number of a finished closing sentence. Thinking and invented follow-up problems do not count.
"""

import re
from itertools import islice
from typing import NamedTuple

from .plain import parse_number, tidy, usual_characters

_NEXT_PROBLEM = re.compile(
    r"\n[ \t*#]{0,8}(?:Question|Problem|Q|User) ?\d{0,3}\*{0,2}:|\[Question\]|Human:"
)
_NEXT_REPLY = re.compile(r"\n[ *#]{0,8}(?:A|Answer|Solution|Assistant)\*{0,2}:|\[Answer\]")
_BOX = re.compile(r"\\(?:boxed|fbox)\s*")
_HASHES = re.compile(r"(?<!#)#### *(?=[-$€£\\(.\d])(.{1,200})")
_STATED = re.compile(
    r"(?i:\banswer(?: to [^.\n:]{1,40}?)? (?:is|would be|will be)\b(?! not\b):?"
    r"|(?:^[ #*]{0,8}|[.!?,] \*{0,2}|\b(?:final|correct|so) )(?:the |my )?answer\*{0,2}:)"
    r"|^A:(?=.{1,40}\Z)",
    re.MULTILINE,
)
_NUMBER = re.compile(
    r"(?:(?<![\w)}])-)?[$€£]?"
    r"(?:\\[dt]?frac\{\d+\}\{\d+\}|(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?(?:/\d+)?|\.\d+)"
    r"(?:\\?%| (?:thousand|million|billion|trillion)\b)?"
)
_MATHS = re.compile(r"\$\$?([^$]+)\$(?!\d)|\\\((.+?)\\\)|\\\[(.+?)\\\]", re.DOTALL)
_SENTENCE_END = re.compile(r"[.!?](?=\s)|\n")
_REASON = re.compile(r",? (?:because|since|which|as|so)\b| \((?=[A-Za-z]{2})")
_DECLINES = re.compile(
    r"\b(?:cannot|can.t|unable|not enough|impossible|not sure|don.t know|answer is not)\b"
)
_LONGEST_ANSWER = 500


class Box(NamedTuple):
    start: int
    stop: int
    content: str


def extract_answer(response: str, truncated: bool | None = None) -> str | None:
    """The response's answer, or None if it gives none. `truncated` is None where it is unknown."""
    text = usual_characters(response).rpartition("</think>")[2]
    if "<think>" in text:
        return None
    text = _first_problem(text).strip()
    _, opened, rest = text.rpartition("<answer>")
    if opened and "</answer>" in rest:
        text = rest.partition("</answer>")[0].strip()
        if not _BOX.search(text) and not _STATED.search(text):
            return _stated(text)
    if boxes := find_boxes(text):
        return _final_box(text, boxes)
    if hashed := _after_hashes(text):
        return _stated(hashed)
    for marker in reversed(list(_STATED.finditer(text))[-20:]):
        if answer := _stated(text[marker.end() :]):
            return answer
        if " or " in text[marker.end() :][:80]:
            return None
    return None if truncated or _is_cut_in_box(text) else _closing_number(text, truncated is False)


def last_number(text: str) -> str | None:
    numbers = _NUMBER.findall(usual_characters(text)[-_LONGEST_ANSWER:])
    return numbers[-1] if numbers else None


def find_boxes(text: str) -> list[Box]:
    """Every closed box that holds something."""
    boxes = []
    for opening in _BOX.finditer(text):
        rest, depth = text[opening.end() : opening.end() + _LONGEST_ANSWER], 0
        if bare := re.match(r"-?[\d.]*\d|\w\b", rest):
            boxes.append(Box(opening.start(), opening.end() + bare.end(), bare[0]))
        for brace in re.finditer(r"\\.|[{}]", rest) if rest.startswith("{") else ():
            depth += {"{": 1, "}": -1}.get(brace[0], 0)
            if depth == 0:
                if content := rest[1 : brace.start()].strip():
                    boxes.append(Box(opening.start(), opening.end() + brace.end(), content))
                break
    return boxes


def _after_hashes(text: str) -> str | None:
    """The first line after `####` that is an answer, and not a Markdown heading."""
    for line in _HASHES.findall(text):
        first = _SENTENCE_END.split(line)[0] if not re.match(r"\d+[.)] ", line) else line
        if parse_number(tidy(first)) or not re.search(r"(?<![\\A-Za-z])[A-Za-z]{3}", first):
            return first
    return None


def _first_problem(text: str) -> str:
    """The text up to a problem that the model invents, once it has finished the real one."""
    for heading in islice(_NEXT_PROBLEM.finditer(text), 20):
        before, after = text[: heading.start()], text[heading.end() :]
        if _is_explicit(before):
            return before
        # Otherwise the heading may restate the question, or name a point Q.
        has_working = re.search(r"\d", re.sub(r"(?im)step \d+|^\W{0,8}\d+[.)] ", "", before))
        if has_working and (_NEXT_REPLY.search(after) or not _is_explicit(after)):
            return before
    return text


def _is_explicit(text: str) -> bool:
    return bool(find_boxes(text) or _after_hashes(text) or _STATED.search(text))


def _final_box(text: str, boxes: list[Box]) -> str | None:
    """The last box, with those listed beside it. Boxes offered as alternatives are no answer."""
    listed, following = [boxes[-1].content], boxes[-1]
    for box in reversed(boxes[:-1]):
        between = tidy(text[box.stop : following.start]).replace(" ", "")
        if between not in (",", "and", ",and", "or", ",or"):
            break
        if box.content not in listed:
            if "or" in between:
                return None
            listed.insert(0, box.content)
        following = box
    return ", ".join(listed)


def _stated(text: str) -> str | None:
    """The answer at the start of some text."""
    text = text[:_LONGEST_ANSWER].replace("**", "").strip().lstrip(":").lstrip()
    maths = _MATHS.match(text)
    if maths and not re.match(r" ?(?:,|or\b|and\b|[-+*=]) ?\$", text[maths.end() :]):
        clause = next(group for group in maths.groups() if group)
    else:
        clause = _REASON.split(_SENTENCE_END.split(text + " ")[0])[0]
    clause = clause.strip().rstrip(".,;")
    if " or " in clause and len({parse_number(tidy(part)) for part in clause.split(" or ")}) > 1:
        return None
    if not clause or clause.endswith(":") or _is_cut_in_box(clause):
        return None
    if parse_number(tidy(clause)):
        return clause
    left, equals, right = clause.rpartition("=")
    if (
        equals
        and not re.search(r"(?<![A-Za-z\\])[a-wyz](?![A-Za-z])|\dx", left)
        and parse_number(tidy(right))
    ):
        return right.strip()
    is_prose = re.search(r"(?<![\\\w{])(?!sqrt|sin|cos|tan|log|and)[A-Za-z]{3}", clause)
    if is_prose and (inner := list(_MATHS.finditer(clause))):
        return next(group for group in inner[-1].groups() if group)
    numbers = _NUMBER.findall(clause)
    if is_prose and numbers:
        return numbers[0] if _NUMBER.match(clause) else numbers[-1]
    return clause


def _closing_number(text: str, finished: bool) -> str | None:
    tail = text[-_LONGEST_ANSWER:].replace("**", "")
    sentences = [part for part in _SENTENCE_END.split(tail) if part.strip()]
    if parse_number(tidy(text[:_LONGEST_ANSWER])):
        return text
    if not sentences or _DECLINES.search(sentences[-1]):
        return None
    # Unless it is known to be whole, text that stops mid-sentence was probably cut off.
    if not finished and not re.search(r"[.!$)\]]$|= ?\S+( [A-Za-z]+)?$", tail):
        return None
    numbers = _NUMBER.findall(tail)
    return numbers[-1] if numbers else None


def _is_cut_in_box(text: str) -> bool:
    opened = text.rpartition("\\boxed")
    return bool(opened[1]) and opened[2].count("{") > opened[2].count("}")
