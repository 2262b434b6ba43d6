"""`train.data`: an exported file trains what `train` would have, and a bad one is refused."""

import json

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from safetensors.torch import load_file

import forkpoint as fp
from forkpoint.app.views import reproduction
from forkpoint.experiments.curation import choices
from forkpoint.interventions.export.gating import gated
from forkpoint.interventions.export.measured import BEST_EXPORT, BEST_TRAINING
from forkpoint.interventions.export.reading import read_export
from forkpoint.interventions.train import Train
from forkpoint.interventions.train.from_file import FileData
from forkpoint.interventions.train.options import TrainOptions
from forkpoint.workbench.workspace import RunSetting, Workspace

GATE = fp.Gate(entropy="p50")
QUICK = {"rank": 2, "validation": 1, "validation_samples": 1, "checkpoints": 1}


@pytest.fixture(scope="module")
def sampled(llama, write_config, configured_task, tmp_path_factory):
    """A task, and the corrections from the part of it that `train` would train on."""
    task = configured_task(write_config(tmp_path_factory.mktemp("files")).parent)
    rollouts = fp.sample(llama.pair, TrainOptions(**QUICK).split(task)[0], "base")
    return task, fp.corrections(llama.pair, rollouts, keep_shortest=1)


@pytest.fixture
def exported(llama, sampled, tmp_path):
    def write(name, format="reasonmaxxer"):
        fp.export(
            sampled[1], tmp_path / name, GATE, format=format, pair=llama.pair, task=sampled[0]
        )
        return tmp_path / name

    return write


def weights(folder):
    return load_file(folder / "adapter_model.safetensors")


def test_training_on_an_export_gives_the_adapter_that_train_gives(
    llama, sampled, exported, tmp_path
):
    direct = fp.train(llama.pair, sampled[0], tmp_path / "a", samples=4, gate=GATE, **QUICK)
    read = fp.train(llama.pair, sampled[0], tmp_path / "b", data=exported("d.json"), **QUICK)
    torch.testing.assert_close(weights(tmp_path / "b"), weights(tmp_path / "a"), atol=0, rtol=0)
    assert any(tensor.any() for name, tensor in weights(tmp_path / "b").items() if "_B" in name)
    assert read.training_curve.accuracy.equals(direct.training_curve.accuracy)
    assert read.training_data.gated_share.equals(direct.training_data.gated_share)
    assert "in d.json" in read.findings()[2] and "untypical" not in read.findings()[2]


@pytest.mark.parametrize("template", ["Q: {question}\nA:", "Say: {question}"])
def test_a_comparison_refuses_a_files_problems_whatever_the_trainings_prompt(
    llama, sampled, exported, tmp_path, template
):
    others = fp.Task([fp.Problem(n, f"And {n}?", "7") for n in "12"], fp.Prompt(template=template))
    others = others.sampled(max_new_tokens=2)
    fp.train(llama.pair, others, tmp_path / "c", data=exported("d.json"), **QUICK)
    with pytest.raises(fp.InputError, match="was trained or validated on"):
        fp.compare(llama.pair, sampled[0], {"trained": tmp_path / "c"})


def test_the_best_export_and_training_give_the_adapter_of_one_round(llama, sampled, tmp_path):
    task, selection = sampled[0].sampled(samples=6), dict(BEST_EXPORT)
    gate, options = fp.Gate(**selection.pop("gate")), QUICK | BEST_TRAINING
    rollouts = fp.sample(llama.pair, TrainOptions(**QUICK).split(task)[0], "base")
    fp.export(table := fp.corrections(llama.pair, rollouts, **selection), tmp_path / "d.json", gate)
    assert table.groupby(["problem_id", "correct"]).size().max() == 2
    fp.train(llama.pair, task, tmp_path / "a", samples=6, **options)
    fp.train(llama.pair, task, tmp_path / "b", data=tmp_path / "d.json", **options)
    torch.testing.assert_close(weights(tmp_path / "b"), weights(tmp_path / "a"), atol=1e-6, rtol=0)


