"""The typical size of the residual stream, and its mean difference between RL and the base."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from ...workbench.core import progress
from ...workbench.engine.hooks import Activation, HookPoint, hooked
from ...workbench.engine.session import running
from ...workbench.engine.tree import TOKENS_PER_PASS
from ...workbench.models.model import Model
from .steered import residuals
from .targets import Target


class _Batch(NamedTuple):
    ids: Int[np.ndarray, "row pos"]
    """Padded on the right, where no earlier position sees it."""
    predicts_response: Bool[np.ndarray, "row pos"]

    def of_response(self, residual: Activation) -> Float[Tensor, "pos d"]:
        return residual[torch.as_tensor(self.predicts_response, device=residual.device)].float()


def typical_norms(base: Model, targets: Sequence[Target], layers: list[int]) -> list[float]:
    """The median norm of each layer's output. A mean would follow a few huge activations."""
    norms: dict[HookPoint, list[Tensor]] = {point: [] for point in residuals(layers)}
    for batch in _batches(targets):

        def keep(point: HookPoint, value: Activation, _: Tensor, batch: _Batch = batch) -> Tensor:
            norms[point].append(batch.of_response(value).norm(dim=-1))
            return value

        with running(base), hooked(base, norms, keep):
            base.run(base.ids(batch.ids))
    return [float(torch.cat(parts).median()) for parts in norms.values()]


def mean_differences(
    base: Model, rl: Model, targets: Sequence[Target], layers: list[int]
) -> Float[Tensor, "layer d"]:
    """RL's mean output minus the base's, once the earlier layers' differences have been added.

    A difference is carried on by the residual stream. Measured on the plain base, it would be
    added again at every later layer.
    """
    sums, count = [], 0
    with progress.task("Measuring the mean difference", len(targets)) as advance:
        for batch in _batches(targets):
            positions = int(batch.predicts_response.sum())
            sums.append(positions * _differences(base, rl, batch, residuals(layers)))
            count += positions
            advance(len(batch.ids))
    means = torch.stack(sums).sum(0) / count
    if not means.isfinite().all():
        raise base.not_finite("while its activations, or RL's, were read")
    return means


def _differences(
    base: Model, rl: Model, batch: _Batch, points: list[HookPoint]
) -> Float[Tensor, "layer d"]:
    rl_means, differences = {}, {}

    def keep_mean(point: HookPoint, value: Activation, _: Tensor) -> Tensor:
        rl_means[point] = batch.of_response(value).mean(0).to(base.device)
        return value

    def match_mean(point: HookPoint, value: Activation, _: Tensor) -> Tensor:
        differences[point] = rl_means[point] - batch.of_response(value).mean(0)
        return value + differences[point].to(value.dtype)

    for model, edit in ((rl, keep_mean), (base, match_mean)):
        with running(model), hooked(model, points, edit):
            model.run(model.ids(batch.ids))
    return torch.stack([differences[point] for point in points]).cpu()


def _batches(targets: Sequence[Target]) -> Iterator[_Batch]:
    rows = max(1, TOKENS_PER_PASS // max(len(target.ids) for target in targets))
    for start in range(0, len(targets), rows):
        group = targets[start : start + rows]
        ids = np.zeros((len(group), max(len(target.ids) for target in group)), np.int64)
        predicts_response = np.zeros_like(ids, bool)
        for row, target in enumerate(group):
            end = len(target.ids)
            ids[row, :end] = target.ids
            predicts_response[row, end - target.positions : end] = True
        yield _Batch(ids, predicts_response)
