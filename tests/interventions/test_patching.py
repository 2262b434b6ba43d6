"""Patching against planted changes, TransformerLens, nnsight and GPT-2's published circuit."""

import copy

import pandas as pd
import pytest
import tiny
import torch

import forkpoint as fp
from forkpoint.interventions import patch_engine
from forkpoint.interventions.patch_engine import Case, run_patches
from forkpoint.workbench import Site
from forkpoint.workbench.models import loading

CONTEXT = tuple(range(40, 61))
ANSWER, FOIL = 77, 123
DECISION = pd.DataFrame(
    {"problem_id": ["p"], "context_ids": [CONTEXT], "token_rl": [ANSWER], "token_base": [FOIL]}
)
IDS = torch.tensor([CONTEXT])


def metric(logits):
    return (logits[0, -1, ANSWER] - logits[0, -1, FOIL]).item()


def patched_metrics(result):
    rows = result.case_effects.to_dict("records")
    return {Site(row["component"], row["layer"], row["head_index"]): row["patched"] for row in rows}


def everywhere(start=0):
    return Case(CONTEXT, CONTEXT, ANSWER, FOIL, start)


@pytest.mark.parametrize("architecture", tiny.MAIN)
@pytest.mark.parametrize("method", [fp.patch, fp.path_patch])
@torch.no_grad()
def test_heads_and_mlps_match_transformer_lens(tiny_pair, architecture, method):
    pair = tiny_pair(architecture).pair
    base, rl = pair.to_transformer_lens()
    (base_logits, own), (rl_logits, given) = base.run_with_cache(IDS), rl.run_with_cache(IDS)

    def reference(site):
        block, hooks = f"blocks.{site.layer}", []
        if method is fp.path_patch:
            frozen = [f"blocks.{layer}.attn.hook_z" for layer in range(3)]
            hooks += [(name, lambda z, hook, name=name: own[name].clone()) for name in frozen]
        if site.component == "head":
            z, head = f"{block}.attn.hook_z", site.head_index
            change = (
                given[z][0, -1, head] @ rl.W_O[site.layer, head]
                - own[z][0, -1, head] @ base.W_O[site.layer, head]
            )
            name = f"{block}.hook_attn_out"
        else:
            name = f"{block}.hook_mlp_out"
            change = given[name][0, -1] - own[name][0, -1]

        def edit(value, hook):
            return torch.cat([value[:, :-1], value[:, -1:] + change], 1)

        return metric(base.run_with_hooks(IDS, fwd_hooks=[*hooks, (name, edit)]))

    result = method(pair, DECISION)
    expected = {site: reference(site) for site in patched_metrics(result)}
    assert len(expected) == 15
    assert patched_metrics(result) == pytest.approx(expected, abs=1e-4)
    gap = metric(rl_logits) - metric(base_logits)
    effects = [(value - metric(base_logits)) / gap for value in expected.values()]
    assert result.effects.effect.tolist() == pytest.approx(effects, abs=1e-3)
    assert result.effects.effect.abs().max() > 0.05


@pytest.mark.parametrize(
    "architecture", ["llama", "qwen2", "qwen3", "olmo2", "gemma2", "gemma3", "mistral"]
)
@torch.no_grad()
def test_whole_modules_match_nnsight(tiny_pair, architecture):
    pair = tiny_pair(architecture).pair
    base, rl = pair.to_nnsight()
    modules = {
        "attention": lambda block: block.self_attn.o_proj,
        "mlp": lambda block: block.mlp,
        "residual": lambda block: block,
    }

    def reference(site):
        find = modules[site.component]
        with rl.trace(input_ids=IDS):
            given = find(rl.model.layers[site.layer]).output.save()
        with base.trace(input_ids=IDS):
            find(base.model.layers[site.layer]).output[:, -1] = given[:, -1]
            logits = base.output.logits.save()
        return metric(logits)

    ours = patched_metrics(fp.patch(pair, DECISION, list(modules)))
    assert len(ours) == 9
    assert ours == pytest.approx({site: reference(site) for site in ours}, abs=1e-4)


