"""A run at a glance: its answer, headline figures and main charts."""

from dataclasses import asdict
from functools import lru_cache
from typing import Any

import pandas as pd

from ...experiments.stored import finished, options_of
from ...interventions.cross_sample import CrossSampleResult
from ...probes.gain_sources.pass_at_k import default_ks, pass_at_k, pass_chart, right_counts
from ...workbench.findings.measure import Measure, reward_digits
from ...workbench.storage.record import StepRecord
from ...workbench.storage.run import Run
from . import markup
from .catalog import listed
from .user_steps import opening_example

# These measure both models on the same problems, so their figures agree with each other.
_BOTH_MODELS = ("cross_sample", "gain_sources", "sample")
_SAMPLED_BY = ("pair", "problems", "sampling", "greedy", "direction")


def answer(run: Run) -> str:
    models = run.record["steps"][0]["models"]
    named = "  →  ".join(model["source"] for model in models.values())
    sentences = (markup.tag("p", "", markup.escaped(said)) for said in run.takeaways)
    return markup.tag("div", "fp-answer", *sentences) + markup.note(named)


def worked_example(run: Run) -> str:
    if (entry := opening_example(run)) is None or entry["example"] is None:
        return ""
    return markup.worked_example(entry["example"], f"From {entry['id']}.")


def key_findings(run: Run) -> list[tuple[StepRecord, str]]:
    """One sentence from the first step of each kind, unless the answer has said it."""
    entries = [e for e in _first_of_each_kind(run) if e["key_finding"] != e["takeaway"]]
    return [(entry, entry["key_finding"]) for entry in entries if entry["key_finding"]]


def highlights(run: Run) -> list[dict[str, Any]]:
    by_label: dict[str, dict[str, Any]] = {}
    for entry in sorted(
        _first_of_each_kind(run), key=lambda entry: entry["name"] not in _BOTH_MODELS
    ):
        for highlight in entry["highlights"]:
            if highlight["figure"]["value"] is not None:
                by_label.setdefault(highlight["label"], highlight)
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
    return markup.cards(
        markup.card(highlight["label"], value, [interval, highlight["note"]], highlight["colour"])
        for highlight in highlights(run)
        for value, interval in [figure_text(highlight)]
    )


@lru_cache(maxsize=8)
def recovery_chart(run: Run) -> dict[str, Any] | None:
    """The headline's step, with the points of all others that sampled the same way."""
    ids = [entry["id"] for entry in finished(run, "cross_sample")]
    if not ids:
        return None
    ways = [[options_of(run, step_id)[key] for key in _SAMPLED_BY] for step_id in ids]
    alike = [step_id for step_id, way in zip(ids, ways, strict=True) if way == ways[0]]
    curve = pd.concat(run.table("cross_sampling", step=step_id) for step_id in alike)
    curve = curve.drop_duplicates(["policy", "control"])
    [chart] = CrossSampleResult(curve, pd.DataFrame()).charts()
    return asdict(chart) | {"note": f"From {', '.join(alike)}"}


@lru_cache(maxsize=8)
def pass_at_k_chart(run: Run) -> dict[str, Any] | None:
    """From `gain_sources`, or else from the first step that sampled both models several times."""
    for entry in finished(run, "gain_sources"):
        return entry["charts"][0]
    for entry in finished(run, *_BOTH_MODELS):
        rollouts = listed(run, entry["id"])
        solved = right_counts(*(rollouts[rollouts.policy == role] for role in ("base", "rl")))
        if len(solved) and (samples := int(solved[["n_base", "n_rl"]].max().min())) > 1:
            curves = pass_at_k(solved, default_ks(samples))
            return asdict(pass_chart(curves, Measure.of(rollouts)))
    return None


def _first_of_each_kind(run: Run) -> list[StepRecord]:
    # Two users' files can each have a class of one name, on different topics.
    firsts: dict[tuple[str, str], StepRecord] = {}
    for entry in finished(run):
        firsts.setdefault((entry["name"], entry["topic"]), entry)
    return list(firsts.values())
