"""Which steps of a run are users' analyses. The record says so, and nothing is imported."""

from ...workbench.storage.answer import summed_up
from ...workbench.storage.record import StepRecord
from ...workbench.storage.run import Run


def is_user_step(run: Run, entry: StepRecord) -> bool:
    """A stored config names a user's analysis as `FILE.py:Class` or `MODULE:Class`."""
    return any(
        ":" in name and options["id"] == entry["id"]
        for step in run.record["config"]["steps"]
        for name, options in step.items()
    )


def all_findings(entry: StepRecord) -> list[str]:
    """Its findings, after its key finding if that is not one of them, as a user's may not be."""
    key_finding, findings = entry["key_finding"], entry["findings"]
    return [key_finding, *findings] if key_finding and key_finding not in findings else findings


def opening_example(run: Run) -> StepRecord | None:
    """The step whose worked example follows the run's answer."""
    silent = summed_up(run.record)
    return next((e for e in run.record["steps"] if e["example"] and e["id"] not in silent), None)


def without_user_steps(run: Run) -> Run:
    """For reading a built-in table across steps. A user's table may have its name."""
    record = run.record.copy()
    record["steps"] = [entry for entry in record["steps"] if not is_user_step(run, entry)]
    return Run(run.folder, record)
