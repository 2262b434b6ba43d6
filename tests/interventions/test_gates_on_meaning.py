"""Gates on tokens, spans and users' functions, and their combinations, wherever a gate works."""

import json
import random

import numpy as np
import planted
import pytest
import tiny
from plain_loop import observed, plain_response
from policies import texts

import forkpoint as fp
from benchmarks.simulated_gpu import simulated_gpu
from forkpoint.app.views import dataset
from forkpoint.experiments.curation.choices import DatasetChoices
from forkpoint.workbench.engine.policy import Policy
from forkpoint.workbench.engine.queries import Queries
from forkpoint.workbench.engine.token_groups import GROUPS, NO_TOKEN, token_sets
from forkpoint.workbench.rollouts.generation import roll_out

LETTERS = list("abcdfghijklmnopqrstuvwxyz")


def plain_mixture(models, task, fires):
    """`fires(text so far, the base's token, RL's token)`, over one-token plain responses."""
    responses, decode = [], tiny.tokenizer().decode
    for problem in task.encode(models.pair):
        for sample in range(task.sampling.samples):
            ids = []
            while len(ids) < task.sampling.max_new_tokens and 0 not in ids:
                one = task.sampled(max_new_tokens=len(ids) + 1)
                base, rl = (
                    plain_response(models, one, problem, sample, Policy(role), ids)[0][-1]
                    for role in ("base", "rl")
                )
                ids.append(rl if fires(decode(ids), decode(base), decode(rl)) else base)
            responses.append(ids)
    return responses


def is_letter(token):
    return token.lstrip(" ").lower() in LETTERS


def test_rules_and_their_combinations_write_what_a_plain_loop_writes(llama, make_task, tmp_path):
    (tmp_path / "rule.py").write_text("def odd(place):\n    return len(place.text) % 2 == 1\n")
    tokens, replacing = (
        fp.Gate(tokens=[f" {c.upper()}" for c in LETTERS]),
        fp.Gate(replacing=LETTERS),
    )
    odd = fp.Gate(function=f"{tmp_path}/rule.py:odd")
    cases = {
        tokens: lambda text, base, rl: is_letter(rl),
        replacing: lambda text, base, rl: is_letter(base),
        odd & ~tokens | replacing: lambda t, base, rl: (
            (len(t) % 2 and not is_letter(rl)) or is_letter(base)
        ),
        fp.Gate(function=lambda place: place.token < place.replacing): lambda t, base, rl: (
            rl < base
        ),
    }
    task = make_task((), samples=2, max_new_tokens=8)
    result = fp.cross_sample(llama.pair, task, list(cases), control=False)
    assert (result.curve.changed_share > 0).all()
    for policy, fires in zip(result.curve.policy, cases.values(), strict=True):
        assert texts(result.rollouts, policy) == plain_mixture(llama, task, fires)


def random_gate(draws, depth):
    if not depth:
        leaves = [{"js": 0.1}, {"entropy": "p50"}, {"tokens": draws.sample(LETTERS, 12)}]
        return fp.Gate(
            **draws.choice([*leaves, {"group": draws.choice(GROUPS)}, {"span": "answer"}])
        )
    first, second = (random_gate(draws, draws.randrange(depth)) for _ in range(2))
    return draws.choice([first & second, first | second, ~first])


def test_combinations_obey_logic_and_survive_json(llama, make_task):
    draws, task = random.Random(0), make_task(samples=2)
    pairs = [(random_gate(draws, 2), random_gate(draws, 1)) for _ in range(5)]
    gates = [g for a, b in pairs for g in (~(a & b), ~a | ~b, a | ~a, a & ~a)]
    curve, rollouts = fp.cross_sample(llama.pair, task, gates, control=False)
    policies = dict(zip(dict.fromkeys(gates), curve.policy, strict=True))
    for a, b in pairs:
        assert texts(rollouts, policies[~(a & b)]) == texts(rollouts, policies[~a | ~b])
        assert texts(rollouts, policies[a | ~a]) == texts(rollouts, "rl")
        assert texts(rollouts, policies[a & ~a]) == texts(rollouts, "base")
    assert all(fp.Gate(**json.loads(gate.model_dump_json())) == gate for gate in gates)
    assert (~fp.Gate(span="answer")).model_dump(exclude_none=True) == {"not": {"span": "answer"}}


@pytest.mark.parametrize("opened_by_the_prompt", [False, True])
def test_a_span_follows_the_marks_as_they_are_written(tmp_path, opened_by_the_prompt):
    # A chain of letters can spell this mark, as none comes twice in it.
    road = dict(zip("x[/THINK]", "[/THINK]y", strict=True))
    chain = {letter: {following: 1} for letter, following in road.items()} | {"y": {"7": 1}}
    pair = planted.pair(tmp_path, chain | {">": {"x": 1}, "\n": {"x": 1}}, {"y": {"8": 1}})
    template = "{question}[THINK]\n" if opened_by_the_prompt else "{question}>"
    task = fp.Task(planted.task().problems, fp.Prompt(template=template), planted.task().sampling)
    spans = [Policy("base", fp.Gate(span=span)) for span in ("thinking", "answer")]
    thinking, answer = observed(roll_out(pair, task, spans))
    assert thinking[1] == list(range(9 * opened_by_the_prompt))
    assert answer[1] == list(range(9 * opened_by_the_prompt, 12))


