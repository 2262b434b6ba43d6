"""The config's `executor`."""

from typing import Any

from pydantic import Field

from ...workbench.core import limits
from ...workbench.core.values import Value


class RayOptions(Value):
    workers: int = Field(2, ge=1, le=limits.WORKERS)
    """Each loads the pair once."""
    address: str | None = None
    """A running cluster's, such as `auto` or `HOST:6379`. By default, Ray starts on loopback."""
    gpus: float | None = Field(None, ge=0)
    """For each worker. By default as many as the pair is placed on, if Ray has any."""
    cpus: int | None = Field(None, ge=1, le=limits.WORKERS)
    """Threads for each worker. By default an even share of this machine's, or 1 on a cluster."""


class ExecutorOptions(Value):
    ray: RayOptions | None = None
    """Spread sampling, profiling and continuations. By default, all runs in this process."""

    @classmethod
    def _expand(cls, shorthand: Any) -> Any:
        if shorthand == "ray":
            return {"ray": {}}
        return {} if shorthand == "local" else shorthand
