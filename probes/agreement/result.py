"""The table of agreement between models, in words and as a chart."""

from typing import Any, NamedTuple

import pandas as pd

from ...workbench.core.errors import counted
from ...workbench.findings.charts import Chart, Series
from ...workbench.findings.details import Detail, percent_cell
from ...workbench.stats.intervals import Estimate
from ...workbench.storage import columns
from ...workbench.storage.tables import declare

MODEL_AGREEMENT = declare(
    "model_agreement",
    columns.text("model other"),
    columns.count("positions changed changed_other changed_both"),
    columns.estimate("same_place same_place_chance same_place_lead"),
    columns.estimate("same_token same_token_chance same_token_lead"),
)
TOP_CHOICES = declare(
    "top_choices",
    columns.text("model rollout_id"),
    columns.id_list("top_ids"),
    columns.float32_list("margins"),
)
_CHANCE = (
    "By chance, each model changes as many of the base's equally close calls, to tokens of the "
    "same ranks, but independently of the other."
)
_MOST_IN_WORDS = 3


class AgreementResult(NamedTuple):
    model_agreement: pd.DataFrame
    """A row for each two models."""

    def findings(self) -> list[str]:
        """Of many pairs, the most and the least alike."""
        table = self.model_agreement
        if len(table) <= _MOST_IN_WORDS:
            return [_sentence(row) for row in table.to_dict("records")]
        ranked = table.sort_values("same_place", ascending=False).to_dict("records")
        beyond = int((table.same_place_lead_low > 0).sum())
        return [
            f"Of {counted(len(table), 'pair')} of models, {beyond:,} change the same decisions "
            "more often than chance would.",
            f"The most alike: {_sentence(ranked[0])}",
            f"The least alike: {_sentence(ranked[-1])}",
        ]

    def detail(self) -> Detail:
        shares = ("same_place", "same_place_chance", "same_token", "same_token_chance")
        rows = [
            [
                f"{row['model']} and {row['other']}",
                f"{row['changed']:,} and {row['changed_other']:,}",
                *(percent_cell(Estimate.of(row, name)) for name in shares),
            ]
            for row in self.model_agreement.to_dict("records")
        ]
        headings = ["models", "top tokens changed", "changed by both (% of either's)"]
        headings += ["by chance (%)", "to the same token (% of both's)", "by chance (%)"]
        positions = counted(self.model_agreement.positions.iloc[0], "position")
        note = f"At {positions} of the base's responses. {_CHANCE}"
        return Detail("Which decisions the models share", headings, rows, note)

    def charts(self) -> list[Chart]:
        table = self.model_agreement
        table = table.assign(pair=table.model + ",\n" + table.other)

        def chart(title: str, column: str, y_title: str) -> Chart:
            chance = f"{column}_chance"
            series = [
                Series.of("measured", table, "pair", column, f"{column}_"),
                Series.of("by chance", table, "pair", chance, f"{chance}_", is_control=True),
            ]
            return Chart(title, "bar", "models", y_title, series, "y")

        return [
            chart("Decisions that both models change", "same_place", "share of either's changes"),
            chart("Changes to the same token", "same_token", "share of the changes of both"),
        ]


def _sentence(row: dict[Any, Any]) -> str:
    models = f"'{row['model']}' and '{row['other']}'"
    if not (row["changed"] and row["changed_other"]):
        idle = row["other"] if row["changed"] else row["model"]
        return f"{models} share no decision, since '{idle}' never changes the base's top token."
    either = row["changed"] + row["changed_other"] - row["changed_both"]
    text = (
        f"{models} both change {Estimate.of(row, 'same_place').percent()} of the "
        f"{counted(either, 'decision')} that either changes{_verdict(row, 'same_place')}."
    )
    if row["changed_both"]:
        same = Estimate.of(row, "same_token").percent()
        text += f" Of those, {same} go to the same token{_verdict(row, 'same_token')}."
    return text


def _verdict(row: dict[Any, Any], column: str) -> str:
    lead = Estimate.of(row, f"{column}_lead")
    side = "above" if lead.low > 0 else "below" if lead.high < 0 else "not clearly apart from"
    return f", which is {side} chance's {row[f'{column}_chance']:.1%}"
