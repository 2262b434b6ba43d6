"""Patching against a plain reference, planted changes, TransformerLens and nnsight."""

import cases
import numpy as np
import pandas as pd
import plain
import pytest
import tiny
import torch
from cases import CONTEXT, DECISION, metric
from scipy.special import rel_entr
from transformers import BloomConfig, BloomForCausalLM

import forkpoint as fp
from forkpoint.interventions.patch import engine as patch_engine
from forkpoint.interventions.patch.engine import Patcher
from forkpoint.workbench import Site
from forkpoint.workbench.models.site import COMPONENTS
from forkpoint.workbench.pair import loading
from forkpoint.workbench.rollouts.cases import Case

IDS = torch.tensor([CONTEXT])
FIVE = ["llama", "qwen2", "qwen3", "gemma2", "gpt2"]
ACTIVATIONS = [kind for kind in COMPONENTS if kind != "readout"]
WHERE = {"decision": slice(-1, None), "all": slice(None)}


def patched_metrics(result):
    return {Site.of(row): row["patched"] for row in result.case_effects.to_dict("records")}


@pytest.mark.parametrize("architecture", FIVE)
@pytest.mark.parametrize(("positions", "direction"), [("decision", "forward"), ("all", "reverse")])
def test_every_kind_of_site_matches_a_plain_pass(tiny_pair, architecture, positions, direction):
    models = tiny_pair(architecture)
    two = (models.base, models.rl)[:: 1 if direction == "forward" else -1]
    options = {"positions": positions, "direction": direction, "neurons": 5}
    measured = patched_metrics(fp.patch(models.pair, DECISION, ACTIVATIONS, **options))
    assert {site.component for site in measured} == set(ACTIVATIONS)
    expected = {s: metric(plain.patch(*two, CONTEXT, [s], WHERE[positions])) for s in measured}
    assert measured == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize("architecture", ["llama", "gemma2"])
def test_each_earlier_position_is_patched_alone_and_measured_by_kl(tiny_pair, architecture):
    models, sites = tiny_pair(architecture), ["residual 0", "k 1.1", "head 0.2"]
    options = {"sites": sites, "positions": "each", "window": 4, "metric": "kl"}
    rows = fp.patch(models.pair, DECISION, **options).case_effects
    wanted = tiny.logits(models.rl, CONTEXT)[-1].double().softmax(-1)
    assert rows.position.tolist() == np.repeat([-3, -2, -1, 0], 3).tolist()
    for row in rows.itertuples():
        at = len(CONTEXT) - 1 + row.position
        logits = plain.patch(
            models.base, models.rl, CONTEXT, [Site.parse(row.site)], slice(at, at + 1)
        )
        kl = rel_entr(wanted.numpy(), logits.double().softmax(-1).numpy()).sum()
        assert (row.patched, row.donor) == pytest.approx((kl, 0), abs=1e-4)
        assert row.token == tiny.tokenizer().decode([CONTEXT[at]])


@pytest.mark.parametrize("direction", ["forward", "reverse"])
def test_two_prompts_are_patched_within_one_model(llama, direction):
    contrast = fp.Contrast("1+8+2=3=", "1+5+2=3=", "7", "2")
    clean, corrupted, answer, foil = contrast.encode(llama.pair.tokenizer, False)
    ids, given = (corrupted, clean) if direction == "forward" else (clean, corrupted)
    result = fp.patch(llama.pair, [contrast], ["v", "mlp"], model="rl", direction=direction)
    for site, patched_metric in patched_metrics(result).items():
        logits = plain.patch(llama.rl, llama.rl, ids, [site], donor_ids=given)
        assert patched_metric == pytest.approx(float(logits[answer] - logits[foil]), abs=1e-4)


@pytest.mark.parametrize("architecture", FIVE)
def test_attribution_is_the_slope_of_a_small_patch(tiny_pair, architecture):
    models, step = tiny_pair(architecture), 0.02
    rows = fp.attribution_patch(models.pair, DECISION, ACTIVATIONS, positions="all", neurons=3)
    measured = {
        s: value - rows.case_effects.recipient[0] for s, value in patched_metrics(rows).items()
    }

    def slope(site):
        up, down = (
            metric(plain.patch(models.base, models.rl, CONTEXT, [site], strength=strength))
            for strength in (step, -step)
        )
        return (up - down) / (2 * step)

    assert max(map(abs, measured.values())) > 0.1
    assert measured == pytest.approx({site: slope(site) for site in measured}, abs=3e-3, rel=0.01)
    assert all(p.grad is None for p in models.pair.model("base").module.parameters())


