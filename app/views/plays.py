"""The playground's requests: making them, finding them again, and telling them apart."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, TypeVar

from ...experiments import live
from ...experiments.stored import options_of
from ...workbench.data.prompts import Prompt
from ...workbench.data.task import Sampling
from ...workbench.storage.record import StepRecord
from ...workbench.storage.run import LIVE, Run
from ..jobs.job import Job
from .profiled import NAMES
from .responses import shortened
from .spelling import label

_Key = TypeVar("_Key")
_CHARACTERS_OF_AN_EDIT = 24


def stored_plays(run: Run) -> dict[str, live.Request]:
    """By the name of their folder, which is the hash of their content. The newest is first."""
    jobs = [Job(folder) for folder in (run.folder / LIVE).glob("play-*")]
    requests = {job: request for job in jobs if (request := job.request)}
    newest = sorted(requests, key=lambda job: job.request_file.stat().st_mtime_ns, reverse=True)
    return {job.folder.name: requests[job] for job in newest}


def steps_of_the_pair(run: Run) -> list[StepRecord]:
    """Those that ran on the config's own pair, which is the one that the playground uses."""
    return [entry for entry in run.record["steps"] if not options_of(run, entry["id"]).get("pair")]


def new_play(run: Run, options: dict[str, Any]) -> live.Request:
    """It names the models by their content, so that other weights get another folder."""
    models = next((entry["models"] for entry in steps_of_the_pair(run)), {})
    fingerprints = {role: models[role]["fingerprint"] for role in NAMES if role in models}
    return live.play(run, options) | {"models": fingerprints}


def changed(run: Run, request: live.Request, **options: Any) -> live.Request:
    """A request with other options, for the same models."""
    return request | {"play": live.play(run, request["play"] | options)["play"]}


def edited(
    run: Run, request: live.Request, at: int, replacement: bytes | None, **options: Any
) -> live.Request:
    """`options` start the response. With no `replacement`, the token `at` is the last one kept."""
    edit = {"at": at, "text": None if replacement is None else label(replacement)}
    return changed(run, request, **{"typed": ""} | options) | {"edit": edit}


def edit_text(request: live.Request) -> str:
    """What was done to the response before a model went on with it. Empty if nothing was."""
    if not (edit := request.get("edit")):
        is_edited = {"prefix", "typed"} & request["play"].keys()  # By an earlier release.
        return "edited" if is_edited else ""
    if (text := edit["text"]) is None:
        return f"kept up to token {edit['at']:,}"
    is_long = len(text) > _CHARACTERS_OF_AN_EDIT
    return f"“{text[:_CHARACTERS_OF_AN_EDIT]}{'…' * is_long}” at token {edit['at']:,}"


def described(requests: Mapping[str, live.Request]) -> dict[str, str]:
    """A long line is cut at its end, so it starts with the settings in which they differ."""
    settings = {folder: _settings(request["play"]) for folder, request in requests.items()}
    shared = set.intersection(*map(set, settings.values()))
    names = {}
    for folder, request in requests.items():
        options = request["play"]
        telling = [setting for setting in settings[folder] if setting not in shared]
        writer = f"{NAMES[options.get('policy', 'rl')]} writes"
        parts = [edit_text(request), writer, *telling, shortened(options["question"])]
        names[folder] = " · ".join(filter(None, parts))
    return distinct(names)


def _settings(options: dict[str, Any]) -> list[str]:
    sampling, prompt = Sampling(**options["sampling"]), Prompt(**options["prompt"])
    return [
        f"temperature {sampling.temperature:g}",
        f"seed {sampling.seed}",
        f"{sampling.max_new_tokens:,} tokens at most",
        "as a chat turn" if prompt.chat else "as typed" * (prompt == Prompt()),
    ]


def distinct(names: Mapping[_Key, str]) -> dict[_Key, str]:
    """A select box knows its options by their names, so equal ones also get their keys."""
    uses = Counter(names.values())
    return {key: name if uses[name] == 1 else f"{name} ({key})" for key, name in names.items()}
