"""Reading a run folder. It needs no torch, and pandas only once a table is asked for."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.errors import InputError, first_line, suggest
from . import answer
from .heartbeat import Heartbeat
from .migration import migrated
from .record import RunRecord

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

FORMAT_VERSION = 1
RECORD = "run.json"
JOB = ".job"
"""Where the app keeps the state of the work that it started."""
CHOICES = "choices.json"
LIVE = "live"
"""Holds a small run for each fork, trace, lens and prompt that was asked for in the app."""


class Run:
    """The results of one experiment, as its folder held them when it was opened."""

    def __init__(self, folder: Path, record: RunRecord) -> None:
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
            raise _damaged(folder) from error
        if version > FORMAT_VERSION:
            raise InputError(
                f"{folder} has run format {version}, and this forkpoint reads up to "
                f"{FORMAT_VERSION}. Upgrade forkpoint."
            )
        if not {"config", "warnings", "steps"} <= record.keys():
            raise _damaged(folder)
        try:
            return cls(folder.resolve(), migrated(record))
        except (KeyError, TypeError) as error:
            raise _damaged(folder) from error

    @property
    def steps(self) -> list[dict[str, Any]]:
        """Each step's `id`, `name`, `state`, `seconds`, `summary`, `findings` and `files`.

        The `state` of a step that a process is working on now is `running`.
        """
        keys = ("id", "name", "state", "seconds", "summary", "findings")
        states = self._states()
        return [
            {key: value for key, value in step.items() if key in keys}
            | {"state": states[step["id"]]}
            | {"files": [str(self.folder / file) for file in step["files"]]}
            for step in self.record["steps"]
        ]

    @property
    def progress(self) -> dict[str, Any] | None:
        """What the process that is writing the run is doing now, or None if there is none."""
        beat = Heartbeat.of_live_writer(self.folder)
        return beat.as_dict() if beat else None

    def _states(self) -> dict[str, str]:
        states: dict[str, str] = {step["id"]: step["state"] for step in self.record["steps"]}
        unfinished = [step_id for step_id, state in states.items() if state != "done"]
        if unfinished and (live := Heartbeat.of_live_writer(self.folder)):
            # The record has each earlier step's end before the next beat says so.
            states[live.step if live.step in unfinished else unfinished[0]] = "running"
        elif unfinished and Heartbeat.read(self.folder) and states[unfinished[0]] == "pending":
            states[unfinished[0]] = "interrupted"  # It was killed with no time to say so.
        return states

    @property
    def headline(self) -> str:
        """The answer in one sentence, from the first step of each kind that adds to it.

        Steps with other models, problems or sampling get another sentence, and each is labelled.
        """
        return answer.headline(self.record)

    @property
    def takeaways(self) -> list[str]:
        """The same in a few plain sentences."""
        return answer.takeaways(self.record)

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

        from .tables import to_frame

        parts = [
            pa.table(batch).append_column("step", pa.repeat(owner, len(batch)))
            for owner, batch in self._scan(name, step, columns, where)
        ]
        try:
            return to_frame(pa.concat_tables(parts, promote_options="permissive"))
        except pa.ArrowException as error:
            raise InputError(
                f"The steps' tables '{name}' do not fit together ({first_line(error)}). Ask for "
                "one of them, with `step=`."
            ) from error

    def scan(
        self,
        name: str,
        *,
        step: str | None = None,
        columns: list[str] | None = None,
        where: dict[str, Any] | None = None,
    ) -> Iterator["pa.RecordBatch"]:
        """The same rows as pyarrow batches, without `step`, for a table too large to hold."""
        return (batch for _, batch in self._scan(name, step, columns, where) if len(batch))

    def _scan(
        self, name: str, step: str | None, columns: list[str] | None, where: dict[str, Any] | None
    ) -> Iterator[tuple[str, "pa.RecordBatch"]]:
        from .shards import scan_shards

        ids, seen = [record["id"] for record in self.record["steps"]], set[str]()
        if step is not None and step not in ids:
            raise InputError(f"This run has no step '{step}'. {suggest(step, ids)}")
        columns = columns and [column for column in columns if column != "step"]
        for record in self.record["steps"]:
            shards = [shard for shard in record["tables"].get(name, ()) if shard not in seen]
            if shards and step in (None, record["id"]):
                seen.update(shards)
                paths = [self.folder / shard for shard in shards]
                yield from ((record["id"], b) for b in scan_shards(name, paths, columns, where))
        if not seen:
            owner = "This run" if step is None else f"The step '{step}'"
            raise InputError(
                f"{owner} has no table '{name}'. The run has: {', '.join(self.tables) or 'none'}."
            )

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"


def _damaged(folder: Path) -> InputError:
    return InputError(
        f"{folder / RECORD} is damaged, or is not forkpoint's. If this was a run, delete that file "
        "and run its config into the folder again: its shards are reused."
    )
