"""Fills in the fields that the first release did not write to run.json.

That release took them from its own analyses, which were the only ones. These tables describe
stored data, so they never change.
"""

from typing import Any, cast

from .record import RunRecord

_TOPICS = {
    "Divergence": "profile reranking",
    "Cross-sampling": "cross_sample extrapolate transfer prefix_transfer",
    "Decisions": "forks pivotal_tokens step_potential minimal_fix",
    "Circuits": "patch path_patch attribution_patch circuit lens memorisation",
    "Weights": "weights weight_edits",
    "Trajectory": "trajectory forecast",
    "Representations": "representations",
    "Export": "export train compare",
}
_TOPIC_OF = {name: topic for topic, names in _TOPICS.items() for name in names.split()}
_USUAL_PARTS = {"export": "train", "train": "train", "compare": "test"}
_KEY_FINDING_AT = {
    "profile": 1,
    "cross_sample": 3,
    "forks": 1,
    "minimal_fix": 1,
    "patch": 1,
    "path_patch": 1,
    "attribution_patch": 1,
    "weight_edits": 1,
}


def migrated(record: dict[str, Any]) -> RunRecord:
    steps = [_implied(entry) | entry for entry in record["steps"]]
    return cast(RunRecord, {"engine": 1} | record | {"steps": steps})


def _implied(entry: dict[str, Any]) -> dict[str, Any]:
    name = entry["name"]
    up_to_key = entry["findings"][: _KEY_FINDING_AT.get(name, 0) + 1]
    return {
        "topic": _TOPIC_OF.get(name, "Findings"),
        "leads_headline": name == "profile",
        "makes_training_data": name in ("export", "train"),
        "usual_part": _USUAL_PARTS.get(name, ""),
        "adapter": f"adapters/{entry['id']}" if name == "train" else None,
        "key_finding": up_to_key[-1] if up_to_key else "",
        "highlights": [],
        "takeaway": "",
        "details": [],
        "example": None,
    }
