"""Rows as JSON, JSONL, Parquet or a `datasets` folder, each with its card, whole or not at all."""

import json
import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
import pyarrow.parquet as pq

from ...workbench.core.errors import InputError
from ...workbench.storage.files import already_there, atomic, atomic_folder

DatasetRow = dict[str, Any]
Container = Literal["json", "jsonl", "parquet", "datasets"]


def container_of(path: Path) -> Container:
    by_ending: dict[str, Container] = {".json": "json", ".jsonl": "jsonl", ".parquet": "parquet"}
    if (ending := path.suffix.lower()) not in (*by_ending, "", ".datasets"):
        raise InputError(
            f"An export cannot be a {ending} file. End its name in .jsonl, .parquet or .json, or "
            "for a `datasets` folder in .datasets or nothing."
        )
    return by_ending.get(ending, "datasets")


def usual_container(format: str) -> str:
    return {"reasonmaxxer": "json", "verl": "parquet"}.get(format, "jsonl")


def card_path(path: Path) -> Path:
    is_folder = container_of(path) == "datasets"
    return path / "README.md" if is_folder else path.with_name(f"{path.name}.md")


def reward_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.reward.py")


def require_free(path: Path, overwrite: bool) -> None:
    if path.is_dir() and not (container_of(path) == "datasets" and _is_replaceable(path)):
        raise InputError(f"{path} is a folder that holds other things. Choose a new name.")
    if path.is_file() and container_of(path) == "datasets":
        raise InputError(f"{path} is a file, and this export is a folder. Choose a new name.")
    taken = [
        target
        for target in (path, card_path(path), reward_path(path))
        if target.is_file() or any(target.glob("*"))
    ]
    if taken and not overwrite:
        raise already_there(taken[0])


def write(
    rows: list[DatasetRow],
    path: Path,
    card: str,
    under: str | None,
    overwrite: bool,
    reward: str | None = None,
) -> None:
    """`under` is the key that holds the rows in a JSON file. `reward` is the text of a file."""
    with ExitStack() as files:
        if reward:
            files.enter_context(atomic(reward_path(path), True)).write_text(
                reward, encoding="utf-8"
            )
        _write_with_card(rows, path, card, under, overwrite)


def _write_with_card(
    rows: list[DatasetRow], path: Path, card: str, under: str | None, overwrite: bool
) -> None:
    container = container_of(path)
    if container == "datasets":
        with atomic_folder(path, unlocked=True) as partial:
            _save_folder(rows, partial)
            (partial / "README.md").write_text(card, encoding="utf-8")
            require_free(path, overwrite)
        return
    # The data lands first, and the card only if it has.
    with atomic(card_path(path), True) as partial_card, atomic(path, True) as partial:
        partial_card.write_text(card, encoding="utf-8")
        if container == "parquet":
            pq.write_table(_as_table(rows), partial)
        elif container == "jsonl":
            _write_json_lines(rows, partial)
        else:
            _write_json_lines([{under: rows} if under else rows], partial)
        require_free(path, overwrite)  # Another export may have landed meanwhile.


def remove(path: Path) -> None:
    card_path(path).unlink(missing_ok=True)
    reward_path(path).unlink(missing_ok=True)
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def as_column(values: list[Any]) -> pa.Array | None:
    """None if Parquet cannot hold them: their types differ, or one is a mapping with no keys."""
    try:
        column = pa.array(values)
    except (pa.ArrowException, OverflowError):
        return None
    return None if "struct<>" in str(column.type) else column


def _as_table(rows: list[DatasetRow]) -> pa.Table:
    columns = {name: as_column([row.get(name) for row in rows]) for name in rows[0]}
    for name, column in columns.items():
        if column is None:
            raise InputError(
                f"No one Parquet type holds every row's `{name}`. Export to .jsonl, or give the "
                "step `container: jsonl`."
            )
    return pa.table(columns)


def _save_folder(rows: list[DatasetRow], folder: Path) -> None:
    import datasets

    was_quiet = datasets.are_progress_bars_disabled()
    datasets.disable_progress_bars()
    try:
        datasets.Dataset(_as_table(rows)).save_to_disk(folder)
    finally:
        if not was_quiet:
            datasets.enable_progress_bars()


def _write_json_lines(values: list[Any], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for value in values:
            file.write(json.dumps(value, default=str) + "\n")


def _is_replaceable(folder: Path) -> bool:
    """Whether it is empty, or holds only what an export writes."""
    exported_names = ("state.json", "dataset_info.json", "README.md")
    is_dataset = (folder / "state.json").exists()
    return all(
        is_dataset and (file.name in exported_names or file.suffix == ".arrow")
        for file in folder.iterdir()
    )
