"""The steered base on problems that its vectors were not made from: the rows of the tables."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ...workbench.core import progress
from ...workbench.data.problem import Problem
from ...workbench.data.problems import question_key
from ...workbench.engine.policy import Policy
from ...workbench.models.steering_files import Vectors
from ...workbench.models.vocabulary import token_bytes
from ...workbench.stats import scores
from ...workbench.workspace import Workspace
from .options import SteeringOptions
from .readings import TOKENS_SHOWN, Extremes, Reader
from .steered import random_like, steered_policy
from .targets import read_targets

Row = dict[str, Any]


class Measurer:
    def __init__(
        self, workspace: Workspace, options: SteeringOptions, problems: Sequence[Problem]
    ) -> None:
        self._workspace, self._options, self._problems = workspace, options, problems
        # These answer all the step's problems, so that the run's other steps share them.
        endpoints = workspace.sample([Policy("base"), Policy("rl")])
        keys = {problem.id: question_key(problem.question) for problem in problems}
        endpoints = endpoints[endpoints.problem_id.isin(keys)]
        self._base, self._rl = (endpoints[endpoints.policy == role] for role in ("base", "rl"))
        self.rollouts = [endpoints.assign(control=False)]
        self._endpoint_scores = {
            **scores.accuracy(self._base).columns("base_accuracy"),
            **scores.accuracy(self._rl).columns("rl_accuracy"),
            **scores.gain(self._base, self._rl).columns("rl_gain"),
        }
        self._spelling = token_bytes(workspace.pair.tokenizer, workspace.pair.vocab_size)
        self._sampled: dict[str, pd.DataFrame] = {}
        texts = self._rl.drop_duplicates("problem_id")
        texts = texts.sort_values("problem_id", key=lambda ids: ids.map(keys), kind="stable")
        texts = texts.head(options.responses)
        self._cut_responses = (texts.token_ids.map(len) > options.max_tokens).sum()
        self._reader = Reader(workspace, read_targets(workspace, texts, options.max_tokens))

    def counts(self) -> Row:
        reader = self._reader
        return reader.mean_kl(reader.base_kl_sums).columns("base_kl") | {
            "checked_responses": len(reader.targets),
            "checked_positions": reader.positions.sum(),
            "checked_cut_responses": self._cut_responses,
        }

    def with_control(self, method: str, vectors: Vectors) -> list[Row]:
        """The rows of `steering` for these vectors, and for random ones of the same norms."""
        rollouts = self._sampled[method] = self._sample(method, vectors, self._problems)
        seed = self._workspace.task.sampling.seed
        count = min(self._options.random_draws, len(self._problems))
        draws = [random_like(vectors, seed, draw) for draw in range(count)]
        control = pd.concat(
            self._sample("random", draw, self._problems[number::count], is_control=True)
            for number, draw in enumerate(draws)
        )
        control_kl = np.mean([self._reader.read(draw).kl_sums for draw in draws], axis=0)
        over_control = scores.extra_recovery(rollouts, control, self._base, self._rl)
        shared = {"method": method, "vectors": len(vectors)}
        row = self._row(rollouts, self._reader.read(vectors).kl_sums)
        return [
            shared | {"control": False} | row | over_control.columns("over_control"),
            shared | {"control": True} | self._row(control, control_kl),
        ]

    def by_layer(self, method: str, vectors: Vectors, norms: dict[int, float]) -> list[Row]:
        """Each vector alone, and all but it, along RL's responses."""
        reader, rows = self._reader, []
        with_all = reader.read(vectors).kl_sums
        with progress.task("Trying each layer's vector", len(vectors)) as advance:
            for layer, vector in vectors.items():
                alone = reader.read({layer: vector}).kl_sums
                without = reader.read(_without(vectors, [layer])).kl_sums
                rows.append(
                    {"method": method, "layer": layer, "norm": float(vector.norm())}
                    | {"relative_norm": float(vector.norm()) / (norms[layer] or np.nan)}
                    | reader.share_of_base_kl(reader.base_kl_sums - alone).columns("kl_removed")
                    | reader.share_of_base_kl(without - with_all).columns("kl_restored")
                    | {"positions": reader.positions.sum(), "problems": len(reader.targets)}
                )
                advance(1)
        return rows

    def by_band(self, method: str, vectors: Vectors) -> Iterator[Row]:
        """What sampling loses without each run of layers. One band would be all of them."""
        count = min(self._options.bands, len(vectors))
        for band in np.array_split([*vectors], count) if count > 1 else ():
            first, last = int(band[0]), int(band[-1])
            label = f"{method}-without-{first}" + f"-{last}" * (last > first)
            rollouts = self._sample(label, _without(vectors, band.tolist()), self._problems)
            lost = scores.extra_recovery(self._sampled[method], rollouts, self._base, self._rl)
            yield (
                {"method": method, "first_layer": first, "last_layer": last}
                | lost.columns("recovery_lost")
                | self._scores(rollouts)
            )

    def tokens(self, method: str, vectors: Vectors, each_alone: bool) -> Iterator[Row]:
        """Those that all the vectors move most, and those of each one."""
        reader = self._reader
        moving = {layer: vector for layer, vector in vectors.items() if vector.any()}
        readings = [(None, "measured", reader.read(vectors).probability_changes)] if moving else []
        by_layer: list[tuple[int | None, str, Extremes]] = []
        for layer, vector in moving.items():
            if each_alone:
                by_layer.append(
                    (layer, "measured", reader.read({layer: vector}).probability_changes)
                )
            by_layer.append((layer, "lens", reader.lens(vector)))
        for place, reading, extremes in [*readings, *by_layer]:
            column = "logit" if reading == "lens" else "probability_change"
            for index, (token_id, value) in enumerate(zip(*extremes, strict=True)):
                is_promoted = index < TOKENS_SHOWN
                if value > 0 if is_promoted else value < 0:
                    yield {
                        "method": method,
                        "layer": place,
                        "reading": reading,
                        "direction": "promoted" if is_promoted else "suppressed",
                        "rank": index % TOKENS_SHOWN + 1,
                        "token_id": token_id,
                        "token": self._spelling[token_id].decode("utf-8", "backslashreplace"),
                        column: float(value),
                    }

    def _sample(
        self, label: str, vectors: Vectors, problems: Sequence[Problem], is_control: bool = False
    ) -> pd.DataFrame:
        policy = steered_policy(self._workspace.pair, label, vectors)
        rollouts = self._workspace.sample([policy], problems)
        self.rollouts.append(rollouts.assign(control=is_control))
        return rollouts

    def _scores(self, rollouts: pd.DataFrame) -> Row:
        return {
            **scores.recovery(rollouts, self._base, self._rl).columns("recovery"),
            **scores.accuracy(rollouts).columns("accuracy"),
            "n": scores.graded_count(rollouts),
            "problems": scores.graded_problems(rollouts),
            "outcome": self._workspace.task.grading.outcome,
        }

    def _row(self, rollouts: pd.DataFrame, kl_sums: np.ndarray) -> Row:
        reader = self._reader
        return {
            **self._scores(rollouts),
            **scores.gain(self._base, rollouts).columns("gain"),
            **self._endpoint_scores,
            **reader.mean_kl(kl_sums).columns("kl"),
            **reader.share_of_base_kl(reader.base_kl_sums - kl_sums).columns("kl_removed"),
        }


def _without(vectors: Vectors, layers: Sequence[int]) -> Vectors:
    return {layer: vector for layer, vector in vectors.items() if layer not in layers}
