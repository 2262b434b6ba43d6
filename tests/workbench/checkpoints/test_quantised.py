"""Quantised checkpoints are expanded with a warning, or refused with the cause."""

import copy
import json
from importlib.util import find_spec

import pytest
import tiny
import torch
from safetensors.torch import save_file

import forkpoint as fp


def with_settings(folder, settings):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"quantization_config": settings}))
    return folder


def test_fp8_runs_as_its_rounded_weights_and_the_findings_say_so(
    llama, write_config, tmp_path, assert_runs_as
):
    rounded, tensors = copy.deepcopy(llama.rl), {}
    for key, weight in rounded.state_dict().items():
        tensors[key] = weight
        if "_proj" in key:
            scale = weight.abs().max() / 448
            tensors[key] = (weight / scale).to(torch.float8_e4m3fn)
            tensors[f"{key}_scale_inv"] = scale.view(1, 1)
            weight.copy_(tensors[key].float() * scale)
    base, rl = llama.folder / "base", tiny.save(llama.rl, tmp_path / "rl")
    save_file(tensors, rl / "model.safetensors")
    with_settings(rl, {"quant_method": "fp8", "weight_block_size": [128, 128]})

    assert_runs_as(base, rl, rounded, edit=False)
    caution = "quantised (fp8 in rl). Their rounding is counted as RL's change"
    assert caution in fp.check(base, rl).warnings[0]
    config = write_config(tmp_path, pair={"base": str(base), "rl": "rl"}, steps=["profile"])
    assert caution in str(fp.run(config, tmp_path / "run").steps[0]["findings"])


@pytest.mark.parametrize(
    "settings, package, cause",
    [
        ({"quant_method": "awq", "bits": 4}, "gptqmodel", "awq, which cannot be loaded here"),
        ({"load_in_4bit": True}, "bitsandbytes", "bitsandbytes, which.*pip install"),
        ({"quant_method": "home-made"}, "absent", "transformers does not know it"),
    ],
)
def test_a_method_that_cannot_be_loaded_is_refused(llama, tmp_path, settings, package, cause):
    if find_spec(package):
        pytest.skip(f"{package} is installed")
    base, rl = llama.folder / "base", with_settings(tiny.save(llama.rl, tmp_path), settings)
    for load in (
        lambda: fp.ModelPair.load(base, rl),
        lambda: fp.ModelPair.load(rl).model("base"),
        lambda: llama.pair.with_model("third", fp.ModelPair.load(rl).spec.base),
    ):
        with pytest.raises(fp.InputError, match=f"{cause}.*quantised from"):
            load()
