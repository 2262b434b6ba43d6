"""Each method's vectors, made from RL's responses to the fitting problems, and saved."""

import json
import math
import shutil
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

import pandas as pd
import torch

from ...workbench.data.problems import question_key
from ...workbench.engine.policy import Policy
from ...workbench.models.steering_files import Vectors, write_vectors
from ...workbench.pair.preflight import shape
from ...workbench.storage.files import atomic
from ...workbench.storage.tables import make_table
from ...workbench.weights.provenance import PROVENANCE, Provenance
from ...workbench.workspace import Workspace
from .activations import mean_differences, typical_norms
from .fitting import Fit
from .options import Method, Split, SteeringOptions
from .readings import Reader
from .tables import STEERING_MEANS, STEERING_NORMS
from .targets import read_targets, targets_key

_RESPONSES_FOR_A_GLANCE = 8
_RESPONSES_FOR_MEANS = 32


class VectorMaker:
    def __init__(self, workspace: Workspace, options: SteeringOptions, split: Split) -> None:
        self._workspace, self._options, self._split = workspace, options, split
        self._pair = workspace.pair
        self._layers = sorted(set(options.layers or range(len(self._pair.layout.blocks))))
        most = options.responses_to_fit
        if "fitted" not in options.methods:
            most = min(most, _RESPONSES_FOR_MEANS)
        self._rollouts = self._rl_responses(most).head(most)
        self._targets = read_targets(workspace, self._rollouts, options.max_tokens)
        self.curve: list[dict[str, float]] = []

    def make(self, method: Method) -> Vectors:
        if method == "mean_difference":
            return self._mean_differences()
        fit = Fit(self._workspace, self._options, self._targets, self.norms, self._start())
        vectors, self.curve = fit.run()
        return vectors

    @cached_property
    def norms(self) -> dict[int, float]:
        """By layer, the typical norm of the base's residual stream."""
        targets = self._targets[:_RESPONSES_FOR_A_GLANCE]

        def compute() -> pd.DataFrame:
            norms = typical_norms(self._pair.model("base"), targets, self._layers)
            return make_table(STEERING_NORMS, {"layer": self._layers, "norm": norms})

        inputs = [targets_key(self._pair, targets), self._layers]
        stored = self._workspace.cached(STEERING_NORMS, inputs, compute)
        return dict(zip(self._layers, stored.norm, strict=True))

    def counts(self) -> dict[str, Any]:
        return {
            "problems": self._rollouts.problem_id.nunique(),
            "responses": len(self._targets),
            "positions": sum(target.positions for target in self._targets),
            "cut_responses": (self._rollouts.token_ids.map(len) > self._options.max_tokens).sum(),
            "left_out": self._split.left_out,
        }

    def save(self, by_method: dict[Method, Vectors], out: Path) -> None:
        """The first method's go in `out`, and another's in a subfolder of its name."""
        questions = sorted({question_key(problem.question) for problem in self._split.fitting})
        provenance = json.dumps(Provenance(questions, None, None)._asdict())
        first, *others = by_method
        for method, vectors in by_method.items():
            folder = out if method == first else out / method
            with atomic(folder / PROVENANCE) as path:
                path.write_text(provenance, encoding="utf-8")
                write_vectors(folder, vectors, self._pair.spec.base, method)
        for stale in set(get_args(Method)) - set(others):
            shutil.rmtree(out / stale, ignore_errors=True)

    def _rl_responses(self, most: int) -> pd.DataFrame:
        """Every problem's first response comes before any second one, in the order of hashes."""
        workspace, problems = self._workspace, self._split.fitting
        if problems[0] in workspace.task.problems:
            rollouts = workspace.sample([Policy("rl")])
        else:
            samples = min(workspace.task.sampling.samples, math.ceil(most / len(problems)))
            task = replace(workspace.task, problems=problems).sampled(samples=samples)
            rollouts = workspace.sampler().on(task, "fit_on")[Policy("rl")]
        keys = {problem.id: question_key(problem.question) for problem in problems}
        keyed = rollouts.assign(key=rollouts.problem_id.map(keys)).dropna(subset="key")
        return keyed.sort_values(["sample_index", "key"], kind="stable")

    def _start(self) -> Vectors:
        """The fit begins at the mean difference, if there is one and it is nearer to RL than 0."""
        base, rl = self._pair.members["base"], self._pair.members["rl"]
        if shape(base) == shape(rl):
            reader = Reader(self._workspace, self._targets[:_RESPONSES_FOR_A_GLANCE])
            means = self._mean_differences()
            if reader.read(means).kl_sums.sum() < reader.base_kl_sums.sum():
                return means
        width = base.config.get_text_config().hidden_size
        return {layer: torch.zeros(width) for layer in self._layers}

    def _mean_differences(self) -> Vectors:
        targets = self._targets[:_RESPONSES_FOR_MEANS]

        def compute() -> pd.DataFrame:
            base, rl = self._pair.model("base"), self._pair.model("rl")
            means = mean_differences(base, rl, targets, self._layers).numpy()
            return make_table(STEERING_MEANS, {"layer": self._layers, "vector": list(means)})

        inputs = [targets_key(self._pair, targets), self._layers]
        stored = self._workspace.cached(STEERING_MEANS, inputs, compute)
        return dict(zip(self._layers, map(torch.tensor, stored.vector), strict=True))
