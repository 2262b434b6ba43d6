"""A step to offer, which would supply what the view of another step lacks."""

from collections.abc import Collection
from typing import Any

from ...experiments.config import SECTIONS
from ...experiments.stored import brief
from ...workbench.storage.run import Run
from .reproduction import step_text


def companion(run: Run, step_id: str, name: str, shared: Collection[str] = (), **more: Any) -> str:
    """A step `name` as YAML, with that step's models, problems, sampling and `shared` options."""
    ids = [entry["id"] for entry in run.record["steps"]]
    step = brief(run.record["config"])["steps"][ids.index(step_id)]
    [options] = [{}] if isinstance(step, str) else step.values()
    copied = {key: value for key, value in options.items() if key in (*SECTIONS, *shared)}
    return step_text({name: copied | more})
