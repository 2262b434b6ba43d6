"""Cross-sampling: its gates, budgets and controls, and the oracle."""

import copy
import math

import numpy as np
import planted
import pytest
import tiny
import torch
from policies import BASE, RL, assert_drawn_from, texts

import forkpoint as fp


@pytest.mark.parametrize("architecture", tiny.MAIN)
@pytest.mark.parametrize(
    ("direction", "primary", "other"), [("forward", "base", "rl"), ("reverse", "rl", "base")]
)
@pytest.mark.parametrize("gate", [fp.Gate(js=-1), fp.Gate(entropy=-1)])
def test_no_budget_is_the_primary_and_an_open_gate_is_the_other(
    tiny_pair, make_task, architecture, direction, primary, other, gate
):
    result = fp.cross_sample(
        tiny_pair(architecture).pair, make_task(), gate, direction=direction, budgets=[0, None]
    )
    assert texts(result.rollouts, "base") != texts(result.rollouts, "rl")
    assert result.curve.switched_share.tolist() == [0, 1, 0, 1]
    assert result.curve.control.tolist() == [False, False, True, True]
    for policy, expected in zip(result.curve.policy, [primary, other] * 2, strict=True):
        assert texts(result.rollouts, policy) == texts(result.rollouts, expected)


@pytest.mark.parametrize("gate", [fp.Gate(js=0.15), fp.Gate(entropy=4.6)])
@pytest.mark.parametrize("direction", ["forward", "reverse"])
def test_the_control_switches_the_same_share_elsewhere(
    llama, make_task, monkeypatch, gate, direction
):
    # With nothing to end a response early, all are of one length and the match is exact.
    monkeypatch.setattr(llama.pair, "end_tokens", frozenset())
    task = make_task(stop=(), samples=8, max_new_tokens=25)
    curve, rollouts = fp.cross_sample(
        llama.pair, task, gate, direction=direction, budgets=[2, None]
    )
    gated, controls = curve[~curve.control], curve[curve.control]
    assert 0 < gated.switched_share.iloc[0] < gated.switched_share.iloc[1] < 0.9
    assert controls.switched_share.tolist() == gated.switched_share.tolist()
    switches = {
        policy: [p.tolist() for p in responses.switch_positions]
        for policy, responses in rollouts.groupby("policy")
    }
    assert switches[gated.policy.iloc[0]] == [p[:2] for p in switches[gated.policy.iloc[1]]]
    assert switches[gated.policy.iloc[1]] != switches[controls.policy.iloc[1]]


@torch.no_grad()
def test_a_gain_planted_at_one_position_is_recovered_there_and_not_at_random(tmp_path, make_task):
    # With silent blocks, GPT-2 sees only a token and its position. RL differs at one position.
    base = tiny.model("gpt2", tie_word_embeddings=False, eos_token_id=None)
    for block in base.transformer.h:
        for parameter in (*block.attn.c_proj.parameters(), *block.mlp.c_proj.parameters()):
            parameter.zero_()
    rl, [mark] = copy.deepcopy(base), tiny.tokenizer().encode("#")
    task = make_task(
        stop=(), questions=[f"({chr(65 + n)})" for n in range(26)], samples=2, max_new_tokens=20
    )
    (tmp_path / "reward.py").write_text("def marked(text, answer):\n    return '#' in text\n")
    task = fp.Task(
        task.problems, task.prompt, task.sampling, fp.Grading(reward=f"{tmp_path}/reward.py:marked")
    )
    prompt_length = len(task.prompt.encode("(A)", tiny.tokenizer()))
    rl.transformer.wpe.weight[prompt_length + 2] = 100 * rl.lm_head.weight[mark]
    pair = fp.ModelPair.load(tiny.save(base, tmp_path / "base"), tiny.save(rl, tmp_path / "rl"))

    for direction, by_gate in (("forward", 1), ("reverse", 0)):
        curve, rollouts = fp.cross_sample(pair, task, fp.Gate(js=0.01), direction=direction)
        gated, control = curve.itertuples()
        assert {
            p for ps in rollouts[rollouts.policy == gated.policy].switch_positions for p in ps
        } == {3}
        assert gated.recovery == by_gate
        assert abs(control.recovery - by_gate) > 0.7


@pytest.mark.parametrize("architecture", tiny.MAIN)
@pytest.mark.parametrize(
    ("direction", "primary", "other"), [("forward", "base", "rl"), ("reverse", "rl", "base")]
)
def test_the_greedy_oracle_is_the_other_model_and_a_shut_gate_the_primary(
    tiny_pair, make_task, architecture, direction, primary, other
):
    gates = [fp.Gate(disagree=True), fp.Gate(entropy=math.inf), fp.Gate(log_ratio=-math.inf)]
    curve, rollouts = fp.cross_sample(
        tiny_pair(architecture).pair,
        make_task(stop=()).greedy(),
        gates,
        direction=direction,
        control="both",
    )
    oracle, *shut = curve[~curve.control].itertuples()
    assert texts(rollouts, oracle.policy) == texts(rollouts, other) != texts(rollouts, primary)
    assert 0 < oracle.switched_share == oracle.changed_share < 1
    assert all(texts(rollouts, row.policy) == texts(rollouts, primary) for row in shut)
    controls = curve[curve.control & (curve.gate == "disagree")]
    assert controls.control_kind.tolist() == ["positions", "tokens"]
    assert all(texts(rollouts, policy) != texts(rollouts, other) for policy in controls.policy)


