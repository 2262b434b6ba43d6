"""The demo's word problems: thirteen kinds in several wordings each, with small whole numbers."""

import json
import random
import re
from collections.abc import Callable, Iterator, Set
from itertools import cycle, product
from pathlib import Path
from typing import NamedTuple

# Drawn in this order from one stream, so a longer training split changes neither of the others.
SPLITS = {"test": 400, "validation": 100, "train": 1600}
CLEAN_SPLITS = {"clean_test": 200, "clean_validation": 100}

Row = dict[str, str]

_NAMES = (
    "Ada Ben Cleo Dan Eva Finn Gina Hugo Iris Jack Kate Liam Mia Noah Omar Pia Rosa Sam Tara Will"
)
_THINGS = (
    "apples balloons beads books buttons candles cards coins cookies crayons eggs flowers "
    "marbles pencils plums shells stamps stickers"
)
_ASIDES = ("It is a sunny day.", "{B} is visiting.", "School is over.", "{A} likes to count.")
_SHARE_WITH_ASIDE = 0.2


class ProblemKind(NamedTuple):
    """`numbers` turns three draws from 2 to 9 into the x, y and z of a wording, and the answer."""

    numbers: Callable[[int, int, int], tuple[int, int, int, int]]
    formula: str
    wordings: tuple[str, ...]


def _sum(a: int, b: int, c: int) -> tuple[int, int, int, int]:
    return a + c // 2, b, c, a + c // 2 + b


def _two_steps(a: int, b: int, c: int) -> tuple[int, int, int, int]:
    return a + 2, b, c // 2 + 1, a + 1 + b - c // 2


def _difference(a: int, b: int, c: int) -> tuple[int, int, int, int]:
    return a + b, b, c, a


KINDS = {
    "gain": ProblemKind(_sum, "x + y", (
        "{A} has {x} {things} and finds {y} more. How many {things} does {A} have now?",
        "{A} had {x} {things}. Then {B} gave {A} {y} {things}. How many {things} does {A} have?",
        "There are {x} {things} in a bag. {A} puts in {y} more. How many {things} are in the bag?",
    )),
    "total": ProblemKind(_sum, "x + y", (
        "{A} has {x} {things} and {B} has {y} {things}. How many {things} do they have together?",
        "{A} buys {x} {things} on Monday and {y} on Tuesday. "
        "How many {things} does {A} buy in all?",
    )),
    "loss": ProblemKind(_difference, "x - y", (
        "{A} has {x} {things} and sells {y} of them. How many {things} does {A} have left?",
        "{A} had {x} {things}, but dropped {y}. How many {things} does {A} still have?",
        "There are {x} {things} on a table. {A} takes {y} away. How many {things} remain?",
        "{A} gives {y} of {x} {things} to {B}. How many {things} does {A} keep?",
    )),
    "more": ProblemKind(_sum, "x + y", (
        "{A} has {x} {things}. {B} has {y} more than {A}. How many {things} does {B} have?",
        "{B} collects {y} more {things} than {A}, who collects {x}. How many does {B} collect?",
    )),
    "fewer": ProblemKind(_difference, "x - y", (
        "{A} has {x} {things}. {B} has {y} fewer than {A}. How many {things} does {B} have?",
        "{A} made {x} {things} last week, and {y} fewer this week. "
        "How many did {A} make this week?",
    )),
    "gap": ProblemKind(_difference, "x - y", (
        "{A} has {x} {things} and {B} has {y}. How many more {things} does {A} have than {B}?",
        "{A} needs {x} {things} and already has {y}. How many more {things} does {A} need?",
    )),
    "start": ProblemKind(_sum, "x + y", (
        "After losing {y} {things}, {A} has {x} left. How many {things} did {A} have at first?",
        "{A} gave {y} {things} to {B} and kept {x}. How many {things} did {A} start with?",
    )),
    "groups": ProblemKind(lambda a, b, c: (2 + a % 4, b, c, (2 + a % 4) * b), "x * y", (
        "{A} has {x} bags with {y} {things} in each. How many {things} does {A} have?",
        "{A} gets {y} {things} every day for {x} days. How many {things} does {A} get?",
        "{A} buys {x} {things} for {y} dollars each. How many dollars does {A} pay?",
    )),
    "times": ProblemKind(lambda a, b, c: (a, 2 + b % 4, c, a * (2 + b % 4)), "x * y", (
        "{A} has {x} {things}. {B} has {y} times as many. How many {things} does {B} have?",
    )),
    "share": ProblemKind(lambda a, b, c: (a * (2 + b % 4), 2 + b % 4, c, a), "x / y", (
        "{A} splits {x} {things} equally among {y} children. How many does each child get?",
        "{A} packs {x} {things} into boxes of {y}. How many boxes does {A} fill?",
    )),
    "half": ProblemKind(lambda a, b, c: (2 * a, b, c, a), "x / 2", (
        "{A} has {x} {things}. {B} has half as many. How many {things} does {B} have?",
    )),
    "distractor": ProblemKind(_difference, "x - y", (
        "{A} has {x} {things} and {z} {others}, and gives away {y} {things}. "
        "How many {things} does {A} have left?",
        "{A} is {z} years old and has {x} {things}. {A} loses {y}. How many {things} are left?",
    )),
    "two steps": ProblemKind(_two_steps, "x + y - z", (
        "{A} has {x} {things}, buys {y} more, and then gives away {z}. How many does {A} have now?",
    )),
}  # fmt: skip
_WORDINGS = [(name, wording) for name, kind in KINDS.items() for wording in kind.wordings]


