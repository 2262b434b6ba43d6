"""The manual's notebook, in a real kernel, on a planted pair."""

import json
from pathlib import Path

import nbformat
import planted
import tiny
from nbclient import NotebookClient
from planted_runs import BASE, TRAINED


def test_the_notebook_goes_from_two_models_to_an_export(tmp_path):
    planted.pair(tmp_path, BASE, TRAINED["grpo"])
    rows = [{"question": f"({n})", "answer": "7"} for n in range(8)]
    tiny.write_lines(tmp_path / "sums.jsonl", rows)
    notebook = nbformat.read(Path(__file__).parents[1] / "docs/notebook.ipynb", 4)
    [settings] = [cell for cell in notebook.cells if cell.metadata.get("tags") == ["parameters"]]
    settings.source += (
        "\nassert PROBLEMS.is_file() and RL.is_dir()"
        "\nBASE, RL, PROBLEMS, TEMPLATE = 'base', 'rl', 'sums.jsonl', '{question}>'"
    )
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()

    shown = json.dumps([cell.get("outputs") for cell in notebook.cells])
    assert all(part in shown for part in ("<iframe", "digits", "follow_through"))
    assert "decision_positions" in (tmp_path / "corrections.json").read_text()
