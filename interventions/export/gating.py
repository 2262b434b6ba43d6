"""Which tokens of the `corrections` table are decisions. Only the model's own can be."""

from dataclasses import replace

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from ...workbench.core.errors import InputError, counted, require_columns
from ...workbench.engine.gate import Gate, GateKind
from ...workbench.engine.rng import Stream, response_key, uniform
from ...workbench.rollouts.written_rules import WrittenRules
from ...workbench.stats.authorship import written_mask
from ...workbench.stats.scores import measures_reward
from ...workbench.storage.tables import make_table
from .curation import Curation
from .rows import CorrectionRow
from .selection import mixed_problems
from .tables import GATE_SHARES, RULE_MARKS

MEASURE_COLUMNS: dict[GateKind, str] = {
    "entropy": "entropies",
    "surprisal": "surprisal",
    "js": "js",
    "kl": "kl",
    "log_ratio": "log_ratio",
    "disagree": "disagree",
}
_EVIDENCE = ("position", "rival_id", "chance", "chance_rival", "change", "low", "high", "n")
_MORE_SAMPLES = "Take more `samples`, at a temperature above 0, or use problems that the base"
_SHARES_SHOWN = (50, 40, 30, 20, 10, 5)
_WIDER_GATES = {"random": "random: 0.3", "disagree": "js: p70", "log_ratio": "log_ratio: p30"}


class NothingToKeep(InputError):
    """The data, or the gate, leaves nothing to train on."""


def require_rollouts(corrections: pd.DataFrame) -> None:
    require_columns(corrections, "corrections", "advantage", "entropies", "token_ids")
    if corrections.empty:
        raise NothingToKeep(
            "No problem has both a right and a wrong base response or, under `grading.outcome: "
            f"reward`, two different rewards. {_MORE_SAMPLES} sometimes solves."
        )


def require_mixed(rollouts: pd.DataFrame) -> None:
    """As `require_rollouts`, from all of the base's rollouts, which tell the cause."""
    if mixed_problems(rollouts):
        return
    if measures_reward(rollouts):
        raise NothingToKeep(
            "No problem has two base responses with different rewards. "
            f"{_MORE_SAMPLES} does better on in some responses than in others."
        )
    no_mix = "No problem has both a right and a wrong base response"
    if "reward" in rollouts and (graded := mixed_problems(rollouts.assign(outcome="reward"))):
        raise NothingToKeep(
            f"{no_mix}, but the rewards differ within {counted(graded, 'problem')}. Set "
            "`grading.outcome: reward` to learn from those, or change `grading.pass_mark`."
        )
    raise NothingToKeep(f"{no_mix}. {_MORE_SAMPLES} sometimes solves.")


def gated(
    corrections: pd.DataFrame, gate: Gate, rules: WrittenRules | None = None
) -> tuple[list[CorrectionRow], Gate]:
    """Each rollout with its `decisions`, as response positions; and the gate with its threshold."""
    rows, gate = marked(corrections, gate, None, None, rules)
    require_decisions(rows, gate, rules)
    return rows, gate


def require_decisions(
    marked_rows: list[CorrectionRow], gate: Gate, rules: WrittenRules | None
) -> None:
    """Of what `marked` returned."""
    rows = [row for row in marked_rows if not row["removal"]]
    if any(row["decisions"] for row in rows):
        return
    if not rows:
        raise NothingToKeep("Every rollout has been dropped or emptied. Keep at least one.")
    if "evidence" in rows[0] and any(fires_in(row, gate, rules).any() for row in rows):
        raise NothingToKeep(
            "No fork at a gated token measurably changed the outcome. Verify more decisions, "
            "with more samples, or export without verifying."
        )
    if not gate.is_measure:
        raise NothingToKeep(f"These rollouts have no token {gate.describe()}. Widen the gate.")
    measures = pooled_measures(rows, gate.kind)
    measure_range = f": its measure runs from {measures.min():.3g} to {measures.max():.3g}"
    if gate.kind in ("random", "disagree"):
        measure_range = ""
    wider = _WIDER_GATES.get(gate.kind, f"{gate.kind}: p70")
    raise NothingToKeep(
        f"The gate {gate} keeps no token{measure_range}. Widen it, as in {{{wider}}}."
    )


def marked(
    corrections: pd.DataFrame,
    gate: Gate,
    evidence: pd.DataFrame | None,
    curation: Curation | None,
    rules: WrittenRules | None = None,
) -> tuple[list[CorrectionRow], Gate]:
    """`gated`, even if it keeps nothing, and with the rollouts that the `curation` removes.

    With `evidence`, only confirmed decisions are kept, and each row has theirs by position.
    """
    if not isinstance(gate, Gate):
        raise InputError(f"{gate!r} is not a gate. Write it as Gate(entropy='p70').")
    curation = curation or Curation()
    if not curation.added_rollouts:
        require_rollouts(corrections)
    rows = corrections.to_dict("records") + [dict(row) for row in curation.added_rollouts]
    # Adding a rollout does not move the threshold for the others.
    pool = rows[: len(corrections)] or rows
    gate = gate.with_leaves(
        lambda leaf: leaf.calibrated(pooled_measures(pool, leaf.kind)) if leaf.is_measure else leaf
    )
    for row in rows:
        row["decisions"] = np.flatnonzero(fires_in(row, gate, rules)).tolist()
    if evidence is None:
        curation.apply(rows)
        return rows, gate
    confirmed = _confirmed(evidence)
    for row in rows:
        row["decisions"] = [
            position for position in row["decisions"] if (row["rollout_id"], position) in confirmed
        ]
    curation.apply(rows)
    for row in rows:
        row["evidence"] = [
            confirmed.get(
                (row["rollout_id"], position), dict.fromkeys(_EVIDENCE) | {"position": position}
            )
            for position in row["decisions"]
        ]
    return rows, gate


