"""Limits on files and options. Real ones are far within them; past one, work stops at once."""

from typing import Any

from .errors import InputError

ROW_CHARACTERS = 1 << 26
NESTING = 100
CONFIG_BYTES = 1 << 20
CONFIG_VALUES = 100_000
"""With every alias written out."""
BLANK_LINES = 1_100_000
"""Just over the rows of a spreadsheet, which may save them all."""
EXPANSION = 400
"""Of a gzip file. Text that repeats long prompts reaches about 100."""
WHOLE_NUMBER = 10**15
"""For any option but a seed. Every library's integers and floats hold it."""
SAMPLES = 100_000
"""For options that say how often to repeat something, such as the responses to one problem."""
RESPONSES = 10_000_000
"""From one policy, which are all held in memory."""
LORA_RANK = 4096
WORKERS = 4096


def row_too_large(place: str) -> InputError:
    return InputError(
        f"{place} is longer than {ROW_CHARACTERS:,} characters, the limit for one row. Write one "
        "record a line, and look for a quote or a bracket that is not closed."
    )


def too_deep(place: str) -> InputError:
    return InputError(
        f"{place} is nested more than {NESTING} deep, which is the limit. Flatten it."
    )


def require_shallow(place: str, value: Any) -> None:
    containers = [value]
    for _ in range(NESTING):
        nested = []
        for container in containers:
            children = container.values() if isinstance(container, dict) else container
            nested += [child for child in children if isinstance(child, dict | list)]
        if not nested:
            return
        containers = nested
    raise too_deep(place)
