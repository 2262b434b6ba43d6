"""Where the tensors of a checkpoint lie in a loaded model's stacks of experts.

transformers holds all the experts of a layer in one parameter, and may join the gate and up
projections in it. Most checkpoints store each expert's matrices apart.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from transformers import core_model_loading as loading
from transformers.conversion_mapping import get_model_conversion_mapping


class Piece(NamedTuple):
    """A stored tensor, as part of a parameter."""

    name: str
    expert: int | None = None
    """None if it is the whole parameter."""
    part: int = 0
    """Which of the equal blocks of that expert's rows it is."""


def pieces_by_parameter(skeleton: Any, keys: Mapping[str, str]) -> dict[str, list[Piece]]:
    """`keys` are by name. A tensor that is converted in any other way is left out."""
    transforms = get_model_conversion_mapping(skeleton)
    renamings = [t for t in transforms if isinstance(t, loading.WeightRenaming)]
    converters = [t for t in transforms if isinstance(t, loading.WeightConverter)]
    converter_of = {pattern: c for c in converters for pattern in c.source_patterns}
    parameters, pieces = skeleton.state_dict(), defaultdict(list)
    for name, key in keys.items():
        parameter, pattern = loading.rename_source_key(
            key, renamings, converters, skeleton.base_model_prefix, parameters
        )
        if pattern is None:
            pieces[parameter].append(Piece(name))
        elif _only_stacks(converter := converter_of[pattern]):
            expert = int(re.findall(r"\.(\d+)\.", key)[-1])
            pieces[parameter].append(Piece(name, expert, converter.source_patterns.index(pattern)))
    return dict(pieces)


def _only_stacks(converter: Any) -> bool:
    steps = [(type(step), getattr(step, "dim", None)) for step in converter.operations]
    stack, join = (loading.MergeModulelist, 0), (loading.Concatenate, 1)
    return steps in ([stack], [stack, join])
