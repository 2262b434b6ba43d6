"""What a killed writer leaves is cleared away, and what a live one is writing is not."""

import subprocess
import sys

from forkpoint.workbench.storage.files import atomic, atomic_folder
from forkpoint.workbench.storage.writer import exclusive

DIES_WHILE_WRITING = """
import os, sys, pathlib
from forkpoint.workbench.storage.files import atomic, atomic_folder
folder = pathlib.Path(sys.argv[1])
with atomic(folder / "rows.jsonl", True) as file, atomic_folder(folder / "rows", True) as inner:
    file.write_text("half"), (inner / "part").write_text("half")
    os._exit(9)
"""


def killed_in(folder):
    subprocess.run([sys.executable, "-P", "-c", DIES_WHILE_WRITING, folder])
    assert len(list(folder.glob(".*.partial"))) == 2


def test_the_next_export_to_a_path_removes_them(tmp_path):
    killed_in(tmp_path)
    with atomic(tmp_path / "rows.jsonl", True) as first:
        first.write_text("first")
        with (
            atomic(tmp_path / "rows.jsonl", True) as second,
            atomic_folder(tmp_path / "rows", True),
        ):
            second.write_text("second")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["rows", "rows.jsonl"]
    assert (tmp_path / "rows.jsonl").read_text() == "first"


def test_the_next_holder_of_a_run_removes_them(tmp_path):
    killed_in(exports := tmp_path / "exports")
    for name in (
        ".rows.json.0123abcd.partial",
        ".notes.old",
    ):  # An earlier release's, and a user's.
        (exports / name).touch()
    with atomic(exports / "mine.jsonl", True) as live:
        live.touch()
        with exclusive(tmp_path):
            assert {path.name for path in exports.iterdir()} == {live.name, ".notes.old"}
