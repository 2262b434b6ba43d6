"""Which step, models and problems a figure or a table is from, as plain text."""

from collections.abc import Sequence
from functools import lru_cache

from ...experiments.stored import entry_of
from ...workbench.core.errors import counted
from ...workbench.storage.answer import from_steps
from ...workbench.storage.run import Run
from ..views.scope import scope_of


def origin(run: Run, step_ids: Sequence[str]) -> str:
    """For steps that share their models and problems."""
    parts = origin_columns(run, step_ids[0])
    described = (
        f"base {parts['base_model']}",
        parts["rl_model"] and f"RL {parts['rl_model']}",
        parts["further_models"] and f"also {parts['further_models']}",
        problems_of(run, step_ids[0]),
        parts["own_sampling"],
    )
    return f"{from_steps(step_ids)}: {', '.join(filter(None, described))}"


def origin_columns(run: Run, step_id: str) -> dict[str, str]:
    """The same for a CSV file. A part that the step lacks is empty."""
    scope = scope_of(run, step_id)
    return {
        "step": step_id,
        "base_model": scope.base.name,
        "rl_model": scope.rl.name if scope.rl else "",
        "further_models": " and ".join(model.name for model in scope.further_models),
        "problem_set": scope.problems or "",
        "own_sampling": scope.sampling or "",
    }


@lru_cache(maxsize=64)
def problems_of(run: Run, step_id: str) -> str:
    """As in "48 problems of test.jsonl". It is empty for a step that reads none."""
    if not (name := scope_of(run, step_id).problems):
        return ""
    if not entry_of(run, step_id)["tables"].get("problems"):
        return f"problems of {name}"
    count = run.table("problems", step=step_id, columns=["problem_id"]).problem_id.nunique()
    return f"{counted(count, 'problem')} of {name}"