class _Template(NamedTuple):
    """A wording with its numbers, which lacks only names and objects."""

    kind: str
    wording: str
    x: int
    y: int
    z: int
    answer: int

    @property
    def key(self) -> tuple[str | int, ...]:
        """The wording, and the numbers that the answer depends on."""
        used = re.findall("[xyz]", KINDS[self.kind].formula)
        return (self.wording, *(getattr(self, slot) for slot in used))


def make_splits(seed: int = 0) -> dict[str, list[Row]]:
    """Rows of problems. No question is in two splits, or twice in one."""
    return {name: [row for _, row in drawn] for name, drawn in _drawn_splits(seed).items()}


def make_clean_splits(seed: int = 0) -> dict[str, list[Row]]:
    """Problems that share their wording and numbers with no training problem, nor with each other.

    The wordings take turns, so each is as common as what training left of it allows.
    """
    draws = random.Random(f"clean {seed}")
    trained = {template.key for template, _ in _drawn_splits(seed)["train"]}
    unused = [_unused_templates(*pair, trained, draws) for pair in _WORDINGS]
    splits: dict[str, list[Row]] = {name: [] for name in CLEAN_SPLITS}
    # Each turn deals two to the test split for one to validation, so a scarce wording is in both.
    for name in cycle(("clean_test", "clean_test", "clean_validation")):
        if all(len(splits[split]) == size for split, size in CLEAN_SPLITS.items()):
            break
        remaining = [templates for templates in unused if templates]
        room = min(len(remaining), CLEAN_SPLITS[name] - len(splits[name]))
        for templates in draws.sample(remaining, room):
            question, aside = _worded(template := templates.pop(), draws)
            splits[name].append(_row(template, question, aside, draws))
    return {name: draws.sample(rows, len(rows)) for name, rows in splits.items()}


def _unused_templates(
    kind: str, wording: str, trained: Set[tuple[str | int, ...]], draws: random.Random
) -> list[_Template]:
    every_draw = list(product(range(2, 10), repeat=3))
    draws.shuffle(every_draw)
    templates = (_Template(kind, wording, *KINDS[kind].numbers(*three)) for three in every_draw)
    return list({each.key: each for each in templates if each.key not in trained}.values())[::-1]


def _drawn_splits(seed: int) -> dict[str, list[tuple[_Template, Row]]]:
    rows = _distinct_rows(random.Random(seed))
    return {name: [next(rows) for _ in range(size)] for name, size in SPLITS.items()}


def _distinct_rows(draws: random.Random) -> Iterator[tuple[_Template, Row]]:
    seen = set()
    while True:
        kind, wording = draws.choice(_WORDINGS)
        numbers = KINDS[kind].numbers(*(draws.randint(2, 9) for _ in range(3)))
        template = _Template(kind, wording, *numbers)
        question, aside = _worded(template, draws)
        if question not in seen:
            seen.add(question)
            yield template, _row(template, question, aside, draws)


def _worded(template: _Template, draws: random.Random) -> tuple[str, str]:
    """The question, and an irrelevant sentence that may go before it."""
    first, second = draws.sample(_NAMES.split(), 2)
    things, others = draws.sample(_THINGS.split(), 2)
    slots = {"A": first, "B": second, "things": things, "others": others}
    question = template.wording.format(x=template.x, y=template.y, z=template.z, **slots)
    return question, draws.choice(_ASIDES).format(**slots)


def _row(template: _Template, question: str, aside: str, draws: random.Random) -> Row:
    order = enumerate(re.findall(r"{([xyz])}", template.wording), 1)
    formula = KINDS[template.kind].formula.translate({ord(slot): f"n{n}" for n, slot in order})
    return {
        "question": f"{aside} {question}" if draws.random() < _SHARE_WITH_ASIDE else question,
        "answer": str(template.answer),
        "kind": template.kind,
        "answer_formula": formula,
    }


if __name__ == "__main__":
    for split, split_rows in make_clean_splits().items():
        lines = "".join(json.dumps(row) + "\n" for row in split_rows)
        Path(__file__).with_name(f"{split}.jsonl").write_text(lines, encoding="utf-8")
