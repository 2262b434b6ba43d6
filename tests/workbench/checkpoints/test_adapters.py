"""Adapters beyond plain LoRA, read tensor by tensor, against peft's own forward pass."""

import copy
import json

import pytest
import tiny
import torch
from safetensors.torch import save_file

import forkpoint as fp
from forkpoint.workbench.weights.derived import weights_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")
QUERIES = {"target_modules": ["q_proj"]}
EXPERTS = QUERIES | {"target_parameters": ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]}


@pytest.mark.parametrize(
    "architecture, options",
    [
        ("llama", {"use_dora": True, "target_modules": ["up_proj", "embed_tokens"]}),
        ("gpt2", {"use_dora": True, "use_rslora": True}),
        ("llama", QUERIES | {"trainable_token_indices": {"embed_tokens": [5], "lm_head": [9, 3]}}),
        ("qwen2", QUERIES | {"trainable_token_indices": [80, 5], "lora_bias": True}),
        ("qwen3_moe", {}),
        ("mixtral", {}),
        ("gpt_oss", EXPERTS),
    ],
)
def test_the_tensors_that_are_read_are_the_adapted_models(
    tiny_pair, tmp_path, assert_runs_as, architecture, options
):
    models = tiny_pair(architecture)
    tuned = tiny.save_adapter(models.base, tmp_path, **options)
    assert_runs_as(models.folder / "base", tmp_path, tuned)

    pair = fp.ModelPair.load(models.folder / "base", tmp_path)
    before, after = dict(models.base.named_parameters()), tuned.merge_and_unload().state_dict()
    expected = torch.stack([(after[key] - before[key]).norm() for key in before]).norm()
    table = fp.weights(pair, geometry=False, top_k=1).weights
    assert (table.delta_norm**2).sum() ** 0.5 == pytest.approx(expected.item(), rel=1e-4)
    weights = weights_of(pair.members["rl"])
    for name in weights.keys:
        torch.testing.assert_close(weights.read(name, slice(1, 7)), weights.read(name)[1:7])


def test_an_adapter_that_was_trained_on_separate_experts_goes_on_their_stack(
    tiny_pair, tmp_path, assert_runs_as
):
    """transformers 4 held each expert as modules of its own."""
    models, tensors = tiny_pair("qwen3_moe"), {}
    expected = copy.deepcopy(models.base).requires_grad_(False)
    for number, layer in enumerate(expected.model.layers):
        for expert in range(6):
            gate, up = layer.mlp.experts.gate_up_proj[expert].chunk(2)
            weights = {"gate": gate, "up": up, "down": layer.mlp.experts.down_proj[expert]}
            for name, weight in weights.items():
                a, b = torch.randn(2, weight.shape[1]) / 5, torch.randn(len(weight), 2) / 5
                weight += 2 * b @ a
                path = f"base_model.model.model.layers.{number}.mlp.experts.{expert}.{name}_proj"
                tensors |= {f"{path}.lora_A.weight": a, f"{path}.lora_B.weight": b}
    save_file(tensors, tmp_path / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 4}
    config["target_modules"] = ["gate_proj", "up_proj", "down_proj"]
    (tmp_path / "adapter_config.json").write_text(json.dumps(config))
    assert_runs_as(models.folder / "base", tmp_path, expected)
