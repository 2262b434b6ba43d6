"""Gates' measures on responses that are already written."""

from collections import defaultdict
from collections.abc import Callable, Collection

import numpy as np
import pandas as pd
from jaxtyping import Float
from torch import Tensor

from ..engine.comparison import Comparison, compare
from ..engine.gate import GateKind
from ..engine.measures import of_token, roles_for
from ..engine.scoring import score
from ..engine.session import running
from ..pair.model_pair import ModelPair
from ..stats.authorship import written_mask


def measure_responses(
    pair: ModelPair,
    rollouts: pd.DataFrame,
    kinds: Collection[GateKind],
    generating_policy: str,
    also: Callable[[Comparison, Tensor], dict[str, Tensor]] = lambda *_: {},
) -> dict[str, list[Float[np.ndarray, " pos"]]]:
    """For each kind, and each metric that `also` names, its value at each token of each rollout.

    A kind's value is NaN at a token that the model did not write.
    """
    roles = sorted({role for kind in kinds for role in roles_for(kind, generating_policy)})
    models = [pair.model(role) for role in roles]

    def metrics(tokens: Tensor, *logits: Tensor) -> dict[str, Tensor]:
        by_role = zip(roles, logits, strict=True)
        sides = compare({role: padded[:, : pair.vocab_size] for role, padded in by_role})
        broken = {role: sides.log_probs(role, tokens[:, None])[:, 0].isnan() for role in roles}
        return (
            broken
            | also(sides, tokens)
            | {kind: of_token(kind, sides, generating_policy, tokens) for kind in kinds}
        )

    measured = defaultdict[str, list[np.ndarray]](lambda: [np.zeros(0)] * len(rollouts))
    with running(*models):
        for scored in score(models, rollouts):
            columns = scored.reduce(metrics)
            for model in models:
                if columns[model.name].any():
                    raise model.not_finite("while responses were scored")
            for kind in columns.keys() - roles:
                for row, pairs in scored.pairs_of.items():
                    measured[kind][row] = columns[kind][pairs]
    for row, rollout in enumerate(rollouts.to_dict("records")):
        if not (is_written := written_mask(rollout)).all():
            for kind in kinds:
                measured[kind][row] = np.where(is_written, measured[kind][row], np.nan)
    return measured