def gate_shares(corrections: pd.DataFrame) -> pd.DataFrame:
    """What some percentile settings of each gate would keep of this data."""
    require_rollouts(corrections)
    rollouts, rows = corrections.to_dict("records"), []
    for kind, column in MEASURE_COLUMNS.items():
        if kind == "disagree" or rollouts[0][column] is None:
            continue
        measures = [measure_of(row, kind)[written_mask(row)] for row in rollouts]
        pooled = np.concatenate(measures)
        for share in _SHARES_SHOWN:
            percentile = share if kind == "log_ratio" else 100 - share
            gate = Gate.model_validate({kind: f"p{percentile}"}).calibrated(pooled)
            kept = np.array([gate.fires(measure).sum() for measure in measures])
            rows.append(
                {
                    "gate": kind,
                    "percentile": percentile,
                    "threshold": gate.threshold,
                    "share": kept.sum() / len(pooled),
                    "decisions": kept.sum(),
                    "rollouts": np.count_nonzero(kept),
                }
            )
    return make_table(GATE_SHARES, rows)


def fires_in(
    row: CorrectionRow, gate: Gate, rules: WrittenRules | None = None
) -> Bool[np.ndarray, " pos"]:
    """Where a calibrated gate fires in one rollout. RL's top token stands for its draw."""

    def leaf_fires(leaf: Gate, among: Bool[np.ndarray, " pos"]) -> Bool[np.ndarray, " pos"]:
        if leaf.is_measure:
            return leaf.fires(measure_of(row, leaf.kind))
        if leaf.tokens and row["top_rl"] is None:
            raise InputError(
                "A gate on `tokens` looks at the RL model's token, and this data was made without "
                "it. Pass `with_rl=True` to `corrections`, or gate on `replacing`."
            )
        # A group looks at the written token alone, so that scoring by RL moves no decision.
        other = None if leaf.group or row["top_rl"] is None else np.asarray(row["top_rl"])
        return (rules or WrittenRules()).fires(
            leaf, row, np.asarray(row["token_ids"]), other, among
        )

    return gate.where(leaf_fires, written_mask(row))


def rule_marks(corrections: pd.DataFrame, gate: Gate, rules: WrittenRules) -> pd.DataFrame:
    """Where each rule of a gate fires, so that a stored run can be shown without its code."""
    log: dict[tuple[Gate, str], np.ndarray] = {}
    if not gate.is_measure and not corrections.empty:
        marked(corrections, gate, None, None, replace(rules, log=log))
    rows = [
        {
            "rule": rule.name,
            "spelt": str(rule),
            "rollout_id": name,
            "positions": np.flatnonzero(fired),
        }
        for (rule, name), fired in log.items()
    ]
    return make_table(RULE_MARKS, rows)


def as_marked(rules: WrittenRules, marks: pd.DataFrame) -> WrittenRules:
    """Rules that fire where `rule_marks` found that they do, and call no function."""
    rows = marks.to_dict("records")
    stored = {(mark["rule"], mark["rollout_id"]): mark["positions"] for mark in rows}
    stored_as = {mark["rule"]: mark["spelt"] for mark in rows}
    return replace(rules, stored=stored, runs_code=False, stored_as=stored_as)


def pooled_measures(rows: list[CorrectionRow], kind: GateKind) -> Float[np.ndarray, " pos"]:
    """What a percentile is taken over: the measure at each token that the model wrote."""
    return np.concatenate([measure_of(row, kind)[written_mask(row)] for row in rows])


def measure_of(row: CorrectionRow, kind: GateKind) -> Float[np.ndarray, " pos"]:
    """What a gate of this kind looks at, at each token of one rollout."""
    if kind == "random":
        key = response_key(0, row["problem_id"], row["sample_index"])
        return uniform([key], range(len(row["token_ids"])), Stream.GATE)
    if row[MEASURE_COLUMNS[kind]] is None:
        raise InputError(
            f"A {kind} gate needs the RL model, and this data was made without it. Pass "
            "`with_rl=True` to `corrections`, or gate on entropy or surprisal."
        )
    return np.asarray(row[MEASURE_COLUMNS[kind]], dtype=float)


def _confirmed(evidence: pd.DataFrame) -> dict[tuple[str, int], CorrectionRow]:
    require_columns(evidence, "verify", "rollout_id", "position", "confirmed")
    return {
        (row["rollout_id"], row["position"]): {name: row[name] for name in _EVIDENCE}
        for row in evidence[evidence.confirmed].to_dict("records")
    }
