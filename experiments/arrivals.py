"""Which of a running training's checkpoints are whole.

One is whole if its files have not changed since the last look, its config and tokenizer load, and
its weights are all there at their full length. verl also says which step it has finished saving.
"""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from glob import glob
from pathlib import Path
from typing import Any, NamedTuple

from ..workbench.core import progress
from ..workbench.core.errors import InputError
from ..workbench.models.checkpoint_list import steps_in
from ..workbench.models.spec import ModelSpec

_VERL_TRACKER = "latest_checkpointed_iteration.txt"

Files = frozenset[tuple[str, int, int]]
"""Each file's path, size and time."""


class Arrival(NamedTuple):
    step: int
    path: str
    files: Files

    @property
    def is_last(self) -> bool:
        """Whether transformers' trainer says that it ends here."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            state = json.loads(Path(self.path, "trainer_state.json").read_bytes())
            return bool(0 < state["max_steps"] <= state["global_step"])
        return False


class Arrivals:
    def __init__(self) -> None:
        self.whole: dict[str, list[Arrival]] = {}
        """By absolute glob, in the order of training, at the last look."""
        self.skipped: dict[str, str] = {}
        """By folder, why it cannot be read."""
        self.is_changing = False
        """Whether some folder was being written at the last look."""
        self._files: dict[str, Files] = {}
        self._checked: dict[str, Files] = {}
        self._diverged: dict[str, Files] = {}

    def entries(self, pattern: str, folder: Path) -> list[Any]:
        """What a glob stands for in a config. Until one is whole, the glob holds its place."""
        absolute = str(folder.resolve() / Path(pattern).expanduser())
        whole = self.whole.setdefault(absolute, [])
        return [{"path": one.path, "step": one.step} for one in whole] or [{"path": absolute}]

    def look(self, base: ModelSpec) -> list[Arrival]:
        self.is_changing = False
        for pattern in self.whole:
            paths = [path for path in glob(pattern) if Path(path).is_dir()]  # noqa: PTH207
            # Beside the glob, even a first checkpoint shows which folders name no step.
            *steps, _ = steps_in([*paths, pattern])
            named = zip(paths, steps, strict=True)
            arrivals = (self._if_whole(path, step, base) for path, step in named)
            self.whole[pattern] = sorted(filter(None, arrivals), key=lambda one: one.step)
        return [arrival for whole in self.whole.values() for arrival in whole]

    def set_aside_diverged(self, arrivals: Iterable[Arrival], base: ModelSpec) -> bool:
        """Whether any has weights that are not finite. It reads them all, so it is for failures."""
        diverged = {one.path: one.files for one in arrivals if not _is_finite(one.path, base)}
        for path in diverged:
            self.skipped[path] = "Its weights are not finite, so the training has diverged there."
            progress.note(f"Warning: Skipping {path}. {self.skipped[path]}")
        self._diverged |= diverged
        return bool(diverged)

    def _if_whole(self, path: str, step: int | None, base: ModelSpec) -> Arrival | None:
        before, files = self._files.get(path), _files_in(path)
        self._files[path] = files
        if files != before:
            self.is_changing = True
            return None
        if self._diverged.get(path) == files:
            return None
        if self._checked.get(path) != files:
            reason = _why_unready(Path(path), step, base)
            if reason and self.skipped.get(path) != reason:
                progress.note(f"Skipping {path} for now. {reason}")
            if reason:
                self.skipped[path] = reason
                return None
            self.skipped.pop(path, None)
            self._checked[path] = files
        return Arrival(step or 0, path, files)


def _files_in(folder: str) -> Files:
    files = set()
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):  # A temporary file has been renamed.
                status = Path(parent, name).stat()
                files.add((f"{parent}/{name}", status.st_size, status.st_mtime_ns))
    return frozenset(files)


def _is_finite(path: str, base: ModelSpec) -> bool:
    from ..workbench.models.checkpoint import Checkpoint
    from ..workbench.weights.tensors import TensorFiles

    files = TensorFiles.of(Checkpoint.find(ModelSpec(path=path), Checkpoint.find(base)))
    return all(files.read(key).float().isfinite().all() for key in files.shapes)


def _why_unready(folder: Path, step: int | None, base: ModelSpec) -> str | None:
    from ..workbench.models.checkpoint import Checkpoint
    from ..workbench.weights.tensors import TensorFiles

    if not step:
        return "Its name gives no training step after 0."
    for above in (folder, *folder.parents):
        if match := re.fullmatch(r"global_step_(\d+)", above.name):
            with suppress(OSError, ValueError):
                if int((above.parent / _VERL_TRACKER).read_text()) < int(match[1]):
                    return f"verl has not yet named it in {_VERL_TRACKER}."
    on = Checkpoint.find(base)
    try:
        checkpoint = Checkpoint.find(ModelSpec(path=str(folder)), on)
        TensorFiles.of(checkpoint)
        _ = checkpoint.config, checkpoint.end_tokens
    except (InputError, OSError) as error:
        return f"Unless it is still being written: {error}"
    return None
