import copy
import json
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import planted
import pytest
import tiny
import torch
from safetensors.torch import load_file, save_file

import forkpoint as fp
from forkpoint.interventions.steering import Steering, fitting, targets
from forkpoint.interventions.steering.steered import random_like, steered_policy
from forkpoint.workbench.engine import tree
from forkpoint.workbench.engine.capture import Capture
from forkpoint.workbench.engine.hooks import HookPoint
from forkpoint.workbench.pair import pool
from forkpoint.workbench.stats import intervals

QUICK = {"steps": 2, "responses": 2, "bands": 0, "random_draws": 1}
VECTOR = 2 * torch.randn(32, generator=torch.Generator().manual_seed(3))


@pytest.fixture(scope="module", autouse=True)
def few_resamples():
    """Intervals would be a third of these tests' time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(intervals, "RESAMPLES", 100)
        yield


def saved(folder, tensors):
    folder.mkdir(exist_ok=True)
    save_file(tensors, folder / "steering_vectors.safetensors")
    return folder


def by_hand(module, vectors):
    """A copy of the model, with a plain hook on each layer."""
    module = copy.deepcopy(module)
    trunk = module.base_model
    for layer, vector in vectors.items():
        block = (trunk.h if hasattr(trunk, "h") else trunk.layers)[layer]
        block.register_forward_hook(lambda _, args, output, vector=vector: output + vector)
    return module


def plain_kl(rl, model, rollouts):
    """In float64 and from whole forward passes: on RL's top 64 tokens, and the rest as one."""
    parts = []
    for row in rollouts.itertuples():
        ids, start = torch.tensor([[*row.prompt_ids, *row.token_ids]]), len(row.prompt_ids) - 1
        p, q = (
            m(ids).logits[0, start:-1, : len(tiny.tokenizer())].double().softmax(-1)
            for m in (rl, model)
        )
        order = p.argsort(-1, descending=True)
        p, q = (
            torch.cat([d[:, :64], d[:, 64:].sum(-1, keepdim=True)], -1)
            for d in (p.detach().gather(-1, order), q.gather(-1, order))
        )
        parts.append((p * (p / q).log()).sum(-1))
    return torch.cat(parts).mean()


@pytest.fixture(scope="module")
def plant(tmp_path_factory, make_task):
    """RL is an ordinary checkpoint whose only change is a bias on layer 1's output."""
    folder, base = tmp_path_factory.mktemp("plant"), tiny.model("llama", mlp_bias=True)
    rl = tiny.changed(base, {"model.layers.1.mlp.down_proj.bias": lambda bias: bias + 2 * VECTOR})
    pair = fp.ModelPair.load(
        tiny.save(base, folder / "base"), tiny.save(rl, folder / "rl"), device="cpu"
    )
    task = make_task(questions=tiny.QUESTIONS, stop=(), samples=2, max_new_tokens=10)
    options = QUICK | {"steps": 10, "responses": 3}
    result = fp.steering(pair, task, folder / "vectors", **options)
    return SimpleNamespace(**locals())


def test_a_planted_vector_is_recovered_in_its_layer(plant):
    for method, tolerance in (("mean_difference", 1e-4), ("fitted", 0.02)):
        for layer, vector in plant.result.vectors[method].items():
            expected = 2 * VECTOR * (layer == 1)
            assert (vector - expected).norm() < tolerance * 2 * VECTOR.norm(), (method, layer)
    table, layers = plant.result.steering, plant.result.steering_layers
    assert (table.kl_removed[~table.control] > 0.98).all()
    assert (table.kl_removed[table.control] < 0.2).all()
    assert layers.kl_removed.tolist() == pytest.approx([0, 1, 0], abs=0.1)
    assert layers.kl_restored.tolist() == pytest.approx([0, 1, 0], abs=0.1)


