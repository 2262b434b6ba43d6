import random

import pytest
import tiny
import torch

from forkpoint.workbench.engine import tree as trees
from forkpoint.workbench.engine import tree_attention
from forkpoint.workbench.engine.scoring import final_states
from forkpoint.workbench.engine.tree import Tree, passes


def branching_sequences(seed, count, longest):
    rng, sequences = random.Random(seed), [[1]]
    for _ in range(count):
        stem = rng.choice(sequences)
        stem = stem[: rng.randint(0, len(stem))]
        sequences.append(
            stem + [rng.choice([2, 3, 258]) for _ in range(rng.randint(not stem, longest))]
        )
    return sequences


@pytest.mark.parametrize("seed", range(20))
def test_a_tree_has_one_node_for_each_distinct_prefix(seed):
    sequences = branching_sequences(seed, 12, 5)
    tree = Tree.of(sequences)
    assert len(tree.tokens) == len({tuple(s[: n + 1]) for s in sequences for n in range(len(s))})
    for ids, path in zip(sequences, tree.paths, strict=True):
        assert tree.tokens[path].tolist() == ids
        assert tree.depth[path].tolist() == list(range(len(ids)))
        assert [node for node in range(path[-1] + 1) if tree.end[node] > path[-1]] == path.tolist()


def test_passes_hold_every_sequence_once_and_stay_small(monkeypatch):
    monkeypatch.setattr(trees, "TOKENS_PER_PASS", 30)
    sequences = branching_sequences(0, 40, 12)
    groups = list(passes(sequences))
    assert sorted(index for group in groups for index in group) == list(range(41))
    for group in groups:
        members = [sequences[index] for index in group]
        assert len(Tree.of(members).tokens) <= max(30, 2 * max(map(len, members)))


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
@pytest.mark.parametrize("sequences", [branching_sequences(3, 14, 70), [list(range(2, 290))]])
def test_one_pass_over_a_tree_equals_a_pass_over_each_sequence(tiny_pair, architecture, sequences):
    models, tree = tiny_pair(architecture), Tree.of(sequences)
    model = models.pair.model("rl")
    assert len(tree.tokens) > 256  # Several blocks of queries.
    with torch.inference_mode():  # Not around `tiny_pair`, whose models later tests share.
        tree_logits = model.logits(final_states(model, tree))
    for ids, path in zip(sequences, tree.paths, strict=True):
        torch.testing.assert_close(
            tree_logits[path], tiny.logits_as_sampled(models.rl, ids), atol=1e-4, rtol=1e-4
        )


@pytest.mark.parametrize("architecture", ["qwen2", "gemma2"])
def test_a_gpu_reads_long_branches_as_plain_texts(tiny_pair, architecture, monkeypatch):
    models, trunk = tiny_pair(architecture), list(range(2, 200))
    sequences = [trunk, trunk[:30] + trunk[:40:-1], trunk[:30] + trunk[:-9:-1] + trunk, trunk[5:]]
    model, tree = models.pair.model("rl"), Tree.of(sequences)
    monkeypatch.setattr(tree_attention, "work_scale", lambda device: 4)
    monkeypatch.setattr(tree_attention, "attend", lambda *_: pytest.fail("it took blocks"))
    with torch.inference_mode():
        tree_logits = model.logits(final_states(model, tree)).cpu()
    for ids, path in zip(sequences, tree.paths, strict=True):
        expected = tiny.logits(models.rl, ids)
        torch.testing.assert_close(tree_logits[path], expected, atol=1e-4, rtol=1e-4)


def test_short_branches_off_a_long_trunk_do_not_each_run_it_again():
    trunk = list(range(2, 8002))
    branches = [[*trunk[:end], 1, 1, 1] for end in range(100, 8001, 100)]
    run = sum(len(Tree.of([branches[n] for n in group]).tokens) for group in passes(branches))
    assert run < 3 * len(trunk)
    assert len(list(passes([trunk, trunk[::-1]]))) == 2