def test_the_neurons_that_are_patched_are_the_strongest_by_attribution(llama):
    every = fp.attribution_patch(llama.pair, DECISION, "neuron", neurons=999).effects
    assert len(every) == 3 * 48
    best = every.sort_values("effect", key=abs).site.tail(4)
    assert set(fp.patch(llama.pair, DECISION, "neuron", neurons=4).effects.site) == set(best)


@pytest.mark.parametrize("architecture", tiny.MAIN)
@pytest.mark.parametrize("method", [fp.patch, fp.path_patch])
@torch.no_grad()
def test_heads_and_mlps_match_transformer_lens(tiny_pair, architecture, method):
    pair = tiny_pair(architecture).pair
    base, rl = pair.to_transformer_lens()
    (base_logits, unpatched), (rl_logits, given) = base.run_with_cache(IDS), rl.run_with_cache(IDS)

    def reference(site):
        block, hooks = f"blocks.{site.layer}", []
        if method is fp.path_patch:
            frozen = [f"blocks.{layer}.attn.hook_z" for layer in range(3)]
            hooks += [(name, lambda z, hook, name=name: unpatched[name].clone()) for name in frozen]
        if site.component == "head":
            z, head = f"{block}.attn.hook_z", site.head_index
            change = (
                given[z][0, -1, head] @ rl.W_O[site.layer, head]
                - unpatched[z][0, -1, head] @ base.W_O[site.layer, head]
            )
            name = f"{block}.hook_attn_out"
        else:
            name = f"{block}.hook_mlp_out"
            change = given[name][0, -1] - unpatched[name][0, -1]

        def edit(value, hook):
            return torch.cat([value[:, :-1], value[:, -1:] + change], 1)

        return metric(base.run_with_hooks(IDS, fwd_hooks=[*hooks, (name, edit)])[0, -1])

    result = method(pair, DECISION)
    expected = {site: reference(site) for site in patched_metrics(result)}
    assert len(expected) == 15
    assert patched_metrics(result) == pytest.approx(expected, abs=1e-4)
    before, after = metric(base_logits[0, -1]), metric(rl_logits[0, -1])
    effects = [(value - before) / (after - before) for value in expected.values()]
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
        return metric(logits[0, -1])

    measured = patched_metrics(fp.patch(pair, DECISION, list(modules)))
    assert len(measured) == 9
    assert measured == pytest.approx({site: reference(site) for site in measured}, abs=1e-4)


@pytest.mark.parametrize("architecture", tiny.PATCHABLE)
@pytest.mark.parametrize("start", [0, 8, 20])
def test_self_patching_changes_nothing_and_patching_everything_gives_the_donor(
    tiny_pair, architecture, start
):
    models = tiny_pair(architecture)
    base, rl = models.pair.model("base"), models.pair.model("rl")
    layout, case = base.layout, Case(CONTEXT, CONTEXT, cases.ANSWER, cases.FOIL, start)
    sites = [s for kind in COMPONENTS if layout.layers(kind) for s in layout.sites(kind)[::5]]
    recipient, donor = (
        metric(tiny.logits(module, CONTEXT)[-1]) for module in (models.base, models.rl)
    )

    same = Patcher(base, base, case, sites).patch([[site] for site in sites])
    assert [row.metric for row in same] == pytest.approx([recipient] * len(sites), abs=1e-4)
    last, readout = Site("residual", 2), Site("readout")
    whole, residual_only = Patcher(base, rl, case, [last]).patch([[last, readout], [last]])
    assert whole.metric == pytest.approx(donor, abs=1e-4)
    assert residual_only.metric != pytest.approx(donor, abs=1e-3)  # The readouts differ too.


@pytest.mark.parametrize("metric", ["logit_difference", "kl"])
def test_every_head_and_mlp_together_with_both_ends_are_the_donor(llama, metric):
    kinds = ["embedding", "head", "mlp", "readout"]
    effects = fp.patch(llama.pair, DECISION, kinds, together=True, metric=metric).effects
    assert effects.effect.tolist() == pytest.approx([1], abs=1e-3)


def assert_carries_all(pair, sites):
    """Together these have effect 1, and what comes before them or beside them has none."""
    whole = fp.patch(pair, DECISION, sites=sites, positions="all", together=True)
    assert abs(whole.case_effects.donor - whole.case_effects.recipient).item() > 0.01
    assert whole.effects.effect.item() == pytest.approx(1, abs=2e-3)
    others = ["head 1.1", "v 1.0", "q 1.2", "mlp 0", "embedding", "readout"]
    effects = fp.patch(pair, DECISION, sites=others, positions="all").effects
    assert effects.effect.tolist() == pytest.approx([0] * 6, abs=2e-3)


