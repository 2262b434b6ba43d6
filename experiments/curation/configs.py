"""The steps and configs that make a curated dataset again, or go on from it.

Each of them keeps out the evaluation problems that the run does.
"""

from itertools import count
from typing import Any

from ...interventions.export.analysis import Export
from ...interventions.export.choices import ExportOverrides, NamedEdit, StepChoices
from ...interventions.export.curation import RolloutEdit
from ...interventions.export.formats import Format
from ...interventions.export.measured import BEST_TRAINING
from ...workbench.analysis import TrainingAnalysis
from ...workbench.engine.gate import Gate
from ...workbench.storage.run import Run
from ..config import SECTIONS
from ..excerpt import excerpt
from ..stored import options_of
from .draft import Draft
from .evaluation import exclusions


def dataset_config(draft: Draft, gate: Gate, format: Format) -> dict[str, Any]:
    """A config whose last step writes this dataset."""
    config, step = draft.run.record["config"], _curated_step(draft, gate, format)
    short = excerpt(config | {"steps": [*config["steps"], as_written(step)]}, [step.id])
    *earlier, last = (options for entry in short["steps"] for options in entry.values())
    # The step itself is still there if an added response is that of a model trained on its data.
    if all(options["id"] != draft.step.id for options in earlier):
        last["id"] = draft.step.id
    return short


def training_config(draft: Draft, gate: Gate, format: Format) -> dict[str, Any]:
    """The run's config, with steps that write this dataset and train on it."""
    config, step = draft.run.record["config"], _curated_step(draft, gate, format)
    given = as_written(step)["export"]
    shared = {name: given[name] for name in given if name in TrainingAnalysis.model_fields}
    training = shared | {"id": _free_id(draft.run, "train"), "data": step.id} | BEST_TRAINING
    return config | {"steps": [*config["steps"], as_written(step), {"train": training}]}


def first_step_options(run: Run, chosen: ExportOverrides) -> dict[str, Any]:
    """For the export step of a run that has none."""
    return chosen.model_dump(mode="json", exclude_none=True) | exclusions(run)


def scored_by_rl(step: Export, gate: Gate, format: Format) -> Export:
    """Its rollouts under a gate that compares the models, which its own data cannot serve."""
    changes = {"id": f"{step.id}_with_rl", "gate": gate, "format": format}
    return step.model_copy(update=changes | {"choices": StepChoices(edits=step.choices.edits)})


def reads_rl(run: Run, step: Export) -> bool:
    """Whether its rows have the RL model's scores, as those from a profile do."""
    has_rl = (step.pair.rl if step.pair else run.record["config"]["pair"]["rl"]) is not None
    return not step.max_problems or step.reads_rl(has_rl)


def as_written(step: Export) -> dict[str, Any]:
    """As an entry of `steps`. Its sections are whole, or the config's would fill them in."""
    sections = step.model_dump(mode="json", include=set(SECTIONS))
    options = step.model_dump(mode="json", exclude_defaults=True)
    return {"export": options | {name: keys for name, keys in sections.items() if keys}}


def _curated_step(draft: Draft, gate: Gate, format: Format) -> Export:
    """The draft's step under a new id, with all that was chosen as its options."""
    run, curation = draft.run, draft.curation
    edits = tuple(
        NamedEdit(rollout=name, **dict(edit) if name in curation.added_ids else _in_place(edit))
        for name, edit in curation.edits.items()
    )
    step = draft.step
    if not draft.step_id:
        source = options_of(run, draft.source)
        sections = {name: source[name] for name in ("pair", "problems")}
        given = as_written(step)["export"] | sections | {"choices": {"edits": edits}}
        step = Export.of(**given | {"max_problems": 0})
    step = step.model_copy(update={"id": _free_id(run, f"{step.id}_curated")})
    plain = step.model_copy(
        update={"gate": gate, "format": format, "choices": StepChoices(edits=edits)}
    )
    # The step's own gate and format also say what is verified, and which models score.
    if reads_rl(run, plain) == reads_rl(run, step) and (not step.verify or gate == step.gate):
        return plain
    choices = StepChoices(gate=gate, format=format, edits=edits)
    return step.model_copy(update={"choices": choices})


def _in_place(edit: RolloutEdit) -> dict[str, Any]:
    """An edit of one of the step's own rollouts needs no profile."""
    return edit.model_dump(exclude={"profile", "gated"})


def _free_id(run: Run, stem: str) -> str:
    taken = {*run.record["config"]["models"], *(entry["id"] for entry in run.record["steps"])}
    names = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
    return next(name for name in names if name not in taken)
