"""`make gpu-check` at toy size, so that an hour on a GPU is not lost to a fault in the script."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from benchmarks.gpu_work import WORKS


@pytest.mark.skipif(torch.cuda.is_available(), reason="on a GPU, run `make gpu-check` itself")
def test_it_measures_every_work_and_writes_json_and_a_table(tmp_path):
    command = [
        "make",
        "gpu-check",
        f"OUT={tmp_path}",
        f"GPU_PYTHON={sys.executable}",
        "WHEELS=none",
    ]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    report = json.loads((tmp_path / "gpu-check.json").read_text())
    rows = {row["work"]: row for row in report["results"]}
    assert list(rows) == list(WORKS) and rows.pop("sample, whole job")["rate"] > 0
    assert all(row["rate"] > 0 and row["limit"] > 0 for row in rows.values())
    assert rows["sample"]["peer_rate"] > 0 and rows["profile"]["peer_rate"] > 0
    assert "skipped" in report["tests"] and not report["fallbacks"]
    assert (tmp_path / "gpu-check.md").read_text() in result.stdout
