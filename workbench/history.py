"""A training run's checkpoints, each with its step, ending with the RL model."""

from typing import NamedTuple

from .errors import InputError
from .models.checkpoint import Checkpoint
from .models.pair import ModelPair
from .models.spec import ModelSpec, steps_of
from .models.update import Update


class Stage(NamedTuple):
    name: str
    """What the pair calls it."""
    step: int
    model: Checkpoint


class History(NamedTuple):
    stages: list[Stage]
    """Those after the base, which is step 0."""
    notes: list[str]
    """What had to be assumed."""

    @classmethod
    def of(cls, pair: ModelPair) -> "History":
        """Makes each checkpoint a guest of the pair. Raises if one is mismatched or misplaced."""
        if not (specs := pair.spec.checkpoints):
            raise InputError(
                "This needs earlier checkpoints, and the pair has none. Set `pair.checkpoints` to "
                "a list, or to a glob such as `run/checkpoint-*`."
            )
        base, rl = pair.members["base"], pair.members["rl"]
        steps, notes = _steps(specs)
        last = steps_of((*specs, rl.spec))[-1] if not notes else None
        found = [(step, pair.find(spec)) for step, spec in zip(steps, specs, strict=True)]
        if listed := [step for step, model in found if model.fingerprint == rl.fingerprint]:
            last = listed[-1]
        earlier = [(step, model) for step, model in found if step and not (listed and step == last)]
        if not earlier:
            raise InputError(
                "`pair.checkpoints` holds only the base or the RL model. Add one between them."
            )
        if last is None:
            last = 2 * earlier[-1][0] - [0, *(step for step, _ in earlier)][-2]
            notes = notes or [
                f"The RL model's name gives no step, so it is taken to be {last:,}, at the same "
                "spacing. If it is not, set `pair.rl.step`."
            ]
        stages = []
        for step, model in earlier:
            if step >= last:
                raise InputError(
                    f"The checkpoints are out of order: {model.spec} (step {step}) is not before "
                    f"the RL model {rl.spec} (step {last}). Make the latest one `pair.rl`, or set "
                    "`pair.rl.step`."
                )
            if not model.awaits_download:
                Update(base, model, pair.devices["rl"])
            stages.append(Stage(pair.add_guest(f"step-{step}", model), step, model))
        Update(base, rl, pair.devices["rl"])
        return cls([*stages, Stage("rl", last, rl)], notes)


def _steps(specs: tuple[ModelSpec, ...]) -> tuple[list[int], list[str]]:
    steps = steps_of(specs)
    if len(known := [step for step in steps if step is not None]) == len(steps):
        return known, []
    if known:
        raise InputError(
            f"The checkpoint {specs[steps.index(None)]} names no step, and others do. Write it as "
            "{path: ..., step: N}."
        )
    note = (
        "The checkpoints' names give no steps, so they are counted from 1, as if evenly spaced. "
        "If they are not, write each as {path: ..., step: N}."
    )
    return list(range(1, len(specs) + 1)), [note]
