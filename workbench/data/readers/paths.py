"""The files that a path stands for, which are several if it is a glob."""

import re
from pathlib import Path

from ...core.errors import InputError


def is_glob(path: Path) -> bool:
    return not path.exists() and re.search(r"[*?\[]", str(path)) is not None


def matches(pattern: Path) -> tuple[Path, list[Path]]:
    """The folder in which a glob starts, and the files and folders that it matches."""
    # A folder that exists is no pattern, whatever its name holds.
    root = next(parent for parent in pattern.parents if parent.exists())
    rest = pattern.relative_to(root)
    if any("**" in part and part != "**" for part in rest.parts):
        raise InputError(f"In {pattern}, ** must stand alone, as in shards/**/*.jsonl.")
    return root, list(root.glob(str(rest / "*" if rest.name == "**" else rest)))


def files_of(path: Path) -> dict[str, Path]:
    """By short names, in the order in which `2.jsonl` comes before `10.jsonl`."""
    if not is_glob(path):
        return {path.stem: path}
    root, matched = matches(path)
    matched = [one for one in matched if path.name.startswith(".") or not one.name.startswith(".")]
    if not (files := [file for file in matched if file.is_file()]):
        advice = "It matches only folders, so add /* to it." if matched else "Check the pattern."
        raise InputError(f"No file matches {path}. {advice}")
    files.sort(key=_natural)
    names = [str(file.relative_to(root)) for file in files]
    stems = [re.sub(r"\.\w+(\.gz)?$", "", name) for name in names]
    return dict(zip(stems if len(set(stems)) == len(stems) else names, files, strict=True))


def _natural(path: Path) -> list[str | int]:
    parts = re.split("([0-9]+)", str(path))
    return [int(part) if number % 2 else part for number, part in enumerate(parts)]
