"""The run that a trainer's callback writes: one `trajectory` step, which grows as training does.

The base is needed once, to write the text and to read it. Under an adapter it stays within reach.
Where training overwrites it, its final states on the text and its head are kept in the run.
"""

import json
import time
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from ..probes.trajectory.curve import Curve, Point
from ..probes.trajectory.curve_result import head_start
from ..probes.trajectory.reading import Reading
from ..workbench.analysis import Analysis
from ..workbench.core.errors import InputError
from ..workbench.data.task import Task
from ..workbench.grading.grader import Grading
from ..workbench.models.devices import release_memory
from ..workbench.models.live_module import why_no_base_within
from ..workbench.pair.model_pair import ModelPair, ModelSource
from ..workbench.storage.files import atomic
from ..workbench.storage.record import ModelRecord
from ..workbench.storage.run import Run
from ..workbench.storage.shard_store import ShardStore
from ..workbench.storage.writer import exclusive, previous_run, write_record, writing_run
from ..workbench.weights.tensors import TensorFiles
from ..workbench.workspace import RunSetting, Workspace
from .config import parse_experiment
from .outdated import engine_of
from .plan import Plan
from .record import models_of, new_record, record_outcome

_STEP, _PROBLEMS, _BASE = "trajectory", "problems.jsonl", "base_reading.safetensors"
_FLIPPED_BY_ROUNDING = 0.02
_TEXT = "callback_text"
"""In the step's summary, the hash of what the text was asked with."""


