"""The columns of the tables. Stored runs depend on them: add to them, and change nothing."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

_TEXT, _COUNT, _FLAG, _NATS, _FIGURE = (
    pa.string(),
    pa.int64(),
    pa.bool_(),
    pa.float32(),
    pa.float64(),
)
_IDS = pa.list_(pa.int32())


def _columns(kind: pa.DataType, names: str) -> list[pa.Field]:
    """Columns of one type. A name that ends in `?` may be null, and so may any float."""
    nullable = pa.types.is_floating(kind)
    return [pa.field(n.rstrip("?"), kind, nullable or n.endswith("?")) for n in names.split()]


def _estimates(names: str) -> list[pa.Field]:
    """Figures, each with the two ends of its interval."""
    return _columns(_FIGURE, " ".join(f"{n} {n}_low {n}_high" for n in names.split()))


_RESPONSES = [
    *_columns(_TEXT, "rollout_id problem_id"),
    *_columns(_COUNT, "sample_index"),
    *_columns(_TEXT, "policy"),
    *_columns(_IDS, "prompt_ids token_ids"),
    *_columns(_TEXT, "text finish"),
    *_columns(_IDS, "switch_positions"),
    *_columns(_COUNT, "changed_tokens"),
]
_ROLLOUTS = [
    *_RESPONSES,
    *_columns(_FLAG, "correct?"),
    *_columns(_TEXT, "answer?"),
    *_columns(_FIGURE, "reward"),
    *_columns(_TEXT, "grade_error?"),
]
_SITE = [*_columns(_TEXT, "site component"), *_columns(_COUNT, "layer? head_index? neuron?")]
_PATCH = [
    *_columns(_TEXT, "method direction metric positions"),
    *_SITE,
    *_columns(_COUNT, "position?"),
    *_columns(_TEXT, "token? receiver?"),
]
_BY_LAYER = [*_columns(_TEXT, "model"), *_columns(_COUNT, "layer")]
_CASE = [*_columns(_COUNT, "case"), *_columns(_TEXT, "problem_id")]
_CASE_EFFECTS = [
    *_CASE,
    *_PATCH,
    *_columns(_FIGURE, "recipient patched donor effect"),
    *_columns(_FLAG, "flipped?"),
]
_BLEND = [
    *_columns(_TEXT, "policy"),
    *_columns(_FIGURE, "accuracy low high switched_share changed_share switches_per_response"),
    *_columns(_COUNT, "n problems"),
]
_FORK = [*_columns(_COUNT, "case"), *_columns(_TEXT, "token_of continued_by")]
_CONTINUATION = [
    *_columns(_TEXT, "problem_id"),
    *_columns(_COUNT, "sample_index prefix_length"),
    *_columns(_IDS, "token_ids"),
    *_columns(_TEXT, "text finish"),
    *_columns(_FLAG, "correct?"),
    *_columns(_TEXT, "grade_error?"),
]
_COSTS = [*_columns(_TEXT, "phase"), *_columns(_FIGURE, "seconds"), *_columns(_COUNT, "tokens")]
_FIELDS = {
    "problems": _columns(_TEXT, "problem_id question answer?"),
    "vocabulary": [*_columns(_COUNT, "token_id"), *_columns(pa.binary(), "bytes")],
    "tokenizer": [*_columns(_TEXT, "json"), *_columns(_COUNT, "bos_token_id? eos_token_id?")],
    "responses": _RESPONSES,
    "rollouts": _ROLLOUTS,
    "trials": [*_columns(_TEXT, "trial"), *_ROLLOUTS],
    "tokens": [
        *_columns(_TEXT, "rollout_id"),
        *_columns(_COUNT, "position token_id"),
        *_columns(_NATS, "js kl_rl_base kl_base_rl entropy_base entropy_rl logp_base logp_rl"),
        *_columns(_COUNT, "rank_base rank_rl"),
        *_columns(_IDS, "top_ids_base top_ids_rl"),
        *_columns(pa.list_(_NATS), "top_logp_base top_logp_rl"),
        *_columns(_NATS, "padded_mass js_top_p logp_base_of_rl_top"),
        *_columns(_COUNT, "rank_base_of_rl_top"),
    ],
    "token_totals": [
        *_columns(_TEXT, "rollout_id shard"),
        *_columns(_COUNT, "length decisions"),
        *_columns(_NATS, "mean_js max_js"),
    ],
    "noise_floor": [*_columns(_COUNT, "positions"), *_columns(_FIGURE, "js_p99 flip_share")],
    "cross_sampling": [
        *_columns(_TEXT, "direction gate"),
        *_columns(_FIGURE, "threshold percentile up_to"),
        *_columns(_FLAG, "greedy control"),
        *_columns(_TEXT, "control_kind?"),
        *_columns(_COUNT, "budget?"),
        *_columns(_TEXT, "policy"),
        *_columns(_FIGURE, "accuracy low high switched_share changed_share switches_per_response"),
        *_columns(_FIGURE, "recovery recovery_low recovery_high accuracy_base accuracy_rl"),
        *_columns(_FIGURE, "over_control over_control_low over_control_high"),
        *_columns(_COUNT, "n problems"),
    ],
    "thresholds": [*_columns(_TEXT, "writer gate"), *_columns(_FIGURE, "percentile threshold")],
    "breakdowns": [
        *_columns(_TEXT, "breakdown measure bin"),
        *_columns(_FIGURE, "value low high"),
        *_columns(_COUNT, "positions"),
    ],
    "js_percentiles": [*_columns(_TEXT, "measure"), *_columns(_FIGURE, "percentile value")],
    "entropy_detector": [
        *_columns(_FIGURE, "percentile threshold flagged_share shared_with_rl"),
        *_estimates("precision recall auroc"),
    ],
    "confidence_shifts": [
        *_columns(_TEXT, "rollout_id problem_id"),
        *_columns(_FLAG, "correct?"),
        *_columns(_FIGURE, "log_ratio log_ratio_per_token"),
    ],
    "token_changes": [
        *_columns(_COUNT, "token_id"),
        *_columns(_TEXT, "text"),
        *_columns(_COUNT, "positions changed"),
        *_columns(_FIGURE, "mean_js mean_log_ratio"),
    ],
    "substitutions": [
        *_columns(_COUNT, "token_base token_rl"),
        *_columns(_TEXT, "text_base text_rl"),
        *_columns(_COUNT, "positions"),
        *_columns(_FIGURE, "mean_js"),
    ],
    "reranking": [
        *_columns(_TEXT, "kind"),
        *_columns(_FIGURE, "share low high mean_rank_base mean_entropy_base entropy_ratio"),
        *_columns(_COUNT, "positions problems"),
    ],
    "extrapolation": [*_columns(_FIGURE, "gamma"), *_BLEND, *_estimates("over_rl")],
    "transfer": [*_columns(_FIGURE, "strength"), *_BLEND, *_estimates("gain")],
    "prefix_transfer": [
        *_columns(_TEXT, "writer finisher"),
        *_columns(_FIGURE, "cut accuracy low high"),
        *_estimates("over_finisher"),
        *_columns(_COUNT, "n problems"),
    ],
    "prefix_continuations": [
        *_columns(_TEXT, "writer finisher"),
        *_columns(_FIGURE, "cut"),
        *_CONTINUATION,
    ],
    "forks": [
        *_FORK,
        *_columns(_TEXT, "problem_id"),
        *_columns(_COUNT, "token_id"),
        *_columns(_FIGURE, "accuracy low high"),
        *_columns(_COUNT, "n"),
    ],
    "fork_continuations": [*_FORK, *_CONTINUATION],
    "pivot_searches": [
        *_columns(_TEXT, "rollout_id problem_id"),
        *_columns(_COUNT, "length"),
        *_columns(_FLAG, "fresh pivotal"),
        *_columns(_COUNT, "right n ungraded"),
    ],
    "pivotal_tokens": [
        *_columns(_TEXT, "rollout_id problem_id"),
        *_columns(_COUNT, "position token_id"),
        *_columns(_TEXT, "context text"),
        *_columns(_FIGURE, "search_change before after"),
        *_estimates("change"),
        *_columns(_FLAG, "confirmed"),
        *_columns(_COUNT, "n"),
    ],
    "step_potential": [
        *_columns(_TEXT, "rollout_id problem_id"),
        *_columns(_FLAG, "correct?"),
        *_columns(_COUNT, "steps_done position length"),
        *_columns(_FIGURE, "accuracy confidence potential"),
    ],
    "minimal_fixes": [
        *_columns(_TEXT, "problem_id"),
        *_columns(_COUNT, "start_size size?"),
        *_columns(_FLAG, "minimal"),
        *_columns(_FIGURE, "chance_without chance_with"),
        *_columns(_IDS, "positions tokens_base tokens_rl token_ids"),
        *_columns(_TEXT, "base_text text marked_text"),
        *_columns(_COUNT, "replays ungraded"),
    ],
    "pass_at_k": [*_columns(_COUNT, "k problems"), *_estimates("base rl gain")],
    "solved": [
        *_columns(_TEXT, "problem_id solved_by"),
        *_columns(_COUNT, "right_base n_base right_rl n_rl"),
    ],
    "gain_by_difficulty": [
        *_columns(_TEXT, "bin"),
        *_columns(_COUNT, "problems"),
        *_columns(_FIGURE, "base rl gain low high"),
    ],
    "gain_parts": [*_columns(_TEXT, "split part"), *_columns(_FIGURE, "gain low high")],
    "decisions": [
        *_columns(_COUNT, "case"),
        *_columns(_TEXT, "rollout_id problem_id"),
        *_columns(_COUNT, "position"),
        *_columns(_IDS, "context_ids"),
        *_columns(_COUNT, "token_base token_rl"),
        *_columns(_NATS, "js"),
    ],
    "case_effects": _CASE_EFFECTS,
    "effects": [*_PATCH, *_columns(_FIGURE, "effect low high"), *_columns(_COUNT, "flips? n")],
    "screened_neurons": [*_columns(_COUNT, "layer neuron"), *_columns(_FIGURE, "slope")],
    "circuit_nodes": [*_SITE, *_columns(_FIGURE, "estimate effect low high")],
    "circuit_edges": [
        *_columns(_TEXT, "sender receiver input"),
        *_columns(_FIGURE, "effect low high"),
    ],
    "circuit_trials": _CASE_EFFECTS,
    "faithfulness": [
        *_columns(_COUNT, "size"),
        *_estimates("restored random lead"),
        *_columns(_COUNT, "flips n problems"),
    ],
    "logit_lens": [
        *_CASE,
        *_columns(_TEXT, "run"),
        *_columns(_COUNT, "layer"),
        *_columns(_FIGURE, "logit_difference p_answer p_foil js"),
        *_columns(_COUNT, "rank_answer top_id"),
        *_columns(_TEXT, "top_text"),
    ],
    "partings": [*_CASE, *_columns(_COUNT, "parts_at? half_at?")],
    "logit_attributions": [
        *_CASE,
        *_columns(_TEXT, "run"),
        *_SITE,
        *_columns(_FIGURE, "contribution"),
    ],
    "attention_patterns": [
        *_CASE,
        *_columns(_TEXT, "run"),
        *_columns(_COUNT, "layer head_index"),
        *_columns(_FIGURE, "js"),
        *_columns(_IDS, "positions"),
        *_columns(pa.list_(pa.float32()), "weights"),
    ],
    "case_tokens": [
        *_CASE,
        *_columns(_TEXT, "run"),
        *_columns(pa.list_(_TEXT), "tokens"),
        *_columns(_TEXT, "answer foil"),
    ],
    "memory_evidence": [
        *_columns(_TEXT, "sign kind meaning"),
        *_columns(_FIGURE, "value low high threshold"),
        *_columns(_FLAG, "holds?"),
        *_columns(_COUNT, "problems"),
    ],
    "memory_labels": [
        *_columns(_TEXT, "problem_id"),
        *_columns(_FIGURE, "right_base right_rl"),
        *_columns(_FLAG, "gained guessable"),
    ],
    "memory_skipped": _columns(_TEXT, "analysis reason"),
    "perplexities": [
        *_columns(_TEXT, "problem_id model part"),
        *_columns(_COUNT, "tokens"),
        *_columns(_FIGURE, "log_prob perplexity"),
    ],
    "partial_prompts": [
        *_columns(_TEXT, "problem_id model"),
        *_columns(_FIGURE, "share rouge_l accuracy"),
        *_columns(_FLAG, "unanswerable"),
    ],
    "number_variants": [
        *_columns(_TEXT, "problem_id model"),
        *_columns(_COUNT, "variants"),
        *_columns(_FIGURE, "original accuracy all_solved stale"),
    ],
    "min_knn": [*_columns(_TEXT, "problem_id model question"), *_columns(_FIGURE, "distance")],
    "answer_lens": [
        *_columns(_TEXT, "problem_id model"),
        *_columns(_COUNT, "layer"),
        *_columns(_FIGURE, "probability"),
    ],
    "mlp_counterfactuals": [
        *_columns(_TEXT, "problem_id model part"),
        *_columns(_COUNT, "layer"),
        *_columns(_FIGURE, "sqrt_js"),
    ],
    "layer_probes": [*_BY_LAYER, *_columns(_FIGURE, "auc shuffled_best"), *_estimates("shuffled")],
    "ode_separation": [*_BY_LAYER, *_columns(_FIGURE, "separation shuffled")],
    "layer_scores": [*_columns(_COUNT, "layer"), *_columns(_FIGURE, "reset keep")],
    "memory_layers": _columns(_COUNT, "layer"),
    "steered_neurons": [
        *_columns(_COUNT, "layer neuron"),
        *_columns(_FIGURE, "activation overlap score"),
    ],
    "memory_edits": [
        *_columns(_TEXT, "edit"),
        *_columns(_FLAG, "control"),
        *_columns(_COUNT, "layer?"),
        *_columns(_FIGURE, "factor"),
        *_columns(_TEXT, "policy problem_id"),
        *_columns(_FIGURE, "accuracy"),
    ],
    "corrections": [
        *_columns(_TEXT, "rollout_id problem_id"),
        *_columns(_COUNT, "sample_index"),
        *_columns(_IDS, "prompt_ids token_ids"),
        *_columns(_FLAG, "correct"),
        *_columns(_FIGURE, "advantage"),
        *_columns(pa.list_(_NATS), "entropies surprisal js? kl? log_ratio? disagree?"),
        *_columns(_TEXT, "finish"),
        *_columns(_IDS, "top_base rivals top_rl?"),
    ],
    "gate_shares": [
        *_columns(_TEXT, "gate"),
        *_columns(_FIGURE, "percentile threshold share"),
        *_columns(_COUNT, "decisions rollouts"),
    ],
    "decision_evidence": [
        *_columns(_TEXT, "rollout_id problem_id"),
        *_columns(_COUNT, "position token_id rival_id"),
        *_columns(_FIGURE, "chance chance_rival change low high"),
        *_columns(_COUNT, "n"),
        *_columns(_FLAG, "confirmed"),
    ],
    "training_curve": [
        *_columns(_COUNT, "steps_done"),
        *_columns(_FLAG, "chosen"),
        *_columns(_FIGURE, "accuracy low high"),
        *_estimates("gain"),
        *_columns(_FIGURE, "loss seconds validation_seconds"),
        *_columns(_COUNT, "tokens? validation_tokens? n problems"),
    ],
    "training_data": [
        *_columns(_TEXT, "method gate?"),
        *_columns(_FIGURE, "gated_share"),
        *_columns(_COUNT, "sampled_problems mixed_problems? problems rollouts"),
    ],
    "training_costs": _COSTS,
    "first_costs": _COSTS,
    "comparison": [
        *_columns(_TEXT, "model"),
        *_columns(_FIGURE, "accuracy low high"),
        *_estimates("gain over_rl recovery changed_too same_token changed_elsewhere"),
        *_columns(_FIGURE, "response_tokens seconds"),
        *_columns(_COUNT, "tokens? decisions? n problems"),
    ],
    "comparison_at_k": [
        *_columns(_TEXT, "model"),
        *_columns(_COUNT, "k"),
        *_columns(_FIGURE, "passed low high"),
    ],
    "top_tokens": [*_columns(_TEXT, "model problem_id"), *_columns(_IDS, "top_ids")],
}  # fmt: skip
SCHEMAS = {name: pa.schema(fields) for name, fields in _FIELDS.items()}


def declare(name: str, **columns: str) -> None:
    """Fix a table's columns beside its analysis, by kind: `text="tensor kind", count="layer?"`."""
    kinds = {"text": _TEXT, "count": _COUNT, "flag": _FLAG, "figure": _FIGURE, "nats": _NATS}
    kinds |= {"ids": _IDS, "numbers": pa.list_(_NATS)}
    SCHEMAS[name] = pa.schema(
        field
        for kind, names in columns.items()
        for field in (_estimates(names) if kind == "estimates" else _columns(kinds[kind], names))
    )


def make_table(name: str, data: Sequence[Mapping[Any, Any]] | Mapping[str, Any]) -> pd.DataFrame:
    """A frame with the named table's columns and types, from rows or from columns."""
    build = pa.Table.from_pydict if isinstance(data, Mapping) else pa.Table.from_pylist
    return to_frame(build(data, schema=SCHEMAS[name]))


def as_table(name: str, frame: pd.DataFrame) -> pd.DataFrame:
    """The named table's columns of a wider frame."""
    return to_frame(to_arrow(name, frame))


def to_arrow(name: str, frame: pd.DataFrame) -> pa.Table:
    """A table that was never declared has the frame's own columns."""
    table = pa.Table.from_pandas(frame, schema=SCHEMAS.get(name), preserve_index=False)
    return table.replace_schema_metadata(None)


def to_frame(table: pa.Table) -> pd.DataFrame:
    frame = table.to_pandas()
    for field in table.schema:
        # Otherwise a column's type would depend on whether it happens to hold a null.
        if field.nullable and field.type in (_COUNT, _FLAG):
            frame[field.name] = frame[field.name].astype(
                "Int64" if field.type == _COUNT else "boolean"
            )
    return frame
