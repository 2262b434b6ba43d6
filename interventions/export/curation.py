"""Changes made by hand to what a gate keeps."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pydantic import NonNegativeInt

from ...workbench.core.values import Value
from ...workbench.data.problem import Problem
from ...workbench.engine.gate import relative_surprisal
from ...workbench.stats.authorship import written_mask
from .rows import CorrectionRow, by_problem, reward_of
from .selection import advantages, deviations


class RolloutEdit(Value):
    """What was done to one rollout."""

    text: str
    """The `text_hash` of its tokens."""
    dropped: bool = False
    added: tuple[NonNegativeInt, ...] = ()
    """Positions that are decisions whatever the gate says. `removed` are not."""
    removed: tuple[NonNegativeInt, ...] = ()
    gated: bool = True
    """False for a rollout that was added only for the tokens in `added`."""
    profile: str | None = None
    """The step that it is taken from, where the export does not have it."""


Edits = Mapping[tuple[str, str], RolloutEdit]
"""By a rollout's id and its `text_hash`."""


@dataclass(frozen=True)
class Curation:
    """The edits that apply to one dataset, by rollout id."""

    edits: Mapping[str, RolloutEdit] = field(default_factory=dict)
    added_rollouts: list[CorrectionRow] = field(default_factory=list)
    """Further rows of `corrections`."""
    added_problems: Mapping[str, Problem] = field(default_factory=dict)
    """Those of their problems that no other row has."""
    unmatched: Edits = field(default_factory=dict)
    """The edits of responses that this dataset does not have, and cannot add."""
    reserved: int = 0
    """How many responses were not added, as their problems are kept for evaluation."""
    needs_decisions: bool = True
    """Whether a rollout leaves the dataset when edits leave it no decision."""

    @cached_property
    def added_ids(self) -> set[str]:
        return {row["rollout_id"] for row in self.added_rollouts}

    def apply(self, rows: list[CorrectionRow]) -> None:
        """Edit gated rows, which include the added rollouts.

        Each gets `picked`, its decisions before any edit; `removal`, which is "dropped" or
        "emptied" if it has left the dataset; and `unopposed`, if removals left its problem with
        one reward.
        """
        for row in rows:
            row |= {"picked": row["decisions"], "removal": None, "unopposed": False}
            if edit := self.edits.get(row["rollout_id"]):
                self._edit(row, edit)
        sampled = [row for row in rows if row["rollout_id"] not in self.added_ids]
        for group in by_problem(sampled).values():
            if 0 < sum(not row["removal"] for row in group) < len(group):
                _standardise_again(group)

    def _edit(self, row: CorrectionRow, edit: RolloutEdit) -> None:
        is_added = row["rollout_id"] in self.added_ids
        if is_added and not edit.gated:
            row["picked"] = []
        written = np.flatnonzero(written_mask(row)).tolist()
        row["decisions"] = sorted(({*row["picked"], *edit.added} - {*edit.removed}) & {*written})
        if edit.dropped:
            row["removal"] = "dropped"
        elif self.needs_decisions and not row["decisions"] and (is_added or row["picked"]):
            row["removal"] = "emptied"

    def counts(self, rows: list[CorrectionRow]) -> dict[str, int]:
        """Of rows that it was applied to. One that was added and then removed counts as neither."""
        fates = Counter((row["rollout_id"] in self.added_ids, row["removal"]) for row in rows)
        kept = [edit for edit in self.edits.values() if not edit.dropped]
        return {
            "rollouts_dropped": fates[False, "dropped"],
            "rollouts_emptied": fates[False, "emptied"],
            "rollouts_added": fates[True, None],
            "tokens_added": sum(len(edit.added) for edit in kept),
            "tokens_removed": sum(len(edit.removed) for edit in kept),
        }


def _standardise_again(group: list[CorrectionRow]) -> None:
    """One problem's rollouts, as `select` would have left them without those that were removed."""
    kept = [row for row in group if not row["removal"]]
    rewards = pd.Series([reward_of(row) for row in kept])
    renewed = advantages(rewards, pd.Series(0, rewards.index))
    is_unopposed = any(row["advantage"] for row in group) and not renewed.any()
    for row, advantage in zip(kept, renewed.tolist(), strict=True):
        row |= {"advantage": advantage, "unopposed": is_unopposed}
        if renewed.any():
            row["better"] = advantage > 0 if advantage else None


def better_rollouts(profiled: pd.DataFrame) -> set[str]:
    """The ids of those above their problem's mean reward. At that mean, the mean of all decides."""
    in_problem = deviations(profiled.reward, profiled.problem_id)
    overall = deviations(profiled.reward, pd.Series(0, profiled.index))
    return set(profiled.rollout_id[in_problem.where(in_problem != 0, overall) >= 0])


def correction_row(
    rollout: CorrectionRow, tokens: pd.DataFrame, with_rl: bool, is_raised: bool
) -> CorrectionRow:
    """A profiled rollout as a row of `corrections`.

    It has no group, so its advantage is what it would be at a pass rate of one half: 1 or -1.
    """
    positions = tokens.position.to_numpy()

    def by_position(values: ArrayLike, elsewhere: float = np.nan) -> np.ndarray:
        """A profile has no rows for the tokens that the model did not write."""
        whole = np.full(len(rollout["token_ids"]), elsewhere, np.asarray(values).dtype)
        whole[positions] = values
        return whole

    base, rl = (np.stack(tokens[f"top_ids_{role}"].tolist())[:, 0] for role in ("base", "rl"))
    compared = {
        "js": by_position(tokens.js),
        "kl": by_position(tokens.kl_rl_base),
        "log_ratio": by_position(tokens.logp_rl - tokens.logp_base),
        "disagree": by_position((base != rl).astype(np.float32)),
        "top_rl": by_position(rl, -1),
    }
    return {
        **rollout,
        "correct": is_raised if pd.isna(rollout["correct"]) else bool(rollout["correct"]),
        "better": is_raised,
        "advantage": 1.0 if is_raised else -1.0,
        "entropies": by_position(tokens.entropy_base),
        "top_base": by_position(base, -1),
        "surprisal": by_position(relative_surprisal(tokens.logp_base, tokens.entropy_base)),
        **(compared if with_rl else dict.fromkeys(compared)),
    }
