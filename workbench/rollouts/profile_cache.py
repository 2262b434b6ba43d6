"""Rollouts' token profiles and noise floors, computed only where a store does not hold them."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from ..core import costs
from ..core.values import digest
from ..stats.authorship import text_columns
from ..storage.shards import shard_name
from ..storage.tables import as_table
from . import noise
from .decisions import totals_by_rollout
from .executor import Item
from .rerouting import routed_layers
from .shard_runner import ShardRecipe, ShardRunner
from .spans import with_spans
from .token_profile import profile

_PROFILES_PER_SHARD = 128
_TOKENS_PER_SHARD = 32_768
_LARGER_IN_TURNS = 8  # With one model at a time, each shard costs a load.


def cached_profile(
    runner: ShardRunner, rollouts: pd.DataFrame, top_k: int, top_p: float
) -> Iterator[pd.DataFrame]:
    """The `tokens` table, a shard at a time."""
    models = runner.pair.fingerprint("base", "rl")
    scale = _LARGER_IN_TURNS if runner.pair.spec.one_at_a_time else 1
    chunks = list(_in_chunks(rollouts, scale))
    parts = [
        ShardRecipe(
            digest(models, _identity(chunk), top_k, top_p),
            Item(profile, (chunk, top_k, top_p), len(chunk)),
        )
        for chunk in chunks
    ]
    with costs.charged_to("problems"):
        runner.compute_missing("tokens", f"Profiling {len(rollouts):,} responses", parts)
    totals = []
    for part, chunk in zip(parts, chunks, strict=True):
        tokens = runner.read("tokens", part)
        if "rerouted_share" not in tokens and routed_layers(runner.pair):
            tokens = runner.mender("tokens", part)()
        if "span" not in tokens:
            tokens = with_spans(runner.pair.tokenizer, chunk, tokens)
            runner.store.write(runner.store.path("tokens", part.inputs), "tokens", tokens)
        shard = shard_name("tokens", digest(part.inputs))
        totals.append(totals_by_rollout(tokens).assign(shard=shard))
        yield tokens
    table = as_table("token_totals", pd.concat(totals))
    runner.store.cached("token_totals", table.shard.tolist(), lambda: table)


@costs.charged_to("once")
def cached_noise_floor(runner: ShardRunner, rollouts: pd.DataFrame) -> pd.DataFrame:
    base, measured = runner.pair.fingerprint("base"), noise.measured_on(rollouts)
    # A run that has a floor from only the starts of its first responses keeps it.
    inputs = [base, _identity(rollouts.head(noise.ROLLOUTS))]
    if runner.store.load("noise_floor", inputs) is None:
        inputs = [base, _identity(measured), "whole responses"]
    part = ShardRecipe(inputs, Item(noise.noise_floor, (measured,), 1))
    runner.compute_missing("noise_floor", "Measuring the noise floor", [part])
    return runner.read("noise_floor", part)


def _identity(rollouts: pd.DataFrame) -> dict[Any, Any]:
    return rollouts[["rollout_id", *text_columns(rollouts)]].to_dict("list")


def _in_chunks(rollouts: pd.DataFrame, scale: int) -> Iterator[pd.DataFrame]:
    start = tokens = 0
    for stop, ids in enumerate(rollouts.token_ids, 1):
        tokens += len(ids)
        if (
            tokens >= scale * _TOKENS_PER_SHARD
            or stop - start == scale * _PROFILES_PER_SHARD
            or stop == len(rollouts)
        ):
            yield rollouts.iloc[start:stop]
            start, tokens = stop, 0
