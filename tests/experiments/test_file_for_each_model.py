"""Runs over two models' evaluation files, and files with rows that the pair cannot read."""

import random
import shutil
from math import comb

import numpy as np
import pytest
import tiny

import forkpoint as fp
from forkpoint.workbench.rollouts import decoding

PROBLEMS = range(12)


def question(number):
    return f"What is {number} + {number + 1}?"


def rows(right, samples, template="{}", problems=PROBLEMS, **columns):
    """`right(number)` of each problem's responses are right. The order is shuffled."""
    made = [
        {
            "prompt": template.format(question(n)),
            "response": f"The answer is {2 * n + 1 if index < right(n) else 99}.",
            "gold": str(2 * n + 1),
        }
        | {name: value(n) for name, value in columns.items()}
        for n in problems
        for index in range(samples)
    ]
    order = random.Random(samples).sample(list(problems), len(problems))
    return sorted(made, key=lambda row: order.index(int(row["gold"]) // 2))


@pytest.fixture
def run_on(write_config, tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "decode", lambda *_: pytest.fail("something was sampled"))

    def run(base, rl, steps=("gain_sources",), **changes):
        files = [
            {"path": str(tiny.write_lines(tmp_path / f"{role}.jsonl", made)), "policy": role}
            for role, made in (("base", base), ("rl", rl))
        ]
        changes = {"problems": None, "prompt": None, "grading": None, "rollouts": files} | changes
        return fp.run(write_config(tmp_path, steps=list(steps), **changes), tmp_path / "run")

    return run


def said(run):
    return " ".join(
        [*run.record["warnings"], *(f for e in run.record["steps"] for f in e["findings"])]
    )


def test_pass_at_k_and_slices_come_from_the_files_with_no_weights(
    llama, run_on, tmp_path, no_models
):
    bare = shutil.copytree(
        llama.folder, tmp_path / "bare", ignore=shutil.ignore_patterns("*.safe*")
    )
    run = run_on(
        rows(lambda n: n % 3, 4),
        rows(lambda n: 8 * (n % 2), 8, parity=lambda n: ["even", "odd"][n % 2]),
        ["sample", "gain_sources"],
        pair={"base": str(bare / "base"), "rl": str(bare / "rl")},
        slice_by="parity",
    )
    curve = run.table("pass_at_k").set_index("k")
    expected = [np.mean([1 - comb(4 - n % 3, k) / comb(4, k) for n in PROBLEMS]) for k in (1, 2, 4)]
    assert np.allclose(curve.base, expected) and np.allclose(curve.rl, 0.5)
    solved = run.table("solved").solved_by.value_counts().to_dict()
    assert solved == {"both": 4, "base only": 4, "RL only": 2, "neither": 2}
    slices = run.table("slices", step="gain_sources").set_index(["slice", "policy"]).accuracy
    assert (slices["odd", "rl"], slices["even", "rl"], slices["odd", "base"]) == (1, 0, 0.25)
    assert "is 4 for the base, and 8 for RL" in said(run)
    assert "different prompts" not in said(run)


def test_more_tries_do_not_count_as_new_capability(run_on):
    late = rows(lambda n: 1, 8)
    run = run_on(rows(lambda n: 0, 2), late[::-1])
    assert set(run.table("solved").solved_by) == {"neither"}
    assert run.table("pass_at_k").rl[0] == 1 / 8


def test_each_model_is_profiled_on_its_own_prompts_and_whole_file(llama, run_on):
    base = rows(lambda n: 1, 2, "Q: {}\nA:")
    rl = rows(lambda n: 2, 2, problems=range(3, 14))
    run = run_on(base, rl, ["gain_sources", "profile", {"export": {"format": "sft"}}])
    both, decode = run.table("rollouts", step="gain_sources"), llama.pair.tokenizer.decode
    asked = both.drop_duplicates(["problem_id", "policy"]).set_index(["problem_id", "policy"])
    prompts = asked.prompt_ids.map(decode).unstack()
    assert len(prompts) == 9 and (prompts.base == "Q: " + prompts.rl + "\nA:").all()
    assert len(run.table("problems", step="gain_sources")) == 9
    assert run.table("tokens", step="profile").rollout_id.nunique() == len(rl)
    assert len(run.table("rollouts", step="export")) == len(base)
    assert "3 problems of base.jsonl are not in rl.jsonl" in said(run)
    assert "ask 9 problems with different prompts" in said(run)


def test_two_templates_are_matched_through_the_problems(run_on, tmp_path):
    base, rl = rows(lambda n: 1, 2, "Q: {}\nA:"), rows(lambda n: 2, 2, "Solve. {} Box it.")
    with pytest.raises(fp.InputError, match=r"no problem in common.*add `problems"):
        run_on(base, rl)
    known = [{"question": question(n), "answer": 2 * n + 1} for n in PROBLEMS]
    problems = {"path": str(tiny.write_lines(tmp_path / "known.jsonl", known))}
    assert run_on(base, rl, problems=problems).table("pass_at_k").gain[0] == 0.5


def test_files_that_disagree_or_are_badly_named_are_refused(run_on):
    base, rl = rows(lambda n: 1, 1), rows(lambda n: 1, 1)
    run_on(base, [row | {"gold": f"{row['gold']}.0"} for row in rl])
    with pytest.raises(fp.InputError, match="ask the same question, with the gold answers"):
        run_on(base, [rl[0] | {"gold": "1000"}, *rl[1:]])
    with pytest.raises(fp.InputError, match=r"pass@2 needs.*there are 1\. Lower `ks`"):
        run_on(base, rl, [{"gain_sources": {"ks": 2}}])
    for files, message in (
        (["base.jsonl", "rl.jsonl"], "one file with `policy: base` and one with `policy: rl`"),
        ([{"path": "rl.jsonl", "policy": role} for role in ("base", "rl")], "Give each its own"),
        ([{"path": "rl.jsonl", "polcy": "rl"}], "In `rollouts.0`: unknown key 'polcy'"),
    ):
        with pytest.raises(fp.InputError, match=message):
            run_on(base, rl, rollouts=files)


def test_a_response_that_the_pair_cannot_read_is_left_out_and_counted(llama, run_on, tmp_path):
    pair = llama.pair

    def row(prompt, ids):
        return {"prompt_token_ids": [prompt, 9], "token_ids": ids, "correct": ids[0] == 5}

    clean = [row(20, [5, 6]), row(20, [7]), row(21, [5, 6] * (pair.context_length // 2 - 1))]
    faulty = [row(20, [5, pair.vocab_size]), row(22, [5, *clean[2]["token_ids"]])]
    with pytest.warns(UserWarning, match=r"Left out: 1 response with an id.*line 1; 1 .*too long"):
        read = fp.read_rollouts(tiny.write_lines(tmp_path / "a.jsonl", faulty + clean), pair)
    assert read.token_ids.map(list).tolist() == [made["token_ids"] for made in clean]
    run = run_on([*clean, row(22, [5])], faulty + clean, ["gain_sources", "profile"])
    assert run.table("tokens").rollout_id.nunique() == 3
    assert run.table("pass_at_k").problems[0] == 2
    assert "That leaves 1 problem with no response" in " ".join(run.record["steps"][1]["findings"])

    long_text = [{"prompt": "a", "response": text} for text in ("b", "é" * pair.context_length)]
    with pytest.warns(UserWarning) as caught:
        assert len(fp.read_rollouts(tiny.write_lines(tmp_path / "b.jsonl", long_text), pair)) == 1
    assert any("too long" in str(warning.message) for warning in caught)
    for made in (faulty, [*clean, row(20, [pair.vocab_size + tiny.PADDING])]):
        with pytest.raises(fp.InputError, match="ids outside"):
            fp.read_rollouts(tiny.write_lines(tmp_path / "c.jsonl", made), pair)


def test_a_question_inside_a_longer_one_is_not_taken_for_it(run_on):
    def sums(numbers, **gold):
        return [
            {"prompt": f"{n} + 2 =", "response": f" {n + 2}"} | {k: str(n + 2) for k in gold}
            for n in numbers
        ]

    run = run_on(sums([*range(1, 10), 30, 31], gold=True), sums([*range(11, 20), 30, 31]))
    assert run.table("pass_at_k")[["problems", "gain"]].values.tolist() == [[2, 0]]
    with pytest.raises(fp.InputError, match="no problem in common"):
        run_on(sums(range(1, 10), gold=True), sums(range(11, 20)))


def test_a_problem_with_more_responses_does_not_count_more(llama, run_on, tmp_path):
    base = rows(lambda n: 0, 2, problems=range(6)) + rows(lambda n: 16, 16, problems=range(6, 12))
    run = run_on(base, rows(lambda n: 6, 8, every=lambda n: "one", step=int), slice_by="every")
    figures = [highlight["figure"]["value"] for highlight in run.record["steps"][0]["highlights"]]
    assert figures == pytest.approx([0.5, 0.75, 0.25])
    assert run.table("slices").gain.dropna().tolist() == pytest.approx([0.25])
    assert "has responses from 12 training steps" in said(run)

    paths = [tmp_path / f"{role}.jsonl" for role in ("base", "rl")]
    with pytest.warns(UserWarning):
        read = fp.read_evaluations(*paths, llama.pair)
        one_by_one = [fp.read_rollouts(path, llama.pair) for path in paths]
    assert fp.gain_sources(*read).pass_at_k.equals(run.table("pass_at_k").drop(columns="step"))
    with pytest.raises(fp.InputError, match="Read them together"):
        fp.gain_sources(read.task, *one_by_one)


@pytest.mark.parametrize("both_record_it", [False, True])
def test_truncation_is_blamed_only_if_both_files_record_it(run_on, both_record_it):
    base = rows(lambda n: 0, 2, finish_reason=lambda n: ["stop", "length"][n % 2])
    rl = [{k: v for k, v in row.items() if both_record_it or k != "finish_reason"} for row in base]
    parts = run_on(base, rl).table("gain_parts").set_index("part").gain
    assert np.isnan(parts["truncated"]) != both_record_it and parts["wrong answer"] == 0
