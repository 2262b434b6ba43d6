"""Reading a config file, and changing keys of it from outside."""

import copy
from collections.abc import Iterable, Mapping
from glob import glob
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

from ..workbench.core import dependencies, limits
from ..workbench.core.errors import InputError, suggest
from ..workbench.data.problems import ProblemSource
from ..workbench.data.readers.row import field_name
from .config import SECTIONS, Experiment, entries_of, parse_experiment
from .registry import built_in, installed
from .strict_yaml import StrictLoader, parse_assignment

_PATH_KEYS = (
    "path",
    "problems",
    "rollouts",
    "requests",
    "base",
    "rl",
    "contrasts",
    "checkpoints",
    "mask",
    "start",
)


def load_experiment(
    config: str | Path | Mapping[str, Any], overrides: Mapping[str, Any]
) -> Experiment:
    if isinstance(config, Mapping):
        raw, folder = tidied(copy.deepcopy(dict(config))), Path()
    else:
        raw, folder = _read(Path(config)), Path(config).parent
    raw["steps"] = [{kind: options} for kind, options in entries_of(raw)]
    for key, value in overrides.items():
        # A path typed in a shell is often meant from there, and not from the config's folder.
        is_path = key.split(".")[-1] in _PATH_KEYS or key.startswith("models.") or _is_a_set(key)
        if (
            is_path
            and isinstance(value, str)
            and not _is_in(folder, value)
            and _is_in(Path(), value)
        ):
            value = str(Path(value).resolve())
        _assign(raw, key, value)
    return parse_experiment(raw, folder)


def tidied(value: Any, within: str = "") -> Any:
    """With keys and step names as the schema spells them: `Max-New-Tokens` is `max_new_tokens`."""
    if isinstance(value, list):
        return [_tidied_step(item) if within == "steps" else tidied(item) for item in value]
    if not isinstance(value, dict):
        return value
    tidy: dict[Any, Any] = {}
    for key, inner in value.items():
        # These names are the user's.
        is_chosen = within in ("models", "parts", "sets", "device_map", "groups") or (
            within == "problems" and field_name(key) not in ProblemSource.model_fields
        )
        if (name := key if is_chosen else field_name(key)) in tidy:
            raise InputError(f"The config has '{name}' twice, in two spellings. Remove one.")
        is_passed_on = name in ("chat_template_kwargs", "tools", "reward_kwargs")
        tidy[name] = inner if is_passed_on else tidied(inner, "" if is_chosen else name)
    return tidy


def _tidied_step(step: Any) -> Any:
    """The reference to a user's analysis, and the options that it defines, stay as they are."""
    if isinstance(step, str):
        is_known = field_name(step) in built_in() or field_name(step) in installed()
        return field_name(step) if is_known else step
    if not isinstance(step, dict) or len(step) != 1:
        return step
    [(kind, options)] = step.items()
    if (kind := _tidied_step(kind)) in built_in():
        return {kind: tidied(options, kind)}
    if isinstance(options, dict):
        options = options | tidied({key: options[key] for key in SECTIONS if key in options})
    return {kind: options}


def _is_a_set(dotted: str) -> bool:
    section, _, name = dotted.replace(".sets.", ".").rpartition(".")
    return section.endswith("problems") and name not in ProblemSource.model_fields


def _is_in(folder: Path, path: str) -> bool:
    dependencies.on_path(folder / path)
    return (folder / path).exists() or bool(glob(path, root_dir=folder))  # noqa: PTH207


def assigned(assignments: Iterable[str]) -> dict[str, Any]:
    """The mapping that some `key.path=value` spell out."""
    raw: dict[str, Any] = {}
    for key, value in map(parse_assignment, assignments):
        _assign(raw, key, value)
    return raw


def _read(path: Path) -> dict[str, Any]:
    dependencies.on_path(path)
    try:
        with path.open("rb") as file:
            return read_yaml(file.read(limits.CONFIG_BYTES + 1), str(path))
    except OSError as error:
        raise InputError(
            f"The config {path} cannot be read ({error.strerror}). Check the path; "
            "`forkpoint init` writes one to start from."
        ) from error


def read_yaml(text: str | bytes, path: str) -> dict[str, Any]:
    """`path` is what to call the text in an error."""
    if len(text) > limits.CONFIG_BYTES:
        raise InputError(
            f"{path} is over {limits.CONFIG_BYTES:,} bytes, the limit for a config. Is it a file "
            "of data? Name that in `problems` or `rollouts`."
        )
    try:
        raw = yaml.load(text, StrictLoader)
    except RecursionError as error:
        raise limits.too_deep(path) from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(
            f"{path}{line} is not valid YAML: {error.problem}. Indent with spaces, and quote text "
            "that holds ':' or braces; inside double quotes, write a backslash as two."
        ) from error
    except yaml.YAMLError as error:
        raise InputError(
            f"{path} is not UTF-8 text. Give a YAML config, saved as UTF-8."
        ) from error
    if not isinstance(raw, dict):
        raise InputError(
            f"{path} is empty or holds no keys. `forkpoint init` writes a config to start from."
        )
    return tidied(raw)


def _assign(raw: dict[str, Any], dotted: str, value: Any) -> None:
    *route, last = dotted.split(".")
    target = raw
    if route[:1] == ["steps"] and "steps" in raw:
        by_id = {options["id"]: options for entry in raw["steps"] for options in entry.values()}
        step_id = [*route, last][1]
        if step_id not in by_id:
            raise InputError(f"There is no step with the id '{step_id}'. {suggest(step_id, by_id)}")
        if len(route) == 1:
            raise InputError(f"Name one of the step's options, as in steps.{step_id}.KEY=value.")
        target, route = by_id[step_id], route[2:]
    for key in route:
        inner = target.get(key)
        if isinstance(inner, BaseModel):
            inner = inner.model_dump(exclude_unset=True)
        if key == "problems" and isinstance(inner, list):
            inner = {"sets": inner}
        if isinstance(inner, str | Path):  # A short spelling.
            inner = {
                ("template" if "{question}" in str(inner) else "name")
                if key == "prompt"
                else "path": str(inner)
            }
        if not isinstance(inner, dict | None):
            raise InputError(f"{dotted} cannot be set, because `{key}` has no keys. Set it whole.")
        # A copy, since a YAML alias may share the mapping with another place.
        target[key] = dict(inner or {})
        target = target[key]
    target[last] = value
    if dotted == "steps":
        raw["steps"] = [{kind: options} for kind, options in entries_of(raw)]
