"""A training's curve, which grows by one point at a time. No point depends on a later one.

Each point holds a model against the base on one fixed text, and against the point before it for
the decisions that have just flipped. The store keeps the points so far, so they outlive their
checkpoints.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ...workbench.core.values import digest
from ...workbench.stats.intervals import UNDEFINED, mean
from ...workbench.storage import columns
from ...workbench.storage.shard_store import ShardStore
from ...workbench.storage.tables import declare, make_table
from .curve_result import CurveResult
from .reading import Reading
from .result import RECENT_FLIPS, TRAJECTORY

_CONTEXT_TOKENS = 12
CURVE_TOKENS = declare(
    "curve_tokens", columns.count("top_id top_base"), columns.float32("js kl entropy")
)

Point = dict[Any, Any]
"""A row of the table `trajectory`."""


class Curve:
    def __init__(
        self,
        store: ShardStore,
        tokenizer: Any,
        texts: pd.DataFrame,
        base: str,
        cutoff: float,
        training: str = "",
    ) -> None:
        """`base` is the base's fingerprint. `training` tells apart curves that share a store."""
        self._store, self._tokenizer, self._texts, self._cutoff = store, tokenizer, texts, cutoff
        self._key = digest(base, texts[["rollout_id", "prompt_ids", "token_ids"]].to_dict("list"))
        self._journal = self._journal_of(training)
        lengths = texts.token_ids.map(len).to_numpy()
        self._rows = np.repeat(np.arange(len(texts)), lengths)
        self._positions = np.concatenate([np.arange(length) for length in lengths])
        self.points = self.points_of(training)

    def points_of(self, training: str) -> dict[int, Point]:
        """The stored points of a training on this text, by step, at this curve's cutoff."""
        stored, points = self._store.read(self._journal_of(training)), {}
        for row in [] if stored is None else stored.to_dict("records"):
            point = {name: value for name, value in row.items() if pd.notna(value)}
            tokens = self._tokens(point["fingerprint"])
            points[point["training_step"]] = point | self._changed_share(tokens)
        return points

    def forget_after(self, step: int) -> None:
        """For a training that has gone back, and takes those steps again."""
        self.points = {at: point for at, point in self.points.items() if at <= step}

    def add(
        self,
        step: int,
        source: str,
        fingerprint: str,
        read: Callable[[], tuple[Reading, Reading]],
    ) -> Point:
        """`read` gives the base's reading and the model's. It is called only for a new model."""
        if self.points.get(step, {}).get("fingerprint") not in (None, fingerprint):
            self.forget_after(step - 1)
        if (tokens := self._tokens(fingerprint)) is None:
            base, reading = read()
            tokens = make_table(CURVE_TOKENS, reading.against(base))
            path = self._store.path(CURVE_TOKENS, [self._key, fingerprint])
            self._store.write(path, CURVE_TOKENS, tokens)
        previous_step, top_before = self._previous(step) or (None, tokens.top_base)
        has_flipped, is_decision = tokens.top_id != top_before, tokens.top_id != tokens.top_base
        point = {
            "model": f"step-{step}" if step or is_decision.any() else "base",
            "source": source,
            "fingerprint": fingerprint,
            "training_step": step,
            "positions": len(tokens),
            "decisions": int(is_decision.sum()),
            "previous_step": previous_step,
            "flipped": int((has_flipped & is_decision).sum()),
            "flipped_back": int((has_flipped & ~is_decision).sum()),
        }
        by_position = {"js_base": tokens.js, "kl": tokens.kl, "entropy": tokens.entropy}
        for name, values in (by_position | {"decision_share": is_decision}).items():
            point |= mean(values, self._rows).columns(name)
        self.points[step] = point = point | self._changed_share(tokens)
        if self._store.load(RECENT_FLIPS, self._flips_key(point)) is None:
            path = self._store.path(RECENT_FLIPS, self._flips_key(point))
            self._store.write(path, RECENT_FLIPS, self._flips(point, tokens, top_before))
        return point

    def saved(self, further_columns: Callable[[Point], Point] | None = None) -> CurveResult:
        """The points so far, which become the tables of the store's step."""
        points = [self.points[step] for step in sorted(self.points)]
        table, stored = make_table(TRAJECTORY, points), self._store.read(self._journal)
        if stored is None or not stored.equals(table):
            self._store.write(self._journal, TRAJECTORY, table)
        if further_columns:
            table = make_table(TRAJECTORY, [point | further_columns(point) for point in points])
        for name in (TRAJECTORY, RECENT_FLIPS):
            self._store.tables.pop(name, None)
        self._store.save(TRAJECTORY, table)
        flips, lost = [make_table(RECENT_FLIPS, [])], []
        for point in points:
            path = self._store.path(RECENT_FLIPS, self._flips_key(point))
            if (shard := self._store.read(path)) is None:
                lost.append(f"The file with the flips of step {point['training_step']:,} is lost.")
            else:
                flips.append(shard)
                self._store.note_use(RECENT_FLIPS, path.relative_to(self._store.folder).as_posix())
        return CurveResult(table, pd.concat(flips, ignore_index=True), lost)

    def top_tokens_of_base(self) -> pd.Series | None:
        stored = (self._tokens(point["fingerprint"]) for point in self.points.values())
        return next((tokens.top_base for tokens in stored if tokens is not None), None)

    def _journal_of(self, training: str) -> Path:
        return self._store.path("trajectory_so_far", [self._key, training])

    def _changed_share(self, tokens: pd.DataFrame | None) -> Point:
        if tokens is None:
            return UNDEFINED.columns("changed_share")
        return mean(tokens.js > self._cutoff, self._rows).columns("changed_share")

    def _tokens(self, fingerprint: str) -> pd.DataFrame | None:
        return self._store.load(CURVE_TOKENS, [self._key, fingerprint])

    def _previous(self, step: int) -> tuple[int, pd.Series] | None:
        """Its step and top tokens. A point keeps its own if a late one comes between them."""
        latest = self.points.get(step, {}).get("previous_step") or 0
        latest = latest if step in self.points else step
        for earlier in sorted(self.points, reverse=True):
            if earlier < step and earlier <= latest:
                tokens = self._tokens(self.points[earlier]["fingerprint"])
                if tokens is not None:
                    return earlier, tokens.top_id
        return None

    def _flips_key(self, point: Point) -> list[Any]:
        previous = self.points.get(point.get("previous_step", -1), {})
        ends = [[end.get("training_step"), end.get("fingerprint")] for end in (previous, point)]
        return [self._key, ends]

    def _flips(self, point: Point, tokens: pd.DataFrame, top_before: pd.Series) -> pd.DataFrame:
        """The most divergent first."""
        flips = tokens.assign(top_before=top_before, row=self._rows, position=self._positions)
        flips = flips[flips.top_id != top_before].sort_values("js", ascending=False, kind="stable")
        texts, decode = self._texts.iloc[flips.row], self._tokenizer.decode
        table: dict[str, Any] = {
            name: [point[name]] * len(flips) for name in ("training_step", "previous_step")
        }
        table |= {name: texts[name].tolist() for name in ("rollout_id", "problem_id")}
        table |= {name: flips[name].tolist() for name in ("position", "js")}
        table["context"] = [
            decode([*prompt[-_CONTEXT_TOKENS:], *response[:position]][-_CONTEXT_TOKENS:])
            for prompt, response, position in zip(
                texts.prompt_ids, texts.token_ids, flips.position, strict=True
            )
        ]
        ids = {"base": flips.top_base, "before": flips.top_before, "after": flips.top_id}
        for name, top in ids.items():
            table[f"token_{name}"] = top.tolist()
            table[f"text_{name}"] = [decode([token]) for token in top.tolist()]
        return make_table(RECENT_FLIPS, table)
