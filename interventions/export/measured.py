"""The settings that were measured best, and what each format gained with them.

docs/exports.md has the method, and the command that repeats each figure.
"""

from collections.abc import Mapping
from typing import Any

from ...workbench.engine.gate import Gate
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

_GAINS: dict[Format, str] = {
    "reasonmaxxer": "With `train.data`, this format gained 14.9 points of accuracy (95% interval "
    "11 to 18), which is 47% of GRPO's gain, and less than sft or dpo. Its pass@16 was 76.0%.",
    "sft": "With the card's lines, this format gained 21.5 points of accuracy (95% interval 18 to "
    "25), which is 68% of GRPO's gain. Its pass@16 was 75.5%.",
    "dpo": "With the card's lines, this format gained 28.9 points of accuracy (95% interval 25 to "
    "33), which is 91% of GRPO's gain. Its pass@16 was 73.0%.",
}
_WHERE = (
    "The base's was 77.5%. That was one seed of SmolLM2-135M, on 200 problems whose wording and "
    "numbers it had not trained on. It was not measured on this dataset, but on one with the "
)
_MEASURED_WITH: dict[Format, dict[str, Any]] = {
    "reasonmaxxer": BEST_EXPORT,
    "sft": BEST_FOR_TRL | {"keep_each": None},
    "dpo": BEST_FOR_TRL | {"keep_each": None},
}
_FEWER_PROBLEMS = {"dpo": " To save time, that dataset was cut to 80 problems."}
SELECTION = ("max_problems", "keep_shortest", "keep_each")
"""The options of `export` that choose the rollouts."""


def measured_gain(format: Format, settings: Mapping[str, Any] | None = None) -> str:
    """`settings` are those of a dataset's that are known. Any that differ are named first."""
    if format not in _GAINS:
        return f"No gain has been measured with the format {format}."
    measured = _MEASURED_WITH[format] | {"gate": str(Gate.model_validate(BEST_EXPORT["gate"]))}
    text = f"{_GAINS[format]} {_WHERE}{_listed(measured)}.{_FEWER_PROBLEMS.get(format, '')}"
    if others := {k: value for k, value in (settings or {}).items() if value != measured.get(k)}:
        return f"No gain has been measured with this dataset's {_listed(others)}. {text}"
    return text


def _listed(settings: Mapping[str, Any]) -> str:
    def spelt(name: str, value: Any) -> str:
        if name == "edits":
            return "choices from the app"
        if name == "verify":
            return "`verify`"
        if name == "gate":
            return f"gate `{value}`"
        return f"`{name}: {'null' if value is None else value}`"

    *first, last = (spelt(name, value) for name, value in settings.items())
    return f"{', '.join(first)} and {last}" if first else last
