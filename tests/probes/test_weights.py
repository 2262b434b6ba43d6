"""The `weights` step against planted updates, and against dense float64 numpy."""

import copy
import json

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from safetensors.torch import load_file, save_file
from scipy.linalg import subspace_angles

import forkpoint as fp
from forkpoint.workbench.weights import masks, spectra
from forkpoint.workbench.weights.derived import weights_of

UP = "model.layers.1.mlp.up_proj.weight"


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    module = tiny.model("llama", hidden_size=96, intermediate_size=160, num_hidden_layers=2)
    return module, tiny.save(module, tmp_path_factory.mktemp("wide"))


@pytest.fixture(autouse=True)
def seeded(wide):
    torch.manual_seed(7)


def planted(wide, folder, change):
    return fp.ModelPair.load(wide[1], tiny.save(tiny.changed(wide[0], {UP: change}), folder))


def row_of(pair, **options):
    return fp.weights(pair, **options).weights.set_index("tensor").loc[UP]


def test_a_rank_one_update_has_stable_rank_one_and_no_other_tensor_moves(wide, tmp_path, no_models):
    left, right = torch.randn(160), torch.randn(96)
    pair = planted(wide, tmp_path, lambda w: w + 0.01 * torch.outer(left, right))
    table = fp.weights(pair, top_k=8).weights.set_index("tensor")
    row, rest = table.loc[UP], table.drop(UP)
    assert row.delta_norm == pytest.approx(0.01 * float(left.norm() * right.norm()), rel=1e-5)
    assert [row.stable_rank, row.rank_1_share] == pytest.approx([1, 1], rel=1e-5)
    assert row.svd == "randomised" and row.spectrum[1] < 1e-5 * row.spectrum[0]
    assert set(table.index) == set(wide[0].state_dict())
    assert (rest.delta_norm == 0).all() and (rest.unchanged_share == 1).all()


@pytest.mark.parametrize("where, overlap", [("random", 0.5), ("principal", 1), ("off", 0)])
def test_a_sparse_update_gives_its_density_and_its_place(wide, tmp_path, where, overlap):
    weight = wide[0].state_dict()[UP]
    u, s, vt = np.linalg.svd(weight.double().numpy(), full_matrices=False)
    rebuilt = torch.from_numpy(np.abs(u[:, :8] * s[:8] @ vt[:8]))
    allowed = {"random": True, "principal": rebuilt > rebuilt.quantile(0.6)}
    mask = (torch.rand(weight.shape) < 0.3) & allowed.get(where, rebuilt < rebuilt.quantile(0.4))
    row = row_of(planted(wide, tmp_path, lambda w: w + 0.5 * mask), top_k=8)
    assert row.unchanged_share == pytest.approx(1 - float(mask.double().mean()))
    assert row.principal_overlap == pytest.approx(overlap, abs=0.03)
    assert row.principal_overlap_chance == 0.5


def test_a_rotation_leaves_the_spectrum_and_turns_the_subspace_by_its_angle(wide, tmp_path):
    basis, angle = torch.linalg.svd(wide[0].state_dict()[UP].double())[0], np.radians(20)
    turn = torch.eye(160, dtype=torch.float64)
    turn[0, 0] = turn[150, 150] = np.cos(angle)
    turn[150, 0], turn[0, 150] = np.sin(angle), -np.sin(angle)
    row = row_of(planted(wide, tmp_path, lambda w: basis @ turn @ basis.T @ w.double()), top_k=4)
    assert row.spectral_drift < 1e-7 < 1e-4 < row.spectral_drift_chance
    assert [row.max_angle, row.mean_angle] == pytest.approx([20, 5], abs=1e-3)


def test_flipped_signs_turn_nothing(wide, tmp_path):
    assert row_of(planted(wide, tmp_path, lambda w: -w)).max_angle < 1e-4