@pytest.mark.parametrize("architecture", [*FIVE, "gemma3"])
@pytest.mark.parametrize("part", ["values", "slice", "mlp"])
def test_a_planted_change_has_effect_one(tiny_pair, tmp_path, architecture, part):
    pair = cases.altered_pair(tiny_pair(architecture), tmp_path, part)
    grouped = [["v 1.1"], ["head 1.2", "head 1.3"]]
    values = [["v 1.2"], ["head 1.2"]] if architecture == "gpt2" else grouped
    for sites in {"values": values, "slice": [["head 1.2"]], "mlp": [["mlp 1"]]}[part]:
        assert_carries_all(pair, sites)


@pytest.mark.parametrize("merge", [True, False])
@pytest.mark.parametrize(
    ("module", "site"), [("v_proj", "v 1.1"), ("o_proj", "head 1.2"), ("up_proj", "mlp 1")]
)
def test_a_change_planted_in_an_adapter_has_effect_one(
    llama, tmp_path, monkeypatch, module, site, merge
):
    tuned = tiny.save_adapter(llama.base, tmp_path, target_modules=[module], layers_to_transform=1)
    weights = {
        name.split(".")[-3]: p.data for name, p in tuned.named_parameters() if "lora" in name
    }
    if module == "v_proj":
        weights["lora_B"][:8] = 0
    if module == "o_proj":
        weights["lora_A"][:, :16] = weights["lora_A"][:, 24:] = 0
    weights["lora_B"] *= 20
    tuned.save_pretrained(tmp_path, save_embedding_layers=False)
    apply, wanted = loading.apply_adapter, merge
    monkeypatch.setattr(
        loading,
        "apply_adapter",
        lambda module, adapter, _, **more: apply(module, adapter, wanted, **more),
    )
    assert_carries_all(fp.ModelPair.load(llama.folder / "base", tmp_path), [site])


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
    merged, apply = metrics(), loading.apply_adapter
    monkeypatch.setattr(
        loading,
        "apply_adapter",
        lambda module, adapter, _, **more: apply(module, adapter, False, **more),
    )
    assert max(merged.values()) - min(merged.values()) > 0.1
    assert metrics() == pytest.approx(merged, abs=1e-4)


def test_effects_are_a_ratio_of_means_and_flips_are_counted(llama, make_task):
    decisions = cases.real_decisions(llama.pair, make_task(), 6)
    effects, each = fp.patch(llama.pair, decisions, ["residual"])
    assert (each.recipient < 0).all() and (each.donor > 0).all()
    means = each.groupby("layer")[["recipient", "patched", "donor"]].mean()
    assert effects.effect.tolist() == pytest.approx(
        ((means.patched - means.recipient) / (means.donor - means.recipient)).tolist()
    )
    assert effects.flips.tolist() == (each.patched > 0).groupby(each.layer).sum().tolist()
    assert ((effects.low < effects.effect) & (effects.effect < effects.high)).all()


def test_keys_and_values_are_patched_at_all_positions_by_default(llama, tmp_path):
    pair = cases.altered_pair(llama, tmp_path, "values")
    assert fp.patch(pair, DECISION, sites="v 1.1").effects.effect.item() == pytest.approx(
        1, abs=2e-3
    )


