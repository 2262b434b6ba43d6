"""Declared tables. Stored runs depend on their columns: add to them, and change nothing.

Those that analyses share are declared here. An analysis declares the others beside its code.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from . import columns

SCHEMAS: dict[str, pa.Schema] = {}


def declare(name: str, *groups: columns.Columns) -> str:
    """Fix a table's columns and their order. Returns its name."""
    SCHEMAS[name] = pa.schema(field for group in groups for field in group)
    return name


_RESPONSES = [
    *columns.text("rollout_id problem_id"),
    *columns.count("sample_index"),
    *columns.text("policy"),
    *columns.id_list("prompt_ids token_ids"),
    *columns.text("text finish"),
    *columns.id_list("switch_positions"),
    *columns.count("changed_tokens"),
    *columns.id_list("primary_draws?"),
]
_ROLLOUTS = [
    *_RESPONSES,
    *columns.flag("correct?"),
    *columns.text("answer?"),
    *columns.number("reward"),
    *columns.text("grade_error? outcome?"),
    *columns.flag("unreadable?"),
    *columns.id_list("context_positions?"),
]
declare("problems", columns.text("problem_id question answer? messages? options?"))
declare("vocabulary", columns.count("token_id"), columns.binary("bytes"))
declare("tokenizer", columns.text("json"), columns.count("bos_token_id? eos_token_id?"))
declare("responses", _RESPONSES)
declare("rollouts", _ROLLOUTS)
declare("trials", columns.text("trial"), _ROLLOUTS)
declare(
    "tokens",
    columns.text("rollout_id"),
    columns.count("position token_id"),
    columns.float32("js kl_rl_base kl_base_rl entropy_base entropy_rl logp_base logp_rl"),
    columns.count("rank_base rank_rl"),
    columns.id_list("top_ids_base top_ids_rl"),
    columns.float32_list("top_logp_base top_logp_rl"),
    columns.float32("padded_mass js_top_p logp_base_of_rl_top"),
    columns.count("rank_base_of_rl_top"),
    columns.text("span?"),
    columns.id_list("swapped_experts?"),
    columns.float32("rerouted_share"),
)
declare(
    "token_totals",
    columns.text("rollout_id shard"),
    columns.count("length decisions"),
    columns.float32("mean_js max_js"),
    columns.count("last_position?"),
)
declare(
    "noise_floor", columns.count("positions"), columns.number("js_p99 flip_share rerouted_share")
)
declare("thresholds", columns.text("writer gate"), columns.number("percentile threshold"))
declare(
    "decisions",
    columns.count("case"),
    columns.text("rollout_id problem_id"),
    columns.count("position"),
    columns.id_list("context_ids"),
    columns.count("token_base token_rl"),
    columns.float32("js"),
)
declare(
    "rollout_sources",
    columns.text("rollout_id place"),
    columns.flag("tokenised_again file_correct?"),
)
declare(
    "server_checks",
    columns.text("policy url model"),
    columns.flag("tokenised_again seeded"),
    columns.text("unchecked?"),
    columns.count("positions"),
    columns.number("difference rounding"),
)
SHARED_TABLES = frozenset(SCHEMAS)
_LATER_COLUMNS = {"tokens": ("span", "swapped_experts", "rerouted_share")}
"""Those that a frame from an earlier release may lack."""


def make_table(name: str, data: Sequence[Mapping[Any, Any]] | Mapping[str, Any]) -> pd.DataFrame:
    """A frame with the named table's columns and types, from rows or from columns."""
    build = pa.Table.from_pydict if isinstance(data, Mapping) else pa.Table.from_pylist
    return to_frame(build(data, schema=SCHEMAS[name]))


def as_table(name: str, frame: pd.DataFrame) -> pd.DataFrame:
    """The named table's columns of a wider frame."""
    return to_frame(to_arrow(name, frame))


def to_arrow(name: str, frame: pd.DataFrame) -> pa.Table:
    """A table that was never declared has the frame's own columns."""
    if absent := [column for column in _LATER_COLUMNS.get(name, ()) if column not in frame]:
        frame = frame.assign(**dict.fromkeys(absent))
    table = pa.Table.from_pandas(frame, schema=SCHEMAS.get(name), preserve_index=False)
    return table.replace_schema_metadata(None)


def to_frame(table: pa.Table) -> pd.DataFrame:
    frame = table.to_pandas()
    for field in table.schema:
        # Otherwise a column's type would depend on whether it happens to hold a null.
        if field.nullable and field.type in (pa.int64(), pa.bool_()):
            frame[field.name] = frame[field.name].astype(
                "Int64" if field.type == pa.int64() else "boolean"
            )
    return frame
