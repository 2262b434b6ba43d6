"""From what a pilot of a step cost, what the whole step will."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from scipy.stats import theilslopes

from ..workbench.core.costs import Decoding, Kind, Ledger

Growth = Mapping[Kind, float]
"""How many times the pilot's work of each kind the whole step has."""
_FITTED_STEPS = 400
_OUTLIER = 3
_OF_EVERY_PROBLEM = ("problems", "responses", "rollouts", "trials", "tokens", "token_totals")


def whole_seconds(ledger: Ledger, growth: Growth) -> float:
    seconds = sum(spent * growth[kind] for kind, spent in ledger.seconds.items())
    for decoding in filter(lambda decoding: decoding.steps, ledger.decodings):
        seconds -= sum(step.seconds for step in decoding.steps) * growth[decoding.kind]
        seconds += decoding_seconds(decoding, growth[decoding.kind])
    return seconds


def whole_tokens(ledger: Ledger, growth: Growth) -> int:
    return round(sum(count * growth[kind] for kind, count in ledger.tokens.items()))


def decoding_seconds(decoding: Decoding, growth: float) -> float:
    """A step has a price of its own, and one for each row. A fuller batch shares the first."""
    seconds, sequences, rows, reads_prompts = map(np.array, zip(*decoding.steps, strict=True))
    per_step, per_row = _prices(rows[~reads_prompts], seconds[~reads_prompts])
    # A step that took far longer than its like, as to record a CUDA graph, does so only once.
    fitted = per_step + per_row * rows
    usual = np.where(~reads_prompts & (seconds > _OUTLIER * fitted), fitted, seconds)
    once, for_rows = (seconds - usual).sum(), max(0, usual.sum() - per_step * len(seconds))

    # A pilot that had to queue has shown how many fit.
    batch = sequences.max() if sequences.max() < decoding.sequences else decoding.widest_batch
    queued, queued_in_pilot = (max(0, decoding.sequences * n - batch) for n in (growth, 1))
    mean_length = sequences.sum() / decoding.sequences
    steps = len(seconds) + (queued - queued_in_pilot) / batch * mean_length
    return float(once + per_step * steps + for_rows * growth)


def _prices(rows: np.ndarray, seconds: np.ndarray) -> tuple[float, float]:
    """Of a step and of a row. Where the steps cannot tell the two apart, the rows bear it all."""
    if not len(rows):
        return 0.0, 0.0
    if rows.max() < 1.5 * rows.min():
        return 0.0, float(np.median(seconds / rows))
    chosen = np.unique(np.linspace(0, len(rows) - 1, _FITTED_STEPS).astype(int))
    per_row = max(0.0, theilslopes(seconds[chosen], rows[chosen]).slope)
    return max(0.0, float(np.median(seconds - per_row * rows))), per_row


def whole_bytes(files: Iterable[Path], folder: Path, growth: Growth) -> int:
    """`files` are those that the step added to the pilot's folder."""
    return round(sum(file.stat().st_size * growth[_kind_of(file, folder)] for file in files))


def _kind_of(file: Path, folder: Path) -> Kind:
    top = file.relative_to(folder).parts[0]
    if top != "shards":
        return "step" if top == "exports" else "once"
    if file.parent.name in _OF_EVERY_PROBLEM:
        return "problems"
    return "step" if {"problem_id", "rollout_id"} & {*pq.read_schema(file).names} else "once"
