"""Absurd options and files are refused before they cost anything."""

import gzip
import json

import pytest

import forkpoint as fp
from forkpoint.workbench.core import limits
from forkpoint.workbench.data.readers import rows

ROW = json.dumps({"question": "What is 2 + 3?", "answer": "5"}) + "\n"


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        (
            "sampling.samples=1000000000",
            "`sampling.samples` is 1000000000, and the limit is 100,000",
        ),
        ("problems.limit=99999999999999999999", "`limit` is past 1,000,000,000,000,000"),
        ("problems.parts={a: 99999999999999999999}", "`parts` is past"),
        ("steps=[{forks: {samples: 1000000000}}]", "the limit is 100,000"),
        ("steps=[{train: {rank: 1000000}}]", "the limit is 4,096"),
    ],
)
def test_an_absurd_option_gets_one_message(
    write_config, command, tmp_path, no_models, assignment, message
):
    result = command("run", write_config(tmp_path), "--out", tmp_path / "run", "--set", assignment)
    assert result.status == 2 and message in result.err and result.err.count("\n") == 1


def test_responses_are_limited_in_all_and_a_seed_is_not(make_task):
    questions = [f"{number}?" for number in range(101)]
    assert make_task(questions=questions[1:], samples=100_000, seed=10**30)
    with pytest.raises(fp.InputError, match="are 10,100,000 responses, and the limit"):
        make_task(questions=questions, samples=100_000)


@pytest.mark.parametrize(
    ("start", "filler"), [("", "\n"), (ROW, "\n"), ("[", " "), ("question,answer\n", ",\n")]
)
def test_a_small_gzip_file_of_a_billion_blanks_is_refused(tmp_path, monkeypatch, start, filler):
    monkeypatch.setattr(limits, "EXPANSION", 4)  # These two only get there sooner.
    monkeypatch.setattr(rows, "_ALWAYS_UNZIPPED", 0)
    million = gzip.compress(filler.encode() * 10**6)
    (path := tmp_path / "rows.gz").write_bytes(gzip.compress(start.encode()) + million * 1000)
    with pytest.raises(fp.InputError, match="times its size, which is the limit"):
        fp.read_problems(path)


def test_blank_lines_count_only_beyond_two_for_each_row(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "BLANK_LINES", 10)
    (path := tmp_path / "rows.jsonl").write_text(f"{ROW}\n\n" * 20 + "\n" * 10)
    assert len(fp.read_problems(path)) == 20
    for text in (path.read_text() + "\n", "\n" * 11 + ROW):
        path.write_text(text)
        with pytest.raises(fp.InputError, match="over 10 blank lines"):
            fp.read_problems(path)


def test_a_glob_reaches_into_folders_or_says_how_to(tmp_path):
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "train-00000.jsonl").write_text(ROW.replace("3", name))
    assert [p.question[-2] for p in fp.read_problems(tmp_path / "**")] == ["a", "b"]
    for pattern, advice in ("*", "only folders"), ("**.jsonl", "must stand alone"):
        with pytest.raises(fp.InputError, match=advice):
            fp.read_problems(tmp_path / pattern)
