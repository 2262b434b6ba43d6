"""`trajectory` with `reference: base`: a point of the curve for each checkpoint."""

import math
import re
from functools import cache, partial
from typing import Any

import pandas as pd

from ...workbench.core import progress
from ...workbench.core.errors import counted
from ...workbench.engine.policy import Policy
from ...workbench.pair.history import History, Stage
from ...workbench.rollouts.sampler import Sampler
from ...workbench.stats import scores
from ...workbench.weights import spectra
from ...workbench.weights.update import Part, Update
from ...workbench.workspace import Workspace
from .curve import Curve
from .curve_result import CurveResult, standing
from .reading import Reading

_LAST_NUMBER = re.compile(r"\d+(?=\D*$)")


def follow_checkpoints(
    workspace: Workspace, responses: int, cutoff: float, accuracy: bool, parts: list[Part]
) -> CurveResult:
    pair, sampler = workspace.pair, workspace.sampler()
    (*earlier, last), notes = History.of(pair, may_be_one=True)
    # The last one has the name that it will keep, so that nothing is done again for it.
    last = last._replace(name=pair.add_auxiliary(f"step-{last.step}", last.model))
    stages = [Stage("base", 0, pair.members["base"]), *earlier, last]
    texts = sampler[Policy("base")].drop_duplicates("problem_id").head(responses)
    graded = accuracy and sampler.task.is_graded and sampler.task.fingerprint(pair)
    training = _LAST_NUMBER.sub("*", str(stages[1].model.spec))
    setting = training, graded, [part.name for part in parts]
    curve = Curve(workspace.store, pair.tokenizer, texts, pair.fingerprint("base"), cutoff, setting)

    def reading(name: str) -> Reading:
        with progress.task(f"Reading {counted(len(texts), 'response')} with {name}"):
            return Reading.of(pair.model(name), texts)

    base_reading = cache(partial(reading, "base"))

    def both_readings(name: str) -> tuple[Reading, Reading]:
        return base_reading(), base_reading() if name == "base" else reading(name)

    if last.step not in curve.points:  # If the curve has later ones, the training has gone back.
        curve.forget_after(last.step)
    for stage in stages:
        further = _accuracy(sampler, stage.name) if graded else {}
        further |= {"delta_norm": _delta_norm(workspace, stage, parts)} if parts else {}
        is_new, source = stage.step not in curve.points, str(stage.model.spec)
        read = partial(both_readings, stage.name)
        point = curve.add(stage.step, source, stage.model.fingerprint, read, **further)
        pair.unload_auxiliaries()
        if is_new and stage.step:
            progress.note(f"  {standing(point, cutoff)}")
            curve.saved()  # By the time that a stopped run resumes, the checkpoint may be gone.
    if gone := sorted(curve.points.keys() - {stage.step for stage in stages}):
        steps = ", ".join(map(str, gone))
        notes.append(f"These steps' checkpoints are no longer listed. Their points stay: {steps}.")
    result = curve.saved()
    result.notes.extend(notes)
    return result


def _accuracy(sampler: Sampler, name: str) -> dict[str, Any]:
    base, rollouts = sampler[Policy("base")], sampler[Policy(name)]
    return {
        **scores.accuracy(rollouts).columns("accuracy"),
        **scores.gain(base, rollouts).columns("gain"),
        "outcome": sampler.task.grading.outcome,
        "n": scores.graded_count(rollouts),
        "problems": scores.graded_problems(rollouts),
    }


def _delta_norm(workspace: Workspace, stage: Stage, parts: list[Part]) -> float:
    base, store, names = workspace.pair.members["base"], workspace.store, [p.name for p in parts]
    path = store.path("update_norms", [base.fingerprint, stage.model.fingerprint, names])
    if (stored := store.read(path)) is None:
        update = Update(base, stage.model, workspace.pair.devices["rl"])
        deltas = (update.delta(name) for name in names if update.may_change(name))
        norm = math.hypot(*(spectra.norm(spectra.as_matrix(delta)) for delta in deltas))
        store.write(path, "update_norms", stored := pd.DataFrame({"delta_norm": [norm]}))
    return float(stored.delta_norm[0])
