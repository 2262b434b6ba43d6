"""The policies that cross-sampling compares. An arm is one gate at one budget, with controls."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
from jaxtyping import Float

from ...workbench.engine.gate import Gate
from ...workbench.engine.policy import AnyOfTop, Policy
from ...workbench.engine.rng import Stream, response_key, uniform
from ...workbench.models.spec import Role

if TYPE_CHECKING:
    from ...workbench.rollouts.sampler import Sampler

Direction = Literal["forward", "reverse"]
ControlKind = Literal["replacements", "positions", "tokens"]

RANDOM_TOKEN = AnyOfTop(20)
_PRIMARY: dict[Direction, Role] = {"forward": "base", "reverse": "rl"}


@dataclass(frozen=True)
class Arm:
    direction: Direction
    gate: Gate
    """As it was given, which may be by percentile. The policy's gate has a threshold."""
    policy: Policy
    controls: Mapping[ControlKind, Policy] = field(default_factory=dict)


def gated_arms(
    sampler: "Sampler", gates: Sequence[Gate], direction: Direction, budgets: Sequence[int | None]
) -> list[Arm]:
    """An arm for each gate at each budget, without repeats and as yet without controls."""
    primary = _PRIMARY[direction]
    return [
        Arm(direction, gate, Policy(primary, calibrated_gate, budget))
        for gate, calibrated_gate in sampler.calibrated(gates, primary).items()
        for budget in dict.fromkeys(budgets)
    ]


def with_controls(
    sampler: "Sampler", arms: Sequence[Arm], kinds: Sequence[ControlKind]
) -> list[Arm]:
    from ...workbench.rollouts.matched_control import matched_on_replacements

    # A random gate is its own control at random positions.
    chosen = [arm.policy for arm in arms if arm.gate.kind != "random"]
    is_matched = chosen and "replacements" in kinds
    matched = matched_on_replacements(sampler, chosen) if is_matched else {}

    def controls_of(gated: Policy) -> dict[ControlKind, Policy]:
        controls: dict[ControlKind, Policy] = {}
        if gated in matched:
            controls["replacements"] = matched[gated]
        if "positions" in kinds and gated in chosen:
            controls["positions"] = _at_random_positions(sampler, gated)
        if "tokens" in kinds:
            controls["tokens"] = replace(gated, instead=RANDOM_TOKEN)
        return controls

    return [replace(arm, controls=controls_of(arm.policy)) for arm in arms]


def _at_random_positions(sampler: "Sampler", gated: Policy) -> Policy:
    """A policy whose random gate would fire just as often as the real one did, on its responses.

    A random gate fires where its draw is below its rate. The draws are known beforehand, so the
    rate is set between the last draw that should fire and the first that should not. What
    mismatch is left comes from the control's responses having other lengths.
    """
    rollouts = sampler[gated]
    switches = int(rollouts.switch_positions.map(len).sum())
    if switches == 0:
        return Policy(gated.primary)
    draws = np.sort(_gate_draws(sampler, rollouts))
    rate = 1.0 if switches == len(draws) else float(draws[switches - 1 : switches + 1].mean())
    # The rate is part of the policy's name, so it is kept short.
    return Policy(gated.primary, Gate(random=float(f"{rate:.5g}")))


def _gate_draws(sampler: "Sampler", rollouts: pd.DataFrame) -> Float[np.ndarray, " draw"]:
    """The number that a random gate would draw at each position of these responses."""
    seed, draws = sampler.task.sampling.seed, []
    for rollout in rollouts.to_dict("records"):
        key = response_key(seed, sampler.draw_keys[rollout["problem_id"]], rollout["sample_index"])
        draws.append(uniform([key], range(len(rollout["token_ids"])), Stream.GATE))
    return np.concatenate(draws)
