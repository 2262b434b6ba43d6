"""Where mixtures of experts route differently, against transformers' router logits."""

import numpy as np
import pandas as pd
import pytest
import tiny
import torch

import forkpoint as fp
from forkpoint.probes import noise_floor

ROUTER = "model.layers.1.mlp.gate.weight"


@torch.no_grad()
def swapped_by_router_logits(base, rl, rollouts):
    """By position and expert layer, from each model's own pass over one response at a time."""
    rows = []
    for row in rollouts.itertuples():
        ids = torch.tensor([[*row.prompt_ids, *row.token_ids]])
        chosen = []
        for module in (base, rl):
            logits = torch.stack(module.model(ids, output_router_logits=True).router_logits, 1)
            top = logits.topk(module.config.num_experts_per_tok).indices
            chosen.append(top[len(row.prompt_ids) - 1 : -1].tolist())
        rows += [
            [len({*in_base} - {*in_rl}) for in_base, in_rl in zip(*position, strict=True)]
            for position in zip(*chosen, strict=True)
        ]
    return np.array(rows)


@pytest.mark.parametrize(
    "architecture, way", [("qwen3_moe", "slow"), ("gpt_oss", "fast"), ("mixtral", "in turns")]
)
def test_the_swapped_experts_are_those_of_the_routers_logits(
    tiny_pair, make_task, architecture, way
):
    models = tiny_pair(architecture)
    paths = models.folder / "base", models.folder / "rl"
    pair = fp.ModelPair.load(*paths, device="cpu", one_at_a_time=way == "in turns")
    rollouts = fp.sample(pair, make_task(samples=2))
    if way == "slow":
        pair.model("rl").slow_path_reason = "the test says so"
    tokens = fp.profile(pair, rollouts)
    expected = swapped_by_router_logits(models.base, models.rl, rollouts)
    assert 0 < (expected > 0).mean() < 1
    assert np.array_equal(np.stack(tokens.swapped_experts), expected)
    assert tokens.rerouted_share.to_numpy() == pytest.approx((expected > 0).mean(1))


def test_a_planted_router_is_found_in_its_layer_and_an_older_profile_gains_it(
    write_config, tmp_path
):
    base = tiny.model("qwen3_moe", num_hidden_layers=3, mlp_only_layers=[2])
    rl = tiny.changed(base, {ROUTER: lambda weight: weight[[1, 0, 2, 3, 4, 5]]})
    pair = {"base": str(tiny.save(base, tmp_path / "base"))}
    pair["rl"] = str(tiny.save(rl, tmp_path / "rl"))
    config = write_config(tmp_path, pair=pair, steps=["profile"])
    run = fp.run(config, tmp_path / "run")

    tokens, [step] = run.table("tokens"), run.steps
    is_rerouted = swapped_by_router_logits(base, rl, run.table("rollouts"))[:, 1] > 0
    assert np.array_equal(np.stack(tokens.swapped_experts), np.outer(is_rerouted, [0, 1, 0]))
    share = is_rerouted.mean()
    assert step["summary"]["rerouted_share_by_layer"] == pytest.approx({"0": 0, "1": share})
    findings, js = " ".join(step["findings"]), tokens.js[is_rerouted].mean()
    assert f"difference is 1, and layer 1 has the most ({share:.1%})" in findings
    assert f"Mean JS is {js:.3f}" in findings and js > 2 * tokens.js[~is_rerouted].mean()
    charts = {chart["title"]: chart for chart in run.record["steps"][0]["charts"]}
    assert charts["Different experts, by layer"]["series"][0]["y"] == pytest.approx([0, share])

    for shard in tmp_path.glob("run/shards/tokens/*"):
        pd.read_parquet(shard).drop(columns=["swapped_experts", "rerouted_share"]).to_parquet(shard)
    assert fp.run(config, tmp_path / "run").steps[0]["findings"] == step["findings"]


def test_rounding_reroutes_in_bfloat16_and_not_in_float32(tiny_pair, make_task):
    models = tiny_pair("qwen3_moe")
    rollouts = fp.sample(models.pair, make_task(samples=1, stop=(), max_new_tokens=24))
    rough = fp.ModelPair.load(models.folder / "base", dtype="bfloat16", device="cpu")
    exact, rounded = (noise_floor(p, rollouts).rerouted_share[0] for p in (models.pair, rough))
    assert exact == 0 < rounded < 0.2
