"""The fields of run.json: enough to view a run, resume it and say how it was made."""

from typing import Any, Literal, NotRequired, TypedDict

StepState = Literal["pending", "done", "failed", "interrupted"]


class ModelRecord(TypedDict):
    source: str
    commit: str | None
    fingerprint: str


class StepRecord(TypedDict):
    id: str
    name: str
    """Its kind of analysis."""
    state: StepState
    inputs: str
    """The hash of all that it depends on."""
    models: dict[str, ModelRecord]
    dtype: str
    prompt: dict[str, Any] | None
    has_chat_template: NotRequired[bool]
    """Whether its pair's tokenizer has one. Earlier releases did not say."""
    seconds: float
    # What its analysis declares, so that a run can be shown without that analysis's code.
    topic: str
    leads_headline: bool
    makes_training_data: bool
    usual_part: str
    adapter: str | None
    # Its outcome.
    summary: dict[str, Any]
    findings: list[str]
    key_finding: str
    headline: str
    takeaway: str
    details: list[dict[str, Any]]
    example: dict[str, Any] | None
    speaks_for: NotRequired[list[str]]
    files: list[str]
    charts: list[dict[str, Any]]
    highlights: list[dict[str, Any]]
    tables: dict[str, list[str]]
    """By table, the paths of its shards in the run."""


class Hardware(TypedDict):
    system: str
    cpu_cores: int | None
    devices: list[Any]


class RunRecord(TypedDict):
    format_version: NotRequired[int]
    config: dict[str, Any]
    """Every key with its value, and absolute paths."""
    packages: dict[str, str]
    hardware: Hardware
    engine: int
    """The oldest engine that may have written shards in the folder."""
    warnings: list[str]
    steps: list[StepRecord]