def test_a_pilot_trains_on_a_share_of_a_file(sampled, exported):
    problems = sampled[1].problem_id.nunique()
    small, factor = Train.of(data=exported("d.json"), epochs=40)._for_pilot()
    assert small.stops(problems)[-1] == 8 and 8 * factor == 40 * problems


def trained_tokens(rollouts):
    """Each trained token with all that comes before it, and whether it is raised."""
    return {
        ((*row["prompt_ids"], *row["token_ids"][: position + 1]), bool(row["better"]))
        for row in rollouts
        for position in row["decisions"]
    }


@pytest.mark.parametrize("name", ["d.json", "d.jsonl", "d.parquet", "d"])
@pytest.mark.parametrize("format", ["reasonmaxxer", "sft"])
def test_every_container_gives_back_the_gated_tokens(llama, sampled, exported, name, format):
    expected = trained_tokens(gated(sampled[1], GATE)[0])
    if format == "sft":
        expected = {token for token in expected if token[1]}
    file = read_export(exported(name, format), llama.pair.tokenizer)
    assert file.format == format and trained_tokens(file.rollouts) == expected != set()


@pytest.mark.parametrize(
    ("row", "raised"),
    [
        ({"chosen": " 1 2", "rejected": " 3"}, {" 1 2": True, " 3": False}),
        ({"completion": " 3", "label": "FALSE"}, {" 3": False}),
    ],
)
def test_text_formats_train_their_whole_continuations(llama, tmp_path, row, raised):
    tiny.write_lines(tmp_path / "d.jsonl", [{"prompt": "Q: a\nA:"} | row])
    tokenizer = llama.pair.tokenizer
    assert raised == {
        tokenizer.decode([row["token_ids"][at] for at in row["decisions"]]): row["advantage"] > 0
        for row in read_export(tmp_path / "d.jsonl", tokenizer).rollouts
    }


def test_a_file_that_pandas_saved_as_csv_reads_the_same(llama, exported, tmp_path):
    path = exported("d.jsonl")
    pd.DataFrame(map(json.loads, path.read_text().splitlines())).to_csv(tmp_path / "d.csv")
    tokenizer = llama.pair.tokenizer
    assert read_export(tmp_path / "d.csv", tokenizer) == read_export(path, tokenizer)


@pytest.mark.parametrize("format", ["reasonmaxxer", "sft"])
@pytest.mark.parametrize("template", ["Q: {question}\nA:", "Say: {question}"])
def test_no_problem_for_evaluation_or_validation_is_trained_on(
    llama, sampled, exported, format, template
):
    task, table = sampled
    in_file = [problem for problem in task.problems if problem.id in set(table.problem_id)]
    task = fp.Task(in_file[1:], fp.Prompt(template=template), task.sampling)
    workspace = Workspace(llama.pair, task, RunSetting(reserved=in_file[:1]))
    file = FileData(str(exported("d.jsonl", format)), workspace, TrainOptions(**QUICK))
    trained = {problem.question for problem in file.problems}
    assert trained == {p.question for p in task.problems if p not in file.validation.problems}
    notes = file.training_set().counts["data_notes"]
    assert "1 kept for evaluation; 1 set aside for validation" in notes
    assert ("another prompt" in notes) == template.startswith("Say")


def test_a_step_trains_on_an_earlier_steps_export_or_on_its_file(write_config, tmp_path):
    (tmp_path / "made").mkdir()  # A folder of that name does not hide the step.
    steps = [{"export": {"id": "made"}}, {"train": {"data": "made", **QUICK}}]
    first = fp.run(write_config(tmp_path, steps=steps), tmp_path / "first")
    steps = [{"train": {"data": "first/exports/made.reasonmaxxer.json", **QUICK}}]
    second = fp.run(write_config(tmp_path, steps=steps), tmp_path / "second")
    adapters = [weights(tmp_path / run / "adapters/train") for run in ("first", "second")]
    torch.testing.assert_close(*adapters)
    assert first.table("training_data").equals(second.table("training_data"))
    assert "id: made" in reproduction.config_text(first, ["train"])


