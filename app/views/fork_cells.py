"""The two tokens that are compared at a position, and the four cells of a fork between them."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from ...workbench.core.errors import counted
from ...workbench.findings.measure import Measure
from ...workbench.rollouts.decisions import rivals
from ...workbench.stats.intervals import Estimate
from ...workbench.storage.run import Run
from . import markup, switches
from .profiled import NAMES, Profiled
from .spelling import label
from .verdicts import measure_of

_CONTINUATIONS_SHOWN = 3
_TOP_TOKENS = {"base": "The base's token", "rl": "RL's token"}
_STAND_INS = {"base": "The lowered token", "rl": "The raised token"}


def models_agree(row: pd.Series) -> bool:
    return row.top_ids_base[0] == row.top_ids_rl[0]


def stand_ins(profile: Profiled, row: pd.Series) -> str:
    """What is compared at a row of `tokens` where both models have the same top token."""

    def named(token: int) -> str:
        return f"'{label(profile.spell([token])[0])}'"

    def probability(token: int, role: str) -> str:
        logp = dict(zip(row[f"top_ids_{role}"], row[f"top_logp_{role}"], strict=True))
        percent = 100 * math.exp(logp.get(token, min(logp.values())))
        return f"{'' if token in logp else 'at most '}{percent:.{1 if percent >= 0.1 else 4}f}%"

    lowered, raised = (
        f"{named(token)} (base {probability(token, 'base')}, RL {probability(token, 'rl')})"
        for token in rivals(row)
    )
    return (
        f"Both models' top token here is {named(row.top_ids_base[0])}. So this compares the token "
        f"that RL lowered most, {lowered}, with the one that it raised most, {raised}."
    )


def worth(fork: Run, is_decision: bool) -> str:
    """Markdown, which holds no text of a model's. It is empty if a cell is ungraded."""
    summary = fork.record["steps"][0]["summary"]
    means = [summary[name]["value"] for name in ("choice", "follow_through")]
    if None in means:
        return ""
    measure = Measure.of(fork.table("forks"))
    choice, follow_through = (
        measure.difference(Estimate(mean, math.nan, math.nan)) for mean in means
    )
    unit, levels = (" in mean reward", "means") if measure.is_reward else ("", "rates")
    subject = "RL's choice of token" if is_decision else "The raised token, over the lowered one,"
    return (
        f"{subject} is worth **{choice}**{unit}, and RL's follow-through **{follow_through}**. "
        f"Each is a mean of two differences between the {levels} below, which have 95% intervals."
    )


def rows_of_cells(fork: Run, profile: Profiled, is_decision: bool, whole: bool) -> Iterator[str]:
    """For each forced token, how each model goes on: the commonest texts, or with `whole` all."""
    texts, tokens = fork.table("fork_continuations"), _TOP_TOKENS if is_decision else _STAND_INS
    for token_of, cells in fork.table("forks").groupby("token_of"):
        columns = []
        for cell in cells.to_dict("records"):
            in_cell = (texts.token_of == token_of) & (texts.continued_by == cell["continued_by"])
            rows = texts[in_cell].to_dict("records")
            shown = switches.continuations(rows, profile.spell, cell["token_of"])
            if not whole and (hidden := shown[_CONTINUATIONS_SHOWN:]):
                rest = markup.note(f"And {counted(len(hidden), 'other text')}.")
                shown = [*shown[:_CONTINUATIONS_SHOWN], rest]
            title = f"{tokens[cell['token_of']]} {_outcome(profile, cell)}"
            columns.append(markup.column(title, "".join(shown), cell["continued_by"]))
        yield markup.side_by_side(*columns)


def _outcome(profile: Profiled, cell: dict[Any, Any]) -> str:
    [token], rate = profile.spell([cell["token_id"]]), Estimate.of(cell, "accuracy", "")
    measure = measure_of(cell)
    score = measure.scored(rate) if measure.is_reward else f"right in {rate.percent()}"
    said = f"{score} {measure.among(str(cell['n']))}" if cell["n"] else "none is graded"
    return f"'{label(token)}', then {NAMES[cell['continued_by']]}: {said}"
