"""What `steering` returns, and its charts."""

from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from ...workbench.findings.charts import Chart, Series
from ...workbench.findings.measure import Measure

if TYPE_CHECKING:
    from ...workbench.models.steering_files import Vectors

METHOD_NAMES = {"fitted": "fitted vectors", "mean_difference": "mean difference"}
_TOKENS_EACH_WAY = 8


class SteeringResult(NamedTuple):
    steering: pd.DataFrame
    """A row for each method, followed by one for its random control."""
    steering_layers: pd.DataFrame
    steering_bands: pd.DataFrame
    steering_tokens: pd.DataFrame
    steering_curve: pd.DataFrame
    steering_data: pd.DataFrame
    rollouts: pd.DataFrame
    """Every policy's responses to the problems that were measured on."""
    vectors: "dict[str, Vectors]"
    """By method, and then by layer."""

    @property
    def measure(self) -> Measure:
        return Measure.of(self.steering)

    @property
    def has_gain(self) -> bool:
        """Whether RL is measurably better than the base, so that recovery is defined."""
        return bool(self.steering.rl_gain_low.iloc[0] > 0)

    def moved_tokens(self, direction: str, layer: int | None = None) -> pd.DataFrame:
        """The first method's measured tokens: of one layer's vector alone, or of all together."""
        tokens = self.steering_tokens
        is_chosen = tokens.layer.isna() if layer is None else tokens.layer.isin([layer])
        is_chosen &= (tokens.method == self.steering.method[0]) & (tokens.reading == "measured")
        return tokens[is_chosen & (tokens.direction == direction)]

    def charts(self) -> list[Chart]:
        charts = [self._by_method(), self._by_layer()]
        if len(self.steering_bands):
            charts.append(self._by_band())
        if len(self.moved_tokens("promoted")):
            charts.append(self._by_token())
        if len(self.steering_curve) > 1:
            loss = Series.of("loss", self.steering_curve, "steps_done", "loss", None)
            charts.append(Chart("The fit", "line", "step", "KL from RL (nats a token)", [loss]))
        return charts

    def _by_method(self) -> Chart:
        rows = self.steering.replace({"method": METHOD_NAMES})
        metric, axis = self._scale()
        series = [
            Series.of(name, part, "method", metric, f"{metric}_", is_control=is_control)
            for name, part, is_control in (
                ("steered base", rows[~rows.control], False),
                ("random vectors of equal norm", rows[rows.control], True),
            )
        ]
        note = f"On {rows.problems[0]:,} problems that the vectors were not made from"
        return Chart("The base with steering vectors", "bar", "", series=series, note=note, **axis)

    def _by_layer(self) -> Chart:
        rows = self.steering_layers
        series = [
            Series.of(name, rows, "layer", metric, f"{metric}_")
            for name, metric in (
                ("removed by this vector alone", "kl_removed"),
                ("comes back without it", "kl_restored"),
            )
        ]
        y_title, note = "share of the base's KL from RL", f"Along {rows.problems[0]:,} responses"
        return Chart("Which layers matter", "line", "layer", y_title, series, "y", note=note)

    def _by_band(self) -> Chart:
        bands = self.steering_bands.to_dict("records")
        names = ["none", *(band_name(band) for band in bands)]
        rows = pd.concat([self.steering[:1], self.steering_bands]).assign(left_out=names)
        metric, axis = self._scale()
        series = [Series.of("steered base", rows, "left_out", metric, f"{metric}_")]
        return Chart("Without some layers", "bar", "vectors left out", series=series, **axis)

    def _by_token(self) -> Chart:
        promoted = self.moved_tokens("promoted").head(_TOKENS_EACH_WAY)
        suppressed = self.moved_tokens("suppressed").head(_TOKENS_EACH_WAY)
        rows = pd.concat([promoted, suppressed[::-1]])
        names = rows.token.map(repr)
        series = Series("all vectors", names.tolist(), (100 * rows.probability_change).tolist())
        y_title = "change in mean probability (percentage points)"
        return Chart("Tokens that the vectors move", "bar", "token", y_title, [series])

    def _scale(self) -> tuple[str, dict[str, Any]]:
        """The metric to draw, with its axis. Where RL gains nothing, accuracy stands in."""
        first = self.steering.iloc[0]
        if self.has_gain:
            levels = {"base": 0, "RL": 1}
            return "recovery", {"y_title": "share of RL's gain", "percent": "y", "levels": levels}
        levels = {"base": first.base_accuracy, "RL": first.rl_accuracy}
        percent = self.measure.percent()
        return "accuracy", {"y_title": self.measure.name, "percent": percent, "levels": levels}


def band_name(band: dict[Any, Any]) -> str:
    first, last = band["first_layer"], band["last_layer"]
    return f"layers {first} to {last}" if last > first else f"layer {first}"
