"""Folders that a release's `fp.train` made resume as they are."""

import runpy
import tarfile
from pathlib import Path

import pandas as pd
import pytest

from forkpoint.workbench.pair import pool

STORED = Path(__file__).parents[1] / "stored"
ADDED_COLUMNS = {"training_data": {"outcome": "correct"}}


@pytest.mark.parametrize(
    "archive", sorted(STORED.glob("training-*.tar.xz")), ids=lambda path: path.name
)
def test_it_resumes_with_no_model_and_gives_the_same_tables(archive, tmp_path, monkeypatch):
    with tarfile.open(archive) as packed:
        packed.extractall(tmp_path, filter="data")
    weights = tmp_path / "adapter/adapter_model.safetensors"
    released_weights = weights.read_bytes()
    weights.unlink()

    monkeypatch.setattr(pool, "load_module", lambda *_: pytest.fail("a model was loaded"))
    result = runpy.run_path(str(STORED / "make_training.py"))["train"](tmp_path)

    for name, table in result._asdict().items():
        released = pd.read_parquet(tmp_path / f"{name}.parquet")
        expected = released.assign(**ADDED_COLUMNS.get(name, {}))
        # A column of a later option is empty where that option is not used.
        unused = [c for c in table if c not in expected and table[c].isna().all()]
        pd.testing.assert_frame_equal(table.drop(columns=unused), expected, obj=name)
    assert weights.read_bytes() == released_weights