def test_the_built_in_groups_divide_changes_as_the_manual_says():
    class Words:
        texts = (" Wait", "7", " +", " x", " answer", "\n\n", " So", ".", "<end>", "5")

        def __len__(self):
            return len(self.texts)

        def convert_ids_to_tokens(self, ids):
            return list(self.texts)

        def get_added_vocab(self):
            return dict.fromkeys(self.texts)

    sets, number = token_sets(Words(), frozenset({8}), ()), Words.texts.index
    for previous, replaced, put_in, group in (
        ("\n\n", " So", " Wait", "reflection"),
        ("7", " +", " x", "operators"),
        ("7", " +", "5", "digits"),
        ("7", "<end>", ".", "ending"),
        ("7", " So", " answer", "answer_format"),
        (".", " x", " So", "openers"),
        (None, " x", " So", "openers"),
        ("7", " x", " So", "other"),
        ("\n\n", " x", ".", "other"),
    ):
        ids = [number(put_in)], [number(replaced)], [number(previous) if previous else NO_TOKEN]
        assert GROUPS[sets.groups_of(*map(np.array, ids))[0]] == group


def test_built_in_rules_ask_the_device_for_nothing_more(llama, make_task, monkeypatch):
    rules = fp.Gate(tokens=LETTERS) | fp.Gate(group="digits") & fp.Gate(span="answer")
    policy, task = Policy("base", fp.Gate(js=0.05) & rules), make_task()
    assert set(policy.queries) == set(Policy("base", fp.Gate(js=0.05)).queries)
    plain, waits, answer = observed(roll_out(llama.pair, task, [policy])), [], Queries.answer
    monkeypatch.setattr(Queries, "answer", lambda *given: waits.append(1) or answer(*given))
    with simulated_gpu():
        assert observed(roll_out(llama.pair, task, [policy])) == plain
    assert len(waits) == max(len(ids) for ids, _, _ in plain)


def test_an_export_and_a_training_take_them_and_the_app_runs_no_code(
    write_config, tmp_path, command
):
    rule = "def late(place):\n    open(__file__ + '.ran', 'w')\n    return place.position > 1\n"
    (tmp_path / "rule.py").write_text(rule)
    gate = {
        "all": [{"function": "rule.py:late"}, {"not": {"replacing": LETTERS}}, {"entropy": "p20"}]
    }
    train = {"train": {"gate": gate, "samples": 4, "validation": 2, "epochs": 1}}
    run = fp.run(
        write_config(tmp_path, steps=[{"export": {"gate": gate}}, train]), tmp_path / "run"
    )
    rows, decode = run.table("corrections", step="export"), tiny.tokenizer().decode
    level = np.percentile(np.concatenate(rows.entropies.tolist()), 20)
    expected = sum(
        position > 1 and not is_letter(decode(token)) and entropy > level
        for row in rows.itertuples()
        for position, (token, entropy) in enumerate(zip(row.token_ids, row.entropies, strict=True))
    )
    assert run.steps[0]["summary"]["decisions"] == expected > 0
    assert (
        "where late says so and anywhere but in place of 'a'" in run.table("training_data").gate[0]
    )

    (tmp_path / "rule.py.ran").unlink()
    stored = fp.Gate(**run.record["config"]["steps"][0]["export"]["gate"])
    draft = dataset.draft_of(run, "export", DatasetChoices())
    assert dataset.Preview(draft, stored, "sft").decisions == expected
    assert not (tmp_path / "rule.py.ran").exists()

    spelt = str(stored)
    (tmp_path / "rule.py").write_text("def late(place):\n    return False\n")
    assert (
        "has been edited since" in command("export", run.folder, "--out", tmp_path / "b.json").out
    )
    assert spelt in (tmp_path / "b.json.md").read_text()

    letters = sum(is_letter(decode(token)) for ids in rows.token_ids for token in ids)
    typed = json.dumps({"replacing": LETTERS})
    result = command("export", run.folder, "--out", tmp_path / "a.json", "--gate", typed)
    assert f"holding {letters} decisions in place of" in result.out


def test_an_edited_function_samples_again(llama, write_config, tmp_path):
    config = write_config(tmp_path, steps=[{"cross_sample": {"gate": {"function": "rule.py:f"}}}])
    for verdict in (True, False):
        (tmp_path / "rule.py").write_text(f"def f(place):\n    return {verdict}\n")
        assert fp.run(config, tmp_path / "run").table("cross_sampling").switched_share[0] == verdict


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        ({"tokens": ["double-check"]}, "'double-check', which is no single token.*it is 'd"),
        ({"tokens": []}, "give a list of tokens"),
        ({"tokens": [True]}, "put quotes around"),
        ({"all": []}, "at least 1"),
        ({"js": 0.1, "span": "answer"}, "Combine several with"),
        ({"any": [{"span": "middle"}]}, "'thinking' or 'answer'"),
        ({"function": "rule.py"}, "Write it as FILE.py:NAME"),
        ({"function": "absent.py:f"}, "There is no file at"),
        ({"function": "rule.py:absent"}, "has no function 'absent'"),
        ({"function": "rule.py:fails"}, "fails failed at position 0 .AttributeError"),
        ({"function": "rule.py:counts"}, "returned 0. Return True or False"),
    ],
)
def test_a_rule_that_cannot_work_is_named(write_config, tmp_path, gate, message):
    rules = "def fails(place):\n    place.word\ndef counts(place):\n    return place.position\n"
    (tmp_path / "rule.py").write_text(rules)
    config = write_config(tmp_path, steps=[{"cross_sample": {"gate": gate}}], grading=None)
    with pytest.raises(fp.InputError, match=message):
        fp.run(config, tmp_path / "run")
