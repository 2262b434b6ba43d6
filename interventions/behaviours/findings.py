"""What RL taught, in sentences and a table."""

from typing import Any

import pandas as pd

from ...workbench.core.errors import counted
from ...workbench.findings.details import Detail, number_cell, percent_cell, share_of_gain
from ...workbench.findings.measure import Measure
from ...workbench.findings.sentences import no_gain
from ...workbench.stats.intervals import Estimate
from ...workbench.stats.scores import MOST_MISMATCH
from .result import BehavioursResult

Row = dict[Any, Any]
_NOTABLE = 0.1
"""A second group is named in the answer only if it surely recovers this much."""


def clause(leader: Row) -> str:
    return f"{leader['act']} carries {share_of_gain(Estimate.of(leader, 'recovery'))}"


def answer(result: BehavioursResult, gain: Estimate, changed: str) -> str:
    if not gain.low > 0:
        text = f"No group can carry a gain, because {no_gain(gain)}."
        if len(named := result.named) and named.positions.any():
            largest = named.nlargest(1, "share").iloc[0]
            act = largest["act"].rstrip(",")
            text += f" The largest share of the changes, {largest['share']:.0%}, is in {act}."
        return text
    if (leader := result.leader) is None:
        together = share_of_gain(Estimate.of(result.behaviour_controls.iloc[0], "recovery"))
        return f"No one group measurably carries the gain. All changes together recover {together}."
    text = f"{_capital(clause(leader))}. That is {leader['share']:.0%} of the positions {changed}."
    for control in result.behaviour_controls[1:].to_dict("records"):
        text += (
            " Replacing as many tokens, chosen at random among those positions, recovers "
            f"{share_of_gain(Estimate.of(control, 'recovery'))}"
        )
        text += "." if control["lead_low"] > 0 else ", which is not measurably less."
    others = result.named[result.named.name != leader["name"]]
    for runner_up in others[others.recovery_low > _NOTABLE].head(1).to_dict("records"):
        text += f" Next, {clause(runner_up)}."
    return text


def necessity(result: BehavioursResult) -> list[str]:
    if result.named.lost.isna().all():
        return []
    needed = result.named[result.named.lost_low > 0].nlargest(2, "lost").to_dict("records")
    losses = [f"{row['name']} loses {share_of_gain(Estimate.of(row, 'lost'))}" for row in needed]
    if not losses:
        return ["Leaving out any one group measurably loses none of the gain."]
    return [f"Of all RL's changes, leaving out the group {', and leaving out '.join(losses)}."]


def controls(result: BehavioursResult, changed: str) -> list[str]:
    every, *matched = result.behaviour_controls.to_dict("records")
    text = f"A position counts as changed {changed}. Taking RL's token at all of those replaces "
    text += f"{every['replaced_share']:.1%} of tokens"
    if pd.notna(every["recovery"]):
        text += f", and recovers {share_of_gain(Estimate.of(every, 'recovery'))}"
    sentences = [f"{text}."]
    for control in matched:
        group = result.behaviours.set_index("name").loc[control["name"]]
        sentence = (
            f"The group {control['name']} replaces {group.replaced_share:.1%} of tokens. Replacing "
            f"{control['replaced_share']:.1%} at changed positions that are chosen at random "
            f"recovers {share_of_gain(Estimate.of(control, 'recovery'))}, so the group leads by "
            f"{share_of_gain(Estimate.of(control, 'lead'))}."
        )
        if abs(control["replaced_share"] / group.replaced_share - 1) > MOST_MISMATCH:
            sentence += " No random rate matched its replacements more closely."
        sentences.append(sentence)
    return sentences


def tables(result: BehavioursResult, measure: Measure) -> list[Detail]:
    clusters = result.behaviours[result.behaviours.source == "cluster"]
    groups = pd.concat([result.named, clusters]).to_dict("records")
    worth = [
        [
            row["name"],
            *(percent_cell(Estimate.of(row, name)) for name in ("recovery", "lost", "share")),
        ]
        for row in groups
    ]
    contents = [
        [
            row["name"],
            *(number_cell(Estimate.of(row, f"rate_{role}"), 0) for role in ("base", "rl")),
            row["substitutions"],
        ]
        for row in groups
    ]
    note = f"The gain is in {measure.name}. The groups' effects interact, and need not add up."
    if len(clusters):
        note += (
            " The clusters divide the same changes in another way, and are measured on the "
            f"{counted(clusters.problems.iloc[0], 'problem')} that they were not found on."
        )
    causal = ["recovered alone (% of gain)", "lost without it (% of gain)", "changed positions (%)"]
    rates = ["base (per 1,000 tokens)", "RL (per 1,000 tokens)", "commonest changes"]
    return [
        Detail("What each group carries", ["group", *causal], worth, note),
        Detail("What is in each group", ["group", *rates], contents),
    ]


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]
