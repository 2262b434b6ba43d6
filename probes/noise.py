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
from ..workbench.storage.tables import make_table, require_unique_rollouts

ROLLOUTS = 8
_POSITIONS = 32


def noise_floor(pair: ModelPair, rollouts: pd.DataFrame) -> pd.DataFrame:
    """Score the base model against itself: in one pass, and by cached decoding.

    Uses the first 32 tokens of the first 8 rollouts. Returns one row, with the 99th percentile of
    JS and the share of positions whose top token differs.
    """
    require_unique_rollouts(rollouts)
    model, some = pair.model("base"), rollouts.head(ROLLOUTS)
    prompts = [tuple(map(int, ids)) for ids in some.prompt_ids]
    responses = [list(map(int, ids[:_POSITIONS])) for ids in some.token_ids]
    tree = Tree.of([[*p, *r] for p, r in zip(prompts, responses, strict=True)])
    with running(model):
        states, decoder = final_states(model, tree), decoder_for(model)
        contexts = {row: Context(prompt, len(prompt)) for row, prompt in enumerate(prompts)}
        js, flips = [], []
        for position in range(max(map(len, responses))):
            contexts = {row: c for row, c in contexts.items() if position < len(responses[row])}
            nodes = [tree.paths[row][context.length - 1] for row, context in contexts.items()]
            both = torch.cat([states[model.ids(nodes)], decoder.advance(list(contexts.values()))])
            one_pass, cached = model.logits(both).chunk(2)
            js += divergence.js(*map(divergence.distribution, (one_pass, cached))).tolist()
            flips += (one_pass.argmax(-1) != cached.argmax(-1)).tolist()
            contexts = {row: c.then(responses[row][position]) for row, c in contexts.items()}
    row = {"positions": len(js), "js_p99": np.percentile(js, 99), "flip_share": np.mean(flips)}
    return make_table("noise_floor", [row])