def test_noise_sits_at_its_chance_levels(wide, tmp_path):
    pair = fp.ModelPair.load(wide[1], tiny.save(tiny.nudged(wide[0], 0.01), tmp_path))
    rows = fp.weights(pair).matrices
    for name in ("stable_rank", "spectral_drift", "mean_angle", "principal_overlap"):
        assert (rows[name] / rows[f"{name}_chance"]).median() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(
    "architecture, dtypes",
    [
        ("llama", ("float32", "bfloat16")),
        ("qwen2", ("bfloat16", "float32")),
        ("gpt2", ("float16", "bfloat16")),
        ("phimoe", ("float32", "float32")),
    ],
)
def test_streamed_metrics_match_a_dense_computation(architecture, dtypes, tmp_path, monkeypatch):
    monkeypatch.setattr(spectra, "_ENTRIES_AT_ONCE", 200)
    base, stored = tiny.model(architecture), []
    for name, module, dtype in zip("ab", (base, tiny.nudged(base, 0.002)), dtypes, strict=True):
        module.to(getattr(torch, dtype)).save_pretrained(tmp_path / name, max_shard_size="30KB")
        files = (tmp_path / name).glob("*.safetensors")
        stored.append({k: v for file in files for k, v in load_file(file).items()})
    table = fp.weights(fp.ModelPair.load(tmp_path / "a", tmp_path / "b"), top_k=6).weights
    assert set(table.tensor) == set(stored[0])
    for row in table.itertuples():
        a, b = (tensors[row.tensor].double().numpy() for tensors in stored)
        x, y = (tensors[row.tensor].bfloat16().double().numpy() for tensors in stored)
        same = np.abs(y - x) <= 1e-3 * np.maximum(np.abs(x), np.abs(y))
        rounded = stored[0][row.tensor].to(getattr(torch, dtypes[1])).double().numpy()
        dense = {"delta_norm": np.linalg.norm(b - a), "unchanged_share": same.mean()}
        dense["rounding_norm"] = np.linalg.norm(rounded - a)
        if a.ndim == 2:
            values, k = np.linalg.svd(b - a, compute_uv=False), min(6, min(a.shape) // 2)
            (ua, sa, va), (ub, sb, _) = (np.linalg.svd(w, full_matrices=False) for w in (a, b))
            angles = np.degrees(subspace_angles(ua[:, :k], ub[:, :k]))
            rebuilt = np.abs(ua[:, :k] * sa[:k] @ va[:k])
            assert row.spectrum == pytest.approx(values[:6], rel=1e-4)
            dense |= {
                "stable_rank": (values**2).sum() / values[0] ** 2,
                "spectral_drift": np.linalg.norm(sb - sa) / np.linalg.norm(sa),
                "mean_angle": angles.mean(),
                "max_angle": angles.max(),
                "principal_overlap": (rebuilt > np.median(rebuilt))[~same].mean(),
            }
        assert {name: getattr(row, name) for name in dense} == pytest.approx(dense, rel=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_the_leading_singular_values_are_exact_whichever_way_they_are_found(seed):
    draws = np.random.default_rng(seed)
    (rows, columns), decay = draws.integers(60, 200, 2), [0.999, 0.9, 0.5][seed % 3]
    u, _, vt = np.linalg.svd(draws.normal(size=(rows, columns)), full_matrices=False)
    values = decay ** np.arange(len(vt)) * 10.0 ** draws.integers(-6, 3)
    svd = spectra.top_svd(torch.tensor(u * values @ vt, dtype=torch.float32), 5)
    assert svd.is_randomised == (decay < 0.99)
    assert svd.values.numpy() == pytest.approx(values[:5], rel=1e-5)
    assert np.abs(svd.rebuilt().numpy() - u[:, :5] * values[:5] @ vt[:5]).max() < 1e-4 * values[0]


def test_a_huge_matrixs_threshold_comes_from_some_rows_and_is_close(monkeypatch):
    monkeypatch.setattr(masks, "_MOST_SORTED", 5000)
    share = masks.largest(torch.randn(999, 50, generator=torch.Generator().manual_seed(0)), 0.2)
    assert float(share.double().mean()) == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize("share", [0.001, 0.01, 0.05, 0.2])
def test_the_largest_share_is_met_among_bfloat16s_ties(share):
    before = (0.02 * torch.randn(1000, 1000)).bfloat16()
    delta = (before + 2e-5 * torch.randn(before.shape)).bfloat16().float() - before.float()
    kept = masks.largest(delta, share)
    assert float(kept.double().mean()) == pytest.approx(share, rel=0.1)
    assert delta[kept].abs().min() >= delta[~kept].abs().max()


def test_what_rounding_alone_does_to_unrelated_runs_stands_beside_them(wide, tmp_path):
    base = copy.deepcopy(wide[0]).bfloat16().float()
    runs = [
        tiny.save(tiny.nudged(base, 1e-4, seed).bfloat16(), tmp_path / str(seed)) for seed in (8, 9)
    ]
    result = fp.weights(
        fp.ModelPair.load(tiny.save(base, tmp_path / "base"), runs[0]), {"b": runs[1]}
    )
    shared, single = (t[t.kind == "mlp"].mean(numeric_only=True) for t in reversed(result))
    assert shared.jaccard == pytest.approx(shared.jaccard_noise, rel=0.1)
    assert shared.jaccard > 5 * shared.jaccard_chance
    assert single.principal_overlap == pytest.approx(single.principal_overlap_noise, abs=0.03)
    assert single.principal_overlap < 0.2


def test_two_runs_share_what_was_planted_in_both(wide, tmp_path):
    first, second = torch.rand(160, 96) < 0.2, torch.rand(160, 96) < 0.4
    basis, right = torch.linalg.qr(torch.randn(160, 6)).Q, torch.randn(4, 96)

    def overlap(name, delta, other_delta):
        other = tiny.save(
            tiny.changed(wide[0], {UP: lambda w: w + other_delta}), tmp_path / f"{name}2"
        )
        pair = planted(wide, tmp_path / name, lambda w: w + delta)
        return fp.weights(pair, {"other": other}).weight_overlaps.set_index("tensor").loc[UP]

    row = overlap("sparse", 0.5 * first, 0.5 * second)
    assert row.jaccard == pytest.approx(int((first & second).sum()) / int((first | second).sum()))
    assert row.jaccard == pytest.approx(row.jaccard_chance, abs=0.01)
    row = overlap("low", basis[:, :4] @ right, basis[:, 2:] @ right)
    assert [row.subspace_overlap, row.subspace_overlap_chance] == pytest.approx(
        [0.5, 4 / 160], 1e-4
    )


@pytest.mark.parametrize(
    "architecture, options",
    [
        (
            "llama",
            {"use_rslora": True, "alpha_pattern": {"q_proj": 9}, "rank_pattern": {"up_proj": 3}},
        ),
        ("llama", {"target_modules": ["embed_tokens"], "modules_to_save": ["lm_head"]}),
        ("qwen2", {"target_modules": ["q_proj"], "bias": "all"}),
        ("gpt2", {"fan_in_fan_out": True}),
    ],
)
def test_an_adapter_is_read_as_peft_merges_it(tiny_pair, tmp_path, architecture, options):
    models = tiny_pair(architecture)
    tuned = tiny.save_adapter(models.base, tmp_path, **options)
    for name, parameter in tuned.named_parameters():
        if parameter.requires_grad and "lora_A" not in name:
            parameter.data += 0.1 * torch.randn(parameter.shape)
    tuned.save_pretrained(tmp_path, save_embedding_layers=False)
    merged = tuned.merge_and_unload().state_dict()
    read = weights_of(fp.ModelPair.load(models.folder / "base", tmp_path).members["rl"])
    for name, key in read.keys.items():
        assert torch.allclose(read.read(name), merged[key], atol=1e-6), key
        assert torch.allclose(read.read(name, slice(2, 5)), merged[key][2:5], atol=1e-6)


def test_the_step_needs_no_problems_says_what_lora_fixes_and_resumes(llama, tmp_path, no_models):
    tiny.save_adapter(llama.base, tmp_path / "adapter")
    config = {
        "pair": {"base": llama.folder / "base", "rl": tmp_path / "adapter"},
        "models": {"full": llama.folder / "rl"},
        "steps": [{"weights": {"others": "full"}}],
    }
    run = fp.run(config, tmp_path / "run")
    assert run.table("weights").stable_rank.max() <= 2
    assert all(
        words in str(run.steps[0]["findings"]) for words in ("LoRA adapter of rank 2", "'full'")
    )
    assert len(fp.figures(run)) == 9
    assert fp.run(config, tmp_path / "run").steps == run.steps


def test_the_step_and_the_function_give_the_same_tables(llama, tmp_path, no_models):
    other = tiny.save(tiny.nudged(llama.base, seed=9), tmp_path / "other")
    # Python may give numpy's numbers, and any share that a config may.
    options = {"layers": [0, 2], "top_k": 3, "principal_share": 0.0005}
    from_numpy = {"layers": np.array([0, 2]), "top_k": np.int64(3), "geometry": np.True_}
    config = {
        "pair": {"base": llama.folder / "base", "rl": llama.folder / "rl", "device": "cpu"},
        "models": {"other": other},
        "steps": [{"weights": options | {"others": "other"}}],
    }
    run = fp.run(config, tmp_path / "run")
    result = fp.weights(llama.pair, {"other": other}, **options | from_numpy)
    for name, table in result._asdict().items():
        pd.testing.assert_frame_equal(run.table(name)[table.columns], table, obj=name)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"top_k": 0}, "`top_k` is 0"),
        ({"principal_share": 1}, "`principal_share` is 1"),
        ({"others": ["runs/seed2"]}, "by name"),
        ({"others": {"rl": "runs/seed2"}}, "cannot name a model"),
    ],
)
def test_a_bad_option_is_named(llama, options, message):
    with pytest.raises(fp.InputError, match=message):
        fp.weights(llama.pair, **options)


