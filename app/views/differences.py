"""Two runs against each other: their settings and their headline figures."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from ...experiments.config import SECTIONS
from ...experiments.revision import current_config
from ...workbench.storage.run import Run
from ..plots.figures import charts_of_run
from .overview import figure_text, highlights


def setting_differences(runs: dict[str, Run]) -> pd.DataFrame:
    return config_differences({name: current_config(run) for name, run in runs.items()})


def config_differences(configs: dict[str, dict[str, Any]]) -> pd.DataFrame:
    """A row for each key that differs. A step that only one has is a single row."""
    first, second = map(_by_step, configs.values())
    for step_id in first["steps"].keys() & second["steps"].keys():
        for section in SECTIONS:
            # Against a step with its own section stands the one that the other step inherits.
            if any(config["steps"][step_id].get(section) for config in (first, second)):
                for config in (first, second):
                    options = config["steps"][step_id]
                    options[section] = options.get(section) or config[section]
    return pd.DataFrame(_differing("", first, second), columns=["setting", *configs])


def figure_table(runs: dict[str, Run]) -> pd.DataFrame:
    columns = {
        name: {
            highlight["label"]: " ".join(figure_text(highlight)) for highlight in highlights(run)
        }
        for name, run in runs.items()
    }
    return pd.DataFrame(columns).reset_index(names="headline figure")


def shared_charts(runs: dict[str, Run]) -> dict[str, list[dict[str, Any]]]:
    """By step and title, the charts that both have."""
    first, second = map(charts_of_run, runs.values())
    return {name: [chart, second[name]] for name, chart in first.items() if name in second}


def _by_step(config: dict[str, Any]) -> dict[str, Any]:
    steps = {
        options["id"]: {"analysis": name} | options
        for step in config["steps"]
        for name, options in step.items()
    }
    return config | {"steps": steps}


def _differing(key: str, first: Any, second: Any) -> Iterator[tuple[str, str, str]]:
    if isinstance(first, dict) and isinstance(second, dict):
        for name in first | second:
            yield from _differing(f"{key}.{name}".lstrip("."), first.get(name), second.get(name))
    elif first != second:
        is_step = key.startswith("steps.") and key.count(".") == 1
        texts = ["has it" if is_step and value else _text(value) for value in (first, second)]
        yield key, texts[0], texts[1]


def _text(value: Any) -> str:
    """In words, with a line for each mapping of a list. What a mapping leaves unset is left out."""
    if _is_unset(value):
        return "—"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, dict):
        given = {key: item for key, item in value.items() if not _is_unset(item)}
        given = {key: item for key, item in given.items() if item is not False}
        return ", ".join(f"{key}: {_text(item)}" for key, item in given.items())
    if isinstance(value, list):
        is_nested = any(isinstance(item, dict | list) for item in value)
        return ("\n" if is_nested else ", ").join(map(_text, value))
    text = str(value).replace("\n", "↵")
    return text if text and text == text.strip() else f"“{text}”"


def _is_unset(value: Any) -> bool:
    return value is None or value in ([], {})
