"""The memory that a config needs, from its models' config files alone."""

from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import torch

from ..workbench.errors import InputError
from ..workbench.models import placement
from ..workbench.models.checkpoint import Checkpoint
from ..workbench.models.devices import choose_device, kv_bytes_per_token, total_bytes
from ..workbench.models.spec import ModelSpec
from .config import Experiment
from .config_file import load_experiment
from .steps import Step, Train

PROMPT_TOKENS = 512
"""Assumed, as no problem is read."""
_LOGITS_WHILE_SCORING = 128 * 4 * 4  # Rows, bytes and copies, for each token of the vocabulary.
_COPIES_OF_A_TENSOR = 4


def estimate_memory(
    config: str | Path | Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    *,
    memory_gb: float | None = None,
) -> list[dict[str, Any]]:
    """A row for each step and device. `memory_gb` stands for every device's own memory."""
    experiment = load_experiment(config, overrides or {})

    def room(name: str) -> float:
        try:
            return memory_gb * 1e9 if memory_gb else total_bytes(choose_device(name))
        except InputError as error:
            raise InputError(
                f"This machine has no device '{name}'. Give its size with --memory, in GB."
            ) from error

    find = cache(Checkpoint.find)
    return [row for step in experiment.steps for row in _of_step(experiment, step, room, find)]


def _of_step(experiment: Experiment, step: Step, room: Any, find: Any) -> Iterator[dict[str, Any]]:
    pair, sampling = step.pair or experiment.pair, step.sampling or experiment.sampling
    trained = {own.id for own in experiment.steps if isinstance(own, Train)}
    base = find(pair.base)

    def found(spec: ModelSpec) -> Checkpoint:
        for _ in range(2):  # A name may stand for an edit of another name.
            spec = experiment.models.get(spec.path, spec)
        return base if spec.path in trained else find(spec.model_copy(update={"edit": None}), base)

    models = {"base": base} | ({"rl": found(pair.rl)} if pair.rl else {})
    models |= {name: found(ModelSpec.model_construct(path=name)) for name in step.further_models}
    places = {
        role: placement.devices_in(placement.device_map_of(pair, own), _named(own, pair.device))
        for role, own in models.items()
    }
    dtype = getattr(torch, precision := placement.choose_precision(pair, models, places, room))
    if not step.runs_models:
        largest = max(own.numel() for own in base.skeleton.parameters())
        device, working = places["base"][0], 4 * _COPIES_OF_A_TENSOR * largest
        yield _row(step, device, "float32", 0, working, room(device))
        return

    def held(size: Any) -> dict[str, float]:
        sizes = {role: size(own) for role, own in models.items()}
        return placement.by_device(sizes, places, pair.one_at_a_time)

    vocabulary = base.config.get_text_config().vocab_size
    tokens = PROMPT_TOKENS + sampling.max_new_tokens
    weights = held(lambda own: own.parameter_count * dtype.itemsize)
    each = held(
        lambda own: placement.response_bytes(
            kv_bytes_per_token(own.config, dtype), vocabulary, tokens
        )
    )
    scoring = held(lambda own: _LOGITS_WHILE_SCORING * vocabulary)
    most = max(0, placement.responses_that_fit(each, lambda name: room(name) - weights[name]))
    for device, size in weights.items():
        working = max(scoring[device], each[device] * (sampling.batch_size or 1))
        row = _row(step, device, precision, size, working, room(device))
        yield row | {"response_bytes": round(each[device]), "responses_at_once": most}


def _named(model: Checkpoint, usual: str) -> str:
    name = model.spec.device or usual
    return str(choose_device(name)) if name == "auto" else {"cuda": "cuda:0"}.get(name, name)


def _row(
    step: Step, device: str, dtype: str, weights: float, working: float, room: float
) -> dict[str, Any]:
    sizes = {"weights_bytes": weights, "least_bytes": weights + working, "memory_bytes": room}
    row = {"step": step.id, "device": device, "dtype": dtype, "fits": weights + working <= room}
    unset = {"response_bytes": None, "responses_at_once": None}
    return row | {name: round(size) for name, size in sizes.items()} | unset
