"""A worked example: a failed response, the token that RL changes, and the response that follows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ..core.errors import counted
from ..stats import scores
from .measure import Measure

_CHARACTERS = 400
_PLACE = ["problem_id", "sample_index"]


@dataclass(frozen=True)
class Branch:
    """A response from the fork on."""

    rollout_id: str
    label: str
    token: str
    rest: str
    verdict: str


@dataclass(frozen=True)
class WorkedExample:
    question: str
    shared: str
    """The text that both responses start with."""
    position: int
    before: Branch
    after: Branch
    caption: str


def worked_example(
    base: pd.DataFrame, mixed: pd.DataFrame, questions: Mapping[str, str], tokenizer: Any
) -> WorkedExample | None:
    """`mixed` are responses of the base with some of RL's tokens, on the same draws as `base`.

    Of those that the fewest replacements improve, it has the most usual length. None if none is.
    """
    before, after = (r.assign(score=scores.outcomes(r)).set_index(_PLACE) for r in (base, mixed))
    after = after.assign(gain=after.score - before.score.reindex(after.index))
    improved = after[after.gain > 0]
    if improved.empty:
        return None
    lengths = improved.token_ids.map(len), before.token_ids.map(len).reindex(improved.index)
    # One that ran into the length limit shows nothing of a wrong turn.
    ranked = improved.assign(
        is_cut=before.finish.reindex(improved.index) == "length",
        loss=-improved.gain,
        oddness=sum((length - length.median()).abs() for length in lengths),
    ).sort_values(["is_cut", "changed_tokens", "loss", "oddness"], kind="stable")
    place, measure = ranked.index[0], Measure.of(base)
    failed, mended = before.loc[place].to_dict(), after.loc[place].to_dict()
    pairs = enumerate(zip(failed["token_ids"], mended["token_ids"], strict=False))
    if (position := next((n for n, (old, new) in pairs if old != new), None)) is None:
        return None  # A reward that is itself random.

    def branch(rollout: dict[Any, Any], label: str) -> Branch:
        ids, score = rollout["token_ids"], rollout["score"]
        token, through = tokenizer.decode(ids[position]), tokenizer.decode(ids[: position + 1])
        verdict = (
            f"reward {measure.value(score)}"
            if measure.is_reward
            else ("wrong", "right")[int(score)]
        )
        return Branch(
            rollout["rollout_id"], label, token, _ends(rollout["text"][len(through) :]), verdict
        )

    later = int(mended["changed_tokens"]) - 1
    cause = (
        f"RL also replaces {counted(later, 'later token')}"
        if later
        else "The base writes all the rest"
    )
    shared = tokenizer.decode(failed["token_ids"][:position])
    return WorkedExample(
        question=_ends(questions[place[0]]),
        shared=shared if len(shared) <= _CHARACTERS else f"…{shared[-_CHARACTERS:]}",
        position=position,
        before=branch(failed, "The base"),
        after=branch(mended, "With RL's token"),
        caption=(
            f"{cause}. This is one of the simplest of the {len(improved):,} responses in "
            f"{len(after):,} that improve; {(after.gain < 0).sum():,} get worse."
        ),
    )


def _ends(text: str) -> str:
    half = _CHARACTERS // 2
    return text if len(text) <= _CHARACTERS else f"{text[:half]} … {text[-half:]}"
