"""Gates, the oracle, blends and prefix transfer."""

import json
import math

import numpy as np
import planted
import pytest
import tiny
from pydantic import ValidationError
from scipy.stats import chisquare

import forkpoint as fp

BASE = {">": {"a": 0.6, "b": 0.3, "c": 0.1}}
RL = {">": {"a": 0.2, "b": 0.3, "c": 0.5}}


def texts(rollouts, policy):
    return [ids.tolist() for ids in rollouts[rollouts.policy == policy].token_ids]


def assert_drawn_from(rollouts, policy, weights):
    counts = (
        rollouts[rollouts.policy == policy].text.value_counts().reindex(list("abc"), fill_value=0)
    )
    assert chisquare(counts, counts.sum() * np.array(weights) / sum(weights)).pvalue > 0.001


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
@pytest.mark.parametrize(("direction", "writer"), [("forward", "base"), ("reverse", "rl")])
def test_a_percentile_is_taken_over_the_writers_own_responses(
    llama, make_task, kind, direction, writer
):
    curve, rollouts = fp.cross_sample(
        llama.pair, make_task(), fp.Gate(**{kind: "p70"}), direction=direction, control=False
    )
    tokens = fp.profile(llama.pair, rollouts[rollouts.policy == writer])
    measure = {
        "js": tokens.js,
        "kl": tokens.kl_rl_base,
        "entropy": tokens.entropy_base,
        "log_ratio": (tokens.logp_rl - tokens.logp_base) * (1 if writer == "base" else -1),
        "surprisal": -tokens[f"logp_{writer}"] / tokens[f"entropy_{writer}"],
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


@pytest.mark.parametrize(
    "gate",
    [
        fp.Gate(js="p80"),
        fp.Gate(kl=0.3),
        fp.Gate(log_ratio="p20"),
        fp.Gate(surprisal=0.5, up_to=1),
        fp.Gate(disagree=True),
    ],
    ids=str,
)
def test_an_export_keeps_the_positions_where_any_gate_fires(llama, make_task, tmp_path, gate):
    rollouts = fp.sample(llama.pair, make_task(samples=4), "base")
    rollouts = rollouts.assign(correct=rollouts.sample_index % 2 == 0)
    fp.export(
        fp.corrections(llama.pair, rollouts, keep_shortest=1, with_rl=True),
        tmp_path / "out.json",
        gate,
    )
    tokens = fp.profile(llama.pair, rollouts)
    delta, surprisal = tokens.logp_rl - tokens.logp_base, -tokens.logp_base / tokens.entropy_base
    fires = {
        "js": tokens.js > tokens.js.quantile(0.8) + 1e-6,
        "kl": tokens.kl_rl_base > 0.3,
        "log_ratio": delta <= delta.quantile(0.2) + 1e-6,
        "surprisal": (surprisal > 0.5) & (surprisal <= 1),
        "disagree": tokens.rank_base_of_rl_top > 1,
    }[gate.kind]
    kept = {
        (f"base/{row['problem_id']}/{row['gen_index']}", position + 1 - row["prompt_length"])
        for row in json.loads((tmp_path / "out.json").read_text())["rollouts"]
        for position in row["decision_positions"]
    }
    assert kept == set(zip(tokens.rollout_id[fires], tokens.position[fires], strict=True)) != set()


@pytest.mark.parametrize(
    "gate",
    [
        *({"js": level} for level in ("p101", "high", math.nan, [1], True)),
        *({}, {"js": 1, "kl": 1}, {"random": "p5"}),
        *({"log_ratio": 0, "up_to": 1}, {"js": 1, "up_to": 0.5}),
    ],
)
def test_a_gate_that_means_nothing_is_refused(gate):
    with pytest.raises(ValidationError):
        fp.Gate(**gate)


@pytest.mark.parametrize(
    "gate", [fp.Gate(js=math.inf), fp.Gate(log_ratio=-math.inf), fp.Gate(kl="p7.5")]
)
def test_a_gate_survives_json(gate):
    assert fp.Gate(**json.loads(json.dumps(gate.model_dump(mode="json"), allow_nan=False))) == gate


def test_extrapolation_draws_from_its_formula_and_is_rl_at_zero(tmp_path):
    pair, task = planted.pair(tmp_path, BASE, RL), planted.task(samples=1500, max_new_tokens=1)
    table, rollouts = fp.extrapolate(pair, task, [-1, 0, 0.5])
    assert texts(rollouts, table.policy[0]) == texts(rollouts, "base")
    assert texts(rollouts, table.policy[1]) == texts(rollouts, "rl")
    weights = [RL[">"][letter] ** 1.5 / BASE[">"][letter] ** 0.5 for letter in "abc"]
    assert_drawn_from(rollouts, table.policy[2], weights)


def test_the_shift_on_the_base_is_rl_and_on_a_third_model_follows_its_formula(tmp_path):
    pair, task = planted.pair(tmp_path, BASE, RL), planted.task(samples=1500, max_new_tokens=1)
    table, rollouts = fp.transfer(pair, task, tmp_path / "base")
    assert [texts(rollouts, p) for p in table.policy] == [
        texts(rollouts, r) for r in ("base", "rl")
    ]

    third = {"a": 0.3, "b": 0.6, "c": 0.1}
    table, rollouts = fp.transfer(
        pair, task, tiny.save(planted.chain({">": third}), tmp_path / "s"), [2]
    )
    weights = [third[letter] * (RL[">"][letter] / BASE[">"][letter]) ** 2 for letter in "abc"]
    assert_drawn_from(rollouts, table.policy[1], weights)
    assert list(pair.members) == ["base", "rl"]


def test_a_third_model_may_have_another_architecture_but_not_other_tokens(
    llama, tiny_pair, make_task, tmp_path
):
    gpt2 = tiny_pair("gpt2")
    table, rollouts = fp.transfer(llama.pair, make_task(), gpt2.folder / "base")
    assert texts(rollouts, "third") == texts(fp.sample(gpt2.pair, make_task(), "base"), "base")
    assert texts(rollouts, "third") != texts(rollouts, table.policy[1])

    other = type(tiny.tokenizer()).from_pretrained(gpt2.folder / "base")
    other.add_tokens(["<new>"])
    with pytest.raises(fp.InputError, match="1 are only in third"):
        fp.transfer(llama.pair, make_task(), tiny.save(gpt2.base, tmp_path, other))


def test_the_prefix_that_holds_the_decision_carries_the_outcome(tmp_path):
    base = {">": {"a": 1}, "a": {"y": 1}, "x": {"7": 1}, "y": {"8": 1}}
    pair = planted.pair(tmp_path, base, {"a": {"x": 1}})
    table = fp.prefix_transfer(pair, planted.task(2), [0.25, 0.5, 1]).prefix_transfer
    assert table.groupby("finisher").accuracy.agg(list).to_dict() == {
        "base": [0, 0, 1, 1],
        "rl": [1, 1, 0, 0],
    }


@pytest.mark.parametrize("architecture", [*tiny.MAIN, "lfm2"])
def test_a_model_that_finishes_its_own_prefix_repeats_its_response(
    tiny_pair, make_task, architecture
):
    folder = tiny_pair(architecture).folder / "base"
    pair = fp.ModelPair.load(folder, folder, allow_identical=True, device="cpu")
    finished = fp.prefix_transfer(pair, make_task(), [0.5]).prefix_continuations
    own = finished[finished.writer == "base"]
    assert own.prefix_length.any()
    assert [ids.tolist() for ids in own.token_ids] == texts(
        fp.sample(pair, make_task(), "base"), "base"
    )
