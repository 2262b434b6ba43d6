"""Where the gain comes from, in sentences."""

from typing import Any

import pandas as pd

from ...workbench.core.errors import counted
from ...workbench.findings.measure import Measure
from ...workbench.stats.intervals import Estimate
from .splits import FAILURES

_FEW_IN_A_GROUP = 10
_FEW_SAMPLES = 16


def passes(curve: list[dict[Any, Any]]) -> str:
    listed = "; ".join(f"{row['k']}: {row['base']:.0%} and {row['rl']:.0%}" for row in curve)
    text = f"pass@k for the base and RL, at k = {listed}."
    if len(curve) == 1:
        return text
    lead = Estimate.of(curve[-1], "gain")
    if lead.low > 0:
        verdict = "RL leads"
    elif lead.high < 0:
        verdict = "the base leads"
    else:
        verdict = "neither clearly leads"
    return f"{text} At k = {curve[-1]['k']}, {verdict}: {lead.points()}."


def uneven_samples(base: pd.DataFrame, rl: pd.DataFrame, curve: list[dict[Any, Any]]) -> list[str]:
    sizes = [rollouts.groupby("problem_id").size() for rollouts in (base, rl)]
    if pd.concat(sizes).nunique() == 1:
        return []
    of_base, of_rl = (" to ".join(f"{n:,}" for n in sorted({s.min(), s.max()})) for s in sizes)
    text = (
        f"The number of responses to a problem is {of_base} for the base, and {of_rl} for RL. "
        "Accuracy and pass@k use them all. Who solves a problem is judged on equally many from "
        "each."
    )
    if (fewest := curve[-1]["problems"]) < curve[0]["problems"]:
        text += f" pass@{curve[-1]['k']} is over the {counted(fewest, 'problem')} that have enough."
    return [text]


def who_solves(solvers: dict[str, int], samples: int) -> str:
    return (
        f"In {counted(samples, 'sample')}, both solve {counted(solvers['both'], 'problem')}, "
        f"only the base {solvers['base only']:,}, only RL {solvers['RL only']:,}, and neither "
        f"{solvers['neither']:,}."
    )


def reach(parts: dict[str, Estimate], samples: int, measure: Measure) -> str:
    text = (
        "Compression, on problems that the base solved at least once, gives "
        f"{measure.difference(parts['compression'])}{' in mean reward' * measure.is_reward}. "
        f"New capability gives {measure.difference(parts['capability'])}."
    )
    if samples < _FEW_SAMPLES:
        text += (
            f" With under {_FEW_SAMPLES} samples, that includes problems that the base can solve "
            "and happened not to."
        )
    return text


def difficulty(gain_by_difficulty: pd.DataFrame, is_from_files: bool) -> str:
    if gain_by_difficulty.empty and is_from_files:
        return "Gain by difficulty needs 2 or more of the base's responses to a problem."
    if gain_by_difficulty.empty:
        return "Gain by difficulty needs `sampling.samples` of 2 or more."
    groups, measure = [], Measure.of(gain_by_difficulty)
    for row in gain_by_difficulty.to_dict("records"):
        gain = measure.difference(Estimate.of(row, "gain", ""))
        doubt = ", too few to tell" if row["problems"] < _FEW_IN_A_GROUP else ""
        groups.append(f"{row['bin']}, {gain} on {counted(row['problems'], 'problem')}{doubt}")
    by = "Gain in mean reward, by" if measure.is_reward else "By"
    return f"{by} the base's pass rate on other samples: {'; '.join(groups)}."


def bounds(parts: dict[str, Estimate], measure: Measure) -> str:
    gain = "the gain in pass rate" if measure.is_reward else "the gain"
    misformatted = f"{'gold' if measure.is_reward else 'right'} answers in the wrong format"
    by_format = parts["format at most"].points()
    if pd.isna((by_length := parts["truncated at most"]).value):
        return (
            f"Of {gain}, at most {by_format} can come from the base's {misformatted}. What running "
            "out of tokens explains is not known, as a file marks no response as cut off."
        )
    return (
        f"Of {gain}, at most {by_length.points()} can come from the base running out of tokens, "
        f"and {by_format} from its {misformatted}."
    )


def failures(parts: dict[str, Estimate], measure: Measure) -> str:
    listed = "; ".join(
        f"{kind}, {parts[kind].points()}" for kind in FAILURES if pd.notna(parts[kind].value)
    )
    net = "Net gain in pass rate" if measure.is_reward else "Net"
    return f"{net}, by the kind of failure that RL removed: {listed}."
