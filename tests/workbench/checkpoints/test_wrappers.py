"""Multimodal wrappers and text-only saves of their language models, in any mixture."""

import copy
from types import SimpleNamespace

import pytest
import tiny
import torch
import transformers as tf

import forkpoint as fp

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")
_TOWER = {"hidden_size": 16, "intermediate_size": 16, "patch_size": 2}
_SIGLIP = _TOWER | {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 4}
_QWEN = _TOWER | {"depth": 1, "num_heads": 2, "out_hidden_size": 32, "num_position_embeddings": 4}
WRAPPERS = {
    "gemma3": (tf.Gemma3Config, {"vision_config": _SIGLIP, "mm_tokens_per_image": 4}),
    "qwen3_5": (tf.Qwen3_5Config, {"vision_config": _QWEN}),
}


def wrapped(text, kind, options):
    config = kind(text_config=text.config.to_dict(), tie_word_embeddings=False, **options)
    wrapper = tf.AutoModelForImageTextToText.from_config(config).eval()
    wrapper.model.language_model.load_state_dict(text.model.state_dict())
    wrapper.lm_head.load_state_dict(text.lm_head.state_dict())
    return wrapper


@pytest.fixture(scope="module", params=WRAPPERS)
def models(request, tiny_pair, tmp_path_factory):
    text, folder = tiny_pair(request.param), tmp_path_factory.mktemp("wrapped")
    base, rl = (wrapped(module, *WRAPPERS[request.param]) for module in (text.base, text.rl))
    paths = tiny.save(base, folder / "base"), tiny.save(rl, folder / "rl")
    return SimpleNamespace(text=text, base=base, base_path=paths[0], rl_path=paths[1])


def test_only_the_language_model_is_measured_and_edited(models, tmp_path, assert_runs_as):
    text, options = models.text, {"geometry": False, "top_k": 1, "layers": [0]}
    columns = ["layer", "module", "delta_norm"]
    expected = fp.weights(text.pair, **options).weights[columns]
    for base, rl in [
        (models.base_path, models.rl_path),
        (models.base_path, text.folder / "rl"),
        (text.folder / "base", models.rl_path),
    ]:
        pair = fp.ModelPair.load(base, rl)
        assert fp.weights(pair, **options).weights[columns].equals(expected)
        saved = fp.save_edit(pair, {"scale": 1}, tmp_path / "edit", overwrite=True)
        assert_runs_as(base, saved, text.rl, edit=False)
    assert_runs_as(models.base_path, text.folder / "rl", text.rl)
    with pytest.raises(fp.InputError, match="every tensor of the language model is equal"):
        fp.ModelPair.load(models.base_path, text.folder / "base")


def test_an_adapter_goes_on_either_form_of_its_base(models, tmp_path, assert_runs_as):
    patterns = {"alpha_pattern": {"model.language_model.layers.1.mlp.up_proj": 12}}
    on_wrapper = tiny.save_adapter(models.base, tmp_path / "on_wrapper", **patterns)
    on_text = tiny.save_adapter(models.text.base, tmp_path / "on_text")
    assert_runs_as(models.base_path, tmp_path / "on_wrapper", on_wrapper)
    assert_runs_as(models.text.folder / "base", tmp_path / "on_wrapper", on_wrapper, edit=False)
    assert_runs_as(models.base_path, tmp_path / "on_text", on_text, edit=False)


def test_a_wrapper_that_has_no_class_for_text_is_profiled(tiny_pair, make_task, tmp_path):
    text = copy.deepcopy(tiny_pair("qwen3").base)
    text.config.rope_parameters["mrope_section"] = [4, 2, 2]
    base = wrapped(text, tf.Qwen3VLConfig, {"vision_config": _QWEN})
    rl = tiny.nudged(base)
    pair = fp.ModelPair.load(tiny.save(base, tmp_path / "base"), tiny.save(rl, tmp_path / "rl"))
    rollouts = fp.sample(pair, make_task(samples=1).greedy())
    sides = [tiny.distributions(module, rollouts) for module in (base, rl)]
    tokens = fp.profile(pair, rollouts)
    assert tokens.token_id.tolist() == sides[1].argmax(-1).tolist()
    torch.testing.assert_close(tokens.js.to_numpy(float), tiny.js(*sides), atol=1e-4, rtol=0)
