"""What patching has shown of one attention head."""

from dataclasses import asdict
from typing import Any, NamedTuple

import pandas as pd

from ...experiments.stored import entry_of, finished
from ...interventions.patch.charts import EFFECT
from ...workbench.findings.charts import Chart, Series
from ...workbench.findings.sentences import signed
from ...workbench.storage.run import Run
from .attention import cases_of
from .scope import same_models
from .user_steps import is_user_step


class Head(NamedTuple):
    layer: int
    number: int
    is_key_value: bool = False
    """Grouped heads share one, so key-value heads have numbers of their own."""

    def __str__(self) -> str:
        return f"{'Key-value head' if self.is_key_value else 'Head'} {self.layer}.{self.number}"

    def rows_in(self, run: Run, table: str, step_id: str) -> pd.DataFrame:
        where = {"layer": self.layer, "head_index": self.number}
        rows = run.table(table, step=step_id, where=where)
        return rows[rows.position.isna() & (rows.component.isin(["k", "v"]) == self.is_key_value)]


def is_head_map(chart: dict[str, Any]) -> bool:
    return chart["kind"] == "heatmap" and chart["x_title"] == "layer" and "head" in chart["y_title"]


def head_effects(run: Run, step_id: str, head: Head) -> pd.DataFrame:
    """Its effect in each step that patched it in this step's models."""
    steps = [
        entry["id"]
        for entry in finished(run)
        if "effects" in entry["tables"]
        and not is_user_step(run, entry)
        and same_models(run, entry["id"], step_id)
    ]
    return pd.DataFrame(
        {
            "step": step,
            "site": row["site"] + ("" if pd.isna(row["receiver"]) else f" → {row['receiver']}"),
            EFFECT: signed(row),
            "flips": None if pd.isna(row["flips"]) else f"{row['flips']} of {row['n']}",
        }
        for step in steps
        for row in head.rows_in(run, "effects", step).to_dict("records")
    )


def head_charts(run: Run, step_id: str, head: Head) -> list[dict[str, Any]]:
    """Its effect at each of one step's cases, if there are several."""
    if "case_effects" not in entry_of(run, step_id)["tables"]:
        return []
    effects, names = head.rows_in(run, "case_effects", step_id), cases_of(run, step_id)
    series = [
        Series(str(site), [names.get(case, str(case)) for case in rows.case], rows.effect.tolist())
        for site, rows in effects.groupby("site")
    ]
    chart = Chart(f"{head} at each case", "bar", "case", EFFECT, series)
    return [asdict(chart)] if effects.case.nunique() > 1 else []
