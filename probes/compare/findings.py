"""The sentences of a comparison. A `row` is one model's row of the table `comparison`."""

from dataclasses import replace
from typing import Any

import pandas as pd

from ...workbench.core.errors import counted
from ...workbench.findings.charts import Highlight
from ...workbench.findings.measure import Measure
from ...workbench.findings.outcome import Outcome
from ...workbench.findings.pass_mark import pass_mark_sentences, tells_apart
from ...workbench.findings.sentences import MODEL_LABELS, failure_note, few_problems
from ...workbench.findings.unreadable import FormatEffect, unreadable_note
from ...workbench.grading.grader import Grading
from ...workbench.stats.intervals import Estimate
from .repeats import clean_findings
from .result import CompareResult, PooledResult
from .seeds import copies_note


def setting(result: CompareResult) -> str:
    problems, samples = result.comparison.problems.iloc[0], result.comparison_at_k.k.max()
    return (
        f"On {counted(problems, 'unseen problem')}, with {counted(samples, 'sample')} each."
        f"{few_problems(problems)}{failure_note(result.rollouts)}"
    )


def performance(row: dict[Any, Any], rollouts: pd.DataFrame) -> str:
    if not row["n"]:
        return f"{_label(row)} has no graded response."
    text = f"{_label(row)} {_standing(row, Measure.of(rollouts))}"
    text += f". Its responses average {row['response_tokens']:,.0f} tokens."
    text += unreadable_note(rollouts[rollouts.policy == row["model"]], "response")
    text += _format_effect(row, rollouts).note(after=_label(row))
    return text + _cost(row, "Making it")


def with_seeds(by_model: Outcome, result: PooledResult) -> Outcome:
    """The pooled methods lead, and each seed's model follows."""
    rows, measure = result.comparison_seeds.to_dict("records"), Measure.of(result.rollouts)
    first, (setting, *details) = rows[0], by_model.findings
    rollouts = result.rollouts
    # So that the headline's caveat on unreadable answers covers every seed.
    as_one = pd.concat(
        [
            rollouts[rollouts.policy == "base"],
            rollouts[rollouts.policy.isin(first["models"])].assign(policy=first["method"]),
        ]
    )
    lead = first | {"model": first["method"], "problems": result.comparison.problems.iloc[0]}
    gain = headline(lead, as_one)
    copies = {row["method"]: copies_note(row["models"], rollouts) for row in rows}
    seeds = f"{len(first['models'])} seeds" + " that do not all differ" * bool(
        copies[first["method"]]
    )
    return replace(
        by_model,
        findings=[
            setting,
            *(_pooled(row, first["method"], measure, copies[row["method"]]) for row in rows),
            *clean_findings(result.comparison_seeds),
            *details,
        ],
        summary=dict(by_model.summary)
        | {"methods": [row | {"models": [*row["models"]]} for row in rows]},
        headline=gain and f"over {seeds}, {gain}",
        highlights=[highlight(lead, as_one)],
        charts=result.charts(),
    )


def _pooled(row: dict[Any, Any], first: str, measure: Measure, copies: str) -> str:
    name = f"Over {len(row['models'])} seeds, '{row['method']}'"
    if pd.isna(row["accuracy"]):
        return f"{name} has no graded response."
    text = f"{name} {_standing(row, measure)}."
    if pd.notna(row["over_first"]):
        text += f" That is {measure.difference(Estimate.of(row, 'over_first'))} over '{first}'"
        text += (
            ", which may be noise." if row["over_first_low"] <= 0 <= row["over_first_high"] else "."
        )
    if row["k"] > 1 and pd.notna(row["passed"]):
        text += f" Its pass@{row['k']} is {Estimate.of(row, 'passed').percent()}."
    coverage = copies or "The intervals cover problems and seeds."
    return f"{text} {coverage}{_cost(row, 'The mean seed')}"


def _standing(row: dict[Any, Any], measure: Measure) -> str:
    text = measure.scores(Estimate.of(row, "accuracy", ""))
    for column, reference in (("gain", "the base"), ("over_rl", "RL")):
        if pd.notna(row[column]):
            text += f"; {measure.difference(Estimate.of(row, column))} over {reference}"
    if pd.notna(row["recovery"]):
        text += f"; {Estimate.of(row, 'recovery').percent()} of RL's gain"
    return text


def _cost(row: dict[Any, Any], subject: str) -> str:
    units = {"seconds": "s", "tokens": "tokens"}
    costs = [
        f"{row[column]:,.0f} {unit}" for column, unit in units.items() if pd.notna(row[column])
    ]
    deeds = [f"took {' and '.join(costs)}"] if costs else []
    if pd.notna(row["sampled_tokens"]):
        deeds.append(f"sampled {row['sampled_tokens']:,.0f} tokens")
    return f" {subject} {', and '.join(deeds)}." if deeds else ""


def file_costs(models: list[str]) -> list[str]:
    """For the models that were trained on an exported file."""
    names = ", ".join(f"'{name}'" for name in models)
    text = f"The cost of {names} leaves out sampling and scoring, which made the exported file."
    return [text] if models else []


def pass_at_k(result: CompareResult, grading: Grading) -> list[str]:
    """A sentence for the largest k, unless that is 1, and what counts as passing."""
    at_k, pass_mark = (
        result.comparison_at_k,
        pass_mark_sentences("pass@k", grading, result.rollouts),
    )
    if (k := at_k.k.max()) == 1 or (pass_mark and not tells_apart(result.rollouts)):
        return pass_mark
    rows = at_k[at_k.k == k].dropna().to_dict("records")
    passed = "; ".join(f"{_label(row)} {row['passed']:.1%}" for row in rows)
    return [f"pass@{k}: {passed or 'too few responses are graded'}.", *pass_mark]


def likeness(row: dict[Any, Any]) -> str:
    return (
        f"Of {counted(row['decisions'], 'position')} where RL changes the base's top token, "
        f"{_label(row)} changes {Estimate.of(row, 'changed_too').percent()}, and "
        f"{row['same_token']:.1%} to RL's very token. Elsewhere it changes "
        f"{row['changed_elsewhere']:.1%}."
    )


def headline(row: dict[Any, Any], rollouts: pd.DataFrame) -> str:
    if pd.isna(row["gain"]):
        return ""
    measure = Measure.of(rollouts)
    gain = measure.difference(Estimate.of(row, "gain")) + " in mean reward" * measure.is_reward
    text = f"{_label(row)} scores {gain} over the base"
    if pd.notna(row["recovery"]):
        text += f", {row['recovery']:.0%} of RL's gain"
    return _format_effect(row, rollouts).qualified(text)


def highlight(row: dict[Any, Any], rollouts: pd.DataFrame) -> Highlight:
    note = _format_effect(row, rollouts).qualified(counted(row["problems"], "unseen problem"))
    label = f"Gain of '{row['model']}'"
    return Measure.of(rollouts).difference_highlight(label, Estimate.of(row, "gain"), note)


def _format_effect(row: dict[Any, Any], rollouts: pd.DataFrame) -> FormatEffect:
    """On the model's gain over the base."""
    return FormatEffect.of(*(rollouts[rollouts.policy == name] for name in ("base", row["model"])))


def _label(row: dict[Any, Any]) -> str:
    return MODEL_LABELS.get(row["model"], f"'{row['model']}'")
