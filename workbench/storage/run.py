"""Reading a run folder. It needs no torch, and pandas only once a table is asked for."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import InputError, suggest

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
RECORD = "run.json"


class Run:
    """The results of one experiment, as its folder held them when it was opened."""

    def __init__(self, folder: Path, record: dict[str, Any]) -> None:
        self.folder = folder
        self.record = record
        """The contents of run.json."""

    @classmethod
    def open(cls, folder: str | Path) -> "Run":
        folder = Path(folder).expanduser()
        try:
            record = json.loads((folder / RECORD).read_bytes())
            version = int(record["format_version"])
        except OSError as error:
            raise InputError(
                f"{folder} is not a run: it has no readable {RECORD}. Give the folder that "
                "`forkpoint run` wrote with --out."
            ) from error
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{folder / RECORD} is damaged, or is not forkpoint's. If this was a run, delete "
                "that file and run its config into the folder again: its shards are reused."
            ) from error
        if version > FORMAT_VERSION:
            raise InputError(
                f"{folder} has run format {version}, and this forkpoint reads up to "
                f"{FORMAT_VERSION}. Upgrade forkpoint."
            )
        return cls(folder.resolve(), record)

    @property
    def steps(self) -> list[dict[str, Any]]:
        """Each step's `id`, `name`, `state`, `seconds`, `summary`, `findings` and `files`."""
        keys = ("id", "name", "state", "seconds", "summary", "findings")
        return [
            {key: step[key] for key in keys}
            | {"files": [str(self.folder / f) for f in step["files"]]}
            for step in self.record["steps"]
        ]

    @property
    def headline(self) -> str:
        """The answer in one sentence, from the first step of each kind that adds to it."""
        clauses: dict[str, str] = {}
        for step in self.record["steps"]:
            if step["headline"]:
                clauses.setdefault(step["name"], step["headline"])
        sentence = "; ".join(
            clauses[name] for name in sorted(clauses, key=lambda n: n != "profile")
        )
        return sentence and f"{sentence[0].upper()}{sentence[1:]}."

    @property
    def tables(self) -> list[str]:
        return sorted({name for step in self.record["steps"] for name in step["tables"]})

    def table(
        self,
        name: str,
        *,
        step: str | None = None,
        columns: list[str] | None = None,
        where: dict[str, Any] | None = None,
    ) -> "pd.DataFrame":
        """One table of the current config's results, with a `step` column.

        Rows that several steps used stand once, under the first. `step` gives all that one step
        used, and `where` keeps the rows with those values, without loading the others.
        """
        import pyarrow as pa

        from .shards import read_shards
        from .tables import to_frame

        ids = [record["id"] for record in self.record["steps"]]
        if step is not None and step not in ids:
            raise InputError(f"This run has no step '{step}'. {suggest(step, ids)}")
        parts, seen = [], set[str]()
        for record in self.record["steps"]:
            shards = [shard for shard in record["tables"].get(name, ()) if shard not in seen]
            if shards and step in (None, record["id"]):
                seen.update(shards)
                part = read_shards(name, [self.folder / shard for shard in shards], columns, where)
                parts.append(part.append_column("step", pa.repeat(record["id"], len(part))))
        if not parts:
            owner = "This run" if step is None else f"The step '{step}'"
            raise InputError(
                f"{owner} has no table '{name}'. The run has: {', '.join(self.tables) or 'none'}."
            )
        return to_frame(pa.concat_tables(parts))

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"
