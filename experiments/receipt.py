"""Knowing that a finished run is up to date, without planning it or importing torch.

A receipt has the request, forkpoint's own code, and a signature of every file that went in or came
out. Any difference or doubt only means that the run goes through its steps, as a resume does.
"""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from itertools import islice
from pathlib import Path
from typing import Any

import xxhash

from ..workbench.core.errors import InputError
from ..workbench.data.readers.paths import is_glob, matches
from ..workbench.storage.checksums import checksum
from ..workbench.storage.files import atomic
from ..workbench.storage.run import RECORD

_RECEIPT = ".receipt.json"
_RESULTS = (RECORD, "shards", "exports", "adapters", "models", "vectors")
_SOURCES = ("workbench", "probes", "interventions", "experiments")
_PACKAGES = ("torch", "transformers", "tokenizers", "peft", "math-verify", "datasets", "pandas")
_RULES = {
    "workbench.rollouts.rollout_cache": "RULES_VERSION",
    "workbench.pair.pool": "_ENGINE_VERSION",
}
_MOST_FILES_OF_AN_INPUT = 20_000
# A larger file is known by its size and times. No program can set the time of its last change.
_LARGEST_HASHED_INPUT, _LARGEST_HASHED_RESULT = 1 << 20, 1 << 26


class Receipt:
    def __init__(self, folder: Path, config: Any, overrides: Mapping[str, Any]) -> None:
        self._folder, self._path = folder, folder / _RECEIPT
        self._request = _request(config, overrides)
        self._paths: dict[str, str] = {}
        self._hub_models: set[tuple[str, str | None, str]] = set()

    def add_path(self, path: Path) -> None:
        """Signed before it is read, so that an edit during the run is noticed afterwards."""
        try:
            if self._request and (name := str(path.absolute())) not in self._paths:
                self._paths[name] = _input_signature(Path(name))
        except (OSError, ValueError):
            self.void()

    def add_hub_model(self, repository: str, revision: str | None, commit: str) -> None:
        self._hub_models.add((repository, revision, commit))

    def void(self) -> None:
        self._request = None

    def write(self) -> None:
        """Once every step is done. It only saves time, so failing to write it is no error."""
        with suppress(OSError, InputError):
            self._path.unlink(missing_ok=True)
            if self._request:
                inputs = {"paths": self._paths, "hub_models": list(self._hub_models)}
                fields = {"request": self._request, "rules": _loaded_rules(), **inputs}
                with atomic(self._path) as partial:
                    partial.write_text(json.dumps(fields | {"results": self._results_signature()}))

    def is_current(self) -> bool:
        """Whether the folder's own receipt shows that this request has nothing left to do."""
        try:
            stored = json.loads(self._path.read_bytes())
            return (
                stored["request"] == self._request
                and all(stored["rules"].get(m) == rule for m, rule in _loaded_rules().items())
                and all(_input_signature(Path(p)) == was for p, was in stored["paths"].items())
                and stored["results"] == self._results_signature()
                and all(_is_still_at(*model) for model in stored["hub_models"])
            )
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return False

    def _results_signature(self) -> str:
        return _hash(
            (os.path.relpath(file, self._folder), _file_signature(file, _LARGEST_HASHED_RESULT))
            for name in _RESULTS
            for file in _files_in(self._folder / name)
        )


def _request(config: Any, overrides: Mapping[str, Any]) -> str | None:
    """None if it holds an object, such as a function, that only planning can describe."""
    try:
        asked = json.dumps([config, overrides], default=os.fspath)
        return _hash([asked, str(Path.cwd()), str(Path.home()), _code_signature()])
    except (TypeError, ValueError, OSError, RuntimeError):
        return None


@cache
def _code_signature() -> str:
    root = Path(__file__).parents[1]
    files = sorted(file for name in _SOURCES for file in (root / name).rglob("*.py"))
    return _hash([*map(checksum, files), *map(_installed_version, _PACKAGES)])


def _installed_version(package: str) -> str | None:
    with suppress(PackageNotFoundError):
        return version(package)
    return None


def _loaded_rules() -> dict[str, int]:
    """A process that outlived an upgrade holds other rules than the files on disk do."""
    package = __name__.partition(".")[0]
    modules = {name: sys.modules.get(f"{package}.{name}") for name in _RULES}
    return {name: getattr(module, _RULES[name]) for name, module in modules.items() if module}


def _input_signature(path: Path) -> str:
    places = sorted(matches(path)[1]) if is_glob(path) else [path]
    every_file = (file for place in places for file in _files_in(place))
    if len(files := list(islice(every_file, _MOST_FILES_OF_AN_INPUT))) == _MOST_FILES_OF_AN_INPUT:
        raise ValueError("too many files")
    links = [(os.path.realpath(place), place.exists()) for place in places]
    return _hash([*links, *((str(f), _file_signature(f, _LARGEST_HASHED_INPUT)) for f in files)])


def _files_in(place: Path) -> Iterator[Path]:
    if not place.is_dir():
        yield from [place] if place.exists() else []
        return
    for parent, folders, files in os.walk(place, followlinks=True):
        folders[:] = sorted(set(folders) - {".git"})
        yield from (Path(parent, name) for name in sorted(files))


def _file_signature(file: Path, largest_hashed: int) -> Any:
    if not file.is_file():
        raise ValueError("a pipe can be read only once")
    status = file.stat()
    if status.st_size <= largest_hashed:
        return checksum(file)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _is_still_at(repository: str, revision: str | None, commit: str) -> bool:
    if revision == commit:
        return True
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    with suppress(Exception), disable_progress_bars():  # Planning then names the failure.
        root = snapshot_download(repository, revision=revision, allow_patterns=["config.json"])
        return Path(root).name == commit
    return False


def _hash(parts: Any) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(list(parts)).encode())
