"""The result of `steering` in sentences."""

import math
from typing import Any

import pandas as pd

from ...workbench.core.errors import counted
from ...workbench.findings.charts import Highlight
from ...workbench.findings.details import share_of_gain
from ...workbench.findings.outcome import Outcome
from ...workbench.findings.sentences import failure_note, gain_sentence, no_gain
from ...workbench.findings.unreadable import FormatEffect, unreadable_counts
from ...workbench.stats.intervals import Estimate
from . import details
from .result import METHOD_NAMES, SteeringResult, band_name

Row = dict[Any, Any]


def steering_outcome(result: SteeringResult, folder: str) -> Outcome:
    rows = result.steering.to_dict("records")
    pairs = list(zip(rows[::2], rows[1::2], strict=True))
    first, its_control = pairs[0]
    findings = [
        *(_verdict(result, row, control) for row, control in pairs),
        _overshoot(rows),
        _bands(result),
        _layers(result),
        _tokens(result),
        _setting(result),
        _data(result),
    ]
    headline, highlights = "", []
    if result.has_gain:
        headline = (
            f"{counted(first['vectors'], 'steering vector')} on the base "
            f"recover{'s' * (first['vectors'] == 1)} {first['recovery']:z.0%} of the gain, and "
            f"random ones {its_control['recovery']:z.0%}"
        )
        highlights = [
            Highlight(
                f"Gain recovered by the {METHOD_NAMES[row['method']]}",
                Estimate.of(row, "recovery"),
                note=f"random vectors of equal norm: {control['recovery']:z.0%}",
            )
            for row, control in pairs
        ]
    return Outcome(
        findings=[finding for finding in findings if finding],
        summary={"steering": rows, "vectors": folder, "recovery": Estimate.of(first, "recovery")},
        takeaway=findings[0],
        details=[details.by_policy(result), details.by_layer(result)],
        headline=headline,
        highlights=highlights,
        files=[folder],
        charts=result.charts(),
    )


def _share(row: Row, name: str) -> str:
    value, low, high = Estimate.of(row, name)
    return f"{value:z.0%}" + ("" if pd.isna(low) else f" ({100 * low:z.0f} to {100 * high:z.0f})")


def _verdict(result: SteeringResult, row: Row, control: Row) -> str:
    is_fitted, count = row["method"] == "fitted", row["vectors"]
    added = counted(count, "fitted vector") if is_fitted else "RL's mean activation difference"
    if not result.has_gain:
        reason = no_gain(Estimate.of(row, "rl_gain"))
        opening = f"Adding {added} to the base"
        if pd.isna(row["kl_removed"]):
            return f"{opening} has nothing to reproduce: the base already has RL's distributions."
        text = (
            f"{opening} removes {_share(row, 'kl_removed')} of its divergence from RL, against "
            f"{_share(control, 'kl_removed')} for random vectors of the same size."
        )
        is_first = row["method"] == result.steering.method[0]
        return text + f" There is no gain to recover: {reason}." * is_first
    text = (
        f"With the trained model switched off, adding {added} to the base recovers "
        f"{share_of_gain(Estimate.of(row, 'recovery'))}, against {_share(control, 'recovery')} "
        "for random vectors of the same size."
    )
    if not row["over_control_low"] > 0:
        return f"{text} That is not measurably better than random."
    # Random vectors can harm the base, and beating them then shows nothing.
    return text if row["recovery_low"] > 0 else f"{text} That is not measurably above the base."


def _overshoot(rows: list[Row]) -> str:
    removed = {row["method"]: row["kl_removed"] for row in rows if not row["control"]}
    # A little is allowed for, as the optimiser's noise shows where the start was already exact.
    if removed.get("fitted", math.inf) < max(0, removed.get("mean_difference", 0)) - 0.05:
        return (
            "The fit ended further from RL than it began, so it understates what vectors can do. "
            "Lower `learning_rate`."
        )
    return ""


def _bands(result: SteeringResult) -> str:
    if not result.has_gain or result.steering_bands.empty:
        return ""
    bands = result.steering_bands.sort_values("recovery_lost", ascending=False).to_dict("records")
    most = bands[0]
    if not most["recovery_lost_low"] > 0:
        return (
            f"None of {len(bands)} runs of layers is measurably needed. Leaving out the vectors of "
            f"{band_name(most)} loses most: {share_of_gain(Estimate.of(most, 'recovery_lost'))}."
        )
    return (
        f"Of {len(bands)} runs of layers, the steered base loses most without the vectors of "
        f"{band_name(most)}: {share_of_gain(Estimate.of(most, 'recovery_lost'))}."
    )


def _layers(result: SteeringResult) -> str:
    layers = result.steering_layers.dropna(subset="kl_removed")
    if len(layers) < 2:
        return ""
    [best] = layers.nlargest(1, "kl_removed").to_dict("records")
    if not best["kl_removed_low"] > 0:
        return "Alone, no layer's vector brings the base measurably nearer to RL."
    together = _share(result.steering.to_dict("records")[0], "kl_removed")
    return (
        f"Alone, the vector of layer {best['layer']} brings the base nearest to RL: it removes "
        f"{_share(best, 'kl_removed')} of their divergence, and all together remove {together}."
    )


def _tokens(result: SteeringResult) -> str:
    promoted, suppressed = (
        details.named_tokens(result.moved_tokens(way)) for way in ("promoted", "suppressed")
    )
    if not (promoted and suppressed):
        return ""
    return f"Along RL's responses, the vectors promote {promoted}, and suppress {suppressed}."


def _setting(result: SteeringResult) -> str:
    row, measure, rollouts = result.steering.to_dict("records")[0], result.measure, result.rollouts
    base, rl = (rollouts[rollouts.policy == role] for role in ("base", "rl"))
    in_base, in_steered, in_rl = (
        measure.level(Estimate.of(row, f"{prefix}accuracy")) for prefix in ("base_", "", "rl_")
    )
    return (
        f"On {counted(row['problems'], 'problem')} that the vectors were not made from, the base "
        f"{measure.verb} {in_base}, the steered base {measure.preposition}{in_steered}, and RL "
        f"{measure.preposition}{in_rl}. "
        f"{gain_sentence(Estimate.of(row, 'rl_gain'), row['problems'], measure)}"
        f"{unreadable_counts(base, rl)}{FormatEffect.of(base, rl).note()}{failure_note(rollouts)}"
    )


def _data(result: SteeringResult) -> str:
    [data] = result.steering_data.to_dict("records")
    text = (
        f"The vectors were made from {counted(data['responses'], 'response')} of RL's to "
        f"{counted(data['problems'], 'other problem')}. Divergence is the KL from RL along "
        f"{counted(data['checked_responses'], 'unseen response')} of RL's, where the base's is "
        f"{Estimate.of(data, 'base_kl').plain(3)} nats a token."
    )
    if cut := data["cut_responses"] + data["checked_cut_responses"]:
        text += f" Of these responses, {cut:,} were read only as far as `max_tokens`."
    if data["left_out"]:
        left_out = counted(data["left_out"], "problem")
        text += f" Left out of `fit_on`, as they are measured on: {left_out}."
    return text
