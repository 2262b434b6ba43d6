"""One adapter's rounds of training, each of which goes on from the best of the one before."""

from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from ...workbench.core.values import digest
from ...workbench.data.task import Task
from ...workbench.stats import scores
from ...workbench.storage.checksums import checksum
from ...workbench.storage.tables import as_table, make_table
from ...workbench.workspace import Workspace
from .checkpoints import ADAPTER_WEIGHTS, CheckpointFolder
from .data import TrainingSet, validation_rollouts
from .examples import hash_examples
from .options import TrainOptions
from .tables import TRAINING_COSTS, TRAINING_CURVE


class History:
    def __init__(
        self, workspace: Workspace, options: TrainOptions, validation: Task, folder: Path
    ) -> None:
        self._workspace, self._options = workspace, options
        self._validation, self._folder = validation, folder
        self._rounds: list[CheckpointFolder] = []
        self._data_costs: list[dict[Any, Any]] = []
        self.counts: list[dict[str, Any]] = []
        """The rows of `training_data`."""

    @cached_property
    def base_rollouts(self) -> pd.DataFrame:
        return validation_rollouts(self._workspace, self._validation)

    @property
    def latest_adapter(self) -> Path | None:
        return self._rounds[-1].best_adapter() if self._rounds else None

    def train_on(self, data: TrainingSet) -> None:
        """One more round, unless it is already on disk. Data with no problem is only counted."""
        self.counts.append(data.counts)
        self._data_costs += data.costs
        if not data.problems:
            return
        _ = self.base_rollouts  # A validation that cannot work should fail before any training.
        stops = self._options.stops(len(data.problems))
        checkpoints = CheckpointFolder(self._folder / self._name(data), stops)
        if not checkpoints.is_finished():
            from .trainer import train_and_validate

            self._workspace.store.computed = True
            pair, start = self._workspace.pair, self.latest_adapter
            train_and_validate(
                pair, data.problems, self._validation, self._options, checkpoints, start
            )
        checkpoints.prune()
        self._rounds.append(checkpoints)

    def chosen(self) -> CheckpointFolder:
        """The last round that no other clearly beats.

        A later round is usually the better, and validation is too noisy to overrule that lightly.
        """
        responses = [checkpoints.best_validation() for checkpoints in self._rounds]
        unbeaten = [
            checkpoints
            for checkpoints, rollouts in zip(self._rounds, responses, strict=True)
            if not any(scores.gain(rollouts, other).low > 0 for other in responses)
        ]
        return unbeaten[-1]

    def curve(self) -> pd.DataFrame:
        """The table `training_curve`. Steps are counted from the first round's start."""
        parts, earlier_steps, chosen = list[pd.DataFrame](), 0, self.chosen()
        numbers = [number for number, row in enumerate(self.counts, 1) if row["problems"]]
        for number, checkpoints in zip(numbers, self._rounds, strict=True):
            curve = checkpoints.curve(self.base_rollouts)
            if self._options.rounds:
                curve["round"] = number * (curve.steps_done > 0)
            curve["steps_done"] += earlier_steps
            curve["chosen"] &= checkpoints is chosen
            parts.append(curve[1:] if parts else curve)
            earlier_steps += checkpoints.stops[-1]
        return as_table(TRAINING_CURVE, pd.concat(parts, ignore_index=True))

    def costs(self) -> pd.DataFrame:
        """The table `training_costs`, with each phase's total over the rounds."""
        curve = self.curve()
        validated = curve.validation_tokens.sum()
        if self._options.rounds:  # Released trainings left out the base's validation.
            validated += self.base_rollouts.token_ids.map(len).sum()
        rows = [
            *self._data_costs,
            {"phase": "training", "seconds": curve.seconds.sum(), "tokens": curve.tokens.sum()},
            {"phase": "validation", "seconds": curve.validation_seconds.sum(), "tokens": validated},
        ]
        totals = make_table(TRAINING_COSTS, rows).groupby("phase", sort=False).sum()
        return as_table(TRAINING_COSTS, totals.reset_index())

    def _name(self, data: TrainingSet) -> str:
        """The hash of all that a round's training depends on."""
        pair, options = self._workspace.pair, self._options
        inputs: list[Any] = [pair.fingerprint(*options.roles), options.as_released()]
        inputs.append(hash_examples(data.problems))
        inputs += ["reward"] * (self._workspace.task.grading.outcome == "reward")
        if start := self.latest_adapter:
            inputs.append(checksum(start / ADAPTER_WEIGHTS))
        return digest(inputs, self._validation.fingerprint(pair))