def test_the_fit_finds_the_planted_vector_from_zero_and_goes_on_after_a_stop(plant, monkeypatch):
    def fit(workspace):
        options = Steering(steps=60, learning_rate=0.2, responses_per_step=4)
        return fitting.Fit(workspace, options, read, {1: 40.0}, {1: 0 * VECTOR}).run()[0][1]

    def stop_once(*arguments):
        calls.append(1)
        if len(calls) == 53:
            raise KeyboardInterrupt
        return add_gradient(*arguments)

    workspace, add_gradient, calls = fp.Workspace(plant.pair, plant.task), fitting.add_gradient, []
    read = targets.read_targets(workspace, plant.result.rollouts.query("policy == 'rl'"), 99)
    monkeypatch.setattr(fitting, "add_gradient", stop_once)
    with pytest.raises(KeyboardInterrupt):
        fit(workspace)
    resumed = fit(workspace)
    assert len(calls) == 53 + 10
    assert (resumed - 2 * VECTOR).norm() < 0.1 * 2 * VECTOR.norm()
    monkeypatch.setattr(fitting, "_STEPS_PER_STAGE", 60)
    assert torch.equal(fit(fp.Workspace(plant.pair, plant.task)), resumed)


def test_divergences_and_tokens_are_those_of_plain_forward_passes(plant):
    result = plant.result
    texts = result.rollouts.query("policy == 'rl' and sample_index == 0")
    vectors = result.vectors["fitted"]
    base_kl = plain_kl(plant.rl, plant.base, texts).item()
    assert result.steering_data.base_kl[0] == pytest.approx(base_kl, rel=1e-4)
    control = by_hand(plant.base, random_like(vectors, plant.task.sampling.seed, 0))
    assert result.steering.kl[1] == pytest.approx(plain_kl(plant.rl, control, texts).item(), 1e-4)

    alone = by_hand(plant.base, {1: vectors[1]})
    change = (tiny.distributions(alone, texts) - tiny.distributions(plant.base, texts)).mean(0)
    for direction, sign in (("promoted", 1), ("suppressed", -1)):
        tokens = result.moved_tokens(direction, 1)
        assert tokens.token_id.tolist() == np.argsort(-sign * change)[:10].tolist()
        np.testing.assert_allclose(tokens.probability_change, change[tokens.token_id], atol=1e-5)
    lens = result.steering_tokens.query("method == 'mean_difference' and layer == 1")
    direct = plant.base.lm_head.weight[:300] @ (plant.base.model.norm.weight * VECTOR)
    assert lens.token_id[:10].tolist() == direct.topk(10).indices.tolist()


def test_random_vectors_have_each_layers_norm_and_another_direction():
    vectors = {0: VECTOR, 2: 0.01 * VECTOR}
    first, second = (random_like(vectors, 0, draw) for draw in range(2))
    for layer, vector in vectors.items():
        assert first[layer].norm().item() == pytest.approx(vector.norm().item(), rel=1e-5)
        for other in (vector, second[layer]):
            assert torch.cosine_similarity(first[layer], other, 0).abs() < 0.6


def test_the_saved_folder_is_the_model_that_was_measured(plant):
    out, measured = plant.folder / "vectors", plant.result.rollouts
    stored = load_file(out / "mean_difference/steering_vectors.safetensors")
    assert torch.equal(stored["layers.1"], plant.result.vectors["mean_difference"][1])
    steered = fp.sample(fp.ModelPair.load(plant.folder / "base", out, device="cpu"), plant.task)
    steered = steered[steered.problem_id.isin(measured.problem_id)]
    in_step = measured[measured.policy.str.startswith("base+fitted")]
    assert steered.text.tolist() == in_step.text.tolist()
    assert steered.text.tolist() != measured[measured.policy == "base"].text.tolist()
    # It names its base, so it can stand alone. It also knows the problems that it has seen.
    alone = fp.sample(fp.ModelPair.load(out, device="cpu"), plant.task, "base")
    assert alone.text[steered.index].tolist() == steered.text.tolist()
    with pytest.raises(fp.InputError, match="3 "):
        fp.compare(plant.pair, plant.task, {"steered": out})


def test_zero_vectors_reproduce_the_base(llama, make_task):
    workspace = fp.Workspace(llama.pair, make_task())
    policy = steered_policy(llama.pair, "zero", {0: 0 * VECTOR, 2: 0 * VECTOR})
    assert workspace.sample([policy]).text.tolist() == workspace.rollouts("base").text.tolist()


