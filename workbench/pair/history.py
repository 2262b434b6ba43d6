"""A training run's checkpoints, each with its step, ending with the RL model."""

from typing import NamedTuple

from ..core.errors import InputError
from ..models.checkpoint import Checkpoint
from ..models.spec import steps_of
from ..weights.update import Update
from .model_pair import ModelPair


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
    def of(cls, pair: ModelPair, may_be_one: bool = False) -> "History":
        """Add each checkpoint to the pair as an auxiliary model.

        Raises if a checkpoint does not match the base, or is out of order. Unless there
        `may_be_one`, it also raises if there is none before the RL model.
        """
        if not pair.spec.checkpoints:
            raise InputError(
                "This needs earlier checkpoints, and the pair has none. Set `pair.checkpoints` to "
                "a list, or to a glob such as `run/checkpoint-*`."
            )
        base, rl, device = pair.members["base"], pair.members["rl"], pair.devices["rl"]
        models, named_steps, rl_step = _between_base_and_rl(pair)
        steps, notes = _every_step(models, named_steps)
        if not models and may_be_one and rl_step:
            Update(base, rl, device)
            return cls([Stage("rl", rl_step, rl)], [])
        if not models:
            raise InputError(
                "`pair.checkpoints` holds only the base or the RL model. Add one between them."
            )
        if rl_step is None or notes:
            step_before_last = steps[-2] if len(steps) > 1 else 0
            rl_step = steps[-1] + (steps[-1] - step_before_last)
            notes = notes or [
                f"The RL model's name gives no step, so it is taken to be {rl_step:,}, at the same "
                "spacing. If it is not, set `pair.rl.step`."
            ]
        if steps[-1] >= rl_step:
            raise InputError(
                f"The checkpoints are out of order: {models[-1].spec} (step {steps[-1]}) is not "
                f"before the RL model {rl.spec} (step {rl_step}). Make the latest one `pair.rl`, "
                "or set `pair.rl.step`."
            )
        stages = []
        for step, model in zip(steps, models, strict=True):
            if not model.awaits_download:
                Update(base, model, device)  # Raises if their tensors do not match.
            stages.append(Stage(pair.add_auxiliary(f"step-{step}", model), step, model))
        Update(base, rl, device)
        return cls([*stages, Stage("rl", rl_step, rl)], notes)


def _between_base_and_rl(pair: ModelPair) -> tuple[list[Checkpoint], list[int | None], int | None]:
    """The checkpoints without copies of the two ends, their steps, and the RL model's step."""
    base, rl, device = pair.members["base"], pair.members["rl"], pair.devices["rl"]
    specs = pair.spec.checkpoints
    models = [pair.find(spec) for spec in specs]
    steps, rl_step = steps_of(specs), steps_of((*specs, rl.spec))[-1]

    def are_equal(first: Checkpoint, second: Checkpoint) -> bool:
        return first.fingerprint == second.fingerprint or Update(first, second, device).is_zero()

    # Trainers save their last checkpoint again, as the final model.
    while models:
        may_be_rl = rl_step is None or steps[-1] in (None, rl_step)
        if not may_be_rl or not are_equal(models[-1], rl):
            break
        models.pop()
        rl_step = steps.pop() or rl_step
    if steps[:1] == [0]:
        if not are_equal(base, models[0]):
            raise InputError(
                f"{models[0].spec} is step 0, and differs from the base {base.spec}. If "
                "training started from it, make it `pair.base`; otherwise leave it out."
            )
        del models[0], steps[0]
    return models, steps, rl_step


def _every_step(models: list[Checkpoint], steps: list[int | None]) -> tuple[list[int], list[str]]:
    known = [step for step in steps if step is not None]
    if len(known) == len(steps):
        return known, []
    if known:
        raise InputError(
            f"The checkpoint {models[steps.index(None)].spec} names no step, and others do. Write "
            "it as {path: ..., step: N}, or narrow the glob, as in `checkpoint-[0-9]*`."
        )
    note = (
        "The checkpoints' names give no steps, so they are counted from 1, as if evenly spaced. "
        "If they are not, write each as {path: ..., step: N}."
    )
    return list(range(1, len(steps) + 1)), [note]
