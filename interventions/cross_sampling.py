"""Cross-sampling: does the gain lie in the tokens that a gate picks?

One model writes, and where the gate fires the other draws the token. Forward, the base writes;
in reverse, RL does. The control switches the same share of tokens at random. Every policy uses
the same draws, so differences between them are paired.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from ..workbench import scores
from ..workbench.engine.draws import Stream, response_key, uniform
from ..workbench.engine.policy import Policy
from ..workbench.errors import InputError
from ..workbench.gate import Gate
from ..workbench.models.pair import ModelPair
from ..workbench.models.spec import Role
from ..workbench.rollouts import roll_out
from ..workbench.storage.tables import make_table
from ..workbench.task import Task

Direction = Literal["forward", "reverse"]
_PRIMARY: dict[Direction, Role] = {"forward": "base", "reverse": "rl"}


class CrossSampling(NamedTuple):
    curve: pd.DataFrame
    """The `cross_sampling` table: a row for each budget, and one for its control."""
    rollouts: pd.DataFrame
    """The responses of both plain policies and of every mixed one."""


def cross_sample(
    pair: ModelPair,
    task: Task,
    gate: Gate,
    *,
    direction: Direction = "forward",
    budgets: Sequence[int | None] = (None,),
    control: bool = True,
) -> CrossSampling:
    """Sample and grade the mixed policies. A budget caps a response's switches; None does not."""
    if direction not in _PRIMARY:
        raise InputError(f"'{direction}' is not a direction. Use 'forward' or 'reverse'.")
    if not isinstance(gate, Gate):
        raise InputError(f"{gate!r} is not a gate. Write it as Gate(js=0.1).")
    if not np.ndim(budgets) or not len(budgets) or any(b is not None and b < 0 for b in budgets):  # type: ignore[arg-type]
        raise InputError("Give `budgets` as a list of counts from 0, with None for no limit.")
    pair.require("rl")
    task.require_answers("Cross-sampling")
    return sweep(partial(roll_out, pair, task), pair, task, gate, direction, budgets, control)


def sweep(
    rollouts_of: Callable[[Sequence[Policy]], pd.DataFrame],
    pair: ModelPair,
    task: Task,
    gate: Gate,
    direction: Direction,
    budgets: Sequence[int | None],
    control: bool,
) -> CrossSampling:
    """`cross_sample`, with the rollouts coming from wherever the caller keeps them."""
    primary = _PRIMARY[direction]
    gated = {budget: Policy(primary, gate, budget) for budget in budgets}
    rollouts = rollouts_of([Policy("base"), Policy("rl"), *gated.values()])
    arms = [(budget, False, policy) for budget, policy in gated.items()]
    if control:
        draw_keys = {problem.problem_id: problem.draw_key for problem in task.encode(pair)}
        controls = {
            budget: _control(primary, _of(rollouts, policy), draw_keys, task.sampling.seed)
            for budget, policy in gated.items()
        }
        arms += [(budget, True, policy) for budget, policy in controls.items()]
        if new := [p for p in dict.fromkeys(controls.values()) if _of(rollouts, p).empty]:
            rollouts = pd.concat([rollouts, rollouts_of(new)], ignore_index=True)
    base, rl = _of(rollouts, Policy("base")), _of(rollouts, Policy("rl"))
    shared = {"direction": direction, "gate": gate.kind, "threshold": gate.threshold}
    rows = [
        shared
        | {"control": is_control, "budget": budget, "policy": policy.name}
        | _figures(_of(rollouts, policy), base, rl)
        for budget, is_control, policy in arms
    ]
    return CrossSampling(make_table("cross_sampling", rows), rollouts)


def _of(rollouts: pd.DataFrame, policy: Policy) -> pd.DataFrame:
    return rollouts[rollouts.policy == policy.name]


def _control(primary: Role, gated: pd.DataFrame, draw_keys: dict[str, str], seed: int) -> Policy:
    """A random gate that would fire just as often as the real one did, on these responses.

    The gate's draws are known beforehand, so its rate is their quantile and not merely the share.
    What mismatch is left comes from the control's responses having other lengths.
    """
    switches = int(gated.switch_positions.map(len).sum())
    if switches == 0:
        return Policy(primary)
    draws = [
        uniform([response_key(seed, draw_keys[problem], index)], range(len(ids)), Stream.GATE)
        for problem, index, ids in zip(
            gated.problem_id, gated.sample_index, gated.token_ids, strict=True
        )
    ]
    ordered = np.sort(np.concatenate(draws))
    rate = 1.0 if switches == len(ordered) else float(ordered[switches - 1 : switches + 1].mean())
    return Policy(primary, Gate(random=float(f"{rate:.5g}")))


def _figures(mixed: pd.DataFrame, base: pd.DataFrame, rl: pd.DataFrame) -> dict[str, Any]:
    accuracy, recovery = scores.accuracy(mixed), scores.recovery(mixed, base, rl)
    tokens, switches = mixed.token_ids.map(len).sum(), mixed.switch_positions.map(len).sum()
    return {
        "accuracy": accuracy.value,
        "low": accuracy.low,
        "high": accuracy.high,
        "switched_share": switches / tokens,
        "changed_share": mixed.changed_tokens.sum() / tokens,
        "switches_per_response": switches / len(mixed),
        "recovery": recovery.value,
        "recovery_low": recovery.low,
        "recovery_high": recovery.high,
        "accuracy_base": scores.accuracy(base).value,
        "accuracy_rl": scores.accuracy(rl).value,
        "n": mixed.correct.count(),
        "problems": mixed.problem_id.nunique(),
    }
