"""From the table `tokens` to its breakdown. Only totals are kept, so a shard is read at a time."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ...workbench.core.errors import InputError
from ...workbench.engine.gate import relative_surprisal
from ...workbench.rollouts.decisions import top_token
from ...workbench.stats.authorship import model_turns
from ...workbench.storage.tables import as_table, make_table
from . import routing
from .binned_totals import BinnedTotals, Bins
from .bins import ENTROPY_EDGES, HISTOGRAMS, NEAR_ZERO_JS, RANKS, SPANS, UNLIKELY
from .concentration import Concentration
from .entropy_detector import EntropyDetector
from .result import BreakdownResult
from .tables import BREAKDOWNS, CONFIDENCE_SHIFTS, JS_PERCENTILES, SUBSTITUTIONS, TOKEN_CHANGES

if TYPE_CHECKING:
    from ...workbench.pair.model_pair import ModelPair

_PERCENTILES = (10, 25, 50, 75, 80, 90, 95, 98, 99, 99.9)
_LARGEST_OVERLAP = 10


def break_down(
    pair: "ModelPair",
    rollouts: pd.DataFrame,
    shards: Iterable[pd.DataFrame],
    cutoff: float,
    truncated: bool,
) -> BreakdownResult:
    from ...workbench.rollouts.rerouting import routed_layers

    by_id, layers = _by_rollout_id(rollouts), routed_layers(pair)
    problems = by_id.problem.nunique()
    totals, detector = BinnedTotals(problems), EntropyDetector(problems)
    sums: dict[str, pd.DataFrame] = {}
    concentrations = {measure: Concentration(problems) for measure in ("js", "js_top_p")}
    for shard in shards:
        if shard.empty:
            continue
        tokens = _annotated(shard, by_id, cutoff, truncated)
        _add_all_positions(totals, tokens)
        _add_changed_positions(totals, tokens)
        routing.add_totals(totals, tokens, layers)
        if pair.files.vocabulary.added_tokens:
            mostly = tokens.padded_mass > 0.5
            totals.add_means(
                "overall", tokens.problem.to_numpy(), Bins.one(len(tokens)), mostly_left_out=mostly
            )
        for measure, concentration in concentrations.items():
            concentration.add(tokens.problem.to_numpy(), tokens[measure].to_numpy(float))
        detector.add(tokens.problem.to_numpy(), tokens.changed.to_numpy(), tokens)
        for key, part in _sums(tokens).items():
            sums[key] = sums[key].add(part, fill_value=0) if key in sums else part
    if not sums:
        raise InputError("There are no tokens to break down. Pass what `profile` returned.")
    thinks = sums["rollout"].thinking.any()
    rows = [row for row in totals.rows() if thinks or row["breakdown"] != "span"]
    return BreakdownResult(
        breakdowns=make_table(BREAKDOWNS, rows),
        js_percentiles=_percentiles(sums, concentrations),
        entropy_detector=detector.table(),
        confidence_shifts=_confidence_shifts(sums["rollout"], by_id),
        token_changes=_token_changes(pair, sums["token"].reset_index()),
        substitutions=_substitutions(pair, sums["substitution"].reset_index()),
    )


def _by_rollout_id(rollouts: pd.DataFrame) -> pd.DataFrame:
    """With each one's `length` up to the model's last token, and its problem's number."""
    lengths = [model_turns(rollout)[-1].stop for rollout in rollouts.to_dict("records")]
    by_id = rollouts.assign(length=lengths).set_index("rollout_id")
    # Rollouts that were written by hand may have neither column.
    if "problem_id" not in by_id:
        by_id["problem_id"] = by_id.index
    if "correct" not in by_id:
        by_id["correct"] = None
    by_id["problem"], _ = pd.factorize(by_id.problem_id, sort=True)
    return by_id


def _annotated(
    tokens: pd.DataFrame, by_id: pd.DataFrame, cutoff: float, truncated: bool
) -> pd.DataFrame:
    rollout = by_id[["problem", "length"]].loc[tokens.rollout_id]
    return tokens.assign(
        problem=rollout.problem.to_numpy(),
        tenth=10 * tokens.position.to_numpy() // rollout.length.to_numpy(),
        changed=tokens["js_top_p" if truncated else "js"] > cutoff,
        thinking=(tokens.get("span", pd.Series("", tokens.index)) == "thinking").astype(bool),
        log_ratio=tokens.logp_rl.astype(float) - tokens.logp_base,
        surprisal_base=relative_surprisal(tokens.logp_base, tokens.entropy_base),
        surprisal_rl=relative_surprisal(tokens.logp_rl, tokens.entropy_rl),
        token_base=top_token(tokens, "base"),
        token_rl=top_token(tokens, "rl"),
    )


