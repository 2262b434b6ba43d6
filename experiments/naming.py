"""In a run of several trained models, what a step says of "RL" is said of its model by name.

Analyses know only the roles `base` and `rl`, so the name goes in as their outcome is recorded.
"""

import re
from collections.abc import Iterable
from typing import Any

from ..workbench.storage.answer import takeaway_of
from ..workbench.storage.record import RunRecord, StepRecord
from ..workbench.storage.scope import scopes

# Findings quote a model's text with `repr`, and options with backticks.
_QUOTED = r"""(?<!\w)'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`"""
_ROLE = r"(?<![\w/-])(?:[Tt]he RL model|RL model|RL)(?![\w/-])"
# Not a chart's title, by which programs ask for it, nor the text of an example.
_PROSE = {
    *("findings", "key_finding", "headline", "takeaway", "caption", "label", "note"),
    *("columns", "rows", "name", "x", "x_title", "y_title", "value_title"),
}


def name_rl(entry: StepRecord, record: RunRecord, users_words: Iterable[str]) -> None:
    """`users_words` may stand unquoted in the findings. If one of them has "RL", nothing changes.

    The line that names the step's models then still says which model that is.
    """
    by_step = scopes(record)
    scope = by_step[entry["id"]]
    if not scope.rl or len({other.rl for other in by_step.values() if other.rl}) < 2:
        return
    names = (model.name for model in (scope.base, *scope.further_models))
    if any(re.search(_ROLE, words) for words in (*names, *users_words)):
        return
    name, outcome = scope.rl.name, dict[str, Any](entry)
    outcome["takeaway"] = takeaway_of(entry)  # Made later, it would give the name a capital.
    for key in ("findings", "key_finding", "headline", "takeaway", "example", "highlights"):
        outcome[key] = _within(outcome[key], name, key in _PROSE)
    outcome["details"] = [
        _within(detail, name) | {"title": with_name(detail["title"], name)}
        for detail in entry["details"]
    ]
    outcome["charts"] = [_chart(chart, name) for chart in entry["charts"]]
    entry.update(outcome)  # type: ignore[typeddict-item]


def with_name(sentence: str, name: str) -> str:
    return re.sub(f"({_QUOTED})|{_ROLE}", lambda match: match[1] or name, sentence)


def _chart(chart: dict[str, Any], name: str) -> dict[str, Any]:
    named = _within(chart, name)
    if levels := chart.get("levels"):
        named["levels"] = {with_name(text, name): level for text, level in levels.items()}
        named["rl_name"] = name  # So that its level keeps RL's colour.
    return named


def _within(stored: Any, name: str, is_prose: bool = False) -> Any:
    if isinstance(stored, dict):
        return {key: _within(part, name, key in _PROSE) for key, part in stored.items()}
    if type(stored) in (list, tuple):  # An estimate is a tuple too, and keeps its type.
        return [_within(part, name, is_prose) for part in stored]
    return with_name(stored, name) if is_prose and isinstance(stored, str) else stored