@pytest.mark.parametrize("architecture", [a for a in tiny.ARCHITECTURES if a != "phimoe"])
@pytest.mark.parametrize("start", [0, 8, 20])
def test_self_patching_changes_nothing_and_patching_everything_gives_the_donor(
    tiny_pair, architecture, start
):
    models = tiny_pair(architecture)
    base, rl = models.pair.model("base"), models.pair.model("rl")
    kinds = ("head", "attention", "mlp", "residual", "embedding", "readout")
    own, donor = (metric(tiny.logits(module, CONTEXT)[None]) for module in (models.base, models.rl))

    same = run_patches(
        base, base, everywhere(start), [[s] for k in kinds for s in base.layout.sites(k)]
    )
    assert [same.recipient, same.donor, *same.patched] == pytest.approx(
        [own] * (len(same.patched) + 2), abs=1e-4
    )
    last = Site("residual", 2)
    whole = run_patches(base, rl, everywhere(start), [[last, Site("readout")], [last]])
    assert whole.patched[0] == pytest.approx(donor, abs=1e-4)
    assert whole.patched[1] != pytest.approx(donor, abs=1e-3)  # The readouts differ too.
    assert not any(
        m._forward_pre_hooks or m._forward_hooks for m in (*base.layout.blocks, *rl.layout.blocks)
    )


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3", "gemma2", "gpt2"])
@pytest.mark.parametrize("planted", [Site("head", 1, 2), Site("mlp", 1)])
@torch.no_grad()
def test_a_planted_change_has_effect_one_and_earlier_sites_none(
    tiny_pair, tmp_path, architecture, planted
):
    models = tiny_pair(architecture)
    rl = copy.deepcopy(models.base)
    if architecture == "gpt2":
        block = rl.transformer.h[1]
        weights = {"head": block.attn.c_proj.weight[16:24], "mlp": block.mlp.c_proj.weight}
    else:
        block = rl.model.layers[1]
        weights = {
            "head": block.self_attn.o_proj.weight.chunk(4, 1)[2],
            "mlp": block.mlp.down_proj.weight,
        }
    weights[planted.component].mul_(-2)
    pair = fp.ModelPair.load(models.folder / "base", tiny.save(rl, tmp_path))
    sites = [planted, Site("head", 1, 1), Site("mlp", 0), Site("embedding")]

    recipient, donor, patched = run_patches(
        pair.model("base"), pair.model("rl"), everywhere(), [[s] for s in sites]
    )

    assert abs(donor - recipient) > 0.01
    assert (patched - recipient) / (donor - recipient) == pytest.approx([1, 0, 0, 0], abs=2e-3)


@pytest.mark.parametrize("architecture", tiny.MAIN)
def test_in_the_last_layer_the_path_is_the_whole_effect_and_not_before(tiny_pair, architecture):
    pair = tiny_pair(architecture).pair
    whole, path = fp.patch(pair, DECISION).effects, fp.path_patch(pair, DECISION).effects
    differences = (whole.effect - path.effect).abs().groupby(whole.layer).max()
    assert differences[2] < 1e-4 and differences[0] > 1e-2


def test_splitting_the_sites_over_passes_changes_no_effect(llama, monkeypatch):
    kinds = ["readout", "mlp", "head", "embedding"]
    expected = patched_metrics(fp.patch(llama.pair, DECISION, kinds))
    monkeypatch.setattr(patch_engine, "TOKENS_PER_PASS", 3)
    assert patched_metrics(fp.patch(llama.pair, DECISION, kinds)) == pytest.approx(
        expected, abs=1e-4
    )


def test_an_unmerged_adapter_is_patched_like_a_merged_one(llama, tmp_path, monkeypatch):
    def metrics():
        return patched_metrics(
            fp.patch(fp.ModelPair.load(llama.folder / "base", tmp_path), DECISION)
        )

    tiny.save_adapter(llama.base, tmp_path)
    merged, apply = metrics(), loading._apply_adapter
    monkeypatch.setattr(loading, "_apply_adapter", lambda *given, merge: apply(*given, merge=False))
    assert max(merged.values()) - min(merged.values()) > 0.1
    assert metrics() == pytest.approx(merged, abs=1e-4)


