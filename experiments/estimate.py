"""The memory that a config needs, from its models' config files alone."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import torch

from ..workbench.analysis import Analysis
from ..workbench.core.errors import InputError
from ..workbench.models import placement
from ..workbench.models.checkpoint import Checkpoint
from ..workbench.models.devices import choose_device, kv_bytes_per_token, total_bytes
from ..workbench.models.spec import ModelSpec
from .config import Experiment
from .config_file import load_experiment

PROMPT_TOKENS = 512
"""Assumed, as no problem is read."""
_LOGITS_WHILE_SCORING = 128 * 4 * 4  # Rows, bytes and copies, for each token of the vocabulary.
_COPIES_OF_A_TENSOR = 4


def estimate_memory(
    config: str | Path | Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    *,
    memory_gb: float | None = None,
    gpus: int | None = None,
) -> list[dict[str, Any]]:
    """A row for each step and device. `memory_gb` and `gpus` stand for this machine's own."""
    experiment = load_experiment(config, overrides or {})

    def room(name: str) -> float:
        try:
            is_given = memory_gb and (name != "cpu" or not gpus)
            return (memory_gb or 0) * 1e9 if is_given else total_bytes(choose_device(name))
        except InputError as error:
            raise InputError(
                f"This machine has no device '{name}'. Give its size with --memory, in GB."
            ) from error

    find = cache(Checkpoint.find)
    return [
        row for step in experiment.steps for row in _of_step(experiment, step, room, find, gpus)
    ]


def _of_step(
    experiment: Experiment, step: Analysis, room: Any, find: Any, gpus: int | None
) -> Iterator[dict[str, Any]]:
    pair, sampling = step.pair or experiment.pair, step.sampling or experiment.sampling
    trained = {other.id for other in experiment.steps if other.adapter_folder}
    base = find(pair.base)

    def checkpoint_of(spec: ModelSpec) -> Checkpoint:
        for _ in range(2):  # A name may stand for an edit of another name.
            spec = experiment.models.get(spec.path, spec)
        return base if spec.path in trained else find(spec.model_copy(update={"edit": None}), base)

    models = {"base": base} | ({"rl": checkpoint_of(pair.rl)} if pair.rl else {})
    models |= {
        name: checkpoint_of(ModelSpec.model_construct(path=name)) for name in step.further_models
    }
    shares = {role: placement.shares_of(pair, model, gpus) for role, model in models.items()}
    places = {
        role: {_named(name, gpus): share for name, share in by_device.items()}
        for role, by_device in shares.items()
    }
    dtype = getattr(torch, precision := placement.choose_precision(pair, models, places, room))
    if not step.runs_models:
        largest = max(tensor.numel() for tensor in base.skeleton.parameters())
        device, working = next(iter(places["base"])), 4 * _COPIES_OF_A_TENSOR * largest
        yield _row(step, device, "float32", 0, working, room(device))
        return

    if step._unloads_further_models():
        sizes = placement.weight_bytes(pair, models, places, dtype)
        further = sorted(set(step.further_models) - {"base", "rl"}, key=lambda m: (-sizes[m], m))
        largest_on = {tuple(places[name]): name for name in reversed(further)}.values()
        models = {r: m for r, m in models.items() if r not in further or r in largest_on}

    def held(sizes: Mapping[str, float]) -> dict[str, float]:
        return placement.by_device(sizes, places, pair.one_at_a_time)

    vocabulary = base.config.get_text_config().vocab_size
    weights = held(placement.weight_bytes(pair, models, places, dtype))
    per_token = held(
        {
            role: kv_bytes_per_token(model.config, dtype, torch.device(next(iter(places[role]))))
            for role, model in models.items()
        }
    )
    scoring = held(dict.fromkeys(models, _LOGITS_WHILE_SCORING * vocabulary))
    if pair.one_at_a_time:  # The head of the model that is away stays.
        head = base.skeleton.get_output_embeddings().weight.numel() * dtype.itemsize
        scoring = {device: size + head for device, size in scoring.items()}
    cache_tokens = placement.cache_tokens(per_token, lambda name: room(name) - weights.get(name, 0))
    tokens = PROMPT_TOKENS + sampling.max_new_tokens
    for device in per_token:
        response, size = tokens * per_token[device], weights.get(device, 0)
        row = _row(step, device, precision, size, max(scoring[device], response), room(device))
        yield row | {
            "response_bytes": round(response),
            "responses_at_once": cache_tokens // tokens,
            "cache_tokens": cache_tokens,
        }


def _named(name: str, gpus: int | None) -> str:
    if name == "cuda" or (name == "auto" and gpus):
        return "cuda:0"
    is_known = re.fullmatch(r"cpu|mps|cuda:\d+", name)
    return name if is_known else str(choose_device(name))


def _row(
    step: Analysis, device: str, dtype: str, weights: float, working: float, room: float
) -> dict[str, Any]:
    sizes = {"weights_bytes": weights, "least_bytes": weights + working, "memory_bytes": room}
    row = {"step": step.id, "device": device, "dtype": dtype, "fits": weights + working <= room}
    unset = {"response_bytes": None, "responses_at_once": None, "cache_tokens": None}
    return row | {name: round(size) for name, size in sizes.items()} | unset
