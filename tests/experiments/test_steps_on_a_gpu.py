"""Every built-in step as it runs on a GPU, in half precision. `on_gpu.py` checks the values."""

import re

import pytest
import tiny
import torch

import forkpoint as fp
from forkpoint.experiments.registry import built_in

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device"),
    pytest.mark.filterwarnings("error::forkpoint.workbench.models.fallbacks.FallbackWarning"),
]
FEW = {"decisions": 3}
OPTIONS = {
    "transfer": {"model": "step-15"},
    "forks": FEW | {"samples": 4},
    "pivotal_tokens": {"rollouts": 2, "confirm": 8},
    "step_potential": {"separator": "a", "rollouts": 4},
    "steering": {"steps": 4, "bands": 0, "random_draws": 1},
    "patch": FEW | {"components": ["head", "mlp", "q", "neuron"], "neurons": 3},
    "path_patch": FEW,
    "attribution_patch": FEW,
    "circuit": {"decisions": 8, "size": 3, "controls": 2},
    "lens": FEW,
    "memorisation": {"neurons": 3, "factors": [0, 2], "variants": 1, "completions": 12},
    "weight_edits": {"edits": [{"rank": 1}]},
    "representations": {"stride": 2},
    "train": {"rank": 2, "checkpoints": 1},
    "compare": {"models": ["step-15"]},
}


@pytest.fixture(scope="module")
def folder(llama, tmp_path_factory):
    folder = tmp_path_factory.mktemp("half")
    tiny.save_adapter(llama.base, folder / "adapter")
    for step in (15, 30):
        tiny.save(tiny.nudged(llama.base, step / 1500), folder / f"step-{step}")
    rows = [{"question": f"Is {n} + 3{'!' * n}", "answer": f"{n + 3}"} for n in range(16)]
    tiny.write_lines(folder / "more.jsonl", rows)
    return folder


@pytest.mark.parametrize("dtype", ["auto", "bfloat16"])
@pytest.mark.parametrize("step", built_in())
def test_a_step_ends_with_defined_numbers(folder, llama, write_config, step, dtype):
    # In half precision an adapter shares the base's weights, which is a path of its own.
    rl = folder / "adapter" if dtype == "auto" else llama.folder / "rl"
    pair = {"base": str(llama.folder / "base"), "rl": {"path": str(rl), "step": 60}}
    config = write_config(
        folder,
        pair=pair | {"checkpoints": "step-*", "device": "cuda", "dtype": dtype},
        models={"step-15": "step-15"},
        problems="more.jsonl",
        steps=[{step: OPTIONS.get(step, {})}],
    )
    [record] = fp.run(config, folder / f"{step}-{dtype}").steps
    assert record["state"] == "done" and record["findings"]
    assert not re.search(r"\b(nan|inf)\b", " ".join(record["findings"]))
