"""The tokens or sentences that a search found, each measured again on fresh draws."""

from typing import Any, NamedTuple

import pandas as pd

from ...workbench.findings.charts import Chart, Series
from ...workbench.stats.intervals import Estimate, share_difference, wilson
from ...workbench.storage import columns
from ...workbench.storage.tables import declare, make_table

_MOST_BARS = 12
_CONTEXT_TOKENS = 16
_LABEL_CHARACTERS = 32

PIVOTAL_TOKENS = declare(
    "pivotal_tokens",
    columns.text("rollout_id problem_id"),
    columns.count("position token_id"),
    columns.text("context text"),
    columns.number("search_change before after"),
    columns.estimate("change"),
    columns.flag("confirmed"),
    columns.count("n end?"),
    columns.text("unit?"),
)


class PivotalTokensResult(NamedTuple):
    pivotal_tokens: pd.DataFrame
    pivot_searches: pd.DataFrame
    """Every prefix that was tried."""

    def charts(self) -> list[Chart]:
        table = self.pivotal_tokens.sort_values("change", key=abs, ascending=False).head(_MOST_BARS)
        unit = "sentence" if "sentence" in set(table.get("unit", ())) else "token"
        texts = [
            abridged(text, _LABEL_CHARACTERS) if unit == "sentence" else text for text in table.text
        ]
        labels = [f"{rank}. {text!r}" for rank, text in enumerate(texts, 1)]
        series = [Series.of("change", table.assign(label=labels), "label", "change", "change_")]
        y_title = "change in the chance of success"
        note = f"Measured on fresh draws. A {unit} is confirmed if its interval leaves out 0."
        return [Chart(f"Pivotal {unit}s", "bar", unit, y_title, series, "y", note=note)]


def abridged(sentence: str, most: int) -> str:
    sentence = sentence.strip()
    return sentence if len(sentence) <= most else f"{sentence[: most - 3]}..."


def measure_pivots(
    tokenizer: Any, rollouts: pd.DataFrame, searches: pd.DataFrame, unit: str
) -> pd.DataFrame:
    """The `pivotal_tokens` table. A pivot is confirmed if fresh draws agree with the search."""
    token_ids = dict(zip(rollouts.rollout_id, rollouts.token_ids, strict=True))
    searched, fresh = _chances(searches[~searches.fresh]), _chances(searches[searches.fresh])
    rows: list[dict[Any, Any]] = []
    for pivot in searches[searches.pivotal & searches.fresh].to_dict("records"):
        rollout_id, position = pivot["rollout_id"], pivot["length"]
        end = min(length for name, length in fresh if name == rollout_id and length > position)
        before, after = (rollout_id, position), (rollout_id, end)
        search_change = searched[after].value - searched[before].value
        change = share_difference(fresh[after], fresh[before])
        ids = token_ids[rollout_id]
        rows.append(
            pivot
            | {
                "position": position,
                "token_id": ids[position],
                "context": tokenizer.decode(ids[max(0, position - _CONTEXT_TOKENS) : position]),
                "text": tokenizer.decode(ids[position:end]),
                "end": end,
                "unit": unit,
                "search_change": search_change,
                "before": fresh[before].value,
                "after": fresh[after].value,
                **change.columns("change"),
                "confirmed": bool(change.low > 0 if search_change > 0 else change.high < 0),
            }
        )
    return make_table(PIVOTAL_TOKENS, rows)


def _chances(searches: pd.DataFrame) -> dict[tuple[str, int], Estimate]:
    """The chance of success after each prefix, by its rollout's id and its length."""
    return {
        (row["rollout_id"], row["length"]): wilson(row["right"], row["n"])
        for row in searches.to_dict("records")
    }
