"""What cross-sampling found, in sentences and headline numbers."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from ...workbench.core.errors import counted
from ...workbench.engine.gate import MEASURE_NAMES
from ...workbench.findings.charts import Highlight
from ...workbench.findings.details import Detail, number_cell, percent_cell, share_of_gain
from ...workbench.findings.example import worked_example
from ...workbench.findings.measure import Measure, reward_digits
from ...workbench.findings.outcome import Outcome
from ...workbench.findings.sentences import (
    MODEL_LABELS,
    accuracy_highlight,
    failure_note,
    gain_highlight,
    gain_sentence,
    no_gain,
    outcome_sentence,
    rollout_metrics,
)
from ...workbench.findings.unreadable import FormatEffect
from ...workbench.stats import scores
from ...workbench.stats.intervals import Estimate
from ...workbench.stats.scores import MOST_MISMATCH
from .result import TARGET, CrossSampleResult
from .sweep import CONTROL_LABELS, ArmRows, Row, leading_arm, rows_by_arm, where

_MIXTURES = {"forward": "Base, taking RL's token", "reverse": "RL, taking the base's token"}
_VERBS = {"forward": "recovers", "reverse": "takes away"}
_PARTICIPLES = {"forward": "Recovered", "reverse": "Taken away"}


def describe(result: CrossSampleResult, questions: Mapping[str, str], tokenizer: Any) -> Outcome:
    base = result.rollouts[result.rollouts.policy == "base"]
    rl = result.rollouts[result.rollouts.policy == "rl"]
    gain, measure = scores.gain(base, rl), Measure.of(result.rollouts)
    format_effect = FormatEffect.of(base, rl)
    arms = rows_by_arm(result.curve)
    problems = arms[0].gated["problems"]
    smallest = result.smallest_share().to_dict("records")
    best = leading_arm(arms)

    # Of a sweep, one arm is put in words, and the table has them all. With no gain to rank them
    # by, the widest leads, and the narrowest shows the other end.
    in_words = _arm_sentence(best, result.rollouts)
    narrowest = None if gain.low > 0 else _narrowest(arms)
    others = (
        (_arm_sentence if arm is narrowest else _cautions)(arm, result.rollouts)
        for arm in arms
        if arm is not best
    )
    findings = [
        outcome_sentence(MODEL_LABELS["base"], base),
        outcome_sentence(MODEL_LABELS["rl"], rl),
        gain_sentence(gain, problems, measure) + format_effect.note(),
        in_words,
        *filter(None, others),
    ]
    if len(arms) > 1 and gain.low > 0:
        findings.append(_smallest_share_sentence(arms, smallest))
    mixed = result.rollouts[result.rollouts.policy == best.gated["policy"]]
    is_forward = best.gated["direction"] == "forward"
    return Outcome(
        findings=findings,
        key_finding=in_words,
        headline=_headline(gain, best, format_effect),
        takeaway=_takeaway(base, rl, gain, best, format_effect),
        example=worked_example(base, mixed, questions, tokenizer) if is_forward else None,
        details=[_table(arms)],
        highlights=[
            accuracy_highlight("base", base),
            accuracy_highlight("rl", rl),
            gain_highlight(gain, problems, measure, format_effect),
            *(_moved_highlight(row) for row in (best.gated, *best.controls[:1])),
        ],
        summary={
            "base": rollout_metrics(base),
            "rl": rollout_metrics(rl),
            "gain": gain,
            **format_effect.summary,
            "curve": result.curve.to_dict("records"),
            "smallest_share": {row["gate"]: row["switched_share"] for row in smallest},
        },
        charts=result.charts(),
    )


def _narrowest(arms: list[ArmRows]) -> ArmRows | None:
    """Of those that replaced a token."""
    active = (arm for arm in arms if arm.gated["changed_share"])
    return min(active, key=lambda arm: arm.gated["switched_share"], default=None)


def _arm_sentence(arm: ArmRows, rollouts: pd.DataFrame) -> str:
    gated = arm.gated
    text = f"{_MIXTURES[gated['direction']]} {where(gated)}: {_metrics(gated)}."
    if gated["switched_share"]:
        text += _control_sentences(arm)
    return text + _idleness(gated) + _mismatch(arm) + _failures(arm, rollouts)


def _cautions(arm: ArmRows, rollouts: pd.DataFrame) -> str:
    notes = _idleness(arm.gated) + _mismatch(arm) + _failures(arm, rollouts)
    return notes and f"With the gate {where(arm.gated)}:{notes}"


def _failures(arm: ArmRows, rollouts: pd.DataFrame) -> str:
    policies = [row["policy"] for row in (arm.gated, *arm.controls)]
    return failure_note(rollouts[rollouts.policy.isin(policies)])


def _idleness(gated: Row) -> str:
    if gated["changed_share"] or pd.isna(gated["rule"]) or gated["budget"] == 0:
        return ""
    return (
        " It replaced no token. `tokens` looks at the other model's token and `replacing` at the "
        "generating one's, and a response with no marks of thinking is all `answer`."
    )


def _mismatch(arm: ArmRows) -> str:
    target = arm.gated["changed_share"]
    return "".join(
        f" No random rate replaces as many tokens as the gate; the nearest replaces {share:.1%}."
        for control in arm.controls
        if control["control_kind"] == "replacements"
        and abs((share := control["changed_share"]) - target) > MOST_MISMATCH * target
    )


def _table(arms: list[ArmRows]) -> Detail:
    first = arms[0].gated
    measure = Measure.of(first["outcome"])

    def cells(name: str, row: Row) -> list[str]:
        level = Estimate.of(row, "accuracy", "")
        return [
            name,
            f"{100 * row['switched_share']:.1f}",
            f"{100 * row['changed_share']:.1f}",
            number_cell(level, reward_digits(*level))
            if measure.is_reward
            else percent_cell(level, 1),
            percent_cell(Estimate.of(row, "moved")),
        ]

    rows = []
    for arm in arms:
        rows.append(cells(where(arm.gated), arm.gated))
        rows += [
            cells(f"  {CONTROL_LABELS[row['control_kind']].lower()}", row) for row in arm.controls
        ]
    columns = [
        "gate, and its controls",
        "switched (% of tokens)",
        "replaced (% of tokens)",
        "mean reward" if measure.is_reward else "accuracy (%)",
        f"{_PARTICIPLES[first['direction']].lower()} (% of gain)",
    ]
    note = (
        "At a switch the other model draws. That replaces the token only if it draws another one."
    )
    return Detail(_MIXTURES[first["direction"]], columns, rows, note)


def _control_sentences(arm: ArmRows) -> str:
    text = ""
    for control in arm.controls:
        text += f" {CONTROL_LABELS[control['control_kind']]}: {_metrics(control)}."
    lead = Estimate.of(arm.gated, "over_control")
    if not pd.isna(lead.value):
        which = "that" if len(arm.controls) == 1 else "the first"
        text += f" The gate's lead over {which}: {share_of_gain(lead)}."
    return text


def _smallest_share_sentence(arms: list[ArmRows], smallest: list[Row]) -> str:
    reaches_target = f"{_VERBS[arms[0].gated['direction']]} {TARGET:.0%} of the gain"
    if not smallest:
        return f"No gate that was tried {reaches_target}. Try wider ones."
    shares = "; ".join(f"{row['switched_share']:.1%} {where(row)}" for row in smallest)
    text = f"The smallest share tried that {reaches_target}: {shares}."
    reached = {_kind(arm.gated) for arm in arms if round(arm.gated["moved"], 9) >= TARGET}
    tried = dict.fromkeys(_kind(arm.gated) for arm in arms)
    if fell_short := [kind for kind in tried if kind not in reached]:
        text += f" Not reached by: {', '.join(fell_short)}."
    return text


def _kind(gated: Row) -> str:
    return MEASURE_NAMES.get(gated["gate"]) or f"the gate {gated['rule']}"


def _headline(gain: Estimate, arm: ArmRows, format_effect: FormatEffect) -> str:
    gated = arm.gated
    if pd.isna(gated["recovery"]):
        size = " at this sample size" if gain.value > 0 else ""
        text = f"there is no gain to recover{size}: {no_gain(gain)}"
        return format_effect.qualified(text) if gain.high < 0 else text
    back = "" if gated["direction"] == "forward" else " back to the base's"
    text = (
        f"switching {gated['switched_share']:.1%} of all tokens{back}, which replaces "
        f"{gated['changed_share']:.1%}, {_moves_in_full(gated)}"
    )
    if control := _random_control(arm):
        text += f"; {_at_random(control)} {_moves(control)}"
    return format_effect.qualified(text)


def _takeaway(
    base: pd.DataFrame, rl: pd.DataFrame, gain: Estimate, arm: ArmRows, format_effect: FormatEffect
) -> str:
    gated, measure = arm.gated, Measure.of(base)
    if pd.isna(gated["recovery"]):
        return ""
    levels = measure.values(*(scores.accuracy(rollouts).value for rollouts in (base, rl)))
    problems = counted(gated["problems"], "problem")
    rise = f"On {problems}, RL raises {measure.name} from {levels[0]} to {levels[1]}"
    giving = "the base RL's token" if gated["direction"] == "forward" else "RL the base's token"
    text = (
        f"{format_effect.qualified(rise)}. Giving {giving} {where(gated)} replaces "
        f"{gated['changed_share']:.1%} of its tokens, and {_moves_in_full(gated)}."
    )
    if control := _random_control(arm):
        how = _at_random(control)
        text += f" {how[0].upper()}{how[1:]} {_moves_in_full(control)}."
    return text


def _random_control(arm: ArmRows) -> Row | None:
    """The hardest of its controls at random positions."""
    at_random = (row for row in arm.controls if row["control_kind"] != "tokens")
    return next((row for row in at_random if not pd.isna(row["recovery"])), None)


def _at_random(control: Row) -> str:
    replaced = f"{control['changed_share']:.1%}"
    if control["control_kind"] == "replacements":
        return f"replacing {replaced} at random"
    return f"switching {control['switched_share']:.1%} at random, which replaces {replaced},"


def _moved_highlight(row: Row) -> Highlight:
    how = "at random" if row["control"] else "by the gate"
    label = f"{_PARTICIPLES[row['direction']]} {how}"
    shares = f"{row['switched_share']:.1%} of tokens switched, {row['changed_share']:.1%} replaced"
    note = f"of the gain; {shares}" if row["control"] else f"of the gain, {where(row)}; {shares}"
    return Highlight(label, Estimate.of(row, "moved"), note=note)


def _metrics(row: Row) -> str:
    """How much a policy switched, its accuracy, and how much of the gain it moved."""
    text = f"{row['switched_share']:.1%} of tokens switched"
    text += f" ({row['changed_share']:.1%} replaced)"
    if row["n"]:
        text += f", {Measure.of(row['outcome']).scored(Estimate.of(row, 'accuracy', ''))}"
    if not pd.isna(row["recovery"]):
        text += f"; that {_moves_in_full(row)}"
    return text


def _moves(row: Row) -> str:
    """As in "recovers 80%"."""
    return f"{_VERBS[row['direction']]} {round(100 * row['moved'])}%"


def _moves_in_full(row: Row) -> str:
    """As in "recovers 80% of the gain (65 to 95)"."""
    return f"{_VERBS[row['direction']]} {share_of_gain(Estimate.of(row, 'moved'))}"
