"""Why an action on a token could only fail. It is told from the run's files, without torch."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from ...experiments.stored import entry_of, options_of
from ...workbench.core.values import listed
from ...workbench.data.readers.paths import is_glob
from ...workbench.grading.callables import RECORDED
from ...workbench.rollouts.decisions import rivals
from ...workbench.stats.authorship import written_mask
from .profiled import Profiled, Response

_ADD_ANSWERS = "Give the problems answers, or set `grading.reward`, and run the config again."


def at_token(profile: Profiled, response: Response, position: int, action: str) -> str:
    """What keeps one of `live.AT_A_TOKEN` from working. It is empty if nothing does."""
    if len(set(rivals(response.row(position)))) < 2:
        return "Both models have one top token here, and the profile's `top_k` keeps no second one."
    if action != "fork":
        return _to_looking_inside(profile) or _missing_file(profile)
    if not _rewards(profile) and profile.problems.answer.isna().all():
        return f"No problem has an answer to grade a continuation by. {_ADD_ANSWERS}"
    return _to_going_on(profile, response)


def to_fixing(profile: Profiled, response: Response) -> str:
    if not _rewards(profile) and pd.isna(response.problem["answer"]):
        return f"This problem has no answer to grade a response by. {_ADD_ANSWERS}"
    return _to_going_on(profile, response)


def _to_going_on(profile: Profiled, response: Response) -> str:
    if not written_mask(response.rollout).all():
        return "A model would have to go on, and forkpoint cannot call this trajectory's tools."
    if any(map(RECORDED.fullmatch, _rewards(profile))):
        return (
            "The run's reward was passed from Python, so the app cannot call it. Name it in "
            "`grading.reward` as file.py:function, and run the config again."
        )
    return _missing_file(profile)


def _rewards(profile: Profiled) -> list[str]:
    return listed(profile.run.record["config"]["grading"]["reward"] or [])


def _section(profile: Profiled, name: str) -> Any:
    return options_of(profile.run, profile.step_id)[name] or profile.run.record["config"][name]


def _to_looking_inside(profile: Profiled) -> str:
    shapes = entry_of(profile.run, profile.step_id)["summary"].get("architecture")
    if shapes and shapes["base"] != shapes["rl"]:
        return (
            f"The two models' architectures differ. The base is {shapes['base']}, and RL is "
            f"{shapes['rl']}."
        )
    pair = _section(profile, "pair")
    models = pair["base"], pair["rl"]
    if any(m.get("device_map") or (pair.get("device_map") and not m["device"]) for m in models):
        return "Looking inside needs each model on one device, and this run has a `device_map`."
    return ""


def _missing_file(profile: Profiled) -> str:
    config, pair = profile.run.record["config"], _section(profile, "pair")
    sources = [pair["base"], pair["rl"], _section(profile, "problems"), config["rollouts"]]
    rewards = [name.rpartition(":")[0] for name in _rewards(profile)]
    for path in map(Path, (*_paths_in(sources), *rewards)):
        # Anything but an absolute path is the name of a hub model, a trained one or a module.
        if path.is_absolute() and not (path.exists() or is_glob(path)):
            return f"The run needs {path}, which is not there. Put it back at that path."
    return ""


def _paths_in(config: Any) -> Iterator[str]:
    if isinstance(config, dict):
        if config.get("path"):
            yield config["path"]
        yield from _paths_in(config.get("sets"))
    elif isinstance(config, list):
        for part in config:
            yield from _paths_in(part)
