"""Pairs over models that their owner holds, and goes on changing."""

import copy

import numpy as np
import pandas as pd
import pytest
import tiny
import torch

import forkpoint as fp
from forkpoint.workbench.models.live_module import weighted_sums


def paired(*models, **options):
    return fp.ModelPair.from_models(*models, tokenizer=tiny.tokenizer(), **options)


def assert_profile_is_plain(pair, task, base, rl):
    rollouts = fp.sample(pair, task)
    expected = tiny.js(tiny.distributions(base, rollouts), tiny.distributions(rl, rollouts))
    assert expected.max() > 1e-3
    assert np.allclose(fp.profile(pair, rollouts).js, expected, atol=1e-5)


def test_two_modules_give_what_their_files_give(llama, make_task):
    pair = paired(llama.base, llama.rl)
    pd.testing.assert_frame_equal(fp.sample(pair, make_task()), fp.sample(llama.pair, make_task()))
    assert_profile_is_plain(pair, make_task(), llama.base, llama.rl)
    in_memory, on_disk = (
        fp.weights(each)[0].select_dtypes("number") for each in (pair, llama.pair)
    )
    pd.testing.assert_frame_equal(in_memory, on_disk)


@pytest.mark.parametrize(
    ("architecture", "options"), [("qwen2", {}), ("llama", {"modules_to_save": ["lm_head"]})]
)
def test_one_peft_model_is_both_with_no_copy_and_no_change(
    tiny_pair, make_task, tmp_path, architecture, options
):
    models = tiny_pair(architecture)
    tuned = tiny.save_adapter(models.base, tmp_path, lora_dropout=0.5, **options)
    for name, weight in tuned.named_parameters():
        weight.data += 0.1 * ("modules_to_save" in name) * weight.data.flip(0)
    tuned.save_pretrained(tmp_path, save_embedding_layers=False)
    plain = copy.deepcopy(tuned)
    tuned.train().gradient_checkpointing_enable()
    trainable = [weight.requires_grad for weight in tuned.parameters()]

    pair = paired(tuned)

    assert_profile_is_plain(pair, make_task(), models.base, plain)
    held = {weight.data_ptr() for weight in tuned.parameters()}
    for role in ("base", "rl"):
        assert {weight.data_ptr() for weight in pair.model(role).module.parameters()} <= held
    on_disk = fp.ModelPair.load(models.folder / "base", tmp_path)
    norms = [fp.weights(each)[0].set_index("tensor").delta_norm for each in (pair, on_disk)]
    assert np.allclose(norms[0][norms[1].index], norms[1], atol=1e-5) and norms[1].any()
    assert all(part.training for part in tuned.modules()) and tuned.is_gradient_checkpointing
    assert trainable == [weight.requires_grad for weight in tuned.parameters()]
    assert all(map(torch.equal, tuned.parameters(), plain.parameters()))


def test_a_kept_workspace_never_serves_what_earlier_weights_gave(llama, make_task, tmp_path):
    tuned, task = tiny.save_adapter(llama.base, tmp_path), make_task()
    workspace = fp.Workspace(pair := paired(tuned), task)
    layer = tuned.get_base_model().model.layers[0].mlp.down_proj
    weight, base = layer.lora_B["default"].weight, pair.fingerprint("base")
    changes = [
        lambda: weight.data.mul_(-9),  # This leaves torch's count of versions as it was.
        lambda: setattr(weight, "data", weight.data.flip(0)),
        lambda: layer.set_scale("default", 4),
    ]
    texts = workspace.rollouts("rl").text.tolist()
    for change in changes:
        change()
        before, texts = texts, workspace.rollouts("rl").text.tolist()
        assert before != texts == fp.sample(paired(copy.deepcopy(tuned)), task).text.tolist()
        assert pair.fingerprint("base") == base
    tuned.merge_adapter()
    with pytest.raises(fp.InputError, match="merged"):
        workspace.rollouts("base")


def test_the_hash_for_accelerators_sees_any_one_bit_and_any_swap():
    generator = torch.Generator().manual_seed(0)
    for size in (4096, 4095):
        raw = torch.randint(256, (size,), generator=generator, dtype=torch.uint8)
        variants = [raw, raw.roll(4)]
        for place in torch.randperm(size, generator=generator)[:40].tolist():
            variants.append(raw.clone())
            variants[-1][place] ^= 1 << place % 8
        assert len({weighted_sums(variant).item() for variant in variants}) == len(variants)


def test_what_cannot_be_paired_is_named(llama, tmp_path):
    cases = {
        "it has no adapter": [llama.rl],
        "trains the base's own biases": [tiny.save_adapter(llama.base, tmp_path, bias="all")],
        "adapter is untrained": [tiny.save_adapter(llama.base, tmp_path, trained=False)],
        "every tensor is equal": [llama.base, copy.deepcopy(llama.base)],
        "RL model in bfloat16": [llama.base, copy.deepcopy(llama.rl).bfloat16()],
        "run --watch": [llama.base, copy.deepcopy(llama.rl).to("meta")],
        "ModelPair.load": ["some/model", llama.rl],
    }
    for message, models in cases.items():
        with pytest.raises(fp.InputError, match=message):
            paired(*models)
