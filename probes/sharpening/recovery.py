"""What each way to decode the base scores and costs, against the two models as the run samples."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from ...workbench.core.values import digest
from ...workbench.findings.measure import Measure
from ...workbench.stats import scores
from ...workbench.stats.authorship import written_counts
from ...workbench.stats.intervals import UNDEFINED, Estimate, bootstrap, mean

BEST = "best temperature"


class Endpoints(NamedTuple):
    base: pd.DataFrame
    rl: pd.DataFrame

    def row(
        self, responses: pd.DataFrame, temperature: float, votes: int | None = None
    ) -> dict[str, Any]:
        """Of `sharpening`. With `votes`, each of the `responses` is the result of a vote."""
        method = "vote" if votes else "temperature" if temperature else "greedy"
        level = f" of {votes}" if votes else f" {temperature:g}" if temperature else ""
        return (
            {"setting": method + level, "method": method, "temperature": temperature}
            | {"votes": votes}
            | self._metrics(responses if votes else _with_costs(responses))
        )

    def best_row(self, by_temperature: Mapping[float, pd.DataFrame]) -> dict[str, Any]:
        """Each half of the problems is answered at the temperature that does best on the other.

        Every resample chooses again, so the intervals allow for the luck of the choice.
        """
        # Of equal ones, the lowest temperature is chosen.
        candidates = dict(sorted(by_temperature.items()))
        totals = pd.concat(map(_problem_totals, [*self, *candidates.values()]), axis=1).fillna(0)
        totals = totals.loc[totals[["count"]].any(axis=1)]
        turns = np.argsort(np.argsort([*map(digest, totals.index)]))  # No file's order sets them.
        halves = [turns % 2 == half for half in (0, 1)]
        columns = [column * half for half in halves for column in totals.to_numpy().T]

        chosen = np.array([*candidates])[_HalfTotals.of(*np.sum(columns, 1)).choices]
        held_out = pd.concat(
            candidates[temperature][candidates[temperature].problem_id.isin(totals.index[half])]
            for temperature, half in zip(chosen, halves, strict=True)
        )
        answers = _with_costs(held_out) if chosen[0] == chosen[1] else _by_problem(held_out)
        row = self._metrics(answers) | {"n": scores.graded_count(held_out)}
        for name, prefix in {"accuracy": "", "over_base": None, "recovery": None}.items():
            estimate = _bootstrap(name, columns)
            # Where every resample is the same, the row has the better interval.
            if estimate.low < estimate.high and not np.isnan(row[name]):
                row |= estimate.columns(name, prefix)
        return row | {
            "setting": BEST,
            "method": "best",
            "temperature": chosen[0] if chosen[0] == chosen[1] else np.nan,
            "chosen": ", ".join(f"{temperature:g}" for temperature in sorted(set(chosen))),
        }

    def _metrics(self, answers: pd.DataFrame) -> dict[str, Any]:
        tokens, is_graded = _tokens(answers), scores.outcomes(answers).notna()
        return (
            scores.accuracy(answers).columns("accuracy", "")
            | scores.gain(self.base, answers).columns("over_base")
            | scores.recovery(answers, *self).columns("recovery")
            | tokens.columns("tokens")
            | {
                "tokens_over_rl": tokens.value / _tokens(_with_costs(self.rl)).value,
                "truncated": answers.truncated[is_graded].sum(),
                "n": scores.graded_count(answers),
                "problems": scores.graded_problems(answers),
                "outcome": Measure.of(self.base).outcome,
            }
        )


class _HalfTotals(NamedTuple):
    """Over each half's problems, for the base, RL and each candidate. Resamples add an axis."""

    sums: Float[np.ndarray, "half policy ..."]
    counts: Float[np.ndarray, "half policy ..."]

    @classmethod
    def of(cls, *columns: np.ndarray) -> "_HalfTotals":
        by_half = np.stack(np.split(np.array(columns), 2))
        return cls(by_half[:, 0::2], by_half[:, 1::2])

    @property
    def choices(self) -> np.ndarray:
        """For each half, the best candidate on the other. Rounding must not break a tie."""
        sums, counts = self.sums[::-1, 2:], self.counts[::-1, 2:]
        means = np.divide(sums, counts, out=np.full_like(sums, -np.inf), where=counts > 0)
        return means.round(9).argmax(1)

    def metrics(self) -> dict[str, np.ndarray]:
        base, rl = self.sums[:, :2].sum(0) / self.counts[:, :2].sum(0)
        chosen = self.choices[:, None]
        total, count = (np.take_along_axis(side[:, 2:], chosen, 1).sum((0, 1)) for side in self)
        over_base = total / count - base
        return {
            "accuracy": total / count,
            "over_base": over_base,
            "recovery": over_base / (rl - base),
        }


def _problem_totals(rollouts: pd.DataFrame) -> pd.DataFrame:
    """Scaled so that a greedy response weighs as much as a problem's several sampled ones."""
    by_problem = scores.outcomes(rollouts).groupby(rollouts.problem_id)
    return by_problem.agg(["sum", "count"]) / by_problem.size().max()


def _bootstrap(metric: str, columns: list[np.ndarray]) -> Estimate:
    return bootstrap(lambda *totals: _HalfTotals.of(*totals).metrics()[metric], *columns)


def decoding_row(base: pd.DataFrame, rl: pd.DataFrame, temperature: float) -> dict[str, Any]:
    """Of `gain_by_decoding`, for both models at one temperature."""
    paired = base.merge(rl, on=["problem_id", "sample_index"])
    paired = paired[paired.correct_x.notna() & paired.correct_y.notna()]
    return (
        {"decoding": "sampled" if temperature else "greedy", "temperature": temperature}
        | scores.accuracy(base).columns("base")
        | scores.accuracy(rl).columns("rl")
        | scores.gain(base, rl).columns("gain")
        | {
            "tokens_base": _tokens(_with_costs(base)).value,
            "tokens_rl": _tokens(_with_costs(rl)).value,
            "same_text": None if temperature else (paired.text_x == paired.text_y).sum(),
            "n": len(paired),
            "problems": paired.problem_id.nunique(),
            "outcome": Measure.of(base).outcome,
        }
    )


def _with_costs(rollouts: pd.DataFrame) -> pd.DataFrame:
    tokens = np.asarray(written_counts(rollouts))
    return rollouts.assign(tokens=tokens, truncated=rollouts.finish == "length")


def _by_problem(rollouts: pd.DataFrame) -> pd.DataFrame:
    """One row for each, however many responses it has."""
    graded = _with_costs(rollouts)[scores.outcomes(rollouts).notna().to_numpy()]
    rules = dict.fromkeys(["correct", "reward", "tokens"], "mean")
    return graded.groupby("problem_id", as_index=False).agg(
        rules | {"truncated": "sum", "outcome": "first"}
    )


def _tokens(answers: pd.DataFrame) -> Estimate:
    """Generated for each graded answer."""
    graded = answers[scores.outcomes(answers).notna()]
    return mean(graded.tokens, graded.problem_id) if len(graded) else UNDEFINED
