"""What a step's results are about: its models, its problems, and any sampling of its own.

All of it follows from run.json. Models and problems are the same if their content is, whatever
their paths. Within a run each has one name, which no other has.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .names import endings, short_paths, shortest_distinct
from .record import RunRecord, StepRecord

_ROLES = ("base", "rl")
# The number of samples and the seed do not change what is estimated.
_DISTRIBUTION = ("temperature", "top_p", "top_k", "max_new_tokens")


@dataclass(frozen=True)
class NamedModel:
    name: str
    """Its key in the config's `models`, the id of the step that trained it, or its path's end."""
    source: str
    fingerprint: str


@dataclass(frozen=True)
class Scope:
    """A part that the step does not use is None, and then agrees with any other step's."""

    base: NamedModel
    rl: NamedModel | None
    further_models: tuple[NamedModel, ...]
    problems: str | None
    """The name of its problems."""
    sampling: str | None
    """How it departs from the run's sampling, as in "temperature 1". It is empty if it does not."""

    def __str__(self) -> str:
        parts = (
            f"base {self.base.name}",
            f"RL {self.rl.name}" if self.rl else None,
            *(f"also {model.name}" for model in self.further_models),
            self.problems and f"on {self.problems}",
            self.sampling,
        )
        return ", ".join(filter(None, parts))

    def has_models_of(self, other: "Scope") -> bool:
        return (self.base, self.rl) == (other.base, other.rl)

    def differences(self, other: "Scope") -> set[str]:
        """Those of `base`, `rl`, `problems` and `sampling` that both use, and not alike."""
        parts = {
            part: (getattr(self, part), getattr(other, part))
            for part in (*_ROLES, "problems", "sampling")
        }
        return {part for part, both in parts.items() if None not in both and both[0] != both[1]}

    def contrast(self, others: Iterable["Scope"]) -> str:
        """What sets it apart, if anything, as in "with dapo as RL, on math.jsonl"."""
        differing = {part for other in others for part in self.differences(other)}
        words = {
            "base": f"with {self.base.name} as the base",
            "rl": self.rl and f"with {self.rl.name} as RL",
            "problems": f"on {self.problems}",
            "sampling": self.sampling and f"with {self.sampling}",
        }
        return ", ".join(text for part, text in words.items() if part in differing and text)


def scopes(record: RunRecord) -> dict[str, Scope]:
    """By step. An unfinished step's may still change: the base stands in for untrained models."""
    config, entries = record["config"], record["steps"]
    options = {keys["id"]: keys for step in config["steps"] for keys in step.values()}
    models, problems = _models(record, options), _problem_names(record, options)

    def scope(entry: StepRecord) -> Scope:
        members = {role: models[model["fingerprint"]] for role, model in entry["models"].items()}
        further = tuple(model for role, model in members.items() if role not in _ROLES)
        name = problems.get(entry["id"])
        sampling = name and _own_sampling(options[entry["id"]], config["sampling"])
        return Scope(members["base"], members.get("rl"), further, name, sampling)

    return {entry["id"]: scope(entry) for entry in entries}


def _models(record: RunRecord, options: Mapping[str, Any]) -> dict[str, NamedModel]:
    """By fingerprint."""
    config = record["config"]
    in_config = {*config["models"], *(entry["id"] for entry in record["steps"] if entry["adapter"])}
    sources, given = dict[str, str](), dict[str, str]()
    for entry in record["steps"]:
        rl = (options[entry["id"]].get("pair") or config["pair"])["rl"]
        for role, model in entry["models"].items():
            sources.setdefault(model["fingerprint"], model["source"])
            name = _name_in_config(rl, config["models"]) if role == "rl" and rl else role
            if name in in_config and entry["state"] == "done":
                given.setdefault(model["fingerprint"], name)
    names = shortest_distinct(
        {
            key: [given[key]] if key in given else [*endings(source), f"{source} ({key[:6]})"]
            for key, source in sources.items()
        }
    )
    return {key: NamedModel(names[key], source, key) for key, source in sources.items()}


def _name_in_config(rl: Mapping[str, Any], models: Mapping[str, Any]) -> str:
    """A step may give a model's name as its path, or spell the same model out."""
    keys = ("path", "revision", "subfolder", "edit")
    alike = (name for name, model in models.items() if all(model.get(k) == rl[k] for k in keys))
    return next(alike, "" if rl["edit"] else rl["path"])


def _problem_names(record: RunRecord, options: Mapping[str, Any]) -> dict[str, str]:
    """By step, for those that have problems."""
    entries = [entry for entry in record["steps"] if entry["prompt"] is not None]
    entries.sort(key=lambda entry: bool(entry["adapter"]))  # A training keeps only a part of them.
    sources = {e["id"]: _sources(record["config"], options[e["id"]], e) for e in entries}
    paths = short_paths(_place(source) for each in sources.values() for source in each)

    def described(step_id: str, *keys: str) -> str:
        return " + ".join(_described(source, paths, keys) for source in sources[step_id])

    asked = {step_id: described(step_id, "part", "skip", "limit") for step_id in sources}
    # A shard is named by its content. A step that stored none got what others got who asked alike.
    stored = {e["id"]: e["tables"]["problems"][0] for e in entries if e["tables"].get("problems")}
    usual = {asked[step_id]: shard for step_id, shard in reversed(stored.items())}
    content = {
        step_id: stored.get(step_id) or usual.get(text, text) for step_id, text in asked.items()
    }
    candidates: dict[str, list[str]] = {}
    for step_id, key in content.items():
        text = asked[step_id]
        is_first = not any(text in names for names in candidates.values())
        last = text if is_first else f"{text}, as {step_id} takes them"
        candidates.setdefault(key, [described(step_id, "part"), text, last])
    names = shortest_distinct(candidates)
    return {step_id: names[key] for step_id, key in content.items()}


def _sources(
    config: Mapping[str, Any], options: Mapping[str, Any], entry: StepRecord
) -> list[dict[str, Any]]:
    """The keys of each file, dataset or named set that a step's problems come from."""
    source = options.get("problems") or config["problems"]
    if config["rollouts"] and (not source or "rollout_sources" in entry["tables"]):
        files = config["rollouts"]
        return list(files) if isinstance(files, list) else [files]
    members = [
        source | {key: value for key, value in member.items() if value} | {"set": name}
        for name, member in source.get("sets", ())
    ]
    return [
        member | {"part": member["part"] or (member["parts"] and entry["usual_part"])}
        for member in members or [source]
    ]


def _place(source: Mapping[str, Any]) -> str:
    return source.get("path") or source.get("dataset") or ""


def _described(source: Mapping[str, Any], paths: Mapping[str, str], keys: Sequence[str]) -> str:
    name = source.get("set") or "/".join(filter(None, (paths[_place(source)], source.get("name"))))
    cuts = ", ".join(f"{key} {source[key]}" for key in ("split", *keys) if source.get(key))
    return f"{name} ({cuts})" if cuts else name


def _own_sampling(options: Mapping[str, Any], usual: Mapping[str, Any]) -> str:
    if options.get("greedy") is True and usual["temperature"]:
        return "greedy decoding"
    sampling = options.get("sampling") or usual
    changed = {key: sampling[key] for key in _DISTRIBUTION if sampling.get(key) != usual.get(key)}
    return ", ".join(f"{key} {'off' if v is None else f'{v:g}'}" for key, v in changed.items())
