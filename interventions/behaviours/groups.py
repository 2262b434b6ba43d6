"""The groups that changes are sorted into. A group is a gate with a name."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from ...workbench.engine.gate import Gate
from ...workbench.engine.token_groups import Group as BuiltIn

Source = Literal["built-in", "yours", "cluster"]

_ACTS: dict[BuiltIn, str] = {
    "reflection": "reflecting, with words such as 'wait',",
    "ending": "deciding where to end the response",
    "answer_format": "writing the answer in its format",
    "digits": "choosing the numbers",
    "operators": "choosing the operator",
    "openers": "choosing how a sentence opens",
    "other": "choosing other words and punctuation",
}


class Group(NamedTuple):
    name: str
    source: Source
    gate: Gate
    act: str
    """The subject of "… carries 40% of the gain"."""


def named_groups(built_in: Sequence[BuiltIn], given: Mapping[str, Gate]) -> list[Group]:
    return [
        *(
            Group(name, "built-in", Gate(group=name), _ACTS[name])
            for name in dict.fromkeys(built_in)
        ),
        *(Group(name, "yours", gate, f"the group '{name}'") for name, gate in given.items()),
    ]
