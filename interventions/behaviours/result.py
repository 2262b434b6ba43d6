"""The result of `behaviours`."""

from typing import Any, NamedTuple

import pandas as pd

from ...workbench.findings.charts import Chart, Series


class BehavioursResult(NamedTuple):
    behaviours: pd.DataFrame
    """A row for each group."""
    behaviour_controls: pd.DataFrame
    """All changes together, and then as many replacements as the leading group's, at random."""
    behaviour_positions: pd.DataFrame
    """Each group's most divergent positions in RL's responses."""
    rollouts: pd.DataFrame

    @property
    def named(self) -> pd.DataFrame:
        """The groups that are not clusters. The first recovers most, or as much more cheaply."""
        return _ranked(self.behaviours[self.behaviours.source != "cluster"])

    @property
    def leader(self) -> dict[Any, Any] | None:
        """The first named group that measurably recovers some gain, or else such a cluster."""
        groups = pd.concat(
            [self.named, _ranked(self.behaviours[self.behaviours.source == "cluster"])]
        )
        return next(iter(groups[groups.recovery_low > 0].to_dict("records")), None)

    def charts(self) -> list[Chart]:
        groups = pd.concat([self.named, self.behaviours[self.behaviours.source == "cluster"]])
        shares = [Series.of("changed positions", groups, "name", "share", "share_")]
        charts = [
            Chart("Where the changes are", "bar", "", "share of the changed positions", shares, "y")
        ]
        if groups.recovery.isna().all():
            return charts
        worth = [
            Series.of("recovered by it alone", groups, "name", "recovery", "recovery_"),
            Series.of("lost without it", groups, "name", "lost", "lost_"),
        ]
        levels = {"all changes": float(self.behaviour_controls.recovery.iloc[0])}
        return [
            Chart("What each group carries", "bar", "", "share of the gain", worth, "y", levels),
            *charts,
        ]


def _ranked(groups: pd.DataFrame) -> pd.DataFrame:
    return groups.sort_values(
        ["recovery", "replaced_share"], ascending=[False, True], kind="stable"
    )
