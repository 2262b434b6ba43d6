"""Where two models differ: their next-token distributions at each position of given responses."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from jaxtyping import Float, Int
from torch import Tensor

from ..core import progress
from ..core.errors import InputError, require_between
from ..engine.comparison import Comparison, compare
from ..engine.scoring import Scored, read_ahead, score, together
from ..engine.session import running
from ..models.model import Model
from ..pair.model_pair import ModelPair
from ..stats.authorship import written_mask
from ..storage.tables import make_table
from .decisions import TOP_K, TOP_P
from .generation import require_scorable
from .rerouting import has_experts, routed_layers, routing_columns
from .spans import span_names
from .truncated_js import truncated_js

Columns = dict[str, Tensor]


def profile(
    pair: ModelPair, rollouts: pd.DataFrame, top_k: int = TOP_K, top_p: float = TOP_P
) -> pd.DataFrame:
    """The `tokens` table: a row for each token that the model wrote, in each rollout.

    A row describes the distributions that its token was drawn from, at temperature 1 over the
    whole vocabulary, in nats. Only `js_top_p` cuts them to `top_p` first. `rollouts` needs
    `rollout_id`, `prompt_ids` and `token_ids`. Those in `context_positions` are only read.

    For mixtures of experts, `swapped_experts` counts in each layer the base's experts that RL did
    not choose, and `rerouted_share` is the share of the expert layers in which there are any.
    """
    if top_k < 1:
        raise InputError(f"top_k is {top_k}. Keep at least 1 of each model's top tokens.")
    require_between("top_p", top_p, 0.001, 1)
    pair.require("rl")
    require_scorable(pair, rollouts)
    by_row: dict[int, dict[str, np.ndarray]] = {}
    records = rollouts.to_dict("records")
    layers = routed_layers(pair)
    with _scored(pair, rollouts, with_routes=bool(layers)) as passes:
        for scored in passes:
            columns = scored.reduce(partial(_compare, pair.vocab_size, top_k, top_p))
            columns |= routing_columns(scored, layers)
            for row, pairs in scored.pairs_of.items():
                written = written_mask(records[row])
                by_row[row] = {name: values[pairs[written]] for name, values in columns.items()}
                by_row[row] |= {
                    "position": np.flatnonzero(written),
                    "token_id": np.asarray(records[row]["token_ids"])[written],
                    "span": span_names(pair.tokenizer, records[row])[written],
                }
                _require_finite(scored.models, by_row[row], rollouts.rollout_id.iloc[row])
            progress.tick(len(scored.pairs_of))
    return _as_table(rollouts, [by_row[row] for row in range(len(rollouts))], has_experts(pair))


@contextmanager
def _scored(
    pair: ModelPair, rollouts: pd.DataFrame, with_routes: bool
) -> Iterator[Iterator[Scored]]:
    if not pair.spec.one_at_a_time:
        with running(*(models := [pair.model("base"), pair.model("rl")])):
            yield score(models, rollouts, with_routes)
        return
    roles = sorted(("base", "rl"), key=pair.is_loaded, reverse=True)
    readings = {role: read_ahead(pair.model(role), rollouts, with_routes) for role in roles}
    with torch.inference_mode():
        yield together([readings["base"], readings["rl"]])


def _require_finite(
    models: Sequence[Model], columns: dict[str, np.ndarray], rollout_id: str
) -> None:
    for model in models:
        if broken := np.flatnonzero(np.isnan(columns[f"logp_{model.name}"])).tolist():
            raise model.not_finite(f"at position {columns['position'][broken[0]]} of {rollout_id}")


def _compare(
    vocab_size: int,
    top_k: int,
    top_p: float,
    tokens: Int[Tensor, " pos"],
    base_logits: Float[Tensor, "pos base_padded"],
    rl_logits: Float[Tensor, "pos rl_padded"],
) -> Columns:
    """Every metric of the profile, at a few positions."""
    padded = {"base": base_logits, "rl": rl_logits}
    sides = compare({role: logits[:, :vocab_size] for role, logits in padded.items()})
    tops = {role: sides.top(role, top_k) for role in padded}
    columns = {
        "js": sides.js(),
        "js_top_p": truncated_js(sides, tops, top_p),
        "logp_base_of_rl_top": sides.log_probs("base", tops["rl"][:, :1])[:, 0],
        "rank_base_of_rl_top": sides.rank("base", tops["rl"][:, 0], tops["base"]),
        "kl_rl_base": sides.kl("rl"),
        "kl_base_rl": sides.kl("base"),
        "padded_mass": torch.maximum(*(_padded_mass(sides, r, padded[r], tops[r]) for r in padded)),
    }
    for role, top in tops.items():
        columns |= {
            f"entropy_{role}": sides.entropy(role),
            f"logp_{role}": sides.log_probs(role, tokens[:, None])[:, 0],
            f"rank_{role}": sides.rank(role, tokens, top),
            f"top_ids_{role}": top,
            f"top_logp_{role}": sides.log_probs(role, top),
        }
    return columns


def _padded_mass(
    sides: Comparison, role: str, logits: Float[Tensor, "pos padded"], top: Int[Tensor, "pos top"]
) -> Float[Tensor, " pos"]:
    """The probability that the model gave to ids past the tokenizer's, which were dropped."""
    log_normaliser = (logits.gather(-1, top) - sides.log_probs(role, top))[:, 0]
    dropped = logits[:, sides.logits[role].shape[-1] :]
    return torch.sigmoid(dropped.logsumexp(-1) - log_normaliser)


def _as_table(
    rollouts: pd.DataFrame, rows: list[dict[str, np.ndarray]], are_mixtures: bool
) -> pd.DataFrame:
    lengths = [len(row["position"]) for row in rows]
    columns = {
        "rollout_id": np.repeat(rollouts.rollout_id.astype(str).to_numpy(), lengths),
        # Dense models reroute nothing. For mixtures it is unknown, unless the rows say.
        "swapped_experts": [None if are_mixtures else []] * sum(lengths),
        "rerouted_share": np.full(sum(lengths), np.nan if are_mixtures else 0),
    }
    for name in rows[0]:
        values = np.concatenate([row[name] for row in rows])
        is_list = values.ndim == 2
        columns[name] = (
            pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
            if is_list
            else values
        )
    return make_table("tokens", columns)
