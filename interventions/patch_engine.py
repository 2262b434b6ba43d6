"""The patch engine: a donor run gives activations to a recipient run.

1. Run the donor once, and keep its activations from the first patched position on.
2. Run the recipient on the tokens before that position once, and keep their keys and values.
3. Run the remaining tokens as a batch: row 0 is untouched, and every other row has one patch.
   A row joins the batch, as a copy of row 0, only at the first layer that it changes.
4. Unembed the two tokens of the metric.

On the slow path nothing is cached, and all rows run through all layers.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from ..workbench.engine.attention import AttentionCall, forward
from ..workbench.engine.scoring import final_states
from ..workbench.engine.session import running
from ..workbench.engine.tree import TOKENS_PER_PASS, Tree
from ..workbench.engine.tree_attention import KeysValues, TreeAttention
from ..workbench.models.model import Model
from ..workbench.site import Site

Patch = Sequence[Site]
"""Sites that are replaced together."""
Activation = Float[Tensor, "row pos d"]


@dataclass(frozen=True)
class Case:
    """Two inputs of one length. The metric is the last logit of `answer` minus that of `foil`."""

    recipient_ids: tuple[int, ...]
    donor_ids: tuple[int, ...]
    answer: int
    foil: int
    start: int
    """Patches cover this position and all later ones."""


class Metrics(NamedTuple):
    recipient: float
    donor: float
    patched: Float[np.ndarray, " patch"]


def run_patches(
    recipient: Model,
    donor: Model,
    case: Case,
    patches: Sequence[Patch],
    freeze_attention: bool = False,
) -> Metrics:
    """The metric under each patch. Frozen attention keeps its unpatched output at every layer."""
    with running(recipient, donor):
        given = _Donation(donor, case, recipient.device)
        known = _prefix_keys_values(recipient, case)
        skipped = case.start if known else 0
        order = sorted(range(len(patches)), key=lambda i: _first_layer(patches[i], recipient))
        per_pass = max(1, TOKENS_PER_PASS // (len(case.recipient_ids) - skipped) - 1)
        changes, unpatched = np.empty(len(patches)), 0.0
        for begin in range(0, len(order), per_pass):
            chosen = order[begin : begin + per_pass]
            batch = _Batch(recipient, given, [patches[i] for i in chosen], case.start - skipped)
            metrics = batch.run(case, known, freeze_attention).double().cpu().numpy()
            # Against row 0 of the same pass, so that rounding common to a pass cancels.
            unpatched, changes[chosen] = float(metrics[0]), metrics[1:] - metrics[0]
    for model, values in ((recipient, unpatched), (donor, given.metric)):
        if not np.isfinite(values):
            raise model.not_finite("at a patched decision")
    return Metrics(unpatched, given.metric, unpatched + changes)


class _Donation:
    """The donor's activations at the patched positions."""

    def __init__(self, model: Model, case: Case, device: torch.device) -> None:
        self.model, self._device = model, device
        self._activations: dict[Site, Float[Tensor, "pos d"]] = {}
        self._mixed_values: dict[int, Float[Tensor, "pos heads_d"]] = {}
        count = len(case.donor_ids) - case.start

        def tail(value: Tensor) -> Tensor:
            return value.reshape(-1, value.shape[-1])[-count:].clone()

        def keep(site: Site, module: nn.Module, args: Any, output: Any) -> None:
            self._activations[site] = tail(_main(output))
            if site.component == "attention" and site.layer is not None:
                self._mixed_values[site.layer] = tail(args[0])
            if site == Site("residual", 0):
                self._activations[Site("embedding")] = tail(args[0])

        with ExitStack() as hooks:
            for site, module in _modules(model).items():
                hooks.enter_context(module.register_forward_hook(partial(keep, site)))
            hidden = final_states(model, Tree.of([case.donor_ids]))[-1:]
        self.metric = float(_metric(model, hidden, case))

    def activation(self, site: Site) -> Float[Tensor, "pos d"]:
        return self._activations[site].to(self._device)

    def head_outputs(self, layer: int, heads: list[int]) -> Activation:
        mixed = self._mixed_values[layer].expand(len(heads), -1, -1)
        return _head_outputs(self.model, layer, mixed, heads).to(self._device)


