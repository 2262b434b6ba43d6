"""Responses as training examples. The methods differ in the weights that they give each token."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xxhash
from jaxtyping import Bool, Float, Int

from ...workbench.stats.authorship import written_counts, written_mask
from ..export.rows import CorrectionRow, is_better
from .options import TrainMethod, TrainOptions

_MAX_ADVANTAGE = 2.5


class TrainingExample(NamedTuple):
    """One prompt and response. A weight belongs to the position that predicts the next token."""

    ids: Int[np.ndarray, " token"]
    pg_weight: Float[np.ndarray, " token-1"]
    """Of the policy-gradient term, which raises the next token or, below 0, lowers it."""
    kl_weight: Float[np.ndarray, " token-1"]
    """Of the KL from the reference model."""
    drawn_log_probs: Float[np.ndarray, " token-1"] = np.zeros(0)
    """Under the model that wrote the response. If it is empty, the reference model's stand in."""


def correction_examples(
    rollouts: Sequence[CorrectionRow], options: TrainOptions
) -> list[TrainingExample]:
    """For one problem's gated rollouts: the mean over them of the recipe's loss.

    Empty if no gated token has an advantage. A token that a tool wrote has no weight of any kind.
    """
    examples = []
    for row in rollouts:
        advantage = _advantage(row, options.method)
        if advantage is None:
            continue
        if advantage < 0 and options.negative_weight:
            advantage *= options.negative_weight
        ids = np.concatenate([row["prompt_ids"], row["token_ids"]])
        is_gated = np.zeros(len(ids) - 1, bool)
        is_gated[len(row["prompt_ids"]) - 1 + np.array(row["decisions"], int)] = True
        pg_weight = advantage * (_mean_over(is_gated) / len(rollouts))
        is_anchored = ~is_gated
        is_anchored[len(row["prompt_ids"]) - 1 :] &= written_mask(row)
        anchor = 0 if options.method == "rft" else options.setting("anchor")
        example = TrainingExample(
            ids, pg_weight, anchor * (_mean_over(is_anchored) / len(rollouts))
        )
        if options.rounds and row.get("surprisal") is not None:
            # A gate's surprisal is in units of the entropy. It is NaN at a tool's tokens.
            log_probs = np.nan_to_num(-np.multiply(row["surprisal"], row["entropies"]))
            padding = len(row["prompt_ids"]) - 1, 0
            example = example._replace(drawn_log_probs=np.pad(log_probs, padding))
        examples.append(example)
    return examples if any(example.pg_weight.any() for example in examples) else []


def distillation_examples(rollouts: pd.DataFrame) -> list[TrainingExample]:
    """For RL's responses to one problem: the mean KL over their tokens."""
    tokens, examples = written_counts(rollouts).sum(), []
    for row in rollouts.to_dict("records"):
        ids = np.concatenate([row["prompt_ids"], row["token_ids"]])
        kl_weight = np.pad(written_mask(row) / tokens, (len(row["prompt_ids"]) - 1, 0))
        examples.append(TrainingExample(ids, np.zeros_like(kl_weight), kl_weight))
    return examples


def hash_examples(problems: Sequence[Sequence[TrainingExample]]) -> list[str]:
    """One for each problem. They name a training's folder, so even a weight's last bit counts."""
    hashes = []
    for examples in problems:
        content = b"".join(array.tobytes() for example in examples for array in example)
        hashes.append(xxhash.xxh3_128_hexdigest(content))
    return hashes


def _advantage(row: CorrectionRow, method: TrainMethod) -> float | None:
    """None for a rollout that the method does not learn from."""
    if method in ("positive", "rft"):
        return 1 if is_better(row) else None
    if method == "negative":
        return -1 if is_better(row) is False else None
    return np.clip(row["advantage"], -_MAX_ADVANTAGE, _MAX_ADVANTAGE)


def _mean_over(mask: Bool[np.ndarray, " pos"]) -> Float[np.ndarray, " pos"]:
    """The weights that average over the marked positions."""
    return mask / max(1, mask.sum())
