"""Two models' next-token distributions side by side, from their logits.

The plain way makes each distribution whole. On a GPU, a kernel reads the logits twice and keeps a
few sums.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property, partial

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from ..models.fallbacks import passes_check
from ..stats import divergence
from . import kernels
from .sampling import top_ids

Logits = Mapping[str, Float[Tensor, "pos vocab"]]
"""By role, for one model or two."""
Values = Float[Tensor, " pos"]
Ids = Int[Tensor, "pos token"]


class Comparison(ABC):
    def __init__(self, logits: Logits) -> None:
        self.logits = logits

    @abstractmethod
    def js(self) -> Values: ...

    @abstractmethod
    def kl(self, role: str) -> Values:
        """KL(this model || the other)."""

    @abstractmethod
    def entropy(self, role: str) -> Values: ...

    @abstractmethod
    def log_probs(self, role: str, ids: Ids) -> Float[Tensor, "pos token"]: ...

    @abstractmethod
    def probs(self, role: str, ids: Ids) -> Float[Tensor, "pos token"]: ...

    @abstractmethod
    def whole_rows(self, role: str, rows: Bool[Tensor, " pos"]) -> Float[Tensor, "row vocab"]:
        """A copy of the probabilities at some positions."""

    @abstractmethod
    def top(self, role: str, count: int) -> Ids:
        """The likeliest tokens, best first. Here and in ranks, ties go to the lower id."""

    @abstractmethod
    def rank(self, role: str, tokens: Int[Tensor, " pos"], top: Ids) -> Int[Tensor, " pos"]:
        """From 1. The model's `top` tokens may spare a pass."""


def compare(logits: Logits) -> Comparison:
    available = kernels_for(*logits.values())
    return Streamed(logits, available) if available else Whole(logits)


def kernels_for(*logits: Float[Tensor, "pos vocab"]) -> kernels.Kernels | None:
    """The kernels, if they give the plain results for logits that are laid out like these."""
    if not (available := kernels.for_device(logits[0].device)):
        return None
    if any(side.dtype != torch.float32 or side.stride(1) != 1 for side in logits):
        return None
    case = logits[0].device, logits[0].shape[-1], logits[0].stride(0), logits[-1].stride(0)
    agrees = partial(_kernels_agree, available, *case)
    return available if passes_check("The divergence kernel", case, agrees) else None


class Whole(Comparison):
    @cached_property
    def sides(self) -> dict[str, divergence.Distribution]:
        return {role: divergence.distribution(logits) for role, logits in self.logits.items()}

    def js(self) -> Values:
        return divergence.js(*self.sides.values())

    def kl(self, role: str) -> Values:
        [other] = self.sides.keys() - {role}
        return divergence.kl(self.sides[role], self.sides[other])

    def entropy(self, role: str) -> Values:
        return divergence.entropy(self.sides[role])

    def log_probs(self, role: str, ids: Ids) -> Float[Tensor, "pos token"]:
        return self.sides[role].log_probs.gather(-1, ids)

    def probs(self, role: str, ids: Ids) -> Float[Tensor, "pos token"]:
        return self.sides[role].probs.gather(-1, ids)

    def whole_rows(self, role: str, rows: Bool[Tensor, " pos"]) -> Float[Tensor, "row vocab"]:
        return self.sides[role].probs[rows]

    def top(self, role: str, count: int) -> Ids:
        return divergence.top_tokens(self.logits[role], count)

    def rank(self, role: str, tokens: Int[Tensor, " pos"], top: Ids) -> Int[Tensor, " pos"]:
        among_top, index = (top == tokens[:, None]).max(-1)
        rank = index + 1
        rank[~among_top] = divergence.rank(self.logits[role][~among_top], tokens[~among_top])
        return rank


class Streamed(Comparison):
    def __init__(self, logits: Logits, available: kernels.Kernels) -> None:
        super().__init__(logits)
        self._kernels, roles = available, list(logits)
        *sums, self._js = available.compare(logits[roles[0]], logits[roles[-1]])
        self._peak, self._log_total, self._entropy, self._kl = (
            {roles[0]: first, roles[-1]: second}
            for first, second in zip(sums[:4], sums[4:], strict=True)
        )

    def js(self) -> Values:
        return self._js

    def kl(self, role: str) -> Values:
        return self._kl[role]

    def entropy(self, role: str) -> Values:
        return self._entropy[role]

    def log_probs(self, role: str, ids: Ids) -> Float[Tensor, "pos token"]:
        shifted = self.logits[role].gather(-1, ids) - self._peak[role][:, None]
        return shifted - self._log_total[role][:, None]

    def probs(self, role: str, ids: Ids) -> Float[Tensor, "pos token"]:
        return self.log_probs(role, ids).exp()

    def whole_rows(self, role: str, rows: Bool[Tensor, " pos"]) -> Float[Tensor, "row vocab"]:
        return self.logits[role][rows].softmax(-1)

    def top(self, role: str, count: int) -> Ids:
        return top_ids(self.logits[role], count)

    def rank(self, role: str, tokens: Int[Tensor, " pos"], top: Ids) -> Int[Tensor, " pos"]:
        return self._kernels.rank(self.logits[role], tokens)


def _kernels_agree(
    available: kernels.Kernels, device: torch.device, vocab: int, *strides: int
) -> bool:
    """On flat and peaked rows, with ties and with tokens that are ruled out."""
    generator = torch.Generator().manual_seed(0)
    base, shift = torch.randn(2, 4, vocab, generator=generator)
    base *= torch.tensor([0.3, 2, 6, 2])[:, None]
    base[3], tokens = base[3].round(), torch.randint(vocab, (4,), generator=generator)
    base[1, : vocab // 2] = -torch.inf
    plain = Whole({"base": base, "rl": base + shift})
    laid_out = {
        role: torch.zeros(4, max(vocab, stride), device=device)[:, :vocab].copy_(logits)
        for (role, logits), stride in zip(plain.logits.items(), strides, strict=True)
    }

    def results(some: Comparison, tokens: Int[Tensor, " pos"]) -> tuple[Tensor, Tensor]:
        sums, ranks = [some.js()], []
        for role in laid_out:
            sums += [some.kl(role), some.entropy(role), some.log_probs(role, tokens[:, None])[:, 0]]
            ranks.append(some.rank(role, tokens, some.top(role, 1)))
        return torch.stack(sums).cpu(), torch.stack(ranks).cpu()

    sums, ranks = results(Streamed(laid_out, available), tokens.to(device))
    plain_sums, plain_ranks = results(plain, tokens)
    return torch.allclose(sums, plain_sums, rtol=1e-5, atol=1e-5) and ranks.equal(plain_ranks)