class TrainingRun:
    def __init__(
        self, folder: Path, task: Task, responses: int, cutoff: float, output_dir: Path
    ) -> None:
        self._folder, self._cutoff, self._output_dir = folder, cutoff, output_dir
        # Nothing is graded: a reward's processes and time limits have no place in a trainer.
        problems = [replace(problem, answer=None) for problem in task.problems[:responses]]
        self._task = replace(task, problems=problems, grading=Grading()).sampled(samples=1)
        self._store = ShardStore(folder, _STEP)
        self._base_reading: Reading | None = None
        """None where it is in the run's file."""

    def begin(
        self, model: Any, tokenizer: Any, base: ModelSource | None, step: int
    ) -> Point | None:
        """Fix the text, or take it up again. Returns the point of this step, unless it has one."""
        started = time.perf_counter()
        self._has_base = base is None and not why_no_base_within(model)
        models = [model] if self._has_base else [model, model]
        self._pair = ModelPair.from_models(*models, tokenizer=tokenizer, allow_identical=True)
        self._pair.warnings[:] = [w for w in self._pair.warnings if "identical weights" not in w]
        self._workspace = Workspace(self._pair, self._task, RunSetting(store=self._store))
        self._text_key = self._task.fingerprint(self._pair)
        with writing_run(self._folder):
            earlier = self._earlier_run(step)
            texts, origin = self._taken_up(earlier) if earlier else self._begun(base, step)
            self._texts, key = texts, [origin["fingerprint"], self._pair.precision]
            self._curve = Curve(self._store, self._pair.tokenizer, texts, str(key), self._cutoff)
            if earlier:
                self._find_base(base, origin)
            self._start_record(origin, earlier)
            self._curve.forget_after(step if earlier else -1)
            measured = self._curve.points.get(step, {}).get("fingerprint")
            if measured != self._pair.members["rl"].fingerprint:
                if measured:
                    self._warn(
                        f"Training resumed at step {step:,} with other weights than were measured "
                        "there, so that point was taken again. If this is another training, the "
                        "points before it are not its own: give the callback another `out`."
                    )
                point = self._add(step, started)
                if caution := head_start(point):
                    warnings.warn(caution, stacklevel=1)
                return point
            self._save(started)
        return None

    def add_point(self, step: int) -> Point:
        with exclusive(self._folder):
            return self._add(step, time.perf_counter())

    def _earlier_run(self, step: int) -> Run | None:
        """The one to go on with, if training is resumed."""
        if (run := previous_run(self._folder)) is None:
            return None
        summary = run.record["steps"][0]["summary"]
        if _TEXT not in summary:
            raise InputError(
                f"{self._folder} holds a run that no callback wrote. Give another `out`."
            )
        if step and summary[_TEXT] != self._text_key:
            raise InputError(
                f"The points in {self._folder} are on other problems, prompt or sampling. Give "
                "the callback the same task and `responses` as before, or another `out`."
            )
        if not step and (last := summary["checkpoints"][-1]["training_step"]):
            warnings.warn(
                f"Training starts at step 0, so the curve up to step {last:,} in {self._folder} "
                "is replaced.",
                stacklevel=1,
            )
        return run if step else None

    def _begun(self, base: ModelSource | None, step: int) -> tuple[pd.DataFrame, ModelRecord]:
        if step and base is None and not self._has_base:
            raise InputError(
                f"Training resumes at step {step:,}, where the base's weights are gone, and "
                f"{self._folder} has no earlier points. Give the callback the `out` that it had "
                "before, or the base's folder or hub id as `base=`."
            )
        workspace = Workspace(self._holder_of(base), self._task, RunSetting(store=self._store))
        texts = workspace.rollouts("base")
        (self._folder / _BASE).unlink(missing_ok=True)
        self._keep(self._read_base(workspace.pair, texts))
        return texts, models_of(workspace)["base"]

    def _taken_up(self, run: Run) -> tuple[pd.DataFrame, ModelRecord]:
        entry, texts = run.record["steps"][0], run.table("rollouts")
        self._store.tables.update(entry["tables"])
        if entry["dtype"] != self._pair.precision:
            raise InputError(
                f"The points in {self._folder} are in {entry['dtype']}, and the model is now in "
                f"{self._pair.precision}. Resume in the same dtype, or give another `out`."
            )
        return texts, entry["models"]["base"]

    def _find_base(self, base: ModelSource | None, origin: ModelRecord) -> None:
        """For a resumed training: the same base that the earlier points are against."""
        is_kept = _is_whole(self._folder / _BASE)
        if base is None and is_kept:
            return
        if base is None and not self._has_base:
            raise InputError(
                f"{self._folder / _BASE} is missing or damaged, and the base's weights are gone. "
                "Give the callback the base's folder or hub id as `base=`."
            )
        holder = self._holder_of(base)
        is_same = holder.members["base"].fingerprint == origin["fingerprint"]
        reading = self._read_base(holder, self._texts)
        # Files and a model in memory have different fingerprints, so their choices are compared.
        if not is_same and base is not None:
            before = self._curve.top_tokens_of_base()
            now = reading.against(reading)["top_base"]
            is_same = before is not None and (before != now).mean() <= _FLIPPED_BY_ROUNDING
        if not is_same:
            raise InputError(
                f"The points in {self._folder} are against another base, {origin['source']}. "
                "Give the callback that as `base=`, or give it another `out`."
            )
        if not is_kept:
            self._keep(reading)

    def _holder_of(self, base: Any) -> ModelPair:
        if base is None:
            return self._pair
        like: dict[str, Any] = {"dtype": self._pair.precision}
        pair = ModelPair.load(base, device=str(self._pair.devices["rl"]), **like)
        self._pair.files.vocabulary.require_match("base", pair.members["base"])
        return pair

    def _read_base(self, pair: ModelPair, texts: pd.DataFrame) -> Reading:
        reading = Reading.of(pair.model("base"), texts)
        pair.unload()
        return reading

    def _keep(self, base_reading: Reading) -> None:
        if self._has_base:
            self._base_reading = base_reading
        else:
            base_reading.save(self._folder / _BASE)

    def _warn(self, warning: str) -> None:
        warnings.warn(warning, stacklevel=1)
        self._record["warnings"].append(warning)

    def _start_record(self, origin: ModelRecord, earlier: Run | None) -> None:
        task = self._task
        rows = ({"id": problem.id, "question": problem.question} for problem in task.problems)
        with atomic(self._folder / _PROBLEMS) as partial:
            partial.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
        options = {"reference": "base", "responses": len(task.problems), "cutoff": self._cutoff}
        config = {
            "pair": {"base": origin["source"], "rl": self._source, "dtype": self._pair.precision},
            "problems": {"path": _PROBLEMS},
            "prompt": task.prompt,
            "sampling": task.sampling,
            "steps": [{_STEP: options | {"accuracy": False, "geometry": False}}],
        }
        experiment = parse_experiment(config, self._folder)
        plan = _Given(experiment.steps[0], self._workspace, earlier)
        self._record = new_record(experiment, plan, [])
        entry = self._record["steps"][0]
        entry["models"]["base"], entry["models"]["rl"]["source"] = origin, self._source
        entry["seconds"] = earlier.record["steps"][0]["seconds"] if earlier else 0.0

    @property
    def _source(self) -> str:
        return str(self._output_dir.resolve())

    def _add(self, step: int, started: float) -> Point:
        def read() -> tuple[Reading, Reading]:
            model = self._pair.model("rl")
            reading = Reading.of(model, self._texts)
            return self._base_reading or Reading.load(self._folder / _BASE, model), reading

        fingerprint = self._pair.members["rl"].fingerprint
        try:
            point = self._curve.add(step, self._source, fingerprint, read)
        finally:
            self._pair.unload()
            release_memory()
        self._record["steps"][0]["models"]["rl"]["fingerprint"] = fingerprint
        self._save(started)
        return point

    def _save(self, started: float) -> None:
        entry = self._record["steps"][0]
        record_outcome(entry, self._curve.saved().outcome(self._cutoff), self._workspace)
        entry["summary"][_TEXT] = self._text_key
        entry["seconds"] += time.perf_counter() - started
        write_record(self._folder, self._record)


def _is_whole(path: Path) -> bool:
    try:
        TensorFiles([path])
    except InputError:
        return False
    return True


class _Given(Plan):
    """One step whose workspace is already there, so nothing is left to plan."""

    def __init__(self, step: Analysis, workspace: Workspace, earlier: Run | None) -> None:
        self.steps, self.engine = [(step, workspace)], engine_of(earlier)
        self.warnings = workspace.task.warnings(workspace.pair)

    def trainings_for(self, step: Analysis) -> set[str]:
        return set()

    def rl_name(self, step: Analysis) -> None:
        return None
