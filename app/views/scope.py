"""Saying which step, models and problems a figure is from."""

from functools import lru_cache

from ...experiments.stored import entry_of
from ...workbench.core.errors import InputError, counted
from ...workbench.storage.answer import differing_parts, from_steps
from ...workbench.storage.run import Run
from ...workbench.storage.scope import NamedModel, Scope, scopes
from .markup import escaped, tag

_scopes = lru_cache(maxsize=16)(lambda run: scopes(run.record))
_differing = lru_cache(maxsize=16)(lambda run: differing_parts(run.record))
_PARTS = {"base": "base model", "rl": "RL model", "problems": "problems", "sampling": "sampling"}


def scope_of(run: Run, step_id: str) -> Scope:
    return _scopes(run)[step_id]


def same_models(run: Run, step_id: str, other_id: str) -> bool:
    """Whether two steps used the same base and the same RL model, by their weights."""
    return scope_of(run, step_id).has_models_of(scope_of(run, other_id))


def origin(run: Run, *step_ids: str) -> str:
    """A line of markup for steps that share their models and problems. Paths show on hovering."""
    each = [scope_of(run, step_id) for step_id in step_ids]
    models = [_model("base", each[0].base)]
    models += [_model("RL", scope.rl) for scope in each if scope.rl][:1]
    parts = [escaped(from_steps(step_ids)), " → ".join(models)]
    if further := {model.name: model for scope in each for model in scope.further_models}:
        parts.append("also " + ", ".join(_model("", model) for model in further.values()))
    for step_id, scope in zip(step_ids, each, strict=True):
        if scope.problems:
            count = _problem_count(run, step_id)
            size = counted(count, "problem") if count else "problems"
            parts += map(escaped, filter(None, (f"{size} of {scope.problems}", scope.sampling)))
            break
    return tag("div", "fp-note fp-origin", " · ".join(parts))


def origin_if_mixed(run: Run, *step_ids: str) -> str:
    """For a page of many steps. If all are alike, the line at its top stands for them all."""
    return origin(run, *step_ids) if _differing(run) else ""


def caution(run: Run) -> str:
    parts = " and ".join(
        f"their {name}" for part, name in _PARTS.items() if part in _differing(run)
    )
    text = f"This run's steps differ in {parts}. The line above each result says which it used."
    return parts and tag("div", "fp-caution", escaped(text))


def _model(role: str, model: NamedModel) -> str:
    return f"{role} <b title='{escaped(model.source)}'>{escaped(model.name)}</b>".lstrip()


@lru_cache(maxsize=64)
def _problem_count(run: Run, step_id: str) -> int | None:
    if "problems" not in entry_of(run, step_id)["tables"]:
        return None
    try:
        return run.table("problems", step=step_id, columns=["problem_id"]).problem_id.nunique()
    except InputError:  # A label must not hide the findings. What needs the shard says so.
        return None
