"""Runs that releases made resume as they are. Shards are named by hashes, which a rename breaks."""

import re
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import forkpoint as fp
from forkpoint.experiments.registry import built_in
from forkpoint.workbench.pair import pool
from forkpoint.workbench.storage.tables import to_frame

ARCHIVES = sorted(Path(__file__).parents[1].glob("stored/resumable-*.tar.xz"))
# These are read from weight files, so they could be computed again with no model loaded.
FROM_WEIGHTS = ("weights", "weight_overlaps", "weight_errors", "tensor_trajectories")
# These columns hold the paths of files, which have moved with the run.
REWORDED = {"profile", "cross_sample", "circuit"}
PATHS = {"rollout_sources": ["place"], "trajectory": ["source"]}


def written_tables(run):
    return {
        (entry["id"], name): to_frame(
            pa.concat_tables(pq.read_table(run.folder / shard) for shard in shards)
        )
        for entry in run.record["steps"]
        for name, shards in entry["tables"].items()
    }


def costly_files(run):
    paths = [path for table in FROM_WEIGHTS for path in run.folder.glob(f"shards/{table}/*")]
    return {path: path.stat().st_mtime_ns for path in paths} | {
        path: path.read_bytes() for path in run.folder.glob("adapters/*/*.safetensors")
    }


@pytest.fixture(scope="module", params=ARCHIVES, ids=lambda path: path.name)
def released(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(request.param) as archive:
        archive.extractall(folder, filter="data")
    run = fp.Run.open(folder / "run")
    tables = written_tables(run)
    opened = {(step, name): run.table(name, step=step) for step, name in tables}
    before = SimpleNamespace(run=run, tables=tables, opened=opened, files=costly_files(run))
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(pool, "load_module", lambda *_: pytest.fail("a model was loaded"))
        before.resumed = fp.run(folder / "config.yaml", folder / "run")
    return before


def test_it_has_every_kind_of_step_that_was_released(released):
    kinds = {step["name"] for step in released.run.steps}
    assert len(kinds) >= 26 and kinds <= set(built_in())


def test_every_table_opens_with_the_values_that_were_written(released):
    for key, written in released.tables.items():
        pd.testing.assert_frame_equal(released.opened[key][written.columns], written, obj=str(key))


def test_it_resumes_with_no_model_and_gives_the_same_tables(released):
    again = written_tables(released.resumed)
    assert again.keys() >= released.tables.keys()
    for key, written in released.tables.items():
        columns = written.columns.drop(PATHS.get(key[1], []))
        pd.testing.assert_frame_equal(again[key][columns], written[columns], obj=str(key))
    assert costly_files(released.resumed) == released.files


def test_it_resumes_with_the_same_findings_and_charts(released):
    def said(run):
        keys = ("id", "state", "findings", "headline", "files")
        return [
            [*(entry[key] for key in keys), list(entry["summary"])]
            + [chart["title"] for chart in entry["charts"]]
            for entry in run.record["steps"]
            if entry["name"] not in REWORDED
        ]

    assert said(released.resumed) == said(released.run)


def test_a_step_that_is_worded_otherwise_now_keeps_its_numbers_and_charts(released):
    def numbers(text):
        return set(re.findall(r"\d+(?:\.\d+)?", text))

    for old, new in zip(
        released.run.record["steps"], released.resumed.record["steps"], strict=True
    ):
        if old["name"] in REWORDED:
            assert numbers(old["headline"]) <= numbers(new["headline"])
            assert numbers(old["key_finding"]) <= numbers(f"{new['findings']} {new['details']}")
            assert old["summary"].keys() <= new["summary"].keys()
            assert [c["title"] for c in old["charts"]] == [c["title"] for c in new["charts"]]


def test_a_run_that_never_showed_its_options_keeps_its_responses(tmp_path, no_models):
    with tarfile.open(ARCHIVES[0]) as archive:
        archive.extractall(tmp_path, filter="data")
    # The release read these columns as if they were absent.
    problems = pd.read_json(tmp_path / "problems.jsonl", lines=True, dtype=str)
    problems["choices"] = [["1", answer] for answer in problems.answer]
    problems.to_json(tmp_path / "problems.jsonl", orient="records", lines=True)
    before = fp.Run.open(tmp_path / "run").table("rollouts", step="sample")
    steps = [{"sample": {"policy": "rl"}}]
    run = fp.run(tmp_path / "config.yaml", tmp_path / "run", {"steps": steps})
    assert run.table("rollouts").text.tolist() == before.text.tolist()
    assert "without the options, chat or other columns" in str(run.record["warnings"])