def test_effects_are_a_ratio_of_means_and_flips_are_counted(llama, make_task):
    rollouts = fp.sample(llama.pair, make_task())
    decisions = fp.top_decisions(rollouts, fp.profile(llama.pair, rollouts), 6)
    effects, cases = fp.patch(llama.pair, decisions, ["residual"])
    assert (cases.recipient < 0).all() and (cases.donor > 0).all()
    means = cases.groupby("layer")[["recipient", "patched", "donor"]].mean()
    assert effects.effect.tolist() == pytest.approx(
        ((means.patched - means.recipient) / (means.donor - means.recipient)).tolist()
    )
    assert effects.flips.tolist() == (cases.patched > 0).groupby(cases.layer).sum().tolist()
    assert ((effects.low < effects.effect) & (effects.effect < effects.high)).all()


def test_what_cannot_be_patched_is_refused(llama, tiny_pair):
    same = fp.ModelPair.load(llama.folder / "base", llama.folder / "base", allow_identical=True)
    unlike = fp.ModelPair.load(llama.folder / "base", tiny_pair("gpt2").folder / "rl")
    refusals = {
        "same mean logit difference": lambda: fp.patch(same, DECISION),
        "one architecture": lambda: fp.patch(unlike, DECISION),
        "no 'heads' site": lambda: fp.patch(same, DECISION, ["heads"]),
        "equal lengths": lambda: fp.patch(same, [fp.Contrast("1 2", "1 2 3", "a", "b")]),
        "single tokens": lambda: fp.patch(same, [fp.Contrast("1", "2", "zebra", "b")]),
        "does not know where": lambda: fp.patch(tiny_pair("phimoe").pair, DECISION),
        "without attention": lambda: fp.path_patch(tiny_pair("lfm2").pair, DECISION),
    }
    for message, call in refusals.items():
        with pytest.raises(fp.InputError, match=message):
            call()


@pytest.mark.real
def test_gpt2s_indirect_object_heads_have_their_published_effects():
    contrasts = []
    for opening, a, b, place, thing in [
        ("When", " John", " Mary", "shops", "the bag"),
        ("When", " Tom", " James", "park", "the ball"),
        ("When", " Dan", " Sid", "shops", "an apple"),
        ("After", " Martin", " Amy", "park", "a drink"),
    ]:
        prompts = {
            s: f"{opening}{a} and{b} went to the {place},{s} gave {thing} to" for s in (a, b)
        }
        contrasts += [
            fp.Contrast(prompts[b], prompts[a], a, b),
            fp.Contrast(prompts[a], prompts[b], b, a),
        ]
    pair = fp.ModelPair.load("openai-community/gpt2", dtype="float32")

    effects, cases = fp.patch(pair, contrasts, ["head"], bos=True)
    paths = fp.path_patch(pair, contrasts, ["head"], bos=True).effects

    assert (cases.donor.mean(), cases.recipient.mean()) == pytest.approx(
        (3.5519, -3.5519), abs=1e-3
    )
    published = {
        (10, 7): -0.4799,
        (5, 5): 0.3435,
        (8, 6): 0.3186,
        (11, 10): -0.2782,
        (8, 10): 0.2779,
        (9, 9): 0.2636,
        (7, 9): 0.1922,
        (7, 3): 0.1242,
    }
    ours = effects.set_index(["layer", "head_index"]).effect
    assert {head: ours[head] for head in published} == pytest.approx(published, abs=1e-3)
    by_path = paths.set_index(["layer", "head_index"]).effect.sort_values().index.tolist()
    assert set(by_path[:2]) == {(10, 7), (11, 10)}
    assert set(by_path[-2:]) == {(9, 9), (9, 6)}