def test_what_cannot_be_patched_is_refused(llama, tiny_pair, make_task, tmp_path):
    module = BloomForCausalLM(BloomConfig(vocab_size=300, hidden_size=16, n_layer=1, n_head=2))
    bloom = fp.ModelPair.load(
        tiny.save(module, tmp_path / "a"), tiny.save(tiny.nudged(module), tmp_path / "b")
    )
    pair = llama.pair
    same = fp.ModelPair.load(llama.folder / "base", llama.folder / "base", allow_identical=True)
    unlike = fp.ModelPair.load(llama.folder / "base", tiny_pair("gpt2").folder / "rl")
    refusals = {
        "same mean logit difference": lambda: fp.patch(same, DECISION),
        "same distribution": lambda: fp.patch(same, DECISION, metric="kl"),
        "same accuracy": lambda: fp.patch(same, make_task()),
        "one architecture": lambda: fp.patch(unlike, DECISION),
        "'head'": lambda: fp.patch(pair, DECISION, ["heads"]),
        "no head 3.0. Use one of the layers 0 to 2": lambda: fp.patch(
            pair, DECISION, sites="head 3.0"
        ),
        "head 1.3 reads k 1.1": lambda: fp.patch(pair, DECISION, sites="k 1.3"),
        "use 0 to 47": lambda: fp.patch(pair, DECISION, sites="neuron 1.48"),
        "is not a site": lambda: fp.patch(pair, DECISION, sites="head 1"),
        "`sites` is empty": lambda: fp.patch(pair, DECISION, sites=[]),
        "no 'mlp' site": lambda: fp.patch(bloom, DECISION),
        "no layer 7": lambda: fp.patch(pair, DECISION, layers=7),
        "no case": lambda: fp.patch(pair, DECISION.head(0)),
        "outside the": lambda: fp.patch(pair, cases.decisions((1, 9999))),
        "equal lengths": lambda: fp.patch(same, [fp.Contrast("1 2", "1 2 3", "a", "b")]),
        "single tokens": lambda: fp.patch(same, [fp.Contrast("1", "2", "zebra", "b")]),
        "goes with a `Task`": lambda: fp.patch(pair, DECISION, metric="accuracy"),
        "go with `contrasts`": lambda: fp.patch(pair, DECISION, bos=True),
        "`bos` and `model`": lambda: fp.patch(pair, make_task(), model="rl"),
        "Cases are what": lambda: fp.patch(pair, None),
        "no meaning in this call": lambda: fp.patch(pair, DECISION, decisions=3),
        "no gradient": lambda: fp.attribution_patch(pair, DECISION, "readout"),
        "does not know where": lambda: fp.patch(tiny_pair("phimoe").pair, DECISION),
        "Use one of the layers 1": lambda: fp.patch(
            tiny_pair("lfm2").pair, DECISION, sites="q 0.0"
        ),
    }
    for message, call in refusals.items():
        with pytest.raises(fp.InputError, match=message):
            call()


def test_no_hook_outlives_its_call_even_one_that_fails(llama, make_task, monkeypatch):
    pair = fp.ModelPair.load(llama.folder / "base", llama.folder / "rl")
    modules = [pair.model(role).module for role in ("base", "rl")]
    before = plain.hooks_of(*modules), tiny.logits(modules[0], CONTEXT)
    odd = make_task(samples=7, grading=cases.BY_PARITY)
    calls = [
        lambda: fp.patch(pair, DECISION, COMPONENTS),
        lambda: fp.path_patch(pair, DECISION, receivers=["k 2.0", "mlp 2"]),
        lambda: fp.attribution_patch(pair, DECISION, ACTIVATIONS),
        lambda: fp.patch(pair, odd, sites=["q 1.0", "mlp 1"], together=True),
        lambda: fp.circuit(pair, DECISION),
    ]
    for call in (*calls, lambda: fp.lens(pair, DECISION)):
        call()
    for call in calls:
        with monkeypatch.context() as broken, pytest.raises(ZeroDivisionError):
            broken.setattr(torch, "lerp", lambda *_: 1 / 0)
            call()
    assert plain.hooks_of(*modules) == before[0]
    assert torch.equal(tiny.logits(modules[0], CONTEXT), before[1])


def test_a_step_on_contrasts_gives_the_tables_of_the_function(llama, write_config, tmp_path):
    row = {"clean": "1+8+2=3=", "corrupted": "1+5+2=3=", "answer": "7", "foil": "2"}
    tiny.write_lines(tmp_path / "contrasts.jsonl", [row])
    options = {"model": "rl", "bos": True, "direction": "reverse"}
    config = write_config(tmp_path, steps=[{"patch": {"contrasts": "contrasts.jsonl", **options}}])
    run = fp.run(config, tmp_path / "run")
    for name, table in fp.patch(llama.pair, [fp.Contrast(**row)], **options)._asdict().items():
        pd.testing.assert_frame_equal(run.table(name)[table.columns], table)


@pytest.mark.parametrize("step", ["patch", "circuit", "lens"])
def test_a_step_on_decisions_refuses_the_options_of_contrasts_before_any_work(
    write_config, tmp_path, no_models, step
):
    config = write_config(tmp_path, steps=["profile", {step: {"model": "rl"}}])
    with pytest.raises(fp.InputError, match="go with `contrasts`"):
        fp.run(config, tmp_path / "run")


def test_sites_and_layers_can_be_any_iterable(llama):
    named = fp.patch(llama.pair, DECISION, sites=(f"mlp {layer}" for layer in (0, 2))).effects
    swept = fp.patch(llama.pair, DECISION, "mlp", layers=np.array([0, 2])).effects
    assert named.site.tolist() == swept.site.tolist() == ["MLP 0", "MLP 2"]
