"""Starting Ray on this machine alone, or joining a cluster."""

import logging
import os
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

from ...workbench.core.errors import InputError, first_line
from ...workbench.core.processes import sigterm_handler_kept

_LOCAL = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Keeps every port on loopback, on Linux too.
}


def require_ray() -> None:
    if not find_spec("ray"):
        raise InputError(
            "`executor.ray` needs Ray, which is not installed. Run `pip install ray`, or remove "
            "`executor`."
        )


def connect(address: str | None, cpus: int) -> bool:
    """Returns whether this made the connection. One that the user has open is used as it is."""
    with patch.dict(os.environ, {} if address else _LOCAL), sigterm_handler_kept():
        import ray

        if ray.is_initialized():
            return False
        quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
        if address:
            try:
                ray.init(address, **quiet)
            except (ConnectionError, ValueError, RuntimeError) as error:
                raise InputError(
                    f"The Ray cluster at '{address}' cannot be joined ({first_line(error)}). Check "
                    "`executor.ray.address`, or leave it out to start Ray on this machine."
                ) from error
            return True
        # Even with its dashboard and statistics off, Ray's API server asks the clouds' metadata
        # addresses where it runs. Nothing here needs that server.
        with (
            patch("ray._private.services.start_api_server", return_value=(None, None)),
            patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        ):
            ray.init("local", num_cpus=cpus, include_dashboard=False, **quiet)
        return True
