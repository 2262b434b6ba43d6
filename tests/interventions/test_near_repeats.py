"""Near repeats: found where the generator made them, warned of, and left out of a second result."""

import json

import pandas as pd
import pytest
import tiny

import forkpoint as fp
from forkpoint.experiments.config_file import load_experiment
from forkpoint.experiments.demo import word_problems
from forkpoint.experiments.plan import Plan
from forkpoint.workbench.data.near_repeats import near_repeats

QUICK = {"rank": 2, "validation_samples": 2, "checkpoints": 1, "samples": 4}
ASKED = "{} has {} hats and gets one more. How many hats does {} have?"


def problems(rows):
    return [fp.Problem(n, row["question"], row["answer"]) for n, row in enumerate(rows)]


def test_it_finds_the_demo_problems_that_were_drawn_from_a_trained_template():
    drawn = word_problems._drawn_splits(0)
    bare = {name: [t.wording.format(x=t.x, y=t.y, z=t.z, A="", B="", things="", others="")
                   for t, _ in rows] for name, rows in drawn.items()}  # fmt: skip
    planted = {str(n) for n, text in enumerate(bare["test"]) if text in bare["train"]}
    training, test = (problems(row for _, row in drawn[name]) for name in ("train", "test"))
    repeats = {repeat.problem.id for repeat in near_repeats(test, training)}
    assert repeats <= planted and len(repeats) >= 0.99 * len(planted) > 200
    for rows in word_problems.make_clean_splits().values():
        assert near_repeats(problems(rows), training) == []


@pytest.mark.parametrize(
    ("first", "second", "is_repeat"),
    [
        (("Tom pays $1,200 for 3 desks. What does one cost?", "400"),
         ("ann pays $1200 for 3 desks.  What does one cost?", "400.0"), True),
        (("Find the largest value of x with x^2 = 4, if x is real.", "2"),
         ("Find the smallest value of x with x^2 = 4, if x is real.", "-2"), False),
        (("Tom has 3 hats and gets 4 more. How many?", None),
         ("Tom has 3 hats and gets 5 more. How many?", None), False),
        (("Tom has 3 hats and gets 4 more. How many?", "7"),
         ("A triangle has sides 3 and 4. What is their sum?", "7"), False),
        (("Which of these cities is the capital of the country France?", "Paris"),
         ("Which of these cities is the capital of the country Spain?", "Madrid"), False),
        (("小明有3个苹果，又买了4个。他现在一共有多少个苹果？", "7"),  # noqa: RUF001
         ("小红有3个苹果，又买了4个。她现在一共有多少个苹果？", "7"), True),  # noqa: RUF001
    ],
)  # fmt: skip
def test_a_repeat_has_the_same_numbers_and_answer_and_almost_the_same_words(
    first, second, is_repeat
):
    first, second = [fp.Problem("a", *first)], [fp.Problem("b", *second)]
    assert bool(near_repeats(first, second)) == bool(near_repeats(second, first)) == is_repeat


def test_no_gsm8k_test_problem_repeats_another(shared):
    every = fp.read_problems(shared / "data/gsm8k/test.jsonl")
    assert near_repeats(every[::2], every[1::2]) == []


def write_problems(path, name, numbers):
    rows = [{"question": ASKED.format(name, n, name), "answer": "7"} for n in numbers]
    tiny.write_lines(path, rows)
    return str(path)


@pytest.fixture(scope="module")
def leaky(write_config, tmp_path_factory):
    """Of the 7 test problems, those with the numbers 4 and 5 were trained on under another name."""
    folder = tmp_path_factory.mktemp("leaky")
    training = write_problems(folder / "train.jsonl", "Ann", range(6))
    test = write_problems(folder / "test.jsonl", "Bob", range(4, 11))
    steps = [
        "export",
        {"export": {"id": "apart", "drop_near_repeats": True}},
        {"train": QUICK},
        {"compare": {"problems": test}},
    ]
    return fp.run(write_config(folder, problems=training, steps=steps), folder / "run")


def findings(run, step):
    return " ".join(next(e for e in run.record["steps"] if e["id"] == step)["findings"])


