"""What a run's steps measured, gathered by trained model and set of problems."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from ...interventions.cross_sample.sweep import ArmRows, leading_arm, rows_by_arm
from ...workbench.storage.record import StepRecord
from ...workbench.storage.run import Run
from ...workbench.storage.scope import Scope, scopes

# Those that sample both models come first, so that a gain is between responses on the same draws.
_KINDS = ("cross_sample", "gain_sources", "sample", "profile")
_SCORED = ["rollout_id", "problem_id", "policy", "correct", "reward", "outcome"]


@dataclass
class Measured:
    """One trained model against one base, on one set of problems, under one sampling."""

    scope: Scope
    step_ids: list[str] = field(default_factory=list)
    parts: dict[str, pd.DataFrame] = field(default_factory=dict)
    """The responses of `base`, `rl`, `gated` and `control`, and their `changes`, if known."""
    arms: list[ArmRows] = field(default_factory=list)
    changed_by: str | None = None
    """What made a token count as changed."""

    @property
    def model(self) -> str:
        assert self.scope.rl is not None
        return self.scope.rl.name

    @property
    def setting(self) -> tuple[Any, ...]:
        """Models are comparable if they share it."""
        return _setting(self.scope)

    @property
    def responses(self) -> pd.DataFrame:
        """The model's own, or the base's if it has only read those."""
        return self.parts["rl" if "rl" in self.parts else "base"]

    @property
    def rows(self) -> pd.DataFrame:
        """All its parts as one frame, so that seeds can be put together."""
        parts = (rows.assign(part=name) for name, rows in self.parts.items())
        return pd.concat(parts, ignore_index=True)


def gather(run: Run, entries: Sequence[StepRecord]) -> list[Measured]:
    """In the order of the steps. Of two steps that measure the same, the first counts."""
    by_step, gathered = scopes(run.record), dict[Any, Measured]()
    options = {keys["id"]: keys for step in run.record["config"]["steps"] for keys in step.values()}
    entries = list(_built_in(run, entries))
    for entry in entries:
        has_model = entry["name"] == "profile" or options[entry["id"]].get("policy") != "base"
        if (scope := by_step[entry["id"]]).rl and has_model:
            gathered.setdefault((scope.rl, _setting(scope)), Measured(scope))
    for entry in sorted(entries, key=lambda entry: _KINDS.index(entry["name"])):
        scope = by_step[entry["id"]]
        for measured in gathered.values():
            if measured.setting == _setting(scope) and scope.rl in (None, measured.scope.rl):
                _add(measured, run, entry, options[entry["id"]])
    return list(gathered.values())


def second_names(run: Run, entries: Sequence[StepRecord]) -> dict[str, str]:
    """Names in `models` whose weights go by another name in the run, each with that name."""
    config, by_step, names = run.record["config"], scopes(run.record), dict[str, str]()
    options = {keys["id"]: keys for step in config["steps"] for keys in step.values()}
    for entry in _built_in(run, entries):
        rl = (options[entry["id"]].get("pair") or config["pair"])["rl"]
        if rl and (known := by_step[entry["id"]].rl):
            for name, model in config["models"].items():
                is_named = model == rl or (name == rl["path"] and not rl["edit"])
                if is_named and name != known.name:
                    names[name] = known.name
    return names


def _built_in(run: Run, entries: Sequence[StepRecord]) -> Iterator[StepRecord]:
    """A user's class may have one of these names."""
    kinds = {
        keys["id"]: kind for step in run.record["config"]["steps"] for kind, keys in step.items()
    }
    return (e for e in entries if kinds[e["id"]] in _KINDS and "rollouts" in e["tables"])


def _setting(scope: Scope) -> tuple[Any, ...]:
    return scope.base, scope.problems, scope.sampling


def _add(measured: Measured, run: Run, entry: StepRecord, options: dict[str, Any]) -> None:
    step_id, parts = entry["id"], dict[str, pd.DataFrame]()
    rollouts = run.table("rollouts", step=step_id, columns=_SCORED).drop(columns="step")
    policies = {"base": "base", "rl": "rl"}
    if entry["name"] == "cross_sample" and options["direction"] == "forward" and not measured.arms:
        measured.arms = rows_by_arm(run.table("cross_sampling", step=step_id))
        gated, controls = leading_arm(measured.arms)
        policies["gated"] = gated["policy"]
        if controls:
            policies["control"] = controls[0]["policy"]
        # A recovery must stand beside the two accuracies that it was taken from.
        measured.parts.clear()
        measured.step_ids.clear()
    for name, policy in policies.items():
        if len(responses := rollouts[rollouts.policy == policy]):
            parts[name] = responses
    if entry["name"] == "profile" and not measured.changed_by:
        columns = ["problem_id", "positions", "changed"]
        parts["changes"] = run.table("confidence_shifts", step=step_id, columns=columns)[columns]
        text = "the base's" if options["policy"] == "base" else "its own"
        measure = "JS after top-p" if options["truncated"] else "JS"
        measured.changed_by = f"{measure} > {options['cutoff']:g} in {text} responses"
    if parts.keys() - measured.parts.keys():
        measured.parts = parts | measured.parts
        measured.step_ids.append(step_id)
