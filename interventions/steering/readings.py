"""What some vectors do along RL's responses: to the divergence, and to each token."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from ...workbench.engine.scoring import final_states
from ...workbench.engine.session import running
from ...workbench.models.model import Model
from ...workbench.models.steering_files import Vectors
from ...workbench.stats.intervals import Estimate, ratio
from ...workbench.storage.tables import make_table
from ...workbench.workspace import Workspace
from .steered import fingerprint, steered
from .tables import STEERING_LENSES, STEERING_READINGS
from .targets import Target, in_passes, kl_from_rl, targets_key

TOKENS_SHOWN = 10


class Extremes(NamedTuple):
    """The tokens with the highest values, from the top, and then those with the lowest."""

    token_ids: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, values: Float[Tensor, " vocab"]) -> "Extremes":
        ids = torch.cat([side.topk(TOKENS_SHOWN).indices for side in (values, -values)])
        return cls(ids.cpu().numpy(), values[ids].cpu().numpy())


class Reading(NamedTuple):
    kl_sums: Float[np.ndarray, " response"]
    """KL(RL || steered base), summed over each response's positions."""
    probability_changes: Extremes
    """From the plain base, in a token's mean probability over all positions."""


class Reader:
    def __init__(self, workspace: Workspace, targets: Sequence[Target]) -> None:
        """Intervals resample the targets, and so need one response to each problem."""
        self._workspace, self.targets = workspace, targets
        self._key = targets_key(workspace.pair, targets)
        self.positions = np.array([target.positions for target in targets])

    def read(self, vectors: Vectors) -> Reading:
        inputs = [self._key, fingerprint(vectors), TOKENS_SHOWN]
        stored = self._workspace.cached(STEERING_READINGS, inputs, partial(self._row, vectors))
        [row] = stored.to_dict("records")
        return Reading(row["kl_sums"], Extremes(row["token_ids"], row["probability_changes"]))

    def lens(self, vector: Float[Tensor, " d"]) -> Extremes:
        pair = self._workspace.pair

        def compute() -> pd.DataFrame:
            token_ids, logits = Extremes.of(_lens_logits(pair.model("base"), vector))
            return make_table(STEERING_LENSES, [{"token_ids": token_ids, "logits": logits}])

        inputs = [pair.fingerprint("base"), fingerprint({0: vector}), TOKENS_SHOWN]
        return Extremes(*self._workspace.cached(STEERING_LENSES, inputs, compute).iloc[0])

    @cached_property
    def base_kl_sums(self) -> Float[np.ndarray, " response"]:
        return self.read({}).kl_sums

    def mean_kl(self, kl_sums: Float[np.ndarray, " response"]) -> Estimate:
        return ratio(kl_sums, self.positions)

    def share_of_base_kl(self, kl_sums: Float[np.ndarray, " response"]) -> Estimate:
        return ratio(kl_sums, self.base_kl_sums)

    def _row(self, vectors: Vectors) -> pd.DataFrame:
        kl_sums, mean_probs = self._run(vectors) if vectors else self._unsteered
        token_ids, changes = Extremes.of(mean_probs - self._unsteered[1])
        row = {"kl_sums": kl_sums, "token_ids": token_ids, "probability_changes": changes}
        return make_table(STEERING_READINGS, [row])

    @cached_property
    def _unsteered(self) -> tuple[Float[np.ndarray, " response"], Float[Tensor, " vocab"]]:
        return self._run({})

    def _run(
        self, vectors: Vectors
    ) -> tuple[Float[np.ndarray, " response"], Float[Tensor, " vocab"]]:
        model = steered("steered", self._workspace.pair.model("base"), vectors)
        kl_sums = np.zeros(len(self.targets), np.float32)
        with running(model):
            prob_sums = torch.zeros(model.vocab_size, device=model.device)
            for one_pass in in_passes(self.targets):
                states = final_states(model, one_pass.tree)
                kl_at = torch.zeros(len(states), device=model.device)
                for chunk in one_pass.chunks:
                    logits = model.logits(states[chunk.nodes])
                    kl_at[chunk.nodes] = kl_from_rl(logits, chunk)
                    prob_sums += logits.new_tensor(chunk.counts) @ logits.softmax(-1)
                for index, nodes in one_pass.nodes_of.items():
                    kl_sums[index] = float(kl_at[nodes].sum())
        if not np.isfinite(kl_sums).all():
            raise self._workspace.pair.model("base").not_finite("under steering vectors")
        return kl_sums, prob_sums.cpu() / int(self.positions.sum())


def _lens_logits(base: Model, vector: Float[Tensor, " d"]) -> Float[Tensor, " vocab"]:
    """The vector through the final norm and the unembedding, less their biases, and centred."""
    norm: Any = base.layout.final_norm or torch.nn.Identity()
    with running(base):
        rows = torch.stack([vector, 0 * vector]).to(base.device, base.dtype)
        with_vector, of_biases = base.logits(norm(rows))
        logits = with_vector - of_biases
        return logits - logits.mean()
