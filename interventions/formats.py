"""Writing correction data in a trainer's layout. No model is needed, so any gate is instant."""

import json
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from ..workbench.engine.draws import Stream, response_key, uniform
from ..workbench.errors import InputError
from ..workbench.gate import Gate, GateKind
from ..workbench.storage.files import atomic

Format = Literal["reasonmaxxer"]
MEASURE_COLUMNS: dict[GateKind, str] = {
    "entropy": "entropies",
    "surprisal": "surprisal",
    "js": "js",
    "kl": "kl",
    "log_ratio": "log_ratio",
    "disagree": "disagree",
}


def export(
    corrections: pd.DataFrame, path: str | Path, gate: Gate, *, format: Format = "reasonmaxxer"
) -> dict[str, Any]:
    """Write the `corrections` table, gated. Returns counts of what it holds, and the threshold."""
    if format != "reasonmaxxer":
        raise InputError(f"There is no format '{format}'. Use: reasonmaxxer.")
    if not isinstance(gate, Gate):
        raise InputError(f"{gate!r} is not a gate. Write it as Gate(entropy=1.4).")
    rows = corrections.to_dict("records")
    measures = [_measure(row, gate) for row in rows]
    gate = gate.calibrated(np.concatenate(measures)) if rows else gate
    rollouts = sorted(map(_rollout, rows, map(gate.fires, measures)), key=_weakness)
    with atomic(Path(path)) as partial:
        partial.write_text(json.dumps({"rollouts": rollouts}) + "\n", encoding="utf-8")
    return {
        "threshold": gate.threshold if rows else None,
        "problems": corrections.problem_id.nunique(),
        "rollouts": len(rollouts),
        "rollouts_without_advantage": sum(row["advantage"] == 0 for row in rollouts),
        "tokens": sum(row["completion_length"] for row in rollouts),
        "decisions": sum(len(row["decision_positions"]) for row in rollouts),
        "max_length": max((len(row["input_ids"]) for row in rollouts), default=0),
    }


def _measure(row: dict[Any, Any], gate: Gate) -> Float[np.ndarray, " pos"]:
    if gate.kind == "random":
        key = response_key(0, row["problem_id"], row["sample_index"])
        return uniform([key], range(len(row["token_ids"])), Stream.GATE)
    if row[MEASURE_COLUMNS[gate.kind]] is None:
        raise InputError(
            f"A {gate.kind} gate needs the RL model, and this data was made without it. Pass "
            "`with_rl=True` to `corrections`, or gate on entropy or surprisal."
        )
    return np.asarray(row[MEASURE_COLUMNS[gate.kind]], dtype=float)


def _rollout(row: dict[Any, Any], fired: Bool[np.ndarray, " pos"]) -> dict[str, Any]:
    prompt_length, entropies = len(row["prompt_ids"]), np.asarray(row["entropies"], dtype=float)
    return {
        "problem_id": row["problem_id"],
        "gen_index": row["sample_index"],
        "input_ids": [int(token) for token in (*row["prompt_ids"], *row["token_ids"])],
        "prompt_length": prompt_length,
        "completion_length": len(row["token_ids"]),
        "advantage": row["advantage"],
        # A position names the logits that predict a token, so it is one before that token.
        "decision_positions": (prompt_length - 1 + np.flatnonzero(fired)).tolist(),
        "correct": row["correct"],
        "reward": float(row["correct"]),
        "entropies": entropies.tolist(),
    }


def _weakness(rollout: dict[str, Any]) -> float:
    """The recipe trains on the clearest signal first."""
    density = len(rollout["decision_positions"]) / rollout["completion_length"]
    return -abs(rollout["advantage"]) * density
