"""Minimal fixes: planted ones, lucky ones, and a plain replay of each."""

import random
from dataclasses import replace

import numpy as np
import pandas as pd
import planted
import pytest
import tiny
from policies import ROAD, in_rounds

import forkpoint as fp
from forkpoint.interventions.minimal_fix.search import shrink
from forkpoint.interventions.minimal_fix.text_tree import TextTree
from forkpoint.workbench.engine.policy import Policy
from forkpoint.workbench.rollouts.continuations import finish
from forkpoint.workbench.rollouts.starts import Start


def test_the_minimal_fix_is_the_planted_token_among_harmless_ones(tmp_path):
    base = {
        ">": {"a": 1}, "a": {"m": 1}, "b": {"m": 1}, "m": {"y": 1}, "y": {"8": 1},
        "x": {"c": 1}, "c": {"7": 1}, "d": {"7": 1},
    }  # fmt: skip
    pair = planted.pair(tmp_path, base, {">": {"b": 1}, "m": {"x": 1}, "x": {"d": 1}})
    [fix] = fp.minimal_fix(pair, planted.task()).minimal_fixes.to_dict("records")
    assert (fix["start_size"], fix["size"], fix["positions"].tolist()) == (3, 1, [2])
    assert (fix["base_text"], fix["text"]) == ("amy8", "amxc7")
    assert fix["marked_text"].startswith("am[y→x]c7")
    assert (fix["minimal"], fix["chance_without"], fix["chance_with"]) == (True, 0, 1)
    [capped] = fp.minimal_fix(pair, planted.task(), max_replays=1).minimal_fixes.itertuples()
    assert (capped.size, capped.minimal, capped.replays) == (3, False, 1)


def test_fixes_that_are_luck_do_no_better_on_fresh_draws(llama, make_task, tmp_path):
    (tmp_path / "luck.py").write_text(
        "import zlib\ndef luck(text, _):\n    return zlib.crc32(text.encode()) % 4 == 0\n"
    )
    questions, grading = [f"{n}?{n % 7 * '!'}" for n in range(99)], f"{tmp_path}/luck.py:luck"
    task = make_task((), questions, fp.Grading(reward=grading), max_new_tokens=20)
    fixes = fp.minimal_fix(llama.pair, task).minimal_fixes
    assert len(fixes) > 10 and fixes["size"].median() <= 2
    assert abs((fixes.chance_with - fixes.chance_without).mean()) < 0.2


@pytest.mark.parametrize("seed", range(40))
def test_shrinking_ends_where_no_member_can_be_dropped_whatever_the_verdicts(seed):
    start = tuple(range(random.Random(seed).randint(1, 40)))

    def is_right(positions):
        lucky = random.Random(f"{seed}{positions}").random() < len(positions) / 50
        return positions == start or lucky

    [fix] = in_rounds([shrink(start)], lambda asked: [p if is_right(p) else None for _, p in asked])
    assert is_right(fix)
    assert not any(is_right(fix[:n] + fix[n + 1 :]) for n in range(len(fix)))


@pytest.mark.parametrize("architecture", [*tiny.MAIN, "gemma2"])
def test_fixes_hold_and_are_minimal_under_a_plain_replay(
    tiny_pair, make_task, tmp_path, architecture
):
    models, questions = tiny_pair(architecture), [f"What is {n} times 7?" for n in range(30)]
    (tmp_path / "reward.py").write_text(
        "def one_in_4(text, _):\n    return sum(text.encode()) % 4 == 0\n"
    )
    task = make_task(stop=(), questions=questions, max_new_tokens=8)
    task = replace(task, grading=fp.Grading(reward=f"{tmp_path}/reward.py:one_in_4"))
    fixes, rollouts = fp.minimal_fix(models.pair, task)

    def replay(prompt, positions):
        ids = []
        while len(ids) < 8 and 0 not in ids:
            model = models.rl if len(ids) in positions else models.base
            ids.append(int(tiny.logits(model, [*prompt, *ids])[-1].argmax()))
        return ids, sum(tiny.tokenizer().decode([i for i in ids if i]).encode()) % 4 == 0

    verdicts = pd.crosstab(rollouts.problem_id, rollouts.policy, rollouts.correct, aggfunc="first")
    assert set(fixes.problem_id) == set(verdicts.index[verdicts.rl & ~verdicts.base]) != set()
    for fix in fixes.itertuples():
        prompt, at = task.encode(models.pair)[int(fix.problem_id)].prompt_ids, set(fix.positions)
        assert replay(prompt, at) == (fix.token_ids.tolist(), True)
        assert not any(replay(prompt, at - {dropped})[1] for dropped in at)


@pytest.mark.parametrize("architecture", ["llama", "longrope"])
def test_replays_from_the_first_new_token_equal_those_from_the_prompt(
    tiny_pair, make_task, architecture
):
    pair, rng = tiny_pair(architecture).pair, random.Random(0)
    task = make_task((), ["What is 6 times 7?"], max_new_tokens=40).greedy()
    [problem] = task.encode(pair)
    greedy = [fp.sample(pair, task, role).token_ids[0] for role in ("base", "rl")]
    tree = TextTree(pair, problem, *greedy)
    assert tree.starts([range(40)])[0].prefix == greedy[1].tolist()
    columns = ["token_ids", "text", "finish", "switch_positions", "replaced"]
    for first in (0, 20):
        candidates = [rng.sample(range(first, 40), rng.choice([1, 3, 9])) for _ in range(8)]
        plain = [
            Start(problem, (), Policy("base", scripted=True), switch_at=frozenset(switches))
            for switches in candidates
        ]
        expected, starts = finish(pair, task, plain)[columns], tree.starts(candidates)
        assert min(len(start.prefix) for start in starts) >= first
        pd.testing.assert_frame_equal(finish(pair, task, starts)[columns], expected)
        assert expected.replaced.map(len).max() > 1
        # Once they are known, nothing is left to decode.
        again = [tree.starts([switches])[0] for switches in candidates]
        assert [start.prefix for start in again] == [ids.tolist() for ids in expected.token_ids]
        assert [[*start.replaced.values()] for start in again] == expected.replaced.tolist()


def test_with_nothing_to_fix_the_table_is_empty(tmp_path):
    pair = planted.pair(tmp_path, ROAD | {"a": {"x": 1}}, {"a": {"y": 1}})
    fixes, rollouts = fp.minimal_fix(pair, planted.task(), max_problems=np.int64(1))
    assert fixes.empty and "marked_text" in fixes
    assert rollouts.correct.tolist() == [True, False]
