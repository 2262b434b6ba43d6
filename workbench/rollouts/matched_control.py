"""A random control that replaces as many tokens as a gate does.

At a random position the two models mostly draw the same token. So a control with as many switches
as a gate replaces far fewer tokens, and flatters the gate. This one raises its rate until the
shares of replaced tokens agree. It never looks at a verdict.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ..engine.gate import Gate
from ..engine.policy import Policy
from ..stats.scores import replaced_share
from .sampler import Sampler

_CLOSE_ENOUGH = 0.1
_MOST_TRIES = 6


@dataclass
class _Curve:
    """The share of tokens that is replaced, by the rate of a random gate."""

    slope: float
    """A first guess."""
    shares: dict[float, float] = field(default_factory=dict)

    def nearest(self, target: float) -> float:
        return min(self.shares, key=lambda rate: abs(self.shares[rate] - target))

    def next_rate(self, target: float) -> float | None:
        """None once a rate that was tried matches, or no other can."""
        if (
            self.shares
            and abs(self.shares[self.nearest(target)] - target) <= _CLOSE_ENOUGH * target
        ):
            return None
        above = min((rate for rate, share in self.shares.items() if share > target), default=None)
        below = max((rate for rate in self.shares if above is None or rate < above), default=0.0)
        reached = self.shares.get(below, 0.0)
        if above is not None:
            rate = float(np.interp(target, [reached, self.shares[above]], [below, above]))
        elif below:
            rate = below * target / reached if reached else 4 * below
        else:
            rate = target / self.slope if self.slope else 1
        rate = float(f"{min(rate, 1):.3g}")  # It is part of a policy's name.
        return None if rate in self.shares else rate


def matched_on_replacements(
    sampler: Sampler, gated: Sequence[Policy], within: Gate | None = None
) -> Mapping[Policy, Policy]:
    """A control for each of some policies with one primary model. It fires only `within` a gate."""
    primary = gated[0].primary

    def control(rate: float) -> Policy:
        return Policy(primary, within & Gate(random=rate) if within else Gate(random=rate))

    targets = {policy: replaced_share(sampler[policy]) for policy in gated}
    if within:
        curve = _Curve(replaced_share(sampler[Policy(primary, within)]))
    else:
        curve = _Curve(_parting_rate(sampler[Policy("base")], sampler[Policy("rl")]))
    for _ in range(_MOST_TRIES):
        wanted = [curve.next_rate(target) for target in targets.values() if target]
        if not (rates := [rate for rate in dict.fromkeys(wanted) if rate]):
            break
        # The first try corrects the guess for all of them.
        rates = rates if curve.shares else rates[len(rates) // 2 :][:1]
        sampler.sample([control(rate) for rate in rates])
        curve.shares |= {rate: replaced_share(sampler[control(rate)]) for rate in rates}
    return {
        policy: control(curve.nearest(target)) if target else Policy(primary)
        for policy, target in targets.items()
    }


def _parting_rate(base: pd.DataFrame, rl: pd.DataFrame) -> float:
    """How often the two draw different tokens, from how long their responses stay the same."""
    partings = positions = 0
    for first, second in zip(base.token_ids, rl.token_ids, strict=True):
        length = min(len(first), len(second))
        differing = np.flatnonzero(first[:length] != second[:length])
        partings += len(differing) > 0
        positions += differing[0] + 1 if len(differing) else length
    return partings / positions
