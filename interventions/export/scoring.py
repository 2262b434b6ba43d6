"""Scoring selected rollouts: what gates look at, at each token. This is the `corrections` table.

Exports and trainings select different rollouts from the same responses, since a training sets
problems aside to validate on. So the steps of a run share scores rollout by rollout, and each
step scores only those that no earlier step has.
"""

import math
import time
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int
from torch import Tensor

from ...workbench.core import progress
from ...workbench.core.errors import counted
from ...workbench.core.values import digest
from ...workbench.engine.comparison import Comparison
from ...workbench.engine.gate import GateKind
from ...workbench.rollouts.measures import measure_responses
from ...workbench.stats.authorship import context_counts, written_mask
from ...workbench.stats.scores import measures_reward
from ...workbench.storage.tables import make_table
from ...workbench.workspace import Workspace
from .gating import MEASURE_COLUMNS
from .tables import CORRECTIONS, FIRST_COSTS

_BASE_KINDS: list[GateKind] = ["entropy", "surprisal"]
_BASE_COLUMNS = ["entropies", "surprisal", "top_base", "rivals"]
_RL_COLUMNS = ["js", "kl", "log_ratio", "disagree", "top_rl"]
_KEY_COLUMNS = ["rollout_id", "prompt_ids", "token_ids", "finish", "correct", "advantage"]


class RolloutScores(NamedTuple):
    columns: dict[str, np.ndarray]
    """By column of `corrections`, the value at each token."""
    seconds: float
    """This rollout's share of the pass that scored it."""


class RolloutScorer:
    def __init__(
        self, workspace: Workspace, selected: pd.DataFrame, with_rl: bool, released_key: Any = None
    ) -> None:
        """`selected` is what `select` returned. `with_rl` scores it with the RL model too.

        `released_key` is where an earlier release would have stored the table. It is only read.
        """
        self._workspace, self._selected, self._with_rl = workspace, selected, with_rl
        self._roles, store = ("base", "rl") if with_rl else ("base",), workspace.store
        self._texts = [
            digest(row["prompt_ids"], row["token_ids"], written_mask(row))
            for row in selected.to_dict("records")
        ]
        self._key: list[Any] = [
            workspace.pair.fingerprint(*self._roles),
            selected[_KEY_COLUMNS].to_dict("list"),
        ]
        # Rewards and masks join the key only where they count, so that stored runs keep theirs.
        if measures_reward(selected):
            self._key.append([selected.reward.tolist(), selected.better.astype(str).tolist()])
        if context_counts(selected).any():
            self._key.append(self._texts)
        is_plain = len(self._key) == 2
        if is_plain and released_key and store.holds(store.path(CORRECTIONS, released_key)):
            self._key = released_key

    def corrections(self) -> pd.DataFrame:
        """The table, from the store if it is there."""
        table = self._workspace.cached(CORRECTIONS, self._key, self._score)
        # Scores that were read back are shared too, unless a training could not count their cost.
        cost = self._workspace.store.load(FIRST_COSTS, ["scoring", self._key])
        if cost is not None:
            self._share(self._texts, table, cost.seconds.iloc[0])
        return table

    def cost(self) -> pd.DataFrame:
        """What scoring all of these rollouts took, whichever steps did it."""
        return self._workspace.cached(FIRST_COSTS, ["scoring", self._key], self._cost)

    def _score(self) -> pd.DataFrame:
        rows = self._selected.to_dict("records")
        for row, scores in zip(rows, self._scores(), strict=True):
            row.update(scores.columns)
            row["context_positions"] = np.flatnonzero(~written_mask(row))
        store = self._workspace.store
        cost_path = store.path(FIRST_COSTS, ["scoring", self._key])
        if not store.holds(cost_path):
            store.write(cost_path, FIRST_COSTS, self._cost())
        return make_table(CORRECTIONS, rows)

    def _cost(self) -> pd.DataFrame:
        seconds = sum(scores.seconds for scores in self._scores())
        tokens = sum(map(len, self._selected.token_ids))
        return make_table(FIRST_COSTS, [{"phase": "scoring", "seconds": seconds, "tokens": tokens}])

    def _scores(self) -> list[RolloutScores]:
        """Each selected rollout's. One pass scores all those that are new to the run."""
        pair, known = self._workspace.pair, self._shared_by(*self._roles)
        new = [number for number, text in enumerate(self._texts) if text not in known]
        if new:
            started = time.perf_counter() - pair.loading_seconds
            with progress.task(f"Scoring {counted(len(new), 'rollout')}"):
                measured = self._measure(self._selected.iloc[new])
            seconds = time.perf_counter() - pair.loading_seconds - started
            self._share([self._texts[number] for number in new], measured, seconds)
        return [known[text] for text in self._texts]

    def _measure(self, rollouts: pd.DataFrame) -> pd.DataFrame:
        kinds = list(MEASURE_COLUMNS) if self._with_rl else _BASE_KINDS
        measured = measure_responses(self._workspace.pair, rollouts, kinds, "base", _top_tokens)
        columns = {name: pd.Series(values, dtype=object) for name, values in measured.items()}
        return pd.DataFrame(columns).rename(columns=MEASURE_COLUMNS)

    def _share(self, texts: list[str], scored: pd.DataFrame, seconds: float) -> None:
        """Hand these rollouts' scores on to later steps. The seconds are split by length."""
        tokens = max(1, sum(map(len, scored.entropies)))
        by_base, by_all = self._shared_by("base"), self._shared_by(*self._roles)
        for text, row in zip(texts, scored.to_dict("records"), strict=True):
            row_seconds = seconds * len(row["entropies"]) / tokens
            base_columns = {name: row[name] for name in _BASE_COLUMNS}
            # A pass of both models also serves a step that needs only the base's half of it.
            by_base.setdefault(text, RolloutScores(base_columns, row_seconds / len(self._roles)))
            if self._with_rl:
                rl_columns = {name: row[name] for name in _RL_COLUMNS}
                by_all.setdefault(text, RolloutScores(base_columns | rl_columns, row_seconds))

    def _shared_by(self, *roles: str) -> dict[str, RolloutScores]:
        """The scores that these models have given in this run, by the hash of a rollout's text."""
        key = CORRECTIONS, self._workspace.pair.fingerprint(*roles)
        return self._workspace.setting.shared.setdefault(key, {})


def _top_tokens(sides: Comparison, tokens: Int[Tensor, " pos"]) -> dict[str, Int[Tensor, " pos"]]:
    """Each model's top token, and the base's best other than the one that was drawn."""
    tops = {f"top_{role}": logits.argmax(-1) for role, logits in sides.logits.items()}
    others = sides.logits["base"].scatter(-1, tokens[:, None], -math.inf)
    return tops | {"rivals": others.argmax(-1)}
