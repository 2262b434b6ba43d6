"""YAML as a config and `--set` may write it."""

from typing import Any

import yaml

from ..workbench.core import limits
from ..workbench.core.errors import InputError


def parse_assignment(assignment: str) -> tuple[str, Any]:
    """`key.path=value`, with the value read as YAML."""
    key, equals, value = assignment.partition("=")
    if not equals or not key.strip():
        raise InputError(f"'{assignment}' is not key=value. For example: sampling.samples=8")
    try:
        return key.strip(), yaml.load(value, StrictLoader)
    except (yaml.YAMLError, RecursionError):
        return key.strip(), value


class StrictLoader(yaml.SafeLoader):
    """Refuses a repeated key, of which YAML would silently keep the last, and excess."""

    def construct_document(self, node: yaml.Node) -> Any:
        level, values = [node], 0
        for _ in range(limits.NESTING):  # An alias counts as often as it is used.
            inner = [part.value for part in level if isinstance(part, yaml.CollectionNode)]
            if (values := values + sum(map(len, inner))) > limits.CONFIG_VALUES:
                raise InputError(
                    f"The config has more than {limits.CONFIG_VALUES:,} values once its aliases "
                    "are written out, which is the limit. Use fewer."
                )
            items = (item for collection in inner for item in collection)
            level = [part for item in items for part in (item if type(item) is tuple else [item])]
            if not level:
                return super().construct_document(node)
        raise limits.too_deep("The config")

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"'{key.value}' is given twice", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)
