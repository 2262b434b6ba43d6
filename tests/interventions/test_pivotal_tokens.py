"""Pivotal token search, where the pivot is planted."""

import random
from itertools import pairwise

import numpy as np
import planted
import pytest
from policies import ROAD, in_rounds

import forkpoint as fp
from forkpoint.interventions.pivotal_tokens.search import find_pivots
from forkpoint.interventions.pivotal_tokens.sentences import sentence_bounds


@pytest.mark.parametrize("seed", range(20))
def test_with_exact_chances_the_search_finds_just_the_planted_jump(seed):
    rng = random.Random(seed)
    length = rng.randint(1, 5000)
    jump, after, asked = rng.randrange(length), rng.choice([0, 0.1, 0.7, 1]), []

    def chances(questions):
        asked.extend(questions)
        return [0.5 if prefix <= jump else after for _, prefix in questions]

    assert in_rounds([find_pivots(length, 0.2)], chances) == [[jump]]
    assert len(asked) <= 2 + length.bit_length()


def test_a_prompt_whose_outcome_is_nearly_settled_is_not_searched():
    def chances(questions):
        return [0.1 if prefix < 4 else 1 for _, prefix in questions]

    assert in_rounds([find_pivots(8, 0.2)], chances) == [[]]


def test_a_planted_pivotal_token_is_found_and_confirmed(tmp_path):
    pair = planted.pair(tmp_path, ROAD | {"a": {"x": 0.5, "y": 0.5}}, {"a": {"x": 1}})
    task = planted.task(samples=6)
    rollouts = fp.sample(pair, task, "base")
    pivots = fp.pivotal_tokens(pair, task, rollouts, samples=20).pivotal_tokens
    assert set(rollouts.correct) == {True, False}
    assert pivots.rollout_id.tolist() == rollouts.rollout_id.tolist()
    assert set(pivots.position) == {1} and pivots.confirmed.all()
    assert pivots.text.tolist() == ["x" if right else "y" for right in rollouts.correct]
    assert pivots.after.tolist() == rollouts.correct.astype(float).tolist()


def test_fresh_draws_throw_out_what_the_search_took_from_noise(tmp_path):
    # Only the last letter matters, but each road there splits the same draws in another way.
    roads = {">": {"a": 0.5, "b": 0.5}, "a": {"x": 1}, "b": {"y": 1}}
    ends = {"x": {"7": 0.5, "8": 0.5}, "y": {"7": 0.5, "6": 0.5}}
    pair, task = planted.pair(tmp_path, roads | ends, {">": {"a": 1}}), planted.task(12)
    pivots = fp.pivotal_tokens(pair, task, fp.sample(pair, task, "base"), samples=4).pivotal_tokens
    noise, real = pivots[pivots.position < 2], pivots[pivots.position == 2]
    assert len(noise) > 3 and noise.confirmed.sum() <= 1
    assert len(real) > 3 and real.confirmed.all()


def test_policy_or_model_says_who_continues(tmp_path):
    pair = planted.pair(tmp_path, ROAD | {"a": {"y": 1}}, {"a": {"x": 1}})
    task = planted.task()
    # A column of the caller's need not be one that a run could store.
    rollouts = fp.sample(pair, task, "base").assign(note=b"\xff")

    def right_from_the_prompt(**options):
        result = fp.pivotal_tokens(pair, task, rollouts, samples=np.int64(3), **options)
        return result.pivot_searches.query("length == 0").right.item()

    assert right_from_the_prompt() == 0
    assert right_from_the_prompt(policy="rl") == right_from_the_prompt(model="rl") == 3
    with pytest.raises(fp.InputError, match="not both"):
        right_from_the_prompt(policy="rl", model="rl")


@pytest.mark.parametrize(
    "sentences",
    [
        ["It costs 3.50 in all.", " Is that so?\n\n", "Wait. Let me check!", " It has no end"],
        ["A heading\nof two lines\n \n", "So x = 7 here. Yes."],
        ["首先我们计算两个数的和。", "然后再把结果乘以三得到答案。"],
        ["Short."],
    ],
)
def test_sentences_are_cut_between_tokens(sentences):
    tokens = [bytes([byte]) for byte in "".join(sentences).encode()]
    cut = [b"".join(tokens[start:end]).decode() for start, end in pairwise(sentence_bounds(tokens))]
    assert cut == sentences
    # A token that runs past the end of a sentence stays whole.
    assert sentence_bounds([b"One long sentence", b". And", b" then another one."]) == [0, 2, 3]


def test_the_planted_sentence_is_found_and_the_changes_sum_to_the_whole(tmp_path):
    def chained(*texts):
        return {first: {second: 1} for text in texts for first, second in pairwise(text)}

    roads = chained(">ABCDEFGHIJ. K", "xLMNOPQRST!\nabcdfgijkl7", "yUVWXYZ_+=?\t8")
    roads |= {"K": {"x": 0.5, "y": 0.5}}
    pair = planted.pair(tmp_path, roads, {"K": {"x": 1}}, hidden_size=64)
    task = planted.task(samples=4, max_new_tokens=48)
    rollouts = fp.sample(pair, task, "base")
    result = fp.pivotal_tokens(pair, task, rollouts, unit="sentence", samples=20, threshold=0.001)
    pivots, searches = result
    assert set(rollouts.correct) == {True, False} and pivots.confirmed.all()
    expected = [" KxLMNOPQRST!\n" if right else " KyUVWXYZ_+=?\t8" for right in rollouts.correct]
    assert pivots.text.str.removesuffix("<|endoftext|>").tolist() == expected
    start = searches.query("length == 0 and not fresh")
    whole = rollouts.correct.to_numpy(float) - (start.right / start.n).to_numpy()
    np.testing.assert_allclose(pivots.search_change, whole)
    assert searches.groupby("rollout_id").length.nunique().max() <= 4
    assert result.charts()[0].title == "Pivotal sentences"
