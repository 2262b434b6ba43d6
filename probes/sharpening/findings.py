"""Whether RL's gain is sharpening, in sentences."""

from typing import Any

import pandas as pd

from ...workbench.core.errors import counted
from ...workbench.data.task import Task
from ...workbench.findings.charts import Highlight
from ...workbench.findings.measure import Measure
from ...workbench.findings.outcome import Outcome
from ...workbench.findings.sentences import failure_note, few_problems, no_gain
from ...workbench.findings.unreadable import FormatEffect
from ...workbench.grading.kinds import Kind, kind_of
from ...workbench.stats.intervals import Estimate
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
    base, rl = (rollouts[rollouts.policy == role] for role in ("base", "rl"))
    format_effect = FormatEffect.of(base, rl)
    findings = [
        _lead(result, sampled) + few_problems(sampled["problems"]),
        _gain_sentence(sampled, measure)
        + format_effect.note()
        + failure_note(pd.concat([rollouts, result.trials])),
        _greedy_sentence(greedy, measure),
        *(
            _setting_sentence(row, measure)
            for row in table[table.method != "best"].to_dict("records")
            if row["n"]
        ),
        *_choice_sentences(table, best),
        *(_vote_notes(result.vote_answers, task) if len(result.vote_answers) else ()),
    ]
    if has_default_votes and result.vote_answers.empty:
        findings.append(_NO_VOTE)
    has_share = not pd.isna(recovery.value)
    note = f"the base at its best temperature, {counted(best['problems'], 'problem')}"
    return Outcome(
        findings=findings,
        summary={
            "verdict": result.verdict,
            "recovery": recovery,
            "gain": Estimate.of(sampled, "gain"),
            "greedy_gain": Estimate.of(greedy, "gain"),
            "settings": table.to_dict("records"),
        },
        charts=result.charts(),
        headline=f"{_how(best)}, the base gets {_share(recovery)}" * has_share,
        highlights=[Highlight("Share of the gain from sharpening", recovery, note=note)]
        * has_share,
    )


def _lead(result: SharpeningResult, sampled: Row) -> str:
    if result.verdict == "no gain":
        return (
            f"There is no gain for sharpening to explain: {no_gain(Estimate.of(sampled, 'gain'))}."
        )
    best, answer = result.best, _ANSWERS[result.verdict]
    if pd.isna(best["recovery"]):
        return f"{answer}: too few responses at lower temperatures were graded."
    text = f"{answer}: {_how(best)}, the base gets {_share(Estimate.of(best, 'recovery'))}"
    if result.verdict in ("not only sharpening", "not sharpening"):
        return f"{text}, and RL stays ahead when both models decode greedily."
    return f"{text}, and RL is not measurably ahead when both models decode greedily."


def _how(best: Row) -> str:
    return (
        f"just by {'decoding greedily' if best['temperature'] == 0 else 'lowering its temperature'}"
    )


def _share(recovery: Estimate) -> str:
    value, low, high = (f"{100 * number:z.0f}" for number in recovery)
    return f"{value}% of the gain" + f" ({low} to {high})" * (not pd.isna(recovery.low))


def _both_models(row: Row, measure: Measure) -> str:
    base, rl = (measure.level(Estimate.of(row, role)) for role in ("base", "rl"))
    gain = measure.difference(Estimate.of(row, "gain"))
    return (
        f"the base {measure.verb} {base} and RL {measure.preposition}{rl}, a difference of {gain}"
    )


def _gain_sentence(sampled: Row, measure: Measure) -> str:
    opening = f"At temperature {sampled['temperature']:g}"
    if pd.isna(sampled["gain"]):
        return f"{opening}, the two models cannot be compared."
    return (
        f"{opening}, on {counted(sampled['problems'], 'problem')}, "
        f"{_both_models(sampled, measure)}. A response takes the base "
        f"{sampled['tokens_base']:,.0f} tokens, and RL {sampled['tokens_rl']:,.0f}."
    )


def _greedy_sentence(greedy: Row, measure: Measure) -> str:
    if pd.isna(greedy["gain"]):
        return "The greedy models cannot be compared, as one has no graded response."
    beyond = " No temperature can explain that." * (greedy["gain_low"] > 0)
    return (
        f"When both decode greedily, {_both_models(greedy, measure)}.{beyond} They write the same "
        f"response to {greedy['same_text']:,} of {counted(greedy['problems'], 'problem')}."
    )


def _setting_sentence(row: Row, measure: Measure) -> str:
    opening = {
        "temperature": f"At {row['setting']}",
        "greedy": "Decoding greedily",
        "vote": f"With a majority {row['setting']}",
    }[row["method"]]
    text = f"{opening}, the base {measure.scores(Estimate.of(row, 'accuracy', ''))}"
    if not pd.isna(row["recovery"]):
        text += f", which is {_share(Estimate.of(row, 'recovery'))}"
    text += (
        f". An answer takes {row['tokens']:,.0f} tokens, {row['tokens_over_rl']:.1f} times RL's."
    )
    if row["truncated"]:
        text += f" {counted(row['truncated'], 'response')} ran into the length limit."
    return text


def _choice_sentences(table: pd.DataFrame, best: Row) -> list[str]:
    if not (table.method == "temperature").any() or pd.isna(best["recovery"]):
        return []
    names = [
        "greedy decoding" if t == "0" else f"temperature {t}" for t in best["chosen"].split(", ")
    ]
    choice = f"The halves chose {' and '.join(names)}" if names[1:] else f"Both chose {names[0]}"
    return [
        "The best temperature was chosen on each half of the problems, and measured on the other "
        f"half. {choice}."
    ]


def _vote_notes(answers: pd.DataFrame, task: Task) -> list[str]:
    notes = []
    if task.grading.functions:
        notes.append(
            "The built-in grader read the answers that vote, and your reward scores the winner."
        )
    if missing := answers.answer.isna().sum():
        notes.append(
            f"Of {counted(len(answers), 'response')}, {missing:,} had no readable answer, "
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
    return [" ".join(notes)] if notes else []
