"""Paths against a plain reference, and circuits against planted ones and GPT-2's published one."""

from pathlib import Path

import cases
import plain
import pytest
from cases import CONTEXT, DECISION, metric

import forkpoint as fp
from benchmarks import indirect_objects
from forkpoint.workbench import Site

SENDERS = ["embedding", "head 0.1", "mlp 0", "neuron 0.5", "head 1.2", "mlp 1", "head 2.0"]


@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gemma2", "gpt2"])
@pytest.mark.parametrize(
    ("receivers", "positions"),
    [
        ([], "all"),
        (["q 2.3"], "decision"),
        (["k 2.1"], "all"),
        (["v 1.0", "v 2.1", "q 1.3"], "all"),
        (["mlp 1"], "all"),
    ],
)
def test_a_path_matches_a_plain_reference(tiny_pair, architecture, receivers, positions):
    models, ends = tiny_pair(architecture), [Site.parse(name) for name in receivers]
    where = slice(None) if positions == "all" else slice(-1, None)
    effects, rows = fp.path_patch(
        models.pair, DECISION, sites=SENDERS, receivers=receivers, positions=positions
    )
    expected = [
        metric(plain.path_patch(models.base, models.rl, CONTEXT, Site.parse(name), ends, where))
        for name in SENDERS
    ]
    assert rows.patched.tolist() == pytest.approx(expected, abs=2e-4)
    assert (rows.patched - rows.recipient).abs().max() > 5e-3
    if receivers:  # The last sender comes too late to reach them.
        assert effects.effect.iloc[-1] == pytest.approx(0, abs=1e-4)


def test_a_path_with_no_meaning_is_refused(llama, tiny_pair):
    refusals = {
        "cannot start at 'residual'": {"components": "residual"},
        "cannot end at head 2.0": {"receivers": "head 2.0"},
        "head 2.3 reads v 2.1": {"receivers": "v 2.3"},
        "No sender comes before": {"sites": "head 2.0", "receivers": "q 2.1"},
    }
    for message, options in refusals.items():
        with pytest.raises(fp.InputError, match=message):
            fp.path_patch(llama.pair, DECISION, **options)
    for method in (fp.path_patch, fp.circuit):
        with pytest.raises(fp.InputError, match="without attention"):
            method(tiny_pair("lfm2").pair, DECISION)


@pytest.fixture(scope="module")
def many(make_task):
    return make_task(questions=[f"Is {n}{'!' * n}" for n in range(24)], samples=1)


def test_a_planted_circuit_is_found_and_holds_on_other_decisions(llama, many, tmp_path):
    pair = cases.altered_pair(llama, tmp_path, "slice")
    result = fp.circuit(pair, cases.real_decisions(pair, many, 24), positions="all", size=1)
    [whole] = result.faithfulness.itertuples()
    assert result.circuit_nodes.site.tolist() == ["head 1.2"] and result.verdict == "circuit"
    assert whole.restored == pytest.approx(1, abs=1e-3) and whole.random < 0.4
    assert whole.flips == whole.n and whole.n + result.effects.n[0] == 24
    assert result.circuit_edges[["sender", "receiver"]].values.tolist() == [["head 1.2", "logits"]]


def test_nodes_edges_and_faithfulness_are_what_patching_gives_on_each_half(llama, many):
    decisions = cases.real_decisions(llama.pair, many, 12)
    result = fp.circuit(llama.pair, decisions, size=5, threshold=0.005)
    is_aside = decisions.problem_id.isin(decisions.problem_id.unique()[1::2])
    finding, nodes = decisions[~is_aside], result.circuit_nodes.site.tolist()
    exact = fp.patch(llama.pair, finding, sites=nodes).effects
    assert result.circuit_nodes.effect.tolist() == pytest.approx(exact.effect.tolist(), abs=1e-3)
    whole = fp.patch(llama.pair, decisions[is_aside], sites=nodes, together=True).effects
    assert result.faithfulness.restored.iloc[-1] == pytest.approx(whole.effect.item(), abs=1e-3)
    inner = result.circuit_edges.query("receiver != 'logits'")
    assert len(inner)
    for edge in inner.itertuples():
        end = Site.parse(edge.receiver)
        end = llama.pair.layout.read_by(end, edge.input) if edge.input else end
        path = fp.path_patch(llama.pair, finding, sites=edge.sender, receivers=str(end)).effects
        assert edge.effect == pytest.approx(path.effect.item(), abs=1e-3)


def test_a_change_of_every_weight_is_called_spread_and_one_decision_untested(llama, many, tmp_path):
    assert (
        fp.circuit(llama.pair, cases.real_decisions(llama.pair, many, 24), size=2).verdict
        == "spread"
    )
    alone = fp.circuit(cases.altered_pair(llama, tmp_path, "mlp"), DECISION)
    assert alone.verdict == "untested" and alone.faithfulness.empty


@pytest.mark.real
@pytest.mark.slow
def test_gpt2s_indirect_object_circuit_is_the_published_one():
    pair = fp.ModelPair.load("openai-community/gpt2", dtype="float32")

    def heads(method, **options):
        effects, each = method(pair, indirect_objects.contrasts(), bos=True, **options)
        means = each.donor.mean(), each.recipient.mean()
        assert means == pytest.approx((3.5519, -3.5519), abs=1e-3)
        return effects.set_index(effects.site.str.removeprefix("head ")).effect.sort_values()

    published = {"10.7": -0.4799, "5.5": 0.3435, "8.6": 0.3186, "11.10": -0.2782}
    published |= {"8.10": 0.2779, "9.9": 0.2636, "7.9": 0.1922, "7.3": 0.1242}
    named = heads(fp.patch, sites=[f"head {name}" for name in published])
    assert named.to_dict() == pytest.approx(published, abs=1e-3)
    direct = heads(fp.path_patch, components="head").index
    assert set(direct[:2]) == {"10.7", "11.10"} and set(direct[-3:]) == {"9.9", "9.6", "10.0"}
    queries = heads(fp.path_patch, components="head", receivers=["q 9.9", "q 9.6", "q 10.0"]).index
    assert set(queries[-4:]) == {"7.3", "7.9", "8.6", "8.10"}


@pytest.mark.real
def test_the_manuals_example_finds_the_heads_that_reach_the_queries():
    manual, names = (Path(__file__).parents[2] / "docs/circuits.md").read_text(), {}
    exec(manual.split("```python")[1].split("```")[0], names)
    assert "head 8.6" in set(names["paths"].effects.nlargest(4, "effect").site)
