"""Telling whether a folder's files are still as they were written."""

import json
import zipfile
from collections.abc import Iterable
from pathlib import Path

import xxhash

_CHECKSUMS = "checksums.json"


def checksum(path: Path) -> str:
    running = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            running.update(block)
    return running.hexdigest()


def seal(folder: Path) -> None:
    """Once all of its files are written."""
    files = [file for file in folder.iterdir() if file.is_file() and file.name != _CHECKSUMS]
    (folder / _CHECKSUMS).write_text(json.dumps({file.name: checksum(file) for file in files}))


def are_intact(folder: Path, names: Iterable[str]) -> bool:
    """In a folder that was never sealed, such as an earlier release's, they only have to open."""
    try:
        if not (folder / _CHECKSUMS).exists():
            return all(_opens(folder / name) for name in names)
        sealed = json.loads((folder / _CHECKSUMS).read_bytes())
        return all(checksum(folder / name) == sealed[name] for name in names)
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _opens(path: Path) -> bool:
    from safetensors import SafetensorError, safe_open

    from .shards import load_shard

    try:
        if path.suffix == ".parquet":
            return load_shard(path) is not None
        if path.suffix == ".json":
            return isinstance(json.loads(path.read_bytes()), dict)
        if path.suffix == ".safetensors":
            with safe_open(path, "numpy"):
                return True
        with zipfile.ZipFile(path) as archive:  # torch saves its pickles in one.
            return archive.testzip() is None
    except (SafetensorError, zipfile.BadZipFile):
        return False
