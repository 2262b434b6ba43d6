"""Whether RL's gain is sharpening, in sentences."""

from typing import Any

import pandas as pd

from ...workbench.core.errors import counted
from ...workbench.data.task import Task
from ...workbench.findings.charts import Highlight
from ...workbench.findings.details import share_of_gain
from ...workbench.findings.measure import Measure
from ...workbench.findings.outcome import Outcome
from ...workbench.findings.sentences import failure_note, few_problems, no_gain
from ...workbench.findings.unreadable import FormatEffect
from ...workbench.grading.kinds import Kind, kind_of
from ...workbench.stats.intervals import Estimate
from .details import decodings_detail, settings_detail
from .result import SharpeningResult

Row = dict[Any, Any]

_ANSWERS = {
    "sharpening": "RL's gain looks like sharpening",
    "not only sharpening": "RL did more than sharpen the base",
    "not sharpening": "Most of RL's gain is not sharpening",
    "unclear": "These problems do not settle whether RL's gain is sharpening",
}
_NO_VOTE = (
    "There is no majority vote, because your reward does not say which answer it read. If the "
    "responses end in short answers, set `votes: [4, 8]`, and the built-in grader will read them."
)


def describe(result: SharpeningResult, task: Task, has_default_votes: bool) -> Outcome:
    sampled, greedy = result.gain_by_decoding.to_dict("records")
    table, best, rollouts = result.sharpening, result.best, result.rollouts
    measure, recovery = Measure.of(table), Estimate.of(best, "recovery")
    format_effect = FormatEffect.of(*(rollouts[rollouts.policy == role] for role in ("base", "rl")))
    caveats = format_effect.note() + failure_note(pd.concat([rollouts, result.trials]))
    lead = _lead(result, sampled) + few_problems(sampled["problems"])
    findings = [lead, _gains_sentence(sampled, greedy, measure) + caveats]
    if votes := table[table.method == "vote"].to_dict("records"):
        findings.append(
            " ".join([_vote_sentence(votes[-1], measure), *_vote_notes(result.vote_answers, task)])
        )
    elif has_default_votes:
        findings.append(_NO_VOTE)
    has_share = not pd.isna(recovery.value)
    note = f"the base at its best temperature, {counted(best['problems'], 'problem')}"
    highlight = Highlight("Share of the gain from sharpening", recovery, note=note)
    return Outcome(
        findings=findings,
        takeaway=lead if has_share else "",
        details=[settings_detail(result), decodings_detail(result.gain_by_decoding)],
        summary={
            "verdict": result.verdict,
            "recovery": recovery,
            "gain": Estimate.of(sampled, "gain"),
            "greedy_gain": Estimate.of(greedy, "gain"),
            "settings": table.to_dict("records"),
        },
        charts=result.charts(),
        headline=_alone(best) if has_share else "",
        highlights=[highlight] if has_share else [],
    )


def _lead(result: SharpeningResult, sampled: Row) -> str:
    if result.verdict == "no gain":
        reason = no_gain(Estimate.of(sampled, "gain"))
        return f"There is no gain for sharpening to explain: {reason}."
    best, answer = result.best, _ANSWERS[result.verdict]
    if pd.isna(best["recovery"]):
        return f"{answer}: too few responses at lower temperatures were graded."
    if result.verdict in ("not only sharpening", "not sharpening"):
        return f"{answer}: RL stays ahead when both models decode greedily, and {_alone(best)}."
    return f"{answer}: {_alone(best)}, and RL is not measurably ahead when both decode greedily."


def _alone(best: Row) -> str:
    how = "greedy decoding" if best["temperature"] == 0 else "a lower temperature"
    return f"{how} alone gives the base {share_of_gain(Estimate.of(best, 'recovery'))}"


def _gains_sentence(sampled: Row, greedy: Row, measure: Measure) -> str:
    if pd.isna(sampled["gain"]) or pd.isna(greedy["gain"]):
        return "The models cannot be compared both ways, as one of them has no graded response."
    usual, greedily = (measure.difference(Estimate.of(row, "gain")) for row in (sampled, greedy))
    beyond = ", which no temperature can explain" if greedy["gain_low"] > 0 else ""
    return (
        f"On {counted(sampled['problems'], 'problem')}, RL's gain in {measure.name} is {usual} at "
        f"temperature {sampled['temperature']:g}. When both decode greedily it is "
        f"{greedily}{beyond}."
    )


def _vote_sentence(row: Row, measure: Measure) -> str:
    subject = f"A majority vote of {counted(row['votes'], 'response')}"
    if not row["n"]:
        return f"{subject} has no graded winner."
    if pd.isna(row["recovery"]):
        outcome = measure.scores(Estimate.of(row, "accuracy", ""))
    else:
        outcome = f"gives the base {share_of_gain(Estimate.of(row, 'recovery'))}"
    return (
        f"{subject} {outcome}, for {row['tokens_over_rl']:.1f} times the tokens of one RL response."
    )


def _vote_notes(answers: pd.DataFrame, task: Task) -> list[str]:
    notes = []
    if task.grading.functions:
        notes.append(
            "The built-in grader read the answers that vote, and your reward scores the winner."
        )
    if missing := answers.answer.isna().sum():
        notes.append(
            f"Of all {counted(len(answers), 'response')}, {missing:,} had no readable answer, "
            "and did not vote."
        )
    if uncompared := answers.uncompared.sum():
        notes.append(
            f"{counted(uncompared, 'answer')} could not be compared with the others, so may split "
            "a vote. Raise `grading.timeout`."
        )
    if any(p.answer and not p.options and kind_of(p.answer) is Kind.TEXT for p in task.problems):
        notes.append(
            "Answers in words are read with the gold in view, so those that match it merge more "
            "easily than others, and the votes may be too high."
        )
    return notes