class _Batch:
    """One forward pass of the recipient, with a row for each patch after the untouched one."""

    def __init__(self, model: Model, given: _Donation, patches: list[Patch], start: int) -> None:
        self._model, self._given, self._start = model, given, start
        self._joins_at = [0, *(_first_layer(patch, model) for patch in patches)]
        self._rows: dict[Site, list[int]] = defaultdict(list)
        self._heads: dict[int | None, list[tuple[int, Any]]] = defaultdict(list)
        for row, patch in enumerate(patches, 1):
            for site in patch:
                if site.component == "head":
                    self._heads[site.layer].append((row, site.head_index))
                else:
                    self._rows[site].append(row)

    def run(
        self, case: Case, known: dict[int, KeysValues], freeze_attention: bool
    ) -> Float[Tensor, " row"]:
        model, count = self._model, len(self._joins_at)
        with ExitStack() as hooks:
            for layer, block in enumerate(model.layout.blocks):
                hooks.enter_context(block.register_forward_pre_hook(partial(self._enter, layer)))
            for site, module in _modules(model).items():
                hook = partial(self._leave, site, freeze_attention)
                hooks.enter_context(module.register_forward_hook(hook))
            if model.slow_because:
                hidden = model.run(model.ids([case.recipient_ids] * count)).last_hidden_state
            else:
                positions = np.arange(case.start, len(case.recipient_ids))
                attention = TreeAttention(
                    *_fan(case.start, len(positions), count), model.device, known
                )
                ids = model.ids([case.recipient_ids[case.start :]])
                hidden = forward(model, ids, model.ids(positions)[None], attention)
        metrics = _metric(model, hidden[:, -1], case)
        donor = self._given.model
        if (rows := self._rows[Site("readout")]) and donor.layout.final_norm:
            normed = donor.layout.final_norm(self._last_residual[rows].to(donor.device))
            metrics[rows] = _metric(donor, normed, case).to(model.device)
        return metrics

    def _enter(self, layer: int, block: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
        hidden = args[0]
        if (joining := sum(first <= layer for first in self._joins_at) - len(hidden)) > 0:
            hidden = torch.cat([hidden, hidden[:1].expand(joining, -1, -1)])
        if layer == 0:
            hidden = self._replaced(Site("embedding"), hidden)
        return (hidden, *args[1:])

    def _leave(
        self, site: Site, freeze_attention: bool, module: nn.Module, args: Any, output: Any
    ) -> Any:
        value = _main(output)
        if site.component == "attention" and site.layer is not None:
            mixed = args[0]
            if freeze_attention:
                value, mixed = value[:1].expand_as(value).clone(), mixed[:1].expand_as(mixed)
            if self._heads[site.layer]:
                rows, heads = map(list, zip(*self._heads[site.layer], strict=True))
                own = _head_outputs(self._model, site.layer, mixed[rows, self._start :], heads)
                change = self._given.head_outputs(site.layer, heads) - own
                value[:, self._start :].index_add_(0, self._model.ids(rows), change)
        value = self._replaced(site, value)
        if site.component == "residual":
            self._last_residual = value[:, -1]
        return (value, *output[1:]) if isinstance(output, tuple) else value

    def _replaced(self, site: Site, value: Activation) -> Activation:
        if rows := self._rows[site]:
            value[rows, self._start :] = self._given.activation(site)
        return value


def _modules(model: Model) -> dict[Site, nn.Module]:
    """The modules whose outputs are sites."""
    layout = model.layout
    return {
        **{Site("attention", layer): module for layer, module in layout.projections.items()},
        **{Site("mlp", layer): module for layer, module in layout.mlps.items()},
        **{Site("residual", layer): module for layer, module in enumerate(layout.blocks)},
    }


def _head_outputs(
    model: Model, layer: int, mixed: Float[Tensor, "n pos heads_d"], heads: list[int]
) -> Activation:
    """What head `heads[i]` adds to the residual, given `mixed[i]`, through this model's weights.

    Calling the projection, and not slicing its matrix, is right for an unmerged adapter too.
    """
    owner = torch.arange(model.layout.heads, device=mixed.device)
    owner = owner.repeat_interleave(mixed.shape[-1] // model.layout.heads)
    alone = mixed * (owner == model.ids(heads)[:, None])[:, None]
    project: Callable[[Tensor], Tensor] = model.layout.projections[layer].forward  # Skips hooks.
    outputs = project(torch.cat([alone, torch.zeros_like(alone[:1])]))
    return outputs[:-1] - outputs[-1:]


def _prefix_keys_values(model: Model, case: Case) -> dict[int, KeysValues]:
    known: dict[int, KeysValues] = {}

    def keep(call: AttentionCall) -> None:
        known[call.layer] = call.key[0], call.value[0]

    if case.start and not model.slow_because:
        final_states(model, Tree.of([case.recipient_ids[: case.start]]), keep)
    return known


def _fan(
    prefix: int, length: int, rows: int
) -> tuple[Int[np.ndarray, " node"], Int[np.ndarray, " node"]]:
    """`depth` and `end` of the tree in which `rows` separate branches follow one prefix."""
    depth = np.concatenate([np.arange(prefix), np.tile(prefix + np.arange(length), rows)])
    branch_ends = np.repeat(prefix + length * np.arange(1, rows + 1), length)
    return depth, np.concatenate([np.full(prefix, len(depth)), branch_ends])


def _first_layer(patch: Patch, model: Model) -> int:
    last = len(model.layout.blocks) - 1
    return min(last if site.component == "readout" else site.layer or 0 for site in patch)


def _metric(model: Model, hidden: Float[Tensor, "row d"], case: Case) -> Float[Tensor, " row"]:
    logits = model.logits(hidden, model.ids([case.answer, case.foil]))
    return logits[:, 0] - logits[:, 1]


def _main(output: Any) -> Tensor:
    return output[0] if isinstance(output, tuple) else output
