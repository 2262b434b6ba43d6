"""`behaviours`, and the control that is matched on replacements, on planted pairs."""

import copy

import numpy as np
import planted
import pytest
import tiny
import torch
from app_pages import click, opened, param
from plain_loop import observed, plain_response
from policies import texts

import forkpoint as fp
from benchmarks.simulated_gpu import simulated_gpu
from forkpoint.workbench.engine.clusters import ClusterGate, NearestCluster
from forkpoint.workbench.engine.policy import Policy
from forkpoint.workbench.rollouts.decisions import rivals
from forkpoint.workbench.rollouts.generation import roll_out

pytestmark = pytest.mark.filterwarnings("ignore:There are no clusters")
DIGITS = tiny.tokenizer().convert_tokens_to_ids(list("0123456789"))
QUESTIONS = [f"What is {n}?" for n in range(24)]


def share_of_digits(text, answer):
    return sum(map(str.isdigit, text)) / 8


@torch.no_grad()
def biased(module, tokens, bias):
    """GPT-2's last norm has a bias, so one axis of its final state can be held at 1."""
    module = copy.deepcopy(module)
    module.transformer.ln_f.weight[0], module.transformer.ln_f.bias[0] = 0, 1
    module.lm_head.weight[tokens, 0] += bias
    return module


@pytest.mark.parametrize("bias", [(0, 4), (4, 0)], ids=["raised", "lowered"])
def test_a_logit_bias_on_digits_is_found_as_that_group_and_no_other(tmp_path, make_task, bias):
    plain = tiny.model("gpt2", tie_word_embeddings=False, eos_token_id=None)
    folders = [tiny.save(biased(plain, DIGITS, b), tmp_path / str(b)) for b in bias]
    sign = np.sign(bias[1] - bias[0])
    grading = fp.Grading(
        reward=lambda text, answer: sign * share_of_digits(text, answer), outcome="reward"
    )
    task = make_task((), QUESTIONS, grading, samples=4, max_new_tokens=8, temperature=1)
    with pytest.warns(UserWarning, match="no clusters.*different final states"):
        result = fp.behaviours(fp.ModelPair.load(*folders), task, {"q": fp.Gate(tokens=["q"])})
    groups = result.behaviours.set_index("name")
    # Where RL suppresses a token, the shift of its draw can also land on a named group's.
    least = 0.95 if sign > 0 else 0.85
    assert least < groups.recovery["digits"] < 1.05 and least < groups.lost["digits"] < 1.05
    assert groups.drop("digits")[["recovery", "lost"]].abs().max().max() < 1 - least
    assert groups.drop("q").share.sum() == pytest.approx(1)
    assert sign * (groups.rate_rl - groups.rate_base)["digits"] > 200
    every, matched = result.behaviour_controls.to_dict("records")
    assert every["recovery"] == pytest.approx(1, abs=0.05) and matched["name"] == "digits"


def test_the_finding_names_the_operator_and_shows_a_response_that_it_mends(write_config, tmp_path):
    # RL changes the opening letter, which does not matter, and the operator, which does.
    road = {"a": {"c": 1}, "b": {"c": 1}, "+": {"8": 1}, "-": {"7": 1}}
    base = road | {">": {"a": 0.9, "b": 0.1}, "c": {"+": 0.8, "-": 0.2}}
    planted.pair(tmp_path, base, {">": {"a": 0.1, "b": 0.9}, "c": {"+": 0.1, "-": 0.9}})
    (tmp_path / "last.py").write_text(
        "def seven(text, answer):\n    return text[-1:] == '7'\n"
        "def is_sign(place):\n    return {'+': True}[place.replacing]\n"
    )
    tiny.write_lines(tmp_path / "many.jsonl", [{"question": q, "answer": "7"} for q in QUESTIONS])
    groups = {
        "First Letter": {"replacing": ["a"]},
        "all of them": {"js": 0},
        "minus for plus": {
            "all": [{"tokens": ["-"]}, {"replacing": ["+"]}, {"function": "last.py:is_sign"}]
        },
    }
    config = write_config(
        tmp_path,
        pair={role: str(tmp_path / role) for role in ("base", "rl")},
        problems={"path": "many.jsonl"},
        prompt={"template": "{question}>"},
        sampling={"samples": 8, "temperature": 1, "max_new_tokens": 6},
        grading={"reward": "last.py:seven"},
        steps=["profile", {"behaviours": {"groups": groups}}],
    )
    run = fp.run(config, tmp_path / "run")
    assert run.takeaways[1].startswith(
        "Choosing the operator carries 100% of the gain (100 to 100)"
    )
    groups = run.table("behaviours").set_index("name")
    assert groups.recovery[["openers", "First Letter"]].tolist() == [0, 0]
    assert groups.share[["operators", "openers", "First Letter"]].tolist() == [0.5] * 3
    assert groups.substitutions["operators"] == "'+' → '-'"
    assert groups.recovery["all of them"] == 1 and np.isnan(groups.rate_rl["minus for plus"])
    assert "where JS > 0.01. Replacing as many tokens, chosen at random" in run.takeaways[1]
    rl = run.table("rollouts", step="profile")
    assert groups.rate_rl["operators"] == 1000 * len(rl) / rl.token_ids.map(len).sum()
    _, matched = run.table("behaviour_controls").to_dict("records")
    assert matched["replaced_share"] == pytest.approx(groups.replaced_share["operators"], rel=0.15)
    assert 0.3 < matched["recovery"] < 0.7 and matched["lead_low"] > 0
    example = run.record["steps"][1]["example"]
    assert [
        example[side][part] for side in ("before", "after") for part in ("token", "rest")
    ] == list("+8-7")
    assert (
        example["shared"] in ("ac", "bc") and "The base writes all the rest" in example["caption"]
    )

    page = opened(run.folder, "Behaviours")
    first = run.table("behaviour_positions").set_index("name").loc["operators"].iloc[0]
    page = click(page, f"open/{first.rollout_id}:{first.position}")
    place = [param(page, key) for key in ("page", "profile", "response", "token")]
    # A group on JS has had the base's responses profiled too, so the step's profile is its own.
    assert place == ["Tokens", "behaviours", first.rollout_id, "2"]

    tokens = run.table("tokens", step="profile").set_index(["rollout_id", "position"])
    for row in run.table("behaviour_positions").itertuples():
        assert rivals(tokens.loc[row.rollout_id, row.position]) == (row.token_base, row.token_rl)