def test_a_gate_on_the_token_redraws_without_bias(tmp_path):
    pair, task = planted.pair(tmp_path, BASE, RL), planted.task(samples=1500, max_new_tokens=1)
    gates = [fp.Gate(log_ratio=math.inf), fp.Gate(log_ratio=-0.3)]
    curve, rollouts = fp.cross_sample(pair, task, gates, control=False)
    assert_drawn_from(rollouts, curve.policy[0], [0.2, 0.3, 0.5])
    # Only an a is redrawn. On the draw that gave it, RL would reach c one time in six.
    assert_drawn_from(rollouts, curve.policy[1], [0.6 * 0.2, 0.3 + 0.6 * 0.3, 0.1 + 0.6 * 0.5])
    assert curve.switched_share[1] == pytest.approx(0.6, abs=0.04)
    assert curve.changed_share[1] == pytest.approx(0.6 * 0.8, abs=0.04)


@pytest.mark.parametrize("kind", ["js", "kl", "entropy", "log_ratio", "surprisal"])
@pytest.mark.parametrize(("direction", "primary"), [("forward", "base"), ("reverse", "rl")])
def test_a_percentile_is_taken_over_the_generating_policys_responses(
    llama, make_task, kind, direction, primary
):
    curve, rollouts = fp.cross_sample(
        llama.pair, make_task(), fp.Gate(**{kind: "p70"}), direction=direction, control=False
    )
    tokens = fp.profile(llama.pair, rollouts[rollouts.policy == primary])
    measure = {
        "js": tokens.js,
        "kl": tokens.kl_rl_base,
        "entropy": tokens.entropy_base,
        "log_ratio": (tokens.logp_rl - tokens.logp_base) * (1 if primary == "base" else -1),
        "surprisal": -tokens[f"logp_{primary}"] / tokens[f"entropy_{primary}"],
    }[kind]
    assert curve.threshold.item() == pytest.approx(np.percentile(measure, 70), abs=1e-4)
    assert curve.percentile.item() == 70


def test_the_smallest_share_is_the_cheapest_gate_that_reaches_the_target(tmp_path):
    base = {">": {"a": 0.7, "b": 0.3}, "a": {"m": 1}, "b": {"m": 1}, "m": {"8": 1}}
    pair = planted.pair(tmp_path, base, {">": {"a": 0.3, "b": 0.7}, "m": {"7": 1}})
    gates = [fp.Gate(js=level) for level in (0.01, 0.5, 0.7)] + [fp.Gate(entropy=0.1)]
    for direction in ("forward", "reverse"):
        result = fp.cross_sample(pair, planted.task(8, samples=4), gates, direction=direction)
        [row] = result.smallest_share().itertuples()
        assert (row.gate, row.threshold, row.switched_share, row.moved) == ("js", 0.5, 0.25, 1)
        assert row.over_control_low > 0.4


def test_with_no_gain_the_key_finding_is_that_of_the_gate_that_switches_most(
    write_config, tmp_path
):
    sweep = {"gates": {"js": [0.2, 0.1, 0.15]}, "budgets": [0, None]}
    config = write_config(tmp_path, steps=[{"cross_sample": sweep}])
    [step] = fp.run(config, tmp_path / "run", {"problems.limit": 2}).record["steps"]
    assert "no gain" in step["headline"]
    assert step["key_finding"].startswith("Base, taking RL's token where JS > 0.1:")
    assert step["findings"][4].startswith("Base, taking RL's token where JS > 0.2:")


def test_budgets_may_be_an_array_and_a_repeat_counts_once(llama, make_task):
    budgets = np.array([2, 1, 2])
    result = fp.cross_sample(
        llama.pair, make_task(), fp.Gate(js=0.1), budgets=budgets, control=False
    )
    assert result.curve.budget.tolist() == [2, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gate": None}, "not a gate"),
        ({"gate": []}, "not a gate"),
        ({"gate": 0.1}, "not a gate"),
        ({"direction": "back"}, "'forward' or 'reverse'"),
        ({"budgets": 3}, "should be a list"),
        ({"budgets": []}, "`budgets`"),
        ({"budgets": [-1]}, "greater than or equal to 0"),
        ({"control": "token"}, "'both', 'replacements' or 'all'"),
    ],
)
def test_a_bad_argument_is_an_input_error(llama, make_task, options, message):
    with pytest.raises(fp.InputError, match=message):
        fp.cross_sample(llama.pair, make_task(), **{"gate": fp.Gate(js=0.1)} | options)
