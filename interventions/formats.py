"""Writing correction data in a trainer's layout. No model is needed, so any gate is instant."""

import json
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from ..workbench.errors import InputError
from ..workbench.gate import Gate
from ..workbench.storage.files import atomic

Format = Literal["reasonmaxxer"]


def export(
    corrections: pd.DataFrame, path: str | Path, gate: Gate, *, format: Format = "reasonmaxxer"
) -> dict[str, int]:
    """Write the `corrections` table, gated. Returns what the file holds, as counts."""
    if format != "reasonmaxxer":
        raise InputError(f"There is no format '{format}'. Use: reasonmaxxer.")
    if gate.kind != "entropy":
        raise InputError(
            f"An export is gated on base entropy, not on {gate.kind}. Use Gate(entropy=1.4)."
        )
    rollouts = sorted(
        (_rollout(row, gate) for row in corrections.to_dict("records")), key=_weakness
    )
    with atomic(Path(path)) as partial:
        partial.write_text(json.dumps({"rollouts": rollouts}) + "\n", encoding="utf-8")
    return {
        "problems": corrections.problem_id.nunique(),
        "rollouts": len(rollouts),
        "rollouts_without_advantage": sum(row["advantage"] == 0 for row in rollouts),
        "tokens": sum(row["completion_length"] for row in rollouts),
        "decisions": sum(len(row["decision_positions"]) for row in rollouts),
        "max_length": max((len(row["input_ids"]) for row in rollouts), default=0),
    }


def _rollout(row: dict[Any, Any], gate: Gate) -> dict[str, Any]:
    prompt_length, entropies = len(row["prompt_ids"]), np.asarray(row["entropies"], dtype=float)
    return {
        "problem_id": row["problem_id"],
        "gen_index": row["sample_index"],
        "input_ids": [int(token) for token in (*row["prompt_ids"], *row["token_ids"])],
        "prompt_length": prompt_length,
        "completion_length": len(row["token_ids"]),
        "advantage": row["advantage"],
        # A position names the logits that predict a token, so it is one before that token.
        "decision_positions": (prompt_length - 1 + np.flatnonzero(gate.fires(entropies))).tolist(),
        "correct": row["correct"],
        "reward": float(row["correct"]),
        "entropies": entropies.tolist(),
    }


def _weakness(rollout: dict[str, Any]) -> float:
    """The recipe trains on the clearest signal first."""
    density = len(rollout["decision_positions"]) / rollout["completion_length"]
    return -abs(rollout["advantage"]) * density
