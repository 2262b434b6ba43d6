"""The tables of `sharpening`, the verdict that follows from them, and its charts."""

from typing import Any, Literal, NamedTuple

import pandas as pd

from ...workbench.findings.charts import Chart, Series
from ...workbench.findings.measure import Measure
from ...workbench.findings.sentences import MODEL_LABELS
from ...workbench.stats.intervals import Estimate
from ...workbench.storage import columns
from ...workbench.storage.tables import declare

Verdict = Literal["sharpening", "not only sharpening", "not sharpening", "unclear", "no gain"]
_MOST_OF_THE_GAIN = 0.5

SHARPENING = declare(
    "sharpening",
    columns.text("setting method"),
    columns.number("temperature"),
    columns.count("votes?"),
    columns.text("chosen?"),
    columns.number("accuracy low high"),
    columns.estimate("over_base recovery tokens"),
    columns.number("tokens_over_rl"),
    columns.count("truncated n problems"),
    columns.OUTCOME,
)
GAIN_BY_DECODING = declare(
    "gain_by_decoding",
    columns.text("decoding"),
    columns.number("temperature"),
    columns.estimate("base rl gain"),
    columns.number("tokens_base tokens_rl"),
    columns.count("same_text? n problems"),
    columns.OUTCOME,
)
VOTE_ANSWERS = declare(
    "vote_answers",
    columns.text("problem_id"),
    columns.count("voter"),
    columns.text("answer? counted_as?"),
    columns.flag("uncompared"),
)


class SharpeningResult(NamedTuple):
    sharpening: pd.DataFrame
    """A row for each way to decode the base, and one for the best temperature."""
    gain_by_decoding: pd.DataFrame
    """Both models as the run samples them, and then greedily."""
    vote_answers: pd.DataFrame
    rollouts: pd.DataFrame
    """Both models' responses as the run samples them."""
    trials: pd.DataFrame
    """All the further responses."""

    @property
    def best(self) -> dict[Any, Any]:
        """The row of the best temperature, which was chosen on other problems than measure it."""
        return self.sharpening[self.sharpening.method == "best"].to_dict("records")[0]

    @property
    def verdict(self) -> Verdict:
        """It leaves votes out: RL's gain is in single responses, and a vote takes several."""
        sampled, greedy = self.gain_by_decoding.to_dict("records")
        recovery = Estimate.of(self.best, "recovery")
        if not sampled["gain_low"] > 0:
            return "no gain"
        if greedy["gain_low"] > 0:
            return "not sharpening" if recovery.high < _MOST_OF_THE_GAIN else "not only sharpening"
        return "sharpening" if recovery.low > _MOST_OF_THE_GAIN else "unclear"

    def charts(self) -> list[Chart]:
        settings, gains = self.sharpening[self.sharpening.method != "best"], self.gain_by_decoding
        measure, sampled = Measure.of(gains), gains.iloc[0]
        x_title, note = (
            "how the base decodes",
            f"The lines are the two models at temperature {sampled.temperature:g}.",
        )
        scored = [Series.of("base", settings, "setting", "accuracy", colour="base")]
        cost = [Series.of("base", settings, "setting", "tokens", "tokens_", colour="base")]
        both = [
            Series.of(label, gains, "decoding", role, f"{role}_", colour=role)
            for role, label in MODEL_LABELS.items()
        ]
        levels = {label: sampled[role] for role, label in MODEL_LABELS.items()}
        token_levels = {label: sampled[f"tokens_{role}"] for role, label in MODEL_LABELS.items()}
        y_title, percent = measure.name, measure.percent()
        return [
            Chart(
                "What the base gets alone",
                "bar",
                x_title,
                y_title,
                scored,
                percent,
                levels,
                note=note,
            ),
            Chart(
                "What each way costs",
                "bar",
                x_title,
                "tokens generated for one answer",
                cost,
                levels=token_levels,
                note=note,
            ),
            Chart(
                "Both models, sampled and greedy",
                "bar",
                "decoding",
                y_title,
                both,
                percent,
                note="No temperature can explain a gap between the greedy models.",
            ),
        ]
