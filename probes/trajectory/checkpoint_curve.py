"""`trajectory` with `reference: base`: a point of the curve for each checkpoint."""

import math
from functools import cache, partial
from pathlib import Path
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
from .curve import Curve, Point
from .curve_result import CurveResult, standing
from .lineage import Lineage
from .reading import Reading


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
    store, base, names = workspace.store, pair.fingerprint("base"), [part.name for part in parts]
    lineage = Lineage(store, stages[1:])
    curve = Curve(store, pair.tokenizer, texts, base, cutoff, lineage.training)
    lineage.take_up(curve)

    # They are kept by the checkpoint's fingerprint, so that they outlive it.
    def scores_path(fingerprint: str) -> Path:
        return store.path("checkpoint_scores", [base, fingerprint, graded])

    def norm_path(fingerprint: str) -> Path:
        return store.path("update_norms", [base, fingerprint, names])

    def further_columns(point: Point) -> Point:
        frames = (store.read(path(point["fingerprint"])) for path in (scores_path, norm_path))
        rows = (frame.to_dict("records")[0] for frame in frames if frame is not None)
        return {column: value for row in rows for column, value in row.items()}

    def reading(name: str) -> Reading:
        with progress.task(f"Reading {counted(len(texts), 'response')} with {name}"):
            return Reading.of(pair.model(name), texts)

    base_reading = cache(partial(reading, "base"))

    def both_readings(name: str) -> tuple[Reading, Reading]:
        return base_reading(), base_reading() if name == "base" else reading(name)

    if last.step not in curve.points:  # If the curve has later ones, the training has gone back.
        curve.forget_after(last.step)
    for stage in stages:
        fingerprint = stage.model.fingerprint
        if lineage.is_abandoned(stage, curve):
            continue
        if graded:
            scored, path = pd.DataFrame([_accuracy(sampler, stage.name)]), scores_path(fingerprint)
            if (stored := store.read(path)) is None or not stored.equals(scored):
                store.write(path, "checkpoint_scores", scored)
        if parts and store.read(path := norm_path(fingerprint)) is None:
            norm = pd.DataFrame({"delta_norm": [_delta_norm(workspace, stage, names)]})
            store.write(path, "update_norms", norm)
        is_new, read = stage.step not in curve.points, partial(both_readings, stage.name)
        point = curve.add(stage.step, str(stage.model.spec), fingerprint, read)
        pair.unload_auxiliaries()
        if is_new and stage.step:
            progress.note(f"  {standing(point, cutoff)}")
            curve.saved()  # By the time that a stopped run resumes, the checkpoint may be gone.
    result = curve.saved(further_columns)
    result.notes.extend([*notes, *lineage.settle(curve)])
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


def _delta_norm(workspace: Workspace, stage: Stage, names: list[str]) -> float:
    update = Update(workspace.pair.members["base"], stage.model, workspace.pair.devices["rl"])
    deltas = (update.delta(name) for name in names if update.may_change(name))
    return math.hypot(*(spectra.norm(spectra.as_matrix(delta)) for delta in deltas))
