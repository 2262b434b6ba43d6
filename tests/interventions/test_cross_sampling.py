import copy

import pytest
import tiny
import torch

import forkpoint as fp


def texts(result, policy):
    return [ids.tolist() for ids in result.rollouts[result.rollouts.policy == policy].token_ids]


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
    assert texts(result, "base") != texts(result, "rl")
    assert result.curve.switched_share.tolist() == [0, 1, 0, 1]
    assert result.curve.control.tolist() == [False, False, True, True]
    for policy, expected in zip(result.curve.policy, [primary, other] * 2, strict=True):
        assert texts(result, policy) == texts(result, expected)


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
        policy: [p.tolist() for p in own.switch_positions]
        for policy, own in rollouts.groupby("policy")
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
