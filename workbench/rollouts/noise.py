"""How much divergence rounding alone produces."""

from itertools import compress

import numpy as np
import pandas as pd
import torch

from ..engine.runners import decode_along
from ..engine.scoring import final_states
from ..engine.session import running
from ..engine.tree import Tree
from ..models.devices import rows_at_once
from ..pair.model_pair import ModelPair
from ..stats import divergence
from ..stats.authorship import written_mask
from ..storage.tables import make_table
from .generation import require_scorable
from .rerouting import rerouted_by_rounding

ROLLOUTS = 4
_STRETCHES = 16
"""Of each response. They are decoded side by side, so that a long one takes fewer steps."""
_LEAST_STRETCH = 8


def measured_on(rollouts: pd.DataFrame) -> pd.DataFrame:
    """The longest rollout, and three more at even steps down the order of length."""
    longest_first = np.argsort(-rollouts.token_ids.map(len).to_numpy(), kind="stable")
    ranks = np.unique(np.arange(ROLLOUTS) * len(rollouts) // ROLLOUTS)
    return rollouts.iloc[longest_first[ranks]]


def noise_floor(pair: ModelPair, rollouts: pd.DataFrame) -> pd.DataFrame:
    """Score the base model against itself: in one pass, as a profile does, and as sampling does.

    Uses every position of up to four rollouts, the longest among them, in the pair's dtype. Returns
    one row, with the 99th percentile of JS and the share of positions whose top token differs.
    """
    require_scorable(pair, rollouts)
    model, chosen = pair.model("base"), measured_on(rollouts)
    texts = [
        np.concatenate([prompt, response])[:-1]
        for prompt, response in zip(chosen.prompt_ids, chosen.token_ids, strict=True)
    ]
    stretches = []  # Each is a text's number, and how much of it is read at first and at last.
    for number, (text, prompt) in enumerate(zip(texts, chosen.prompt_ids, strict=True)):
        size = max(_LEAST_STRETCH, (len(text) - len(prompt)) // _STRETCHES + 1)
        # A model with its own cache would hold and read each stretch's start separately.
        size = len(text) if model.slow_path_reason else size
        starts = range(len(prompt), len(text) + 1, size)
        stretches += [(number, start, min(start + size - 1, len(text))) for start in starts]
    numbers, starts_at, _ = map(np.array, zip(*stretches, strict=True))
    offsets = np.cumsum([0, *map(len, texts)])[numbers]

    # A state counts if the token that follows it is one that the model wrote.
    is_counted = np.concatenate(
        [
            np.pad(written_mask(rollout), (len(rollout["prompt_ids"]) - 1, 0))
            for rollout in chosen.to_dict("records")
        ]
    )
    js, flips, counted = [], [], []
    with running(model):
        states = torch.cat([final_states(model, Tree.of([text])) for text in texts])
        cut = [texts[number][:stop] for number, _, stop in stretches]
        for live, lengths, decoded in decode_along(model, cut, starts_at.tolist()):
            places = offsets[live] + lengths - 1
            counted += is_counted[places].tolist()
            scored = model.logits(states[model.ids(places)])
            size = rows_at_once(scored)
            for first, second in zip(scored.split(size), decoded.split(size), strict=True):
                js += divergence.js(*map(divergence.distribution, (first, second))).tolist()
                flips += (first.argmax(-1) != second.argmax(-1)).tolist()
        rerouted_share = rerouted_by_rounding(model, texts)
    js, flips = list(compress(js, counted)), list(compress(flips, counted))
    row = {"positions": len(js), "js_p99": np.percentile(js, 99), "flip_share": np.mean(flips)}
    return make_table("noise_floor", [row | {"rerouted_share": rerouted_share}])