def test_savers_may_differ_in_prefix_tying_buffers_and_padding(tiny_pair, tmp_path):
    models = tiny_pair("gpt2")
    rl = copy.deepcopy(models.rl)
    rl.resize_token_embeddings(len(tiny.tokenizer()))
    file = tiny.save(rl, tmp_path) / "model.safetensors"
    tensors = {k.removeprefix("transformer."): v.clone() for k, v in rl.state_dict().items()}
    save_file(tensors | {"h.0.attn.bias": torch.ones(1, 1, 4, 4)}, file)
    resaved = fp.weights(fp.ModelPair.load(models.folder / "base", tmp_path)).weights
    usual, embedding = fp.weights(models.pair).weights, resaved.tensor == "transformer.wte.weight"
    assert resaved.delta_norm[~embedding].tolist() == usual.delta_norm[~embedding].tolist()
    shared = rl.lm_head.weight - models.base.lm_head.weight[: -tiny.PADDING]
    assert resaved.delta_norm[embedding].item() == pytest.approx(shared.norm().item())


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda t, c: t.pop(UP), f"has {UP}"),
        (lambda t, c: t.update({"v_head.weight": torch.ones(2)}), "has v_head.weight"),
        (lambda t, c: t.update({UP: torch.ones(7, 32)}), f"{UP} (48 × 32 against 7 × 32)"),
        (lambda t, c: t[UP].fill_(torch.nan), "layers.1.mlp.up_proj.weight of"),
        (lambda t, c: c.update(quantization_config={"quant_method": "fp8"}), "is quantised"),
    ],
)
def test_tensors_that_cannot_be_compared_are_named(llama, command, tmp_path, change, message):
    folder = tiny.save(llama.rl, tmp_path / "rl")
    tensors, config = dict(copy.deepcopy(llama.rl).state_dict()), llama.rl.config.to_dict()
    change(tensors, config)
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    path = tmp_path / "config.yaml"
    path.write_text(f"pair: {{base: {llama.folder / 'base'}, rl: rl}}\nsteps: [weights]")
    result = command("run", path, "--out", tmp_path / "run")
    assert result.status == 2 and message in result.err


def test_an_adapter_that_rewrites_its_base_is_refused(llama, tmp_path):
    tiny.save_adapter(llama.base, tmp_path, init_lora_weights="pissa")
    with pytest.raises(fp.InputError, match=r"pissa.*merge_and_unload"):
        fp.weights(fp.ModelPair.load(llama.folder / "base", tmp_path))


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_gpu_gives_the_same_metrics(llama):
    on_gpu = fp.ModelPair.load(
        llama.folder / "base", llama.folder / "rl", device="cuda", dtype="float32"
    )
    gpu, cpu = (fp.weights(pair).weights.select_dtypes(float) for pair in (on_gpu, llama.pair))
    assert np.allclose(gpu, cpu, rtol=1e-3, equal_nan=True)
