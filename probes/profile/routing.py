"""For a mixture of experts: how often the models choose different experts, by layer and by JS.

A position is *rerouted* in a layer if the two models' sets of experts differ there.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ...workbench.findings.charts import Chart, Series
from .binned_totals import BinnedTotals, Bins
from .bins import rows_of

_SHARE_EDGES = (0, 0.25, 0.5, 0.75)
_SHARE_BINS = ("none", "up to 25%", "25 to 50%", "50 to 75%", "over 75%")


def add_totals(totals: BinnedTotals, tokens: pd.DataFrame, layers: Sequence[int]) -> None:
    if not layers or "rerouted_share" not in tokens or tokens.rerouted_share.isna().any():
        return
    problem, changed = tokens.problem.to_numpy(), tokens.changed.to_numpy()
    share, count = tokens.rerouted_share.to_numpy(), len(tokens)
    totals.add_means("overall", problem, Bins.one(count), rerouted=share, any_rerouted=share > 0)
    sides = Bins(["unchanged", "changed"], changed.astype(int))
    totals.add_means("change", problem, sides, rerouted=share)
    by_share = Bins(_SHARE_BINS, np.searchsorted(_SHARE_EDGES, share))
    totals.add_means("rerouted", problem, by_share, js=tokens.js, changed=changed)
    any_or_none = Bins(["none", "some"], (share > 0).astype(int))
    totals.add_means("any_rerouted", problem, any_or_none, js=tokens.js, changed=changed)
    is_rerouted = np.stack(tokens.swapped_experts.tolist()) > 0
    for layer in layers:
        every, values = Bins.one(count, str(layer)), is_rerouted[:, layer]
        totals.add_means("layer", problem, every, rerouted=values)
        totals.add_means("layer", problem, every.where(changed), rerouted_changed=values)
        totals.add_means("layer", problem, every.where(~changed), rerouted_unchanged=values)


def charts(breakdowns: pd.DataFrame, floor: float | None) -> list[Chart]:
    """None for a dense model. `floor` is the share that rounding alone reroutes."""
    if rows_of(breakdowns, "layer", "rerouted").empty:
        return []
    names = {"rerouted_changed": "changed positions", "rerouted_unchanged": "other positions"}
    by_layer = []
    for measure, name in ({"rerouted": "all positions"} | names).items():
        rows = rows_of(breakdowns, "layer", measure).astype({"bin": int})
        by_layer += [Series.of(name, rows, "bin", "value")] if rows.positions.any() else []
    js = Series.of(
        "JS", rows_of(breakdowns, "rerouted", "js").query("positions > 0"), "bin", "value"
    )
    return [
        Chart(
            "Different experts, by layer",
            "line",
            "layer",
            "share of positions rerouted",
            by_layer,
            percent="y",
            levels={"rounding, over all layers": floor} if floor else {},
        ),
        Chart("JS by rerouting", "bar", "layers with different experts", "mean JS (nats)", [js]),
    ]
