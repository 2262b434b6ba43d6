import pytest
import tiny
import torch

import forkpoint as fp


@pytest.fixture(scope="session")
def assert_runs_as():
    """A pair's RL model, and the edit that keeps all of its update, must give a module's logits."""

    def check(base, rl, expected, edit=True):
        ids = [5, 80, 17, 260, 3, 5]
        for source in (rl, {"path": rl, "edit": {"scale": 1}})[: 1 + edit]:
            model = fp.ModelPair.load(base, source, device="cpu").model("rl")
            torch.testing.assert_close(
                tiny.logits(model.module, ids), tiny.logits(expected, ids), atol=2e-4, rtol=0
            )

    return check
