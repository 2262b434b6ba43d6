"""The ways to write `pair.checkpoints`, and the training step that a name tells."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from glob import glob, has_magic
from itertools import takewhile
from pathlib import Path
from typing import Any

from ..core import dependencies
from ..core.values import listed

_NUMBER = r"[-_=]?(\d{1,9})(k(?![a-z]))?"
# In order of preference.
_STEPS = [
    re.compile(f"steps?{_NUMBER}", re.IGNORECASE),
    re.compile(f"(?:checkpoint|ckpt|iter|iteration){_NUMBER}", re.IGNORECASE),
    re.compile(f"(?:^|/){_NUMBER}$", re.IGNORECASE),
]
# verl's weights lie two folders below the one that names the step, not counting Megatron's own.
_MEGATRON_EXPORT = re.compile(r"[/\\]model[/\\]huggingface([/\\]adapter)?[/\\]?$")
_FOLDERS_SEARCHED = 3

Lister = Callable[[str, Path], list[Any]]
"""Given a glob and the folder that it counts from, the checkpoints that it stands for."""
_lister: ContextVar[Lister | None] = ContextVar("lister", default=None)


@contextmanager
def listed_by(lister: Lister) -> Iterator[None]:
    """For a training that is under way, where not all that a glob matches is whole."""
    token = _lister.set(lister)
    try:
        yield
    finally:
        _lister.reset(token)


def spelt_out(given: Any, folder: Path, usual_path: str | None) -> Iterator[Any]:
    """An entry for each checkpoint. `revisions` without a path are those of `usual_path`."""
    for entry in listed(given or ()):
        if isinstance(entry, dict) and "revisions" in entry:
            shared = {key: value for key, value in entry.items() if key != "revisions"}
            shared = ({"path": usual_path} if usual_path else {}) | shared
            for revision in listed(entry["revisions"]):
                yield shared | {"revision": str(revision)}
        elif isinstance(entry, str | Path) and _is_pattern(str(entry), folder):
            yield from (_lister.get() or _matches)(str(entry), folder)
        else:
            yield entry


def steps_in(names: Sequence[str]) -> list[int | None]:
    """The step in each name. A folder that all of them share names none."""
    paths = [re.split(r"[/\\@]", _MEGATRON_EXPORT.sub("", name)) for name in names]
    shared = _shared_folder_count(paths) if len(set(names)) > 1 else 0
    return [_step_in("/".join(parts[shared:][-_FOLDERS_SEARCHED:])) for parts in paths]


def _shared_folder_count(paths: list[list[str]]) -> int:
    levels = zip(*(parts[:-1] for parts in paths), strict=False)
    return len(list(takewhile(lambda level: len(set(level)) == 1, levels)))


def _step_in(name: str) -> int | None:
    for pattern in _STEPS:
        if matches := pattern.findall(name):
            digits, in_thousands = matches[-1]
            return int(digits) * (1000 if in_thousands else 1)
    return None


def _is_pattern(entry: str, folder: Path) -> bool:
    return has_magic(entry) and not (folder / entry).exists()


def _matches(pattern: str, folder: Path) -> list[str]:
    dependencies.on_path(folder / Path(pattern).expanduser())
    names = glob(str(Path(pattern).expanduser()), root_dir=folder)  # noqa: PTH207 (It may be absolute.)
    folders = sorted((name for name in names if (folder / name).is_dir()), key=_in_numeric_order)
    if not folders:
        raise ValueError(f"no folder matches {folder.resolve() / pattern}. Check the pattern.")
    paths = [str((folder / name).absolute()) for name in folders]
    steps = dict(zip(paths, steps_in(paths), strict=True))
    return sorted(paths, key=lambda path: (steps[path] is None, steps[path] or 0))


def _in_numeric_order(name: str) -> list[Any]:
    pieces = re.split(r"(\d+)", name)  # Text and numbers alternate.
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]
