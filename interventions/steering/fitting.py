"""One vector a layer, fitted by Adam so that the frozen base gives RL's distributions.

Each vector is learnt in units of its layer's typical activation, so one learning rate suits layers
and models of any scale. The fit goes in stages, and each stage's state is a shard. A stopped fit
therefore goes on from its last stage, and ends with the vectors that it would have had.
"""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ...workbench.core import progress
from ...workbench.core.errors import InputError, counted
from ...workbench.engine.scoring import final_states
from ...workbench.engine.session import held
from ...workbench.engine.tree import TOKENS_PER_PASS
from ...workbench.models.model import Model
from ...workbench.models.steering_files import Vectors
from ...workbench.storage.tables import make_table
from ...workbench.workspace import Workspace
from .options import SteeringOptions
from .steered import adding, fingerprint
from .tables import STEERING_STATES
from .targets import Target, in_passes, kl_from_rl, targets_key

_STEPS_PER_STAGE = 10
_WARM_UP_SHARE = 0.05
_MOMENTS = ("exp_avg", "exp_avg_sq")


class Fit:
    def __init__(
        self,
        workspace: Workspace,
        options: SteeringOptions,
        targets: Sequence[Target],
        norms: dict[int, float],
        start: Vectors,
    ) -> None:
        """`norms` has the typical norm of each layer of `start`, in the same order."""
        self._start = start
        self._workspace, self._options, self._targets = workspace, options, targets
        self._norms, self._seed = norms, workspace.task.sampling.seed % 2**32
        self._width = workspace.pair.members["base"].config.get_text_config().hidden_size
        self._units = torch.tensor([*norms.values()])[:, None] / math.sqrt(self._width)

    def run(self) -> tuple[Vectors, list[dict[str, float]]]:
        """The vectors, and each stage's `steps_done`, `loss` and `tokens`."""
        options, curve, state = self._options, [], None
        settings = [options.steps, options.responses_per_step, options.learning_rate, self._seed]
        inputs = [
            targets_key(self._workspace.pair, self._targets),
            [*self._norms.items()],
            settings,
            fingerprint(self._start),
        ]
        description = f"Fitting {counted(len(self._norms), 'vector')}"
        with progress.task(description, options.steps) as advance:
            for first in range(0, options.steps, _STEPS_PER_STAGE):
                steps = range(first, min(first + _STEPS_PER_STAGE, options.steps))
                with progress.part(advance, len(steps)):
                    stage = partial(self._stage, state, steps)
                    state = self._workspace.cached(STEERING_STATES, [inputs, first], stage)
                curve.append(state[["steps_done", "loss", "tokens"]].to_dict("records")[0])
        assert state is not None
        vectors = _stacked(state.weights) * self._units
        return dict(zip(self._norms, vectors, strict=True)), curve  # type: ignore[return-value]

    def _stage(self, state: pd.DataFrame | None, steps: range) -> pd.DataFrame:
        model, losses, tokens = self._workspace.pair.model("base"), [], 0
        with held(model), torch.inference_mode(False), torch.enable_grad():
            start = torch.stack([*self._start.values()]) / self._units
            weights = (start if state is None else _stacked(state.weights)).to(model.device)
            adam = torch.optim.Adam([weights.requires_grad_()], betas=(0.9, 0.99))
            if state is not None:
                moments = {name: _stacked(state[name]).to(model.device) for name in _MOMENTS}
                adam.state[weights] = moments | {"step": torch.tensor(float(steps.start))}
            for step in steps:
                batch = self._batch(step)
                vectors = (weights * self._units.to(model.device)).detach().requires_grad_()
                losses.append(
                    add_gradient(model, dict(zip(self._norms, vectors, strict=True)), batch)
                )
                assert vectors.grad is not None
                weights.grad = vectors.grad * self._units.to(model.device)
                if not (math.isfinite(losses[-1]) and weights.grad.isfinite().all()):
                    raise InputError("The fit's loss is no longer finite. Lower `learning_rate`.")
                adam.param_groups[0]["lr"] = self._learning_rate(step)
                adam.step()
                read = sum(len(target.ids) for target in batch)
                tokens += read
                progress.count_tokens_read(read)
                progress.tick(1)
        tensors = {"weights": weights.detach()} | {n: adam.state[weights][n] for n in _MOMENTS}
        totals = {"steps_done": steps.stop, "loss": float(np.mean(losses)), "tokens": tokens}
        rows = [
            totals | {"layer": layer} | {name: t[row].cpu().numpy() for name, t in tensors.items()}
            for row, layer in enumerate(self._norms)
        ]
        return make_table(STEERING_STATES, rows)

    def _batch(self, step: int) -> list[Target]:
        """Each pass over the responses has an order of its own, which the seed decides."""
        count, size = len(self._targets), self._options.responses_per_step
        places = (divmod(place, count) for place in range(step * size, (step + 1) * size))
        return [
            self._targets[np.random.default_rng([self._seed, epoch]).permutation(count)[index]]
            for epoch, index in places
        ]

    def _learning_rate(self, step: int) -> float:
        """It ends near 0, so the last vectors are settled, and none has to be picked."""
        steps = self._options.steps
        warm_up = (step + 1) / math.ceil(_WARM_UP_SHARE * steps)
        return self._options.learning_rate * min(warm_up, 1 - step / steps)


def add_gradient(base: Model, vectors: Vectors, targets: Sequence[Target]) -> float:
    """Adds the gradient of the mean KL from RL to that of the vectors, and returns that mean."""
    positions, total = sum(target.positions for target in targets), base.ids(0).float()
    is_long = max(len(target.ids) for target in targets) > TOKENS_PER_PASS
    with adding(base, vectors), _recomputing(base) if is_long else nullcontext(base) as model:
        for one_pass in in_passes(targets):
            states = final_states(model, one_pass.tree)
            cut_states = states.detach().requires_grad_()  # So that each chunk's logits are freed.
            for chunk in one_pass.chunks:
                kl = kl_from_rl(model.logits(cut_states[chunk.nodes]), chunk)
                loss = kl @ kl.new_tensor(chunk.counts) / positions
                loss.backward()
                total += loss.detach()
            states.backward(cut_states.grad)
    return float(total)


@contextmanager
def _recomputing(base: Model) -> Iterator[Model]:
    """The base, keeping only each layer's input for the way back."""
    with ExitStack() as undo:
        for block in base.layout.blocks:
            vars(block)["forward"] = partial(checkpoint, block.forward, use_reentrant=False)
            undo.callback(vars(block).pop, "forward")
        model = copy.copy(base)
        model.slow_path_reason = "the engine's attention is gone on the way back"
        yield model


def _stacked(column: pd.Series) -> Float[Tensor, "layer d"]:
    return torch.from_numpy(np.stack(column.tolist()))