def _add_all_positions(totals: BinnedTotals, tokens: pd.DataFrame) -> None:
    problem = tokens.problem.to_numpy()
    divergences = {name: tokens[name] for name in ("js", "js_top_p", "changed")}
    confidences = {
        name: tokens[name]
        for name in ("entropy_base", "entropy_rl", "log_ratio", "surprisal_base", "surprisal_rl")
    }
    totals.add_means(
        "overall",
        problem,
        Bins.one(len(tokens)),
        **divergences,
        **confidences,
        surprising_base=tokens.surprisal_base > 1,
        surprising_rl=tokens.surprisal_rl > 1,
        near_zero=tokens.js < NEAR_ZERO_JS,
        near_zero_top_p=tokens.js_top_p < NEAR_ZERO_JS,
        top_differs=tokens.token_base != tokens.token_rl,
        padded_mass=tokens.padded_mass,
    )
    for measure, edges in HISTOGRAMS.items():
        totals.add_shares("histogram", measure, problem, Bins.between(edges, tokens[measure]))
    tenths = Bins([f"{10 * n} to {10 * n + 10}%" for n in range(10)], tokens.tenth.to_numpy())
    totals.add_means("position", problem, tenths, **divergences)
    entropies = Bins.between(ENTROPY_EDGES, tokens.entropy_base)
    totals.add_means("entropy", problem, entropies, **divergences)
    spans = Bins(SPANS, 1 - tokens.thinking.to_numpy(int))
    totals.add_shares("span", "share", problem, spans)
    totals.add_means("span", problem, spans, **divergences, **confidences)
    sides = Bins(["unchanged", "changed"], tokens.changed.to_numpy(int))
    totals.add_means("change", problem, sides, **confidences)


def _add_changed_positions(totals: BinnedTotals, tokens: pd.DataFrame) -> None:
    problem, changed = tokens.problem.to_numpy(), tokens.changed.to_numpy()

    def changed_bin(name: str) -> Bins:
        return Bins.one(len(tokens), name).where(changed)

    base_top = np.stack(tokens.top_ids_base.tolist())[:, :_LARGEST_OVERLAP]
    rl_top = np.stack(tokens.top_ids_rl.tolist())[:, :_LARGEST_OVERLAP]
    same = base_top[:, :, None] == rl_top[:, None, :]
    for k in range(1, base_top.shape[1] + 1):
        overlap = same[:, :k, :k].sum((1, 2)) / k
        totals.add_means("top_k_overlap", problem, changed_bin(str(k)), share=overlap)

    rank = tokens.rank_base_of_rl_top
    ranks = Bins(list(RANKS), np.searchsorted(list(RANKS.values()), rank))
    totals.add_shares("base_rank", "share", problem, ranks.where(changed))
    totals.add_means("base_rank", problem, changed_bin("all"), top_3=rank <= 3)

    for limit in UNLIKELY:
        is_promoted = np.exp(tokens.logp_base_of_rl_top) < limit
        totals.add_means("promotion", problem, changed_bin(f"< {limit:g}"), share=is_promoted)


def _sums(tokens: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Totals by keys of which there are few, however many tokens there are."""
    table = tokens[["changed", "js", "log_ratio", "thinking"]].astype(float).assign(positions=1)
    differs = tokens.changed & (tokens.token_base != tokens.token_rl)
    top_tokens = [tokens.token_base[differs], tokens.token_rl[differs]]
    return {
        "rollout": table.groupby(tokens.rollout_id).sum(),
        "token": table.groupby(tokens.token_id).sum(),
        "substitution": table[differs].groupby(top_tokens).sum(),
        "js": table.groupby(_three_digits(tokens.js)).sum(),
        "js_top_p": table.groupby(_three_digits(tokens.js_top_p)).sum(),
    }


def _three_digits(values: pd.Series) -> np.ndarray:
    unit = 10.0 ** (np.floor(np.log10(values.to_numpy(float).clip(1e-12))) - 2)
    return np.round(values.to_numpy(float) / unit) * unit


def _percentiles(
    sums: dict[str, pd.DataFrame], concentrations: dict[str, Concentration]
) -> pd.DataFrame:
    rows = []
    for measure, concentration in concentrations.items():
        holding_most = concentration.share().columns("holding_most")
        counts = sums[measure].positions
        values = np.percentile(counts.index, _PERCENTILES, weights=counts, method="inverted_cdf")
        rows += [
            {"measure": measure, "percentile": percentile, "value": value} | holding_most
            for percentile, value in zip(_PERCENTILES, values, strict=True)
        ]
    return make_table(JS_PERCENTILES, rows)


def _confidence_shifts(sums: pd.DataFrame, by_id: pd.DataFrame) -> pd.DataFrame:
    shifts = sums.join(by_id[["problem_id", "correct"]]).reset_index()
    shifts["log_ratio_per_token"] = shifts.log_ratio / shifts.positions
    shifts["mean_js"] = shifts.js / shifts.positions
    return as_table(CONFIDENCE_SHIFTS, shifts)


def _token_changes(pair: "ModelPair", sums: pd.DataFrame) -> pd.DataFrame:
    table = sums.assign(
        text=_decoded(pair, sums.token_id),
        mean_js=sums.js / sums.positions,
        mean_log_ratio=sums.log_ratio / sums.positions,
    )
    return as_table(TOKEN_CHANGES, table.sort_values(["changed", "js"], ascending=False))


def _substitutions(pair: "ModelPair", sums: pd.DataFrame) -> pd.DataFrame:
    table = sums.assign(
        text_base=_decoded(pair, sums.token_base),
        text_rl=_decoded(pair, sums.token_rl),
        mean_js=sums.js / sums.positions,
    )
    return as_table(SUBSTITUTIONS, table.sort_values(["positions", "js"], ascending=False))


def _decoded(pair: "ModelPair", token_ids: pd.Series) -> pd.Series:
    texts = [pair.tokenizer.decode([token]) for token in token_ids]
    return pd.Series(texts, token_ids.index, dtype=str)
