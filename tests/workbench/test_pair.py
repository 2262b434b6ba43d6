import copy
import json
import shutil

import pytest
import tiny
import torch
from safetensors.torch import load_file, save_file

import forkpoint as fp
from forkpoint.workbench.models import checkpoint
from forkpoint.workbench.models.model import Model
from forkpoint.workbench.models.vocabulary import token_bytes
from forkpoint.workbench.pair import precision

IDS = [5, 80, 17, 260, 3]


def checks(base, rl):
    return {check.name: check for check in fp.check(base, rl).checks}


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def base(llama):
    return llama.folder / "base"


@pytest.fixture
def rl_copy(llama, tmp_path):
    return shutil.copytree(llama.folder / "rl", tmp_path / "rl")


def test_check_reports_each_planted_difference(base, tmp_path):
    chatty = copy.deepcopy(tiny.tokenizer())
    chatty.chat_template = "{{ messages[0].content }}"
    rope = {"rope_type": "default", "rope_theta": 5e5}
    other = tiny.model(
        "llama", vocab_size=320, eos_token_id=1, rope_parameters=rope, tie_word_embeddings=True
    )
    report = checks(base, tiny.save(other.bfloat16(), tmp_path, chatty))

    warned = {name for name, check in report.items() if check.status == "warning"}
    assert warned == {"end_tokens", "chat_templates", "rope", "tied_weights", "dtype"}
    assert (report["padded_vocabulary"].base, report["padded_vocabulary"].rl) == (tiny.PADDING, 20)
    assert report["memory_bytes"].rl == 4 * sum(p.numel() for p in other.parameters())
    pair = fp.ModelPair.load(base, tmp_path)
    assert (pair.end_tokens, pair.vocab_size, pair.dtype) == ({0, 1}, 300, torch.float32)


def test_different_token_maps_are_refused_with_the_cause(base, rl_copy):
    spec = json.loads((rl_copy / "tokenizer.json").read_text())
    vocab = spec["model"]["vocab"]
    vocab["a"], vocab["b"] = vocab["b"], vocab["a"]
    (rl_copy / "tokenizer.json").write_text(json.dumps(spec))
    with pytest.raises(
        fp.InputError, match=r"2 tokens have different ids \('a' is 66 in base and 67"
    ):
        fp.ModelPair.load(base, rl_copy)

    tiny.tokenizer().save_pretrained(rl_copy)
    renamed = (rl_copy / "tokenizer.json").read_text().replace("<|im_end|>", "<think>")
    (rl_copy / "tokenizer.json").write_text(renamed)
    with pytest.raises(fp.InputError, match=r"1 are only in rl \('<think>'\)"):
        fp.ModelPair.load(base, rl_copy)


def test_identical_weights_are_refused_however_they_are_stored(llama, base, tmp_path):
    llama.base.save_pretrained(tmp_path / "sharded", max_shard_size="40KB")
    tiny.save_adapter(llama.base, tmp_path / "untrained", trained=False)
    causes = {
        base: "same files",
        "sharded": "every tensor",
        "untrained": "all zero",
    }
    for name, cause in causes.items():
        with pytest.raises(fp.InputError, match=f"identical weights.*{cause}.*allow_identical"):
            fp.ModelPair.load(base, tmp_path / name)
        assert cause in fp.ModelPair.load(base, tmp_path / name, allow_identical=True).warnings[-1]


def test_one_changed_number_is_a_difference_unless_the_dtype_loses_it(llama, base, tmp_path):
    rl = copy.deepcopy(llama.base)
    rl.model.layers[2].mlp.up_proj.weight.data[3, 4] *= 1 + 1e-6
    fp.ModelPair.load(base, tiny.save(rl, tmp_path))
    with pytest.raises(fp.InputError, match="rounds all their differences away"):
        fp.ModelPair.load(base, tmp_path, dtype="bfloat16")


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.parametrize("architecture", tiny.MAIN)
@pytest.mark.parametrize("targets", ["all-linear", ["lm_head"]])
def test_an_adapter_goes_on_the_given_base_and_leaves_it_alone(
    tiny_pair, tmp_path, architecture, targets
):
    models = tiny_pair(architecture)
    tuned = tiny.save_adapter(models.base, tmp_path, target_modules=targets)
    edit_json(tmp_path / "adapter_config.json", base_model_name_or_path="/gone/with/the/cluster")
    pair = fp.ModelPair.load(models.folder / "base", tmp_path, device="cpu")
    for role, expected in (("rl", tuned), ("base", models.base)):
        torch.testing.assert_close(
            tiny.logits(pair.model(role).module, IDS), tiny.logits(expected, IDS), atol=1e-4, rtol=0
        )


def test_an_adapter_is_not_merged_into_half_precision(llama, base, tmp_path):
    tiny.save_adapter(llama.base, tmp_path)
    model = fp.ModelPair.load(base, tmp_path, dtype="bfloat16", device="cpu").model("rl")
    weight = model.module.model.layers[0].mlp.up_proj.base_layer.weight
    assert torch.equal(weight, llama.base.model.layers[0].mlp.up_proj.weight.bfloat16())
    assert model.slow_path_reason is None


@pytest.mark.parametrize(
    "changes", [{"num_hidden_layers": 4}, {"num_hidden_layers": 2}, {"hidden_size": 64}]
)
def test_an_adapter_for_another_model_is_refused(base, tmp_path, changes):
    tiny.save_adapter(tiny.model("llama", **changes), tmp_path, target_modules=["q_proj"])
    with pytest.raises(fp.InputError, match="does not fit the base model"):
        fp.ModelPair.load(base, tmp_path).model("rl")


