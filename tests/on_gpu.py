"""A pytest plugin that moves the tests' pairs to the GPU: `pytest -p on_gpu`.

They stay in float32, so each test holds the GPU's result against its own reference on the CPU.
"""

from unittest.mock import patch

import pytest
import torch


@pytest.fixture(scope="session", autouse=True)
def pairs_on_the_gpu():
    from forkpoint.workbench.pair import files, precision

    def on_the_gpu(name, choose=files.choose_device):
        return torch.device("cuda:0") if choose(name).type == "cpu" else choose(name)

    exact = precision.DtypeChoice("float32")
    with (
        patch.object(files, "choose_device", on_the_gpu),
        patch.object(precision.DtypeChooser, "_half_precision", lambda chooser: exact),
    ):
        yield
