"""Which step, models and problems a figure or a table is from, as plain text."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from ...experiments.stored import entry_of
from ...workbench.core.errors import counted
from ...workbench.storage.answer import from_steps
from ...workbench.storage.run import Run
from ..views.scope import scope_of


def origin(run: Run, step_ids: Sequence[str]) -> str:
    """For steps that share their models and problems, or for one that sums up others."""
    parts = origin_columns(run, step_ids[0])
    described = (
        f"base {parts['base_model']}",
        parts["rl_model"] and f"RL {parts['rl_model']}",
        parts["further_models"] and f"also {parts['further_models']}",
        " and ".join(_distinct(problems_of(run, name) for name in measuring(run, step_ids[0]))),
        parts["own_sampling"],
    )
    return f"{from_steps(step_ids)}: {', '.join(filter(None, described))}"


def origin_columns(run: Run, step_id: str) -> dict[str, str]:
    """The same for a CSV file. A part that the step lacks is empty."""
    scopes = [scope_of(run, name) for name in measuring(run, step_id)]
    parts = {
        "step": [step_id],
        "base_model": [scope.base.name for scope in scopes],
        "rl_model": [scope.rl.name for scope in scopes if scope.rl],
        "further_models": [model.name for scope in scopes for model in scope.further_models],
        "problem_set": [scope.problems or "" for scope in scopes],
        "own_sampling": [scope_of(run, step_id).sampling or ""],
    }
    return {column: ", ".join(_distinct(names)) for column, names in parts.items()}


def measuring(run: Run, step_id: str) -> list[str]:
    """The step itself, or those whose results it sums up."""
    return entry_of(run, step_id).get("speaks_for") or [step_id]


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, names)))


@lru_cache(maxsize=64)
def problems_of(run: Run, step_id: str) -> str:
    """As in "48 problems of test.jsonl". It is empty for a step that reads none."""
    if not (name := scope_of(run, step_id).problems):
        return ""
    if not entry_of(run, step_id)["tables"].get("problems"):
        return f"problems of {name}"
    count = run.table("problems", step=step_id, columns=["problem_id"]).problem_id.nunique()
    return f"{counted(count, 'problem')} of {name}"
