"""What gates look at: the same maths while decoding and on text that is already written."""

from jaxtyping import Float, Int
from torch import Tensor

from ..models.spec import other_role
from .comparison import Comparison
from .gate import GateKind


def roles_for(kind: GateKind, generating_policy: str) -> tuple[str, ...]:
    """The models that a measure reads."""
    if kind == "random":
        return ()
    if kind == "entropy":
        return ("base",)
    if kind == "surprisal":
        return (generating_policy,)
    return "base", "rl"


def of_context(kind: GateKind, sides: Comparison) -> Float[Tensor, " pos"]:
    if kind == "entropy":
        return sides.entropy("base")
    if kind == "disagree":
        return (sides.logits["base"].argmax(-1) != sides.logits["rl"].argmax(-1)).float()
    return sides.js() if kind == "js" else sides.kl("rl")


def of_token(
    kind: GateKind, sides: Comparison, generating_policy: str, tokens: Int[Tensor, " pos"]
) -> Float[Tensor, " pos"]:
    """Any measure, at positions where the generating policy drew these tokens."""

    def logp(role: str) -> Float[Tensor, " pos"]:
        return sides.log_probs(role, tokens[:, None])[:, 0]

    if kind == "log_ratio":
        return logp(other_role(generating_policy)) - logp(generating_policy)
    if kind == "surprisal":
        entropy = sides.entropy(generating_policy)
        return (-logp(generating_policy) / entropy).masked_fill(entropy < 1e-8, 1)
    return of_context(kind, sides)