@pytest.mark.parametrize("architecture", ["gpt2", "gemma2", "qwen3_5"])
def test_a_steered_model_and_its_gradient_match_plain_hooks(
    tiny_pair, make_task, tmp_path, monkeypatch, architecture
):
    models, vectors = tiny_pair(architecture), {0: VECTOR, 1: -0.5 * VECTOR.flip(0)}
    folder = saved(tmp_path, {f"layers.{layer}": vector for layer, vector in vectors.items()})
    pair = fp.ModelPair.load(models.folder / "base", folder, device="cpu")
    plain, ids = by_hand(models.base, vectors), [5, 9, 40, 7]
    torch.testing.assert_close(
        tiny.logits(pair.model("rl").module, ids), tiny.logits(plain, ids), atol=1e-4, rtol=1e-4
    )
    base = pair.model("base")
    assert not torch.allclose(tiny.logits(base.module, ids), tiny.logits(plain, ids), atol=0.1)

    workspace = fp.Workspace(pair, make_task(questions=tiny.QUESTIONS[2:4], max_new_tokens=4))
    rollouts = workspace.rollouts("rl")
    read = targets.read_targets(workspace, rollouts, 99)
    start = {layer: (0.3 * vector).requires_grad_() for layer, vector in vectors.items()}
    loss = plain_kl(plain, by_hand(models.base, start), rollouts)
    expected = torch.autograd.grad(loss, [*start.values()])
    for tokens_per_pass in (2048, 4):  # With so few, the layers are recomputed.
        monkeypatch.setattr(fitting, "TOKENS_PER_PASS", tokens_per_pass)
        leaves = {layer: vector.detach().requires_grad_() for layer, vector in start.items()}
        assert fitting.add_gradient(base, leaves, read) == pytest.approx(loss.item(), rel=1e-3)
        for vector, gradient in zip(leaves.values(), expected, strict=True):
            assert (vector.grad - gradient).norm() < 1e-3 * gradient.norm()


def test_other_libraries_see_the_vectors(llama, tmp_path):
    pair = fp.ModelPair.load(llama.folder / "base", saved(tmp_path, {"layers.1": VECTOR}))
    ids, point = [5, 9, 40, 7], HookPoint("residual", 1)
    in_base, in_steered = (Capture(pair.model(role)).at_end(ids, [point]) for role in pair.members)
    torch.testing.assert_close(in_steered[point] - in_base[point], VECTOR, atol=1e-4, rtol=0)
    logits = pair.to_transformer_lens()[1](torch.tensor([ids]))[0, :, :300]
    expected = tiny.logits(by_hand(llama.base, {1: VECTOR}), ids)
    torch.testing.assert_close(logits, expected, atol=1e-3, rtol=1e-3)


def test_vectors_go_on_a_base_that_is_an_adapter(llama, tmp_path):
    tuned = tiny.save_adapter(llama.base, tmp_path / "adapter").merge_and_unload()
    config = json.loads((path := tmp_path / "adapter/adapter_config.json").read_text())
    path.write_text(json.dumps(config | {"base_model_name_or_path": str(llama.folder / "base")}))
    pair = fp.ModelPair.load(path.parent, saved(tmp_path / "vectors", {"layers.2": VECTOR}))
    expected = tiny.logits(by_hand(tuned, {2: VECTOR}), [5, 9, 40])
    torch.testing.assert_close(tiny.logits(pair.model("rl").module, [5, 9, 40]), expected)


def test_the_gain_of_a_planted_choice_is_recovered_and_lost_with_its_layer(tmp_path):
    base = planted.chain({">": {"7": 0.1, "8": 0.9}})
    with torch.no_grad():  # On this free axis, the head prefers 7 to 8.
        base.lm_head.weight[[planted.token("7"), planted.token("8")], 9] = torch.tensor([2.0, -2])
    push = saved(tmp_path / "rl", {"layers.2": 0.3 * torch.eye(32)[9]})
    pair = fp.ModelPair.load(tiny.save(base, tmp_path / "base"), push, device="cpu")
    task = planted.task(problems=16, samples=4, max_new_tokens=2)
    task = fp.Task(task.problems, task.prompt, task.sampling, fp.Grading(outcome="reward"))
    options = {"methods": "mean_difference", "responses": 2, "random_draws": 2}
    result = fp.steering(pair, task, **options)
    steered, control = result.steering.to_dict("records")
    assert (steered["recovery"], steered["n"], control["n"]) == (1, 32, 32)
    assert steered["over_control"] == pytest.approx(1 - control["recovery"])
    assert steered["over_control_low"] > 0
    assert result.steering_bands.recovery_lost.tolist() == [0, 0, 1]
    assert result.moved_tokens("promoted").token.iloc[0] == "7"

    said = Steering(id="s").report(result, None)
    assert "recovers 100% of the gain (100 to 100)" in said.key_finding
    assert "without the vectors of layer 2: 100% of the gain" in said.findings[1]
    assert [row[2].split()[0] for row in said.details[0].rows[3:6]] == ["100", "100", "0"]
    assert "has a mean reward of" in " ".join(said.findings)