def test_a_missing_tensor_is_not_filled_with_random_numbers(base, rl_copy):
    tensors = load_file(rl_copy / "model.safetensors")
    del tensors["model.layers.1.mlp.up_proj.weight"]
    save_file({name: t.clone() for name, t in tensors.items()}, rl_copy / "model.safetensors")
    with pytest.raises(fp.InputError, match=r"missing.*layers\.1\.mlp\.up_proj"):
        fp.ModelPair.load(base, rl_copy).model("rl")


def test_damaged_or_absent_files_are_named(base, rl_copy):
    weights = rl_copy / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:5000])
    with pytest.raises(fp.InputError, match=r"model\.safetensors is damaged"):
        fp.ModelPair.load(base, rl_copy)
    weights.unlink()
    with pytest.raises(fp.InputError, match=r"has no model\.safetensors"):
        fp.ModelPair.load(base, rl_copy)
    with pytest.raises(fp.InputError, match=r"has no config\.json"):
        fp.ModelPair.load(base, rl_copy.parent)
    with pytest.raises(fp.InputError, match="no model folder"):
        fp.ModelPair.load(base, rl_copy / "typo")
    with pytest.raises(fp.InputError, match="no device 'cuda:99'"):
        fp.ModelPair.load(base, device="cuda:99")


def test_a_hub_model_is_fetched_by_revision_and_subfolder_and_weights_come_last(
    llama, base, tmp_path, monkeypatch
):
    remote, cache, requests = tmp_path / "remote", tmp_path / "c0ffee", []
    llama.rl.save_pretrained(remote / "step_5")
    tiny.tokenizer().save_pretrained(remote)

    def snapshot_download(repository, revision, allow_patterns):
        requests.append((repository, revision))
        (cache / "step_5").mkdir(parents=True, exist_ok=True)
        for name in allow_patterns:
            if (remote / name).exists():
                shutil.copy(remote / name, cache / name)
        return cache

    monkeypatch.setattr(checkpoint, "snapshot_download", snapshot_download)
    source = {"path": "lab/model", "revision": "v2", "subfolder": "step_5"}
    assert checks(base, source)["token_maps"].status == "ok"
    assert not (cache / "step_5" / "model.safetensors").exists()
    module = fp.ModelPair.load(base, source, device="cpu").model("rl").module
    torch.testing.assert_close(tiny.logits(module, IDS), tiny.logits(llama.rl, IDS))
    assert (requests[0], requests[-1]) == (("lab/model", "v2"), ("lab/model", "c0ffee"))


def test_precision_falls_to_bfloat16_where_float32_does_not_fit(llama, base, monkeypatch):
    monkeypatch.setattr(precision, "total_bytes", lambda device: 8 * llama.base.num_parameters())
    pair = fp.ModelPair.load(base, llama.folder / "rl")
    assert pair.model("rl").dtype == torch.bfloat16
    assert "noise floor" in pair.warnings[0]


def test_a_pair_with_a_further_model_starts_with_what_is_loaded_and_shares_warnings(llama, base):
    pair = fp.ModelPair.load(base, llama.folder / "rl")
    loaded_base = pair.model("base")
    wider = pair.with_model("third", pair.spec.rl)
    assert wider.model("base") is loaded_base
    assert wider.fingerprint("third") == wider.fingerprint("rl") == pair.fingerprint("rl")

    wider.unload()
    wider.warn("It is slow.")
    assert pair.is_loaded("base") and "third" not in pair.members
    assert pair.warnings[-1] == "It is slow."


def test_a_model_in_memory_is_known_only_to_the_pair_that_was_given_it(llama, base):
    pair = fp.ModelPair.load(base, llama.folder / "rl")
    student = Model(llama.rl, "student", pair.vocab_size)
    wider = pair.with_loaded(student)
    assert wider.model("student") is student
    assert wider.model("base") is pair.model("base")
    with pytest.raises(fp.InputError, match="no 'student' model"):
        pair.model("student")


def test_a_nan_is_reported_with_its_model_and_position(llama, base, tmp_path, make_task):
    broken = copy.deepcopy(llama.rl)
    broken.model.embed_tokens.weight.data[tiny.tokenizer().encode("Q")] = torch.nan
    pair = fp.ModelPair.load(base, tiny.save(broken, tmp_path))
    with pytest.raises(fp.InputError, match=r"rl model.*not finite at response position 0"):
        fp.cross_sample(pair, make_task(), fp.Gate(js=0.1))
    with pytest.raises(fp.InputError, match=r"rl model.*not finite at position 0 of base/"):
        fp.profile(pair, fp.sample(pair, make_task(), "base"))


def test_token_bytes_spell_the_text_even_across_split_characters():
    text, spelt = "Ann has 八 cups\n<|im_end|>", token_bytes(tiny.tokenizer(), 300)
    assert b"".join(spelt[token] for token in tiny.tokenizer().encode(text)) == text.encode()


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
@pytest.mark.parametrize("rl_device", ["cuda", "cpu"])
def test_a_gpu_gives_the_cpus_results(llama, base, make_task, rl_device):
    def results(pair):
        rollouts = fp.cross_sample(pair, make_task(top_p=0.9), fp.Gate(js=0.1)).rollouts
        tokens = fp.profile(pair, rollouts)
        effects = fp.patch(pair, fp.top_decisions(rollouts, tokens, 2), ["head", "readout"]).effects
        return rollouts.text.tolist(), [*tokens.js, *effects.effect]

    on_gpu = results(
        fp.ModelPair.load(
            base,
            {"path": str(llama.folder / "rl"), "device": rl_device},
            device="cuda",
            dtype="float32",
        )
    )
    on_cpu = results(llama.pair)
    assert on_gpu[0] == on_cpu[0]
    assert on_gpu[1] == pytest.approx(on_cpu[1], abs=1e-4)
