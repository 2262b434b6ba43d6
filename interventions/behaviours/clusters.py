"""Groups that nobody named: clusters of the direction in which RL moves the final state.

They are found on some problems and measured on the others.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from sklearn.cluster import KMeans

from ...workbench.core import progress
from ...workbench.engine.clusters import NearestCluster
from ...workbench.engine.scoring import score
from ...workbench.engine.session import running
from ...workbench.pair.model_pair import ModelPair
from ...workbench.storage.tables import make_table
from ...workbench.workspace import Workspace
from .tables import CENTRES, MEMBERS

_MOST_RESPONSES = 128
_MOST_POSITIONS = 20_000
_LEAST_IN_A_CLUSTER = 5
_LEAST_SHIFT = 1e-4
"""As a share of the state's length. A smaller one has no direction but rounding's."""

Shifts = Float[np.ndarray, "position d"]


class Clusters(NamedTuple):
    query: NearestCluster
    members: pd.Series
    """For each of the changes, its cluster. NA for those that were not read."""


def discover(
    workspace: Workspace, rl: pd.DataFrame, changes: pd.DataFrame, count: int, fitted_on: set[str]
) -> Clusters | str:
    """The clusters, or else why there are none. `fitted_on` are problems' ids."""
    pair, is_fitted = workspace.pair, rl.problem_id.isin(fitted_on)
    if (
        len(
            {
                m.config.get_text_config().hidden_size
                for m in (pair.members["base"], pair.members["rl"])
            }
        )
        > 1
    ):
        return "the two models' states have different widths"
    fitting = rl[is_fitted].sort_values("sample_index", kind="stable").head(_MOST_RESPONSES)
    assigned = rl[~is_fitted & (rl.sample_index == 0)]

    def key(rollouts: pd.DataFrame) -> list[object]:
        places = changes.loc[
            changes.rollout_id.isin(rollouts.rollout_id), ["rollout_id", "position"]
        ]
        texts = rollouts[["rollout_id", "prompt_ids", "token_ids"]].to_dict("list")
        return [pair.fingerprint("base", "rl"), texts, places.to_dict("list")]

    table = workspace.cached(
        CENTRES, [key(fitting), count], partial(_fit, pair, fitting, changes, count)
    )
    if table.empty:
        return "too few changed positions have different final states in the two models"
    query = NearestCluster.among(np.stack(table.centre.tolist()))
    members = workspace.cached(
        MEMBERS, [key(assigned), query.key], partial(_assign, pair, assigned, changes, query)
    )
    by_change = changes.merge(members, "left", on=["rollout_id", "position"]).cluster
    return Clusters(query, by_change.astype("Int64"))


def _fit(
    pair: ModelPair, rollouts: pd.DataFrame, changes: pd.DataFrame, count: int
) -> pd.DataFrame:
    changes = changes[changes.rollout_id.isin(rollouts.rollout_id)]
    changes = changes.sample(min(len(changes), _MOST_POSITIONS), random_state=0).sort_index()
    parts = [shifts[shifts.any(1)] for _, shifts in _shifts(pair, rollouts, changes)]
    # Responses to one problem share positions, and each should count once.
    directions = np.unique(np.concatenate(parts), axis=0) if parts else np.zeros((0, 1))
    if (count := min(count, len(directions) // _LEAST_IN_A_CLUSTER)) < 2:
        return make_table(CENTRES, [])
    fitted = KMeans(count, n_init=10, random_state=0).fit(directions)
    centres = fitted.cluster_centers_[np.argsort(-np.bincount(fitted.labels_), kind="stable")]
    centres /= np.linalg.norm(centres, axis=1, keepdims=True)
    return make_table(CENTRES, {"cluster": range(len(centres)), "centre": centres.tolist()})


def _assign(
    pair: ModelPair, rollouts: pd.DataFrame, changes: pd.DataFrame, query: NearestCluster
) -> pd.DataFrame:
    rows = [
        row
        for places, shifts in _shifts(pair, rollouts, changes)
        for row in places.assign(cluster=(shifts @ query.centres.T).argmax(1)).to_dict("records")
    ]
    return make_table(MEMBERS, rows)


def _shifts(
    pair: ModelPair, rollouts: pd.DataFrame, changes: pd.DataFrame
) -> Iterator[tuple[pd.DataFrame, Shifts]]:
    """For each response, its changes and the unit direction of each. 0 where there is none."""
    rollouts = rollouts[rollouts.rollout_id.isin(changes.rollout_id)]
    by_rollout = changes[["rollout_id", "position"]].groupby("rollout_id")
    models = [pair.model("base"), pair.model("rl")]
    with progress.task("Reading final states", len(rollouts)) as advance, running(*models):
        for scored in score(models, rollouts) if len(rollouts) else ():
            for row, pairs in scored.pairs_of.items():
                places = by_rollout.get_group(rollouts.rollout_id.iloc[row])
                nodes = scored.contexts[pairs[places.position]]
                base, rl = (states[nodes].float().cpu().numpy() for states in scored.states)
                size, usual = (np.linalg.norm(x, axis=1, keepdims=True) for x in (rl - base, base))
                yield places, (rl - base) / np.where(size > _LEAST_SHIFT * usual, size, np.inf)
                advance(1)
