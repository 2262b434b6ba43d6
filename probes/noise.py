"""How much divergence rounding alone produces."""

import numpy as np
import pandas as pd
import torch

from ..workbench import divergence
from ..workbench.engine.decoder import Context, decoder_for
from ..workbench.engine.scoring import final_states
from ..workbench.engine.session import running
from ..workbench.engine.tree import Tree
from ..workbench.models.pair import ModelPair
from ..workbench.rollouts import require_scorable
from ..workbench.storage.tables import make_table

ROLLOUTS = 4
_POSITIONS = 32
_STEPS = 8


def noise_floor(pair: ModelPair, rollouts: pd.DataFrame) -> pd.DataFrame:
    """Score the base model against itself: in one pass, and by cached decoding.

    Uses the first 32 tokens of the first 4 rollouts. Returns one row, with the 99th percentile of
    JS and the share of positions whose top token differs.
    """
    require_scorable(pair, rollouts)
    model, some = pair.model("base"), rollouts.head(ROLLOUTS)
    texts = [
        tuple(map(int, (*p, *r[:_POSITIONS])))
        for p, r in zip(some.prompt_ids, some.token_ids, strict=True)
    ]
    # Decoding starts from several places in each text at once, so that a few steps cover it.
    live = [
        (row, Context(texts[row][:length], length))
        for row, prompt in enumerate(some.prompt_ids)
        for length in range(len(prompt), len(texts[row]), _STEPS)
    ]
    tree, js, flips = Tree.of(texts), [], []
    with running(model):
        states, decoder = (
            final_states(model, tree),
            decoder_for(model, len(live), max(map(len, texts))),
        )
        decoder.advance([context for _, context in live])
        for _ in range(_STEPS):
            live = [
                (row, c.then(texts[row][c.length])) for row, c in live if c.length < len(texts[row])
            ]
            if not live:
                break
            cached = decoder.advance([context for _, context in live])
            nodes = model.ids([tree.paths[row][context.length - 1] for row, context in live])
            first, second = model.logits(torch.cat([states[nodes], cached])).chunk(2)
            js += divergence.js(*map(divergence.distribution, (first, second))).tolist()
            flips += (first.argmax(-1) != second.argmax(-1)).tolist()
    row = {"positions": len(js), "js_p99": np.percentile(js, 99), "flip_share": np.mean(flips)}
    return make_table("noise_floor", [row])
