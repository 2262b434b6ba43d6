"""The loss of every method, and its gradient.

With the weights that a `TrainingExample` gives each position, the loss is the sum of
`pg_weight × -ln π(next token)` and `kl_weight × KL(reference || π)`. A batch's responses run as
one tree, and logits are made a few at a time. The reference runs only if the loss reads it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from ...workbench.engine.scoring import ROWS_PER_UNEMBEDDING, final_states
from ...workbench.engine.session import running
from ...workbench.engine.tree import Tree, passes
from ...workbench.models.model import Model
from ...workbench.stats.divergence import log_probabilities
from .examples import TrainingExample
from .options import TrainOptions

_TEACHER_TOP_K = 64


class _LossChunk(NamedTuple):
    """Some nodes of a tree, with the loss's weights there."""

    nodes: Int[np.ndarray, " node"]
    kl_weight: Float[np.ndarray, " node"]
    targets: tuple[Int[np.ndarray, " target"], Int[np.ndarray, " target"]]
    """For each token that is raised or lowered, its place among `nodes` and its id."""
    pg_weight: Float[np.ndarray, " target"]
    drawn_log_probs: Float[np.ndarray, " target"] | None


def learn(
    student: Model,
    reference: Model,
    examples: Sequence[TrainingExample],
    options: TrainOptions,
    scale: float,
) -> float:
    """Adds the gradient of `scale` times the loss to the student's, and returns that."""
    total = student.ids(0).float()
    examples = [_trimmed(e) for e in examples if e.pg_weight.any() or e.kl_weight.any()]
    for rows in passes([example.ids[:-1] for example in examples]):
        batch = [examples[row] for row in rows]
        tree = Tree.of([example.ids[:-1] for example in batch])
        reference_states = reference_logits = None
        if _needs_reference(batch, options):
            with running(reference):
                reference_states = final_states(reference, tree)
        states = final_states(student, tree)
        # The graph is cut here, so that each chunk's logits are freed before the next are made.
        cut_states = states.detach().requires_grad_()
        for chunk in _chunks(tree, batch):
            if reference_states is not None:
                with running(reference):
                    reference_logits = reference.logits(reference_states[chunk.nodes])
                    reference_logits = reference_logits.to(student.device)
            loss = _chunk_loss(
                student.logits(cut_states[chunk.nodes]), reference_logits, chunk, options
            )
            (scale * loss).backward()
            total += scale * loss.detach()
        if cut_states.grad is not None:
            states.backward(cut_states.grad)
    return float(total)


def _trimmed(example: TrainingExample) -> TrainingExample:
    """Without the tokens after its last weight, which could change no gradient."""
    end = np.flatnonzero((example.pg_weight != 0) | (example.kl_weight != 0))[-1] + 1
    return TrainingExample(example.ids[: end + 1], *(values[:end] for values in example[1:]))


def _needs_reference(examples: Sequence[TrainingExample], options: TrainOptions) -> bool:
    lowers = options.bounded and any((example.pg_weight < 0).any() for example in examples)
    has_bounds = all(len(example.drawn_log_probs) for example in examples)
    return (lowers and not has_bounds) or any(example.kl_weight.any() for example in examples)


def _chunks(tree: Tree, examples: Sequence[TrainingExample]) -> Iterator[_LossChunk]:
    """The nodes that have any weight, as many at a time as are unembedded together."""
    nodes = np.concatenate(tree.paths)
    next_tokens = np.concatenate([example.ids[1:] for example in examples])
    pg_weight = np.concatenate([example.pg_weight for example in examples])
    drawn_log_probs = np.concatenate([example.drawn_log_probs for example in examples])
    # Examples that share a node have the same KL there, so their weights add up.
    kl_weight = np.bincount(nodes, np.concatenate([example.kl_weight for example in examples]))
    weighted_nodes = np.union1d(np.flatnonzero(kl_weight), nodes[pg_weight != 0])
    for start in range(0, len(weighted_nodes), ROWS_PER_UNEMBEDDING):
        chunk_nodes = weighted_nodes[start : start + ROWS_PER_UNEMBEDDING]
        is_target = np.isin(nodes, chunk_nodes) & (pg_weight != 0)
        targets = np.searchsorted(chunk_nodes, nodes[is_target]), next_tokens[is_target]
        drawn = drawn_log_probs[is_target] if len(drawn_log_probs) == len(nodes) else None
        yield _LossChunk(chunk_nodes, kl_weight[chunk_nodes], targets, pg_weight[is_target], drawn)


def _chunk_loss(
    student_logits: Float[Tensor, "node vocab"],
    reference_logits: Float[Tensor, "node vocab"] | None,
    chunk: _LossChunk,
    options: TrainOptions,
) -> Float[Tensor, ""]:
    student = log_probabilities(student_logits)
    pg_weight, kl_weight = student.new_tensor(chunk.pg_weight), student.new_tensor(chunk.kl_weight)
    kl_loss, drawn = student.new_zeros(()), None
    if reference_logits is not None:
        reference = log_probabilities(reference_logits)
        kl_loss = _kl(reference, student, options.distils) @ kl_weight
        drawn = reference[chunk.targets]
    if chunk.drawn_log_probs is not None:
        drawn = student.new_tensor(chunk.drawn_log_probs)
    return _pg_loss(student[chunk.targets], drawn if options.bounded else None, pg_weight) + kl_loss


def _pg_loss(
    log_probs: Float[Tensor, " target"],
    bounds: Float[Tensor, " target"] | None,
    weights: Float[Tensor, " target"],
) -> Float[Tensor, ""]:
    """A token below its bound is lowered by the ratio of the two, and not by its log."""
    if bounds is not None:
        log_ratio = log_probs - bounds
        tapered = log_ratio.clamp(max=0).exp() + log_ratio.where(log_ratio > 0, 0)
        log_probs = torch.where(weights < 0, tapered, log_probs)
    return -(weights * log_probs).sum()


def _kl(
    reference: Float[Tensor, "node vocab"], student: Float[Tensor, "node vocab"], on_top: bool
) -> Float[Tensor, " node"]:
    """KL(reference || π), from log-probabilities; `on_top`, within the reference's top tokens."""
    if on_top:
        top, tokens = reference.topk(min(_TEACHER_TOP_K, reference.shape[-1]))
        reference, student = top.log_softmax(-1), student.gather(-1, tokens).log_softmax(-1)
    return (reference.exp() * (reference - student)).sum(-1)