def test_long_responses_are_cut_and_unembedded_in_pieces(llama, make_task, monkeypatch):
    monkeypatch.setattr(targets, "ROWS_PER_UNEMBEDDING", 4)
    for module in (fitting, tree):
        monkeypatch.setattr(module, "TOKENS_PER_PASS", 8)
    kl_from_rl, sizes = fitting.kl_from_rl, []
    monkeypatch.setattr(fitting, "kl_from_rl", lambda *a: sizes.append(len(a[0])) or kl_from_rl(*a))
    task = make_task(stop=(), samples=1, max_new_tokens=9)
    others = [fp.Problem("0", tiny.QUESTIONS[5], "5"), task.problems[1]]
    options = QUICK | {"methods": "fitted", "layers": 0, "max_tokens": 6}
    result = fp.steering(llama.pair, task, fit_on=others, **options)
    [data] = result.steering_data.to_dict("records")
    assert (data["problems"], data["left_out"], result.steering.problems[0]) == (1, 1, 4)
    assert (data["positions"], data["cut_responses"], max(sizes)) == (6, 1, 4)


def test_later_steps_take_the_steered_base_by_its_id(write_config, command, tmp_path, monkeypatch):
    tiny.write_lines(tmp_path / "fit.jsonl", [{"question": "What is 1 plus 2?"}])
    steps = [
        {"steering": QUICK | {"fit_on": "fit.jsonl", "methods": "fitted", "layers": 2}},
        "compare",
        {"profile": {"pair": {"rl": "steering"}}},
    ]
    config = write_config(tmp_path, steps=steps, sampling={"samples": 1, "max_new_tokens": 4})
    assert command("run", config, "--out", tmp_path / "run").status == 0
    run = fp.Run.open(tmp_path / "run")
    table = run.table("steering")
    assert table.control.tolist() == [False, True]
    assert run.table("comparison").set_index("model").accuracy["steering"] == table.accuracy[0]
    assert run.table("tokens").js.max() > 1e-3
    assert not [warning for warning in run.record["warnings"] if "trained" in warning]
    checked = command("check", tmp_path / "run/vectors/steering", tmp_path / "run/vectors/steering")
    assert "both name the same files" in " ".join((checked.out + checked.err).split())

    monkeypatch.setattr(pool, "load_module", lambda *_: pytest.fail("a model was loaded"))
    shutil.rmtree(tmp_path / "run/vectors")
    pd.testing.assert_frame_equal(fp.run(config, tmp_path / "run").table("steering"), table)
    with pytest.raises(fp.InputError, match="made from 3 problems of the step 'compare'"):
        fp.run(write_config(tmp_path, steps=["steering", "compare"]), tmp_path / "seen")


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"layers.3": VECTOR}, "has 3 layers of width 32"),
        ({"layers.0": VECTOR[:8]}, r"the shape \[8\]"),
        ({"layer0": VECTOR}, "Name each as in"),
        ({"layers.0": VECTOR / 0}, "not finite"),
        ({"layers.0": 0 * VECTOR}, "vectors are all zero"),
    ],
)
def test_vectors_that_do_not_fit_are_refused(llama, tmp_path, no_models, tensors, message):
    with pytest.raises(fp.InputError, match=message):
        fp.ModelPair.load(llama.folder / "base", saved(tmp_path, tensors))


def test_what_cannot_be_done_is_refused_before_a_model_loads(llama, make_task, tmp_path, no_models):
    task, folder = make_task(), saved(tmp_path, {"layers.0": VECTOR})
    steered = fp.ModelPair.load(llama.folder / "base", folder)
    for message, call in {
        "changes no weight": lambda: fp.weights(steered),
        "names no base": lambda: fp.ModelPair.load(folder),
        "no layer 3": lambda: fp.steering(steered, task, layers="2-3"),
        "only one": lambda: fp.steering(steered, make_task(questions=["a", "a"])),
        "also measured on": lambda: fp.steering(steered, task, fit_on=task.problems),
        "did not write": lambda: fp.steering(steered, task, llama.folder),
    }.items():
        with pytest.raises(fp.InputError, match=message):
            call()
