"""The whole update's metrics, and the sentences that tell them."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ...workbench.core.errors import counted
from .result import WeightsResult

if TYPE_CHECKING:
    from ...workbench.weights.update import Update

_MEDIAN_METRICS = ("stable_rank", "rank_1_share", "spectral_drift", "mean_angle", "max_angle")
_NOTABLE_ROUNDING = 0.05


def summarise(result: WeightsResult, other_runs: Sequence[str]) -> dict[str, Any]:
    tensors, matrices = result.weights, result.matrices
    summary: dict[str, Any] = {
        "tensors": len(tensors),
        "changed_tensors": (tensors.delta_norm > 0).sum(),
        "delta_norm": np.linalg.norm(tensors.delta_norm),
        "rounding_norm": np.linalg.norm(tensors.rounding_norm.fillna(0)),
        "unchanged_share": np.average(tensors.unchanged_share, weights=tensors.entries),
    }
    for metric in _MEDIAN_METRICS:
        summary[metric] = matrices[metric].median()
        summary[f"{metric}_chance"] = matrices[f"{metric}_chance"].median()
    changed_entries = matrices.entries * (1 - matrices.unchanged_share)
    summary |= _weighted_means(matrices, "principal_overlap", changed_entries)
    summary["others"] = {}
    for name in other_runs:
        rows = result.weight_overlaps[result.weight_overlaps.model == name]
        jaccard = _weighted_means(rows, "jaccard", rows.entries)
        summary["others"][name] = jaccard | _weighted_means(rows, "subspace_overlap", 1)
    return summary


def _weighted_means(rows: pd.DataFrame, metric: str, weights: pd.Series | int) -> dict[str, float]:
    """The means of a metric and of its controls, over the rows that have the metric."""
    row_weights = weights * rows[metric].notna()
    return {
        column: (rows[column] * row_weights).sum() / (row_weights.sum() or np.nan)
        for column in (metric, f"{metric}_chance", f"{metric}_noise")
        if column in rows
    }


def sentences(result: WeightsResult, summary: dict[str, Any], lora_rank: int | None) -> list[str]:
    matrices = result.matrices
    findings = [_size(result.weights, summary)]
    if len(matrices):
        findings.append(_stable_rank(matrices, summary))
    if matrices.spectral_drift.notna().any():
        findings.append(_drift(matrices, summary))
    if pd.notna(summary["principal_overlap"]):
        findings.append(_principal_overlap(summary))
    if lora_rank:
        findings.append(_lora_caution(lora_rank))
    if summary["rounding_norm"]:
        findings.append(_rounding(result.weights, summary))
    for name, overlap in summary["others"].items():
        findings.append(_between_runs(name, overlap))
    return findings


def left_out(update: "Update") -> Iterator[str]:
    if rows := update.added_rows:
        yield (
            f"Left out: {counted(rows, 'row')} of RL's embedding and head, for added tokens or "
            "padding that the base lacks."
        )
    if count := max(len(side.other_keys) for side in update.sides):
        yield (
            f"Left out: {counted(count, 'tensor')} outside the language model, such as a vision "
            "tower's."
        )


def _size(tensors: pd.DataFrame, summary: dict[str, Any]) -> str:
    changed, all_tensors = tensors[tensors.delta_norm > 0], counted(len(tensors), "tensor")
    if changed.empty:
        return f"The update changes none of {all_tensors}."
    largest = changed.iloc[changed.delta_norm.argmax()]
    return (
        f"The update changes {len(changed):,} of {all_tensors}, by a median "
        f"{100 * changed.relative_norm.median():.3g}% of their norm; "
        f"over all of them, {summary['unchanged_share']:.1%} of entries are unchanged in bfloat16. "
        f"Its norm is {summary['delta_norm']:.3g}, "
        f"and largest in {largest.tensor} ({largest.delta_norm:.3g})."
    )


def _stable_rank(matrices: pd.DataFrame, summary: dict[str, Any]) -> str:
    return (
        f"Over {len(matrices):,} changed matrices, its median stable rank is "
        f"{summary['stable_rank']:.1f}, and its top direction holds {summary['rank_1_share']:.1%} "
        f"of its squared norm. Gaussian noise has {summary['stable_rank_chance']:.1f} and "
        f"{summary['rank_1_share_chance']:.1%}."
    )


def _drift(matrices: pd.DataFrame, summary: dict[str, Any]) -> str:
    return (
        f"The weights' spectrum drifts by a median {summary['spectral_drift']:.2g}, and their top "
        f"{matrices.directions.max()} directions turn by {summary['mean_angle']:.2f}° on average "
        f"({summary['max_angle']:.2f}° at the widest). Noise of the update's norm gives "
        f"{summary['spectral_drift_chance']:.2g} and {summary['mean_angle_chance']:.2f}° "
        f"({summary['max_angle_chance']:.2f}°)."
    )


def _principal_overlap(summary: dict[str, Any]) -> str:
    return (
        f"{summary['principal_overlap']:.1%} of the changed entries are principal weights, against "
        f"{summary['principal_overlap_chance']:.1%} by chance, and "
        f"{summary['principal_overlap_noise']:.1%} for noise: rounding hides a step more easily in "
        "a large weight."
    )


def _lora_caution(rank: int) -> str:
    return (
        f"This comes from a LoRA adapter of rank {rank}, so some of that follows from LoRA and not "
        f"from the training: the spectrum ends at {rank} values, the stable rank is at most "
        f"{rank}, the top direction holds at least {1 / rank:.0%}, and tensors without an adapter "
        "cannot change. "
        "The update is dense where it applies: there, unchanged entries and principal overlap "
        "show only what a merge into bfloat16 would round away."
    )


def _rounding(tensors: pd.DataFrame, summary: dict[str, Any]) -> str:
    most_rounded = tensors.iloc[tensors.rounding_norm.argmax()]
    share = summary["rounding_norm"] / (summary["delta_norm"] or np.nan)
    text = (
        f"The base is stored in {most_rounded.dtype_base} and RL in {most_rounded.dtype_rl}. "
        f"Saving the untrained base so would show an update of norm {summary['rounding_norm']:.3g}"
    )
    if share > _NOTABLE_ROUNDING:
        return f"{text}, {share:.0%} of this one's: norms, ranks and angles are partly rounding."
    return f"{text}."


def _between_runs(name: str, overlap: dict[str, float]) -> str:
    wordings = {
        "jaccard": "the changed entries have a Jaccard index of",
        "subspace_overlap": "the updates' leading subspaces overlap by",
    }
    clauses = [
        f"{wording} {overlap[metric]:.3f} ({overlap[f'{metric}_chance']:.3f} by chance)"
        for metric, wording in wordings.items()
        if pd.notna(overlap[metric])
    ]
    text = f"Against '{name}', {', and '.join(clauses) or 'no tensor is changed by both'}."
    if pd.isna(overlap["jaccard"]):
        return text
    return (
        f"{text} Changes show more easily in small weights, which alone gives unrelated runs a "
        f"Jaccard index of {overlap['jaccard_noise']:.3f}."
    )
