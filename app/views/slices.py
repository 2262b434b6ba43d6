"""A run's results for each value of a column, as tables for the app and the report."""

from functools import lru_cache

import pandas as pd

from ...workbench.selection.slice_findings import figures_by_slice
from ...workbench.selection.slices import SLICES
from ...workbench.storage.run import Run
from . import markup, scope

_NO_RECOVERY = "Recovery is left empty where the slice's gain is not clearly above 0."


def sliced_steps(run: Run) -> list[str]:
    return [entry["id"] for entry in run.record["steps"] if SLICES in entry["tables"]]


@lru_cache(maxsize=16)
def slice_tables(run: Run, step_id: str) -> str:
    parts = []
    for column, rows in run.table(SLICES, step=step_id).groupby("column", sort=False):
        figures = pd.DataFrame.from_dict(figures_by_slice(rows), orient="index")
        sizes = rows.groupby("slice", sort=False).problems.max()
        table = pd.concat([sizes, figures], axis=1)
        table.insert(0, str(column), table.index, allow_duplicates=True)
        title = markup.escaped(f"By {column}"), markup.tag("small", "", markup.escaped(step_id))
        note = markup.note(_NO_RECOVERY) * ("recovery" in figures and not figures.recovery.all())
        heading = markup.tag("div", "fp-title", *title)
        parts.append(markup.tag("div", "fp-preview fp-slices", heading, markup.table(table), note))
    return scope.origin_if_mixed(run, step_id) + "".join(parts)
