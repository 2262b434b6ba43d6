"""The columns of every table. Stored runs depend on them: add to them, and change nothing."""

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


_RESPONSES = [
    *_columns(_TEXT, "rollout_id problem_id"),
    *_columns(_COUNT, "sample_index"),
    *_columns(_TEXT, "policy"),
    *_columns(_IDS, "prompt_ids token_ids"),
    *_columns(_TEXT, "text finish"),
    *_columns(_IDS, "switch_positions"),
    *_columns(_COUNT, "changed_tokens"),
]
_SITE = [
    *_columns(_TEXT, "method component"),
    *_columns(_COUNT, "layer? head_index?"),
    *_columns(_TEXT, "receiver?"),
]
_FIELDS = {
    "problems": _columns(_TEXT, "problem_id question answer?"),
    "vocabulary": [*_columns(_COUNT, "token_id"), *_columns(pa.binary(), "bytes")],
    "responses": _RESPONSES,
    "rollouts": [
        *_RESPONSES,
        *_columns(_FLAG, "correct?"),
        *_columns(_TEXT, "answer?"),
        *_columns(_FIGURE, "reward"),
        *_columns(_TEXT, "grade_error?"),
    ],
    "tokens": [
        *_columns(_TEXT, "rollout_id"),
        *_columns(_COUNT, "position token_id"),
        *_columns(_NATS, "js kl_rl_base kl_base_rl entropy_base entropy_rl logp_base logp_rl"),
        *_columns(_COUNT, "rank_base rank_rl"),
        *_columns(_IDS, "top_ids_base top_ids_rl"),
        *_columns(pa.list_(_NATS), "top_logp_base top_logp_rl"),
        *_columns(_NATS, "padded_mass"),
    ],
    "noise_floor": [*_columns(_COUNT, "positions"), *_columns(_FIGURE, "js_p99 flip_share")],
    "cross_sampling": [
        *_columns(_TEXT, "direction gate"),
        *_columns(_FIGURE, "threshold"),
        *_columns(_FLAG, "control"),
        *_columns(_COUNT, "budget?"),
        *_columns(_TEXT, "policy"),
        *_columns(_FIGURE, "accuracy low high switched_share changed_share switches_per_response"),
        *_columns(_FIGURE, "recovery recovery_low recovery_high accuracy_base accuracy_rl"),
        *_columns(_COUNT, "n problems"),
    ],
    "decisions": [
        *_columns(_COUNT, "case"),
        *_columns(_TEXT, "rollout_id problem_id"),
        *_columns(_COUNT, "position"),
        *_columns(_IDS, "context_ids"),
        *_columns(_COUNT, "token_base token_rl"),
        *_columns(_NATS, "js"),
    ],
    "case_effects": [
        *_columns(_COUNT, "case"),
        *_SITE,
        *_columns(_FIGURE, "recipient patched donor effect"),
    ],
    "effects": [*_SITE, *_columns(_FIGURE, "effect low high"), *_columns(_COUNT, "flips n")],
    "corrections": [
        *_columns(_TEXT, "rollout_id problem_id"),
        *_columns(_COUNT, "sample_index"),
        *_columns(_IDS, "prompt_ids token_ids"),
        *_columns(_FLAG, "correct"),
        *_columns(_FIGURE, "advantage"),
        *_columns(pa.list_(_NATS), "entropies"),
    ],
}  # fmt: skip
SCHEMAS = {name: pa.schema(fields) for name, fields in _FIELDS.items()}


def make_table(name: str, data: Sequence[Mapping[Any, Any]] | Mapping[str, Any]) -> pd.DataFrame:
    """A frame with the named table's columns and types, from rows or from columns."""
    build = pa.Table.from_pydict if isinstance(data, Mapping) else pa.Table.from_pylist
    return to_frame(build(data, schema=SCHEMAS[name]))


def to_arrow(name: str, frame: pd.DataFrame) -> pa.Table:
    table = pa.Table.from_pandas(frame, schema=SCHEMAS[name], preserve_index=False)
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
