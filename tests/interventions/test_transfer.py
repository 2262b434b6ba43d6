"""RL's shift, added to a third model."""

import numpy as np
import planted
import pytest
import tiny
from policies import BASE, RL, assert_drawn_from, texts

import forkpoint as fp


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

    file = tiny.save(gpt2.base, tmp_path) / "tokenizer.json"
    file.write_text(file.read_text().replace("<|im_end|>", "<new>"))
    with pytest.raises(fp.InputError, match="1 are only in third"):
        fp.transfer(llama.pair, make_task(), tmp_path)


def test_strengths_may_be_a_number(llama, make_task):
    result = fp.transfer(llama.pair, make_task(), llama.folder / "base", np.float32(0.5))
    assert result.transfer.strength.tolist() == [0, 0.5]
