"""The settings that were measured best, and what each format gained with them.

docs/exports.md has the method, and the command that repeats each figure.
"""

from typing import Any

from .formats import Format

BEST_FOR_TRL: dict[str, Any] = {"gate": {"entropy": "p50"}, "max_problems": 400, "keep_shortest": 1}
BEST_EXPORT = BEST_FOR_TRL | {"keep_each": 2}
"""What the recipes and the app start from. The step's own defaults stay as they were released."""
BEST_TRAINING: dict[str, Any] = {"rounds": 1}
"""Likewise, for `train` on a file."""

# TRL's own learning rates are for training all the weights, and are far below a LoRA's.
TRL_SETTINGS: dict[Format, tuple[str, ...]] = {
    "sft": ("learning_rate=3e-4", "num_train_epochs=1"),
    "dpo": ("learning_rate=2e-4", "num_train_epochs=1", 'loss_type=["sigmoid", "sft"]'),
    "kto": (),
}

_GAINS: dict[Format, str] = {}
_WHERE = (
    "That was SmolLM2-135M on forkpoint's demo, scored on 200 problems whose wording and numbers "
    "it had not trained on. It was not measured on this dataset."
)


def measured_gain(format: Format) -> str:
    if format not in _GAINS:
        return f"No gain has been measured with the format {format}."
    return f"{_GAINS[format]} {_WHERE}"
