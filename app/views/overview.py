"""A run at a glance: its answer, headline figures and main charts."""

from dataclasses import asdict
from functools import lru_cache
from typing import Any, NamedTuple

import pandas as pd

from ...experiments.stored import finished, options_of
from ...interventions.cross_sample import CrossSampleResult
from ...probes.gain_sources.pass_at_k import default_ks, pass_at_k, pass_chart, right_counts
from ...workbench.findings.measure import Measure, reward_digits
from ...workbench.storage.answer import (
    StepGroup,
    answering,
    first_of_each_kind,
    from_steps,
    grouped,
    takeaway_of,
)
from ...workbench.storage.record import StepRecord
from ...workbench.storage.run import Run
from . import markup, scope
from .catalog import listed
from .user_steps import opening_example

# These measure both models on the same problems. The first two also give the gain between them.
_BOTH_MODELS = ("cross_sample", "gain_sources", "sample")
_SAMPLED_BY = ("sampling", "greedy", "direction")


def answer(run: Run) -> str:
    groups = [group.entries for group in answering(run.record, takeaway_of)]
    parts = [scope.caution(run)]
    for entries in groups:
        sentences = (markup.tag("p", "", markup.escaped(takeaway_of(entry))) for entry in entries)
        parts += [scope.origin(run, *_ids(entries)), markup.tag("div", "fp-answer", *sentences)]
    if not any(parts) and (done := finished(run)):
        return scope.origin(run, *_ids(done))
    return "".join(parts)


def summaries(run: Run) -> list[StepRecord]:
    """The steps that speak for others. Their tables and charts stand in for one pair's."""
    return [entry for entry in finished(run) if entry.get("speaks_for")]


def worked_example(run: Run) -> str:
    if (entry := opening_example(run)) is None or entry["example"] is None:
        return ""
    origin = scope.origin_if_mixed(run, entry["id"])
    return origin + markup.worked_example(entry["example"], f"From {entry['id']}." * (not origin))


def key_findings(run: Run) -> list[tuple[StepRecord, str]]:
    """One sentence from the first step of each kind, unless the answer has said it."""
    entries = first_of_each_kind(run.record, finished(run))
    entries = [entry for entry in entries if not entry.get("speaks_for")]
    return [(e, e["key_finding"]) for e in entries if e["key_finding"] not in ("", e["takeaway"])]


def highlights(run: Run) -> list[dict[str, Any]]:
    """For a table. Where the steps differ, a label says what its figure is about."""
    return [
        highlight | {"label": ", ".join(filter(None, (highlight["label"], contrast)))}
        for entries, contrast in _with_highlights(run)
        for _, highlight in _highlights(entries)
    ]


def _with_highlights(run: Run) -> list[StepGroup]:
    entries = (entry for entry in finished(run) if entry["highlights"])
    return grouped(run.record, first_of_each_kind(run.record, entries))


def _highlights(entries: list[StepRecord]) -> list[tuple[str, dict[str, Any]]]:
    """Each with its step's id. A gain stands beside the two accuracies that it was taken from."""
    rank = {name: number for number, name in enumerate(_BOTH_MODELS)}
    by_label: dict[str, tuple[str, dict[str, Any]]] = {}
    for entry in sorted(entries, key=lambda entry: rank.get(entry["name"], len(rank))):
        for highlight in entry["highlights"]:
            if highlight["figure"]["value"] is not None:
                by_label.setdefault(highlight["label"], (entry["id"], highlight))
    return list(by_label.values())


def figure_text(highlight: dict[str, Any]) -> tuple[str, str]:
    """Its value, and its interval if it has one."""
    value, low, high = (highlight["figure"][part] for part in ("value", "low", "high"))
    digits = reward_digits(value, low or 0, high or 0)
    scale, style, unit = {
        "share": (100, "z.1f", "%"),
        "points": (100, "+z.1f", " points"),
        "reward": (1, f"z.{digits}f", ""),
        "reward_change": (1, f"+z.{digits}f", ""),
    }[highlight["unit"]]
    interval = "" if low is None else f"({scale * low:{style}} to {scale * high:{style}})"
    return f"{scale * value:{style}}{unit}", interval


def highlight_cards(run: Run) -> str:
    """A row for each group of steps whose figures can be compared."""
    rows = []
    for group in _with_highlights(run):
        if figures := _highlights(group.entries):
            step_ids = dict.fromkeys(step_id for step_id, _ in figures)
            cards = markup.cards(_card(step_id, highlight) for step_id, highlight in figures)
            rows.append(scope.origin_if_mixed(run, *step_ids) + cards)
    return "".join(rows)


def _card(step_id: str, highlight: dict[str, Any]) -> str:
    value, interval = figure_text(highlight)
    notes = interval, highlight["note"], f"from {step_id}"
    return markup.card(highlight["label"], value, notes, highlight["colour"])


class MainChart(NamedTuple):
    chart: dict[str, Any]
    step_ids: list[str]

    @classmethod
    def of(cls, chart: dict[str, Any], step_ids: list[str]) -> "MainChart":
        """The steps go into its note too, so that a picture of it keeps them."""
        note = ". ".join(filter(None, (from_steps(step_ids), chart["note"])))
        return cls(chart | {"note": note}, step_ids)


@lru_cache(maxsize=8)
def recovery_chart(run: Run) -> MainChart | None:
    """The headline's step, with the points of all others that sampled the same way."""
    ids = _ids(finished(run, "cross_sample"))
    if not ids:
        return None
    ways = [
        [scope.scope_of(run, step_id), *(options_of(run, step_id)[key] for key in _SAMPLED_BY)]
        for step_id in ids
    ]
    alike = [step_id for step_id, way in zip(ids, ways, strict=True) if way == ways[0]]
    curve = pd.concat(run.table("cross_sampling", step=step_id) for step_id in alike)
    curve = curve.drop_duplicates(["policy", "control"])
    [chart] = CrossSampleResult(curve, pd.DataFrame()).charts()
    return MainChart.of(asdict(chart), alike)


@lru_cache(maxsize=8)
def pass_at_k_chart(run: Run) -> MainChart | None:
    """From `gain_sources`, or else from the first step that sampled both models several times."""
    for entry in finished(run, "gain_sources"):
        return MainChart.of(entry["charts"][0], [entry["id"]])
    for entry in finished(run, *_BOTH_MODELS):
        rollouts = listed(run, entry["id"])
        solved = right_counts(*(rollouts[rollouts.policy == role] for role in ("base", "rl")))
        if len(solved) and (samples := int(solved[["n_base", "n_rl"]].max().min())) > 1:
            curves = pass_at_k(solved, default_ks(samples))
            return MainChart.of(asdict(pass_chart(curves, Measure.of(rollouts))), [entry["id"]])
    return None


def _ids(entries: list[StepRecord]) -> list[str]:
    return [entry["id"] for entry in entries]