def test_a_run_says_what_training_on_a_step_leaves_out(write_config, tmp_path):
    tiny.write_lines(tmp_path / "test.jsonl", [{"question": "And 1?", "answer": "7"}])
    steps = [
        "export",
        {"train": {"data": "export", **QUICK}},
        {"compare": {"problems": "test.jsonl"}},
    ]
    run = fp.run(config := write_config(tmp_path, steps=steps), tmp_path / "run")
    assert "The cost of 'train' leaves out sampling" in " ".join(run.steps[-1]["findings"])
    assert "in the app" not in " ".join(run.record["warnings"])
    choices.choose(run, "export", gate=GATE)
    assert "made in the app" in " ".join(fp.run(config, run.folder).record["warnings"])


def test_a_step_that_holds_no_responses_is_refused_before_it_runs(
    write_config, tmp_path, no_models
):
    steps = [{"export": {"format": "verl"}}, {"train": {"data": "export"}}]
    with pytest.raises(fp.InputError, match="in the format verl"):
        fp.run(write_config(tmp_path, steps=steps), tmp_path / "run")


def test_a_verdict_that_was_changed_without_its_advantage_is_counted(llama, sampled, exported):
    def notes():
        file = FileData(str(path), Workspace(llama.pair, sampled[0]), TrainOptions(**QUICK))
        return file.training_set().counts["data_notes"]

    path = exported("d.jsonl")
    assert "contradicts" not in notes()
    first, *rows = map(json.loads, path.read_text().splitlines())
    tiny.write_lines(path, [first | {"correct": not first["correct"]}, *rows])
    assert "In 1 row, the sign of `advantage` contradicts" in notes()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input_ids": [1, 10**6]}, "token ids that the base's"),
        ({"input_ids": "1 2"}, "`input_ids` should be a list of whole numbers"),
        ({"decision_positions": [0]}, "outside the response"),
        ({"advantage": None}, "`advantage` should be a number"),
        ({"response_mask": [1] * 99}, "`response_mask` does not fit"),
    ],
)
def test_a_damaged_row_is_named(llama, exported, change, message):
    path = exported("d.jsonl")
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    tiny.write_lines(path, [rows[0], rows[1] | change])
    with pytest.raises(fp.InputError, match=f"line 2.*{message}"):
        read_export(path, llama.pair.tokenizer)


@pytest.mark.parametrize(
    ("format", "options", "message"),
    [
        ("verl", {}, "has no responses"),
        ("decisions", {}, "is for reading"),
        ("sft", {"method": "negative"}, "no decision that the method negative"),
        ("sft", {"method": "kl_lora"}, "Remove `data`"),
        ("sft", {"gate": {"random": 0.1}}, "the file has settled `gate`"),
        ("sft", {"data": "nothing"}, "no file, and no `export` step"),
        ("sft", {"data": "nothing.jsonl"}, "There is no file at"),
    ],
)
def test_what_cannot_be_trained_on_is_refused_before_a_model_loads(
    llama, sampled, exported, tmp_path, no_models, format, options, message
):
    options = {"data": exported("d.jsonl", format)} | QUICK | options
    with pytest.raises(fp.InputError, match=message):
        fp.train(llama.pair, sampled[0], tmp_path / "out", **options)


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("data.json", "to_json", "holds a whole column"),
        ("data.csv", "to_csv", "as NumPy prints it"),
    ],
)
def test_what_pandas_writes_by_default_is_refused_by_its_cause(tmp_path, name, write, cause):
    ids = [np.array([5, 160, 7]), np.array([8, 9, 10])]
    getattr(pd.DataFrame({"input_ids": ids, "labels": ids}), write)(tmp_path / name)
    with pytest.raises(fp.InputError, match=cause):
        read_export(tmp_path / name, tiny.tokenizer())