@torch.no_grad()
def test_a_cluster_fires_where_the_plain_models_final_states_point_to_it(llama, make_task):
    centres = np.random.default_rng(0).normal(size=(2, llama.base.config.hidden_size))
    policy = Policy("base", ClusterGate(query=NearestCluster.among(centres), cluster=1))
    task = make_task(samples=2)
    rollouts = roll_out(llama.pair, task, [policy])
    for row in rollouts.itertuples():
        ids = torch.tensor([[*row.prompt_ids, *row.token_ids[:-1]]])
        base, rl = (
            m.model(ids).last_hidden_state[0, len(row.prompt_ids) - 1 :]
            for m in (llama.base, llama.rl)
        )
        nearest = ((rl - base).numpy() @ centres.T).argmax(1)
        assert row.switch_positions.tolist() == np.flatnonzero(nearest == 1).tolist()
    assert 0 < rollouts.switch_positions.map(len).sum() < rollouts.token_ids.map(len).sum()
    with simulated_gpu():
        assert observed(roll_out(llama.pair, task, [policy])) == observed(rollouts)


def test_two_planted_directions_are_two_clusters_measured_on_other_problems(tmp_path, make_task):
    # RL differs only in two positions' embeddings. With silent blocks, each has one direction.
    base = tiny.model("gpt2", tie_word_embeddings=False, eos_token_id=None)
    silent = {name: torch.zeros_like for name, _ in base.named_parameters() if "c_proj" in name}
    base = tiny.changed(base, silent | {"transformer.wte.weight": lambda weight: weight / 10})
    questions = [f"{n}" for n in range(10, 34)]
    task = make_task((), questions, samples=4, max_new_tokens=6, temperature=1)
    pair = fp.ModelPair.load(tiny.save(base, tmp_path / "base"))
    task = fp.Task(
        [
            p
            for p, e in zip(task.problems, task.encode(pair), strict=True)
            if len(e.prompt_ids) == len(task.encode(pair)[-1].prompt_ids)
        ],
        task.prompt,
        task.sampling,
    )
    start = len(task.encode(pair)[-1].prompt_ids) - 1
    flip = torch.ones(base.config.n_positions, 1).index_fill(
        0, torch.tensor([start + 1, start + 4]), -1
    )
    rl = tiny.changed(base, {"transformer.wpe.weight": lambda weight: weight * flip})
    pair = fp.ModelPair.load(tmp_path / "base", tiny.save(rl, tmp_path / "rl"))
    result = fp.behaviours(pair, task, built_in=False, clusters=2, discover_on=4)
    assert result.behaviours.problems.tolist() == [len(task.problems) - 4] * 2
    by_cluster = result.behaviour_positions.groupby("name").position.unique()
    assert sorted(map(list, by_cluster)) == [[1], [4]]
    for name, policy in zip(result.behaviours.name, result.behaviours.policy, strict=True):
        switched = result.rollouts[result.rollouts.policy == policy].switch_positions
        assert set(map(tuple, switched)) - {()} == {tuple(by_cluster[name])}


@pytest.mark.parametrize("direction", ["forward", "reverse"])
def test_the_matched_control_replaces_as_many_tokens_as_each_gate(llama, make_task, direction):
    task = make_task((), tiny.QUESTIONS, samples=8, max_new_tokens=16)
    gates = [fp.Gate(js="p90"), fp.Gate(js="p60"), fp.Gate(js=9)]
    curve, rollouts = fp.cross_sample(
        llama.pair, task, gates, direction=direction, control="replacements"
    )
    gated, controls = curve[~curve.control], curve[curve.control]
    assert set(controls.control_kind) == {"replacements"}
    assert np.allclose(controls.changed_share, gated.changed_share, rtol=0.15, atol=0)
    assert gated.changed_share.iloc[0] > 0 == gated.changed_share.iloc[2]
    assert set(rollouts.policy) == {"base", "rl", *curve.policy}
    primary, rate = (
        controls.policy.iloc[0].rstrip("]").split("+")[0],
        controls.policy.iloc[0].rstrip("]").split("=")[1],
    )
    [problem, *_] = task.encode(llama.pair)
    plain = plain_response(llama, task, problem, 0, Policy(primary, fp.Gate(random=float(rate))))
    assert texts(rollouts, controls.policy.iloc[0])[0] == plain[0]
