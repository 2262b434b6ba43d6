"""One training's work on disk, from which it resumes.

`OUT/.training/HASH` holds the work of each set of inputs: the trainer's state until the end, and
each checkpoint's metrics and validation responses. The chosen adapter is copied to `OUT`.
"""

import json
import math
import shutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import takewhile
from pathlib import Path
from typing import Any

import pandas as pd

from ...workbench.stats import scores
from ...workbench.storage.checksums import are_intact, seal
from ...workbench.storage.files import atomic, atomic_folder, writing
from ...workbench.storage.shards import load_shard, write_shard
from ...workbench.storage.tables import make_table
from ...workbench.weights.provenance import PROVENANCE, Provenance
from .result import TrainResult
from .tables import TRAINING_CURVE

ADAPTER_WEIGHTS = "adapter_model.safetensors"
_ADAPTER_CONFIG = "adapter_config.json"
_METRICS = "figures.json"
_VALIDATION = "validation.parquet"
_RESULTS = (_METRICS, _VALIDATION)
_ADAPTER = (_ADAPTER_CONFIG, ADAPTER_WEIGHTS)
_TRAINER_FILES = (*_ADAPTER, "optimizer.pt", "scheduler.pt", "rng_state.pth", "trainer_state.json")


class CheckpointFolder:
    def __init__(self, folder: Path, stops: Sequence[int]) -> None:
        """`stops` are the steps after which the training validates and saves, in order."""
        self._folder, self.stops = folder, stops
        self._done = folder / "done"
        self.trainer_state = folder / "trainer"

    def is_finished(self) -> bool:
        """Whether the training ran to its end, and all that it needs is still intact."""
        if not self._done.exists():
            return False
        has_results = all(are_intact(self._at(step), _RESULTS) for step in self.stops)
        return has_results and are_intact(self._at(self._best_step()), _ADAPTER)

    def resume_point(self) -> str | None:
        """The trainer's last state that is intact, as is all before it. Later ones are deleted."""
        with writing(self._folder):
            self._done.unlink(missing_ok=True)
        sound = takewhile(lambda step: are_intact(self._at(step), _RESULTS + _ADAPTER), self.stops)
        states = (self._trainer_at(step) for step in reversed(list(sound)))
        last = next((state for state in states if are_intact(state, _TRAINER_FILES)), None)
        for state in takewhile(
            lambda state: state != last, map(self._trainer_at, self.stops[::-1])
        ):
            shutil.rmtree(state, ignore_errors=True)
        return str(last) if last else None

    def seal_trainer_state(self, step: int) -> None:
        seal(self._trainer_at(step))

    def mark_finished(self) -> None:
        with writing(self._folder):
            self._done.touch()

    def add(
        self,
        step: int,
        save_adapter: Callable[[Path], None],
        validation: pd.DataFrame,
        metrics: dict[str, float],
    ) -> None:
        with atomic_folder(self._at(step)) as folder:
            save_adapter(folder)
            write_shard(folder / _VALIDATION, "rollouts", validation)
            (folder / _METRICS).write_text(json.dumps(metrics | {"steps_done": step}))
            seal(folder)

    def curve(self, base_rollouts: pd.DataFrame) -> pd.DataFrame:
        """The table `training_curve`."""
        rows = [_validation_scores(base_rollouts, base_rollouts) | {"steps_done": 0}]
        for step in self.stops:
            rollouts = self._validation(step)
            row = _validation_scores(rollouts, base_rollouts)
            row["validation_tokens"] = rollouts.token_ids.map(len).sum()
            rows.append(row | json.loads((self._at(step) / _METRICS).read_text()))
        best = self._best_step()
        rows = [row | {"chosen": row["steps_done"] == best} for row in rows]
        return make_table(TRAINING_CURVE, rows)

    def publish(self, result: TrainResult, out: Path, base: str, questions: list[str]) -> None:
        """Copy the best adapter to `out`, with its card."""
        costs = result.training_costs
        spent = costs.seconds.sum(), int(costs.tokens.sum()), result.sampled_tokens
        from_file = bool(result.training_data["data"].notna().any())
        provenance = json.dumps(Provenance(questions, *spent, from_file)._asdict())
        texts, best = {PROVENANCE: provenance, "README.md": result.card(base)}, self.best_adapter()
        # None lands until all are written, so a full disk leaves an earlier adapter as it was.
        with ExitStack() as files:
            for name in _ADAPTER:
                shutil.copyfile(best / name, files.enter_context(atomic(out / name)))
            for name, text in texts.items():
                files.enter_context(atomic(out / name)).write_text(text, encoding="utf-8")

    def prune(self) -> None:
        """Delete the trainer's state, and all weights but the best."""
        shutil.rmtree(self.trainer_state, ignore_errors=True)
        best = self.best_adapter()
        for weights in self._folder.glob(f"step-*/{ADAPTER_WEIGHTS}"):
            if weights.parent != best:
                weights.unlink()

    def best_adapter(self) -> Path:
        return self._at(self._best_step())

    def best_validation(self) -> pd.DataFrame:
        """The chosen checkpoint's responses."""
        return self._validation(self._best_step())

    def _best_step(self) -> int:
        """The earliest of those that score best."""

        def score(step: int) -> float:
            rollouts = self._validation(step)
            return scores.accuracy(rollouts).value if scores.graded_count(rollouts) else -math.inf

        return max(self.stops, key=score)

    def _validation(self, step: int) -> pd.DataFrame:
        rollouts = load_shard(self._at(step) / _VALIDATION)
        assert rollouts is not None
        return rollouts

    def _at(self, step: int) -> Path:
        return self._folder / f"step-{step}"

    def _trainer_at(self, step: int) -> Path:
        return self.trainer_state / f"checkpoint-{step}"


def _validation_scores(rollouts: pd.DataFrame, base_rollouts: pd.DataFrame) -> dict[str, Any]:
    return {
        **scores.accuracy(rollouts).columns("accuracy", ""),
        **scores.gain(base_rollouts, rollouts).columns("gain"),
        "n": scores.graded_count(rollouts),
        "problems": scores.graded_problems(rollouts),
    }
