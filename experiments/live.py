"""Follow-ups on one token or one prompt, each a small run of its own inside the run.

A request is plain JSON. It is made without torch, and carried out by a process that keeps the
models loaded from one request to the next.
"""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from ..interventions.export.stored import stored_problems
from ..workbench.core.errors import InputError
from ..workbench.core.values import digest
from ..workbench.data.readers.rollout_reader import MARK
from ..workbench.models.spec import ModelSpec, PairSpec
from ..workbench.rollouts.decisions import rivals
from ..workbench.storage.run import LIVE, Run
from ..workbench.storage.writer import previous_run
from .config import SECTIONS, Experiment, parse_experiment
from .curation.choices import text_hash
from .plan import Plan
from .play import Play
from .runner import execute
from .stored import entry_of, options_of, unchanged_steps, with_steps

if TYPE_CHECKING:
    from ..workbench.pair.model_pair import ModelPair

Request = dict[str, Any]
AT_A_TOKEN = {"fork": ("forks",), "trace": ("patch", "path_patch", "lens"), "lens": ("lens",)}
"""The steps of each action. A trace's lens records where its heads attend."""


def at_token(
    run: Run, profile: str, rollout: dict[Any, Any], row: pd.Series, action: str
) -> Request:
    """One of `AT_A_TOKEN`, at a row of a profile's `tokens`."""
    place: dict[str, Any] = {"at": f"{rollout['rollout_id']}:{row.position}"}
    if row.top_ids_base[0] == row.top_ids_rl[0]:
        place["between"] = list(rivals(row))
    if rollout["rollout_id"].startswith(MARK):
        place["policy"] = rollout["policy"]  # Without `rollouts.policy`, it says who wrote them.
    # In a hybrid, freezing the heads does not isolate a path.
    is_hybrid = entry_of(run, profile)["summary"].get("architecture", {}).get("recurrent_layers")
    names = [name for name in AT_A_TOKEN[action] if name != "path_patch" or not is_hybrid]
    steps = [{name: _settings_of(run, profile) | place} for name in names]
    about = {"action": action, "at": place["at"], "text": text_hash(rollout)}
    if action == "fork":
        about |= _graded_as_in(run, profile, rollout)
    return _request(run, profile, steps) | about


def fix_of(run: Run, profile: str, rollout: dict[Any, Any]) -> Request:
    """The minimal fix of the problem that one of a profile's responses answers."""
    problem = MARK * rollout["rollout_id"].startswith(MARK) + rollout["problem_id"]
    settings = _settings_of(run, profile) | {"problem": problem}
    about = {"action": "fix"} | _graded_as_in(run, profile, rollout)
    return _request(run, profile, [{"minimal_fix": settings}]) | about


def _graded_as_in(run: Run, profile: str, rollout: dict[Any, Any]) -> Request:
    """A config names the problems and the reward only by their paths, and `inputs` by content."""
    return {"problem": rollout["problem_id"], "inputs": entry_of(run, profile)["inputs"]}


def play(run: Run, options: dict[str, Any]) -> Request:
    """A response to a typed prompt, and its profile. `options` are those of `Play`."""
    given = Play.of(**options | {"id": "play"}).model_dump(mode="json", exclude_defaults=True)
    return {"config": _without_servers(with_steps(run, [])), "action": "play", "play": given}


def folder_of(run: Run, request: Request) -> Path:
    """The same question has the same folder, whichever tab asks it."""
    return run.folder / LIVE / f"{request['action']}-{digest(request)[:12]}"


def carry_out(request: Request, folder: Path, pairs: "dict[PairSpec, ModelPair]") -> None:
    """Run a request into its folder. One with no `action` is a whole experiment."""
    config = request["config"]
    if "play" in request:
        settings = Experiment.model_validate(config)
        experiment = settings.model_copy(update={"steps": (Play(**request["play"]),)})
    else:
        # A user's finished analysis is kept as it is, so adding a step does not need its file.
        previous = previous_run(folder)
        experiment = parse_experiment(
            config, Path(), unchanged_steps(previous, config) if previous else ()
        )
    execute(experiment, folder, make_plan=partial(_plan, request, pairs))


def _plan(
    request: Request, pairs: "dict[PairSpec, ModelPair]", experiment: Experiment, folder: Path
) -> Plan:
    parent = Run.open(folder.parents[1]) if "action" in request else None
    profile = None
    if parent and "profile" in request:
        profile = partial(parent.table, step=request["profile"])
    plan = Plan(experiment, folder, pairs, follows=parent, finished_profile=profile)
    used = [workspace.pair for _, workspace in plan.steps]
    for spec in [spec for spec, pair in pairs.items() if pair not in used]:
        del pairs[spec]
    for pair in used:
        for role, fingerprint in request.get("models", {}).items():
            if (model := pair.members[role]).fingerprint != fingerprint:
                raise InputError(
                    f"{model.spec} is no longer the model that made this run. Put that one back, "
                    "or run the config again."
                )
    if parent and "problem" in request:
        _require_same_problem(parent, request, plan)
    return plan


def _require_same_problem(parent: Run, request: Request, plan: Plan) -> None:
    """Otherwise the result would stand under a question or an answer that it is not about."""
    then = stored_problems(parent, request["profile"])[request["problem"]]
    for _, workspace in plan.steps:
        for now in workspace.task.problems:
            if now.id == then.id and (now.question, now.answer) != (then.question, then.answer):
                raise InputError(
                    f"The question or the answer of problem {then.id} has changed since this run "
                    "was made. Put the earlier problems back, or run the config again."
                )


def _settings_of(run: Run, step_id: str) -> dict[str, Any]:
    options = options_of(run, step_id)
    settings = {section: options[section] for section in SECTIONS if options[section]}
    if "pair" in settings:
        settings["pair"] = settings["pair"] | {"one_at_a_time": False}
    return settings


def _without_servers(config: Any) -> Any:
    """The servers of a finished run are often gone, and the app has the models loaded anyway."""
    if isinstance(config, list):
        return list(map(_without_servers, config))
    if not isinstance(config, dict):
        return config
    if config.keys() == ModelSpec.model_fields.keys():
        return config | {"server": None}
    return {key: _without_servers(value) for key, value in config.items()}


def _request(run: Run, profile: str, steps: list[Any]) -> Request:
    models = entry_of(run, profile)["models"]
    return {
        "config": _without_servers(with_steps(run, steps)),
        "profile": profile,
        "models": {role: models[role]["fingerprint"] for role in ("base", "rl")},
    }
