"""What a config plainly lacks, as far as that is known without torch or the models' files.

Only a plan can say that a step will work. This lets a form ask before it starts one.
"""

from pathlib import Path

from ..interventions.export import Export
from ..workbench.analysis import Analysis, GradedAnalysis
from ..workbench.core.errors import InputError
from ..workbench.data.readers.paths import is_glob
from .config import Experiment
from .user_analyses import is_users

_READ_CHECKPOINTS = {"trajectory", "forecast"}
_COMPARE_BOTH = {"profile", "reranking", "memorisation", "weights", "weight_edits"}
_COMPARE_BOTH |= {"representations", *_READ_CHECKPOINTS}
_AT_DECISIONS = {"patch", "path_patch", "attribution_patch", "circuit", "lens"}
_GRADE = {"memorisation", "step_potential", "export", "train", "compare"}
_TAKE_A_FILES_VERDICTS = {"export", "gain_sources"}


def needs_checkpoints(step: Analysis) -> bool:
    return not is_users(step) and step.name in _READ_CHECKPOINTS


def needs_rl(step: Analysis) -> bool:
    if is_users(step):
        return False
    if isinstance(step, Export):
        return step.gate.needs_rl
    if step.name in _AT_DECISIONS:
        return not getattr(step, "contrasts", None)
    return step.name in _COMPARE_BOTH or "rl" in getattr(step, "roles", [step.generating_policy])


def needs_answers(step: Analysis, experiment: Experiment) -> bool:
    """Whether it fails unless the problems have gold answers."""
    if is_users(step) or experiment.grading.reward:
        return False
    if experiment.rollouts and step.name in _TAKE_A_FILES_VERDICTS:
        return False
    return isinstance(step, GradedAnalysis) or step.name in _GRADE


def require_files(experiment: Experiment) -> None:
    """The files and folders that its problems, responses and pairs name. Each error has its key."""
    places: list[tuple[str, Path | None]] = [
        ("rollouts", file.path) for file in experiment.rollout_files
    ]
    owners: list[tuple[str, Experiment | Analysis]] = [("", experiment)]
    owners += [(f"steps.{step.id}.", step) for step in experiment.steps]
    for prefix, owner in owners:
        sources = owner.problems.members.values() if owner.problems else ()
        places += [(f"{prefix}problems", source.path) for source in sources]
        if pair := owner.pair:
            models = [("checkpoints", checkpoint) for checkpoint in pair.checkpoints]
            models += [("base", pair.base), *([("rl", pair.rl)] if pair.rl else [])]
            places += [(f"{prefix}pair.{key}", Path(model.path)) for key, model in models]
    for key, path in places:
        # A model's path is absolute, unless it is a hub id or the name of another model.
        if path and path.is_absolute() and not is_glob(path) and not path.exists():
            raise InputError(f"`{key}` names {path}, and nothing is there. Check the path.")
