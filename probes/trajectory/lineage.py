"""Which of a run's stored points belong to the training whose checkpoints are now listed."""

import re
from collections.abc import Iterable, Iterator

import pandas as pd

from ...workbench.pair.history import Stage
from ...workbench.storage.shard_store import ShardStore
from .curve import Curve

_COUNTERS = re.compile(r"epoch\D?[\d.]*\d|\d+(?=\D*$)")
_LATEST, _ABANDONED = "latest_curve", "abandoned_checkpoints"


class Lineage:
    def __init__(self, store: ShardStore, stages: list[Stage]) -> None:
        """`stages` are those after the base."""
        self._store, self._stages = store, stages
        self.training = _COUNTERS.sub("*", str(stages[0].model.spec))
        """Its checkpoints' path, without the step or the epoch."""
        self._latest = store.load(_LATEST, store.step_id)
        stored = store.load(_ABANDONED, self.training)
        self._abandoned = set() if stored is None else set(stored.fingerprint)

    def take_up(self, curve: Curve) -> None:
        """Checkpoints that have moved are known by their weights."""
        if self._latest is None or self._latest.training[0] == self.training:
            return
        earlier = curve.points_of(self._latest.training[0])
        listed = {stage.model.fingerprint for stage in self._stages}
        if any(point["fingerprint"] in listed for point in earlier.values()):
            curve.points |= earlier

    def is_abandoned(self, stage: Stage, curve: Curve) -> bool:
        """Ask in the order of training. A step that is written again abandons those after it."""
        fingerprint = stage.model.fingerprint
        if fingerprint in self._abandoned:
            return True
        if curve.points.get(stage.step, {}).get("fingerprint", fingerprint) != fingerprint:
            later = {p["fingerprint"] for step, p in curve.points.items() if step > stage.step}
            if later - self._abandoned:
                self._abandoned |= later
                self._write(_ABANDONED, self.training, fingerprint=sorted(self._abandoned))
        return False

    def settle(self, curve: Curve) -> Iterator[str]:
        """Remember the curve, and say where its points are not the listed checkpoints."""
        listed = {stage.step for stage in self._stages}
        before = [] if self._latest is None else self._latest.training_step.tolist()
        ever = sorted({*before, *curve.points})
        if before != ever or self._latest is None or self._latest.training[0] != self.training:
            self._write(_LATEST, self._store.step_id, training=self.training, training_step=ever)
        if gone := curve.points.keys() - listed - {0}:
            yield f"These steps' checkpoints are no longer listed. Their points stay: {_of(gone)}."
        if abandoned := listed - curve.points.keys():
            yield (
                "An earlier checkpoint was written again with other weights, so these steps are "
                f"left out until they are too: {_of(abandoned)}."
            )
        if lost := set(before) - curve.points.keys() - listed:
            yield (
                f"These steps have left the curve: {_of(lost)}. Their checkpoints are not listed, "
                "and their points were on another text, or of another training or branch of it."
            )

    def _write(self, table: str, key: str, **columns: object) -> None:
        self._store.write(self._store.path(table, key), table, pd.DataFrame(columns))


def _of(steps: Iterable[int]) -> str:
    return ", ".join(map(str, sorted(steps)))