def test_a_run_warns_once_and_compares_again_without_them(leaky):
    [warning] = [text for text in leaky.record["warnings"] if "nearly" in text]
    assert warning.startswith("2 of 7 evaluation problems") and "Bob has 4" in warning
    assert leaky.table("near_repeats", step="compare").problem_id.tolist() == ["0", "1"]
    rollouts, rows = leaky.table("rollouts", step="compare"), leaky.table("comparison")
    clean = rollouts[~rollouts.problem_id.isin(["0", "1"])].groupby("policy").correct.mean()
    assert rows.clean_accuracy.tolist() == pytest.approx(clean[rows.model].tolist())
    assert rows.clean_gain[1:].tolist() == pytest.approx(list(clean[rows.model[1:]] - clean.base))
    assert not rows.clean_accuracy.equals(rows.accuracy)
    assert "on the other 5: the base is right in" in findings(leaky, "compare")


def test_an_export_names_them_or_leaves_them_out(leaky, command, tmp_path):
    def exported(step):
        file = leaky.folder / f"exports/{step}.reasonmaxxer.json"
        return {row["problem_id"] for row in json.loads(file.read_text())["rollouts"]}

    close = exported("export") & {"4", "5"}
    assert set(leaky.table("near_repeats", step="export").trained_problem_id) == close != set()
    assert f"near repeat of {len(close)} of 7" in findings(leaky, "export")
    assert "near repeat" in command("export", leaky.folder, "--out", tmp_path / "d.json").out
    assert not exported("apart") & {"4", "5"} and "2 problems" in findings(leaky, "apart")


def test_a_training_on_a_file_warns_of_them_or_leaves_them_out(leaky, write_config, tmp_path):
    def warned(**options):
        file, test = (
            leaky.folder / "exports/export.reasonmaxxer.json",
            leaky.folder.parent / "test.jsonl",
        )
        step = {"data": str(file), "exclude": str(test)} | options
        config = write_config(tmp_path, steps=[{"train": step}])
        return any(
            "nearly" in text
            for text in Plan(load_experiment(config, {}), tmp_path / "run").warnings
        )

    assert warned() and not warned(drop_near_repeats=True)


def test_an_adapter_from_another_run_and_a_named_file_are_looked_through(
    leaky, llama, configured_task, write_config, tmp_path
):
    task = configured_task(leaky.folder.parent).sampled(samples=1)
    test = fp.read_problems(leaky.folder.parent / "test.jsonl")
    task = fp.Task(test, task.prompt, task.sampling, task.grading)
    with pytest.warns(UserWarning, match="2 of 7 evaluation problems"):
        models = {"old": leaky.folder / "adapters/train", "other": llama.folder / "rl"}
        result = fp.compare(llama.pair, task, models, seeds={"both": list(models)})
    assert set(result.comparison.clean_problems) == {5}
    pooled, each = result.comparison_seeds.iloc[0], result.comparison.set_index("model")
    assert pooled.clean_gain == pytest.approx(each.clean_gain[list(models)].mean()) != pooled.gain
    step = {"models": "other", "trained_on": write_problems(tmp_path / "rl.jsonl", "Cy", range(11))}
    config = write_config(
        tmp_path,
        problems=str(leaky.folder.parent / "test.jsonl"),
        models={"other": str(llama.folder / "rl")},
        steps=[{"compare": step}],
    )
    assert "no result is clean" in findings(fp.run(config, tmp_path / "run"), "compare")


def test_training_gives_its_validation_gain_without_them(leaky, llama, configured_task, tmp_path):
    task = configured_task(leaky.folder.parent)
    asked = [(name, 1) for name in ("Ann", "Bob", "Cy", "Di", "Ed")] + [
        ("Al", n) for n in range(2, 6)
    ]
    every = [fp.Problem(f"{name}{n}", ASKED.format(name, n, name), "7") for name, n in asked]
    task = fp.Task(every, task.prompt, task.sampling, task.grading)
    with pytest.warns(UserWarning, match="of 4 validation problems nearly"):
        result = fp.train(llama.pair, task, tmp_path, validation=4, **QUICK)
    [file] = tmp_path.glob(".training/*/step-*/validation.parquet")
    rollouts, row = pd.read_parquet(file), result.training_data.iloc[0]
    clean = rollouts[rollouts.problem_id.str.startswith("Al")]
    assert 0 < row.clean_problems == clean.problem_id.nunique() == 4 - row.near_repeats
    assert row.clean_accuracy == pytest.approx(clean.correct.mean())
    assert "Without the" in result.findings()[2]
