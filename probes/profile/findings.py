"""What a profile says, in sentences."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from ...workbench.core.errors import counted
from ...workbench.models.spec import Role
from ...workbench.stats.authorship import context_counts
from ...workbench.stats.intervals import Estimate, mean
from .bins import SPANS
from .concentration import MOST
from .result import BreakdownResult

if TYPE_CHECKING:
    from ...workbench.pair.model_pair import ModelPair

_NOTABLE_PADDED_MASS = 1e-4
_NAMES = {"base": "the base", "rl": "RL"}


def how_many(
    result: BreakdownResult, tokens: int, policy: Role, cutoff: float, truncated: bool
) -> str:
    judged_by = "JS after top-p" if truncated else "JS"
    return (
        f"Of {_NAMES[policy]}'s {counted(tokens, 'token')}, "
        f"{result.metric('overall', 'changed').percent()} are changed: "
        f"{judged_by} is above {cutoff:g}. "
        f"The top token differs at {result.metric('overall', 'top_differs').percent()}."
    ) + _concentration(result)


def headline(result: BreakdownResult, cutoff: float, truncated: bool) -> str:
    """A share of changed tokens depends on its threshold, so one that needs none goes with it."""
    changed = result.metric("overall", "changed").value
    text = f"RL changed {changed:.1%} of tokens (JS{' after top-p' * truncated} above {cutoff:g})"
    if pd.isna(share := result.holding_most.value):
        return text
    return f"{text}, and {share:.1%} of tokens hold {MOST:.0%} of all JS"


def _concentration(result: BreakdownResult) -> str:
    if pd.isna((share := result.holding_most).value):
        return ""
    return f" Whatever the threshold, {share.percent()} of the tokens hold {MOST:.0%} of all JS."


def context(rollouts: pd.DataFrame) -> Iterator[str]:
    if (counts := context_counts(rollouts)).any():
        yield (
            f"Tools, users and the chat template wrote {counted(int(counts.sum()), 'token')} "
            f"within {counted(int((counts > 0).sum()), 'response')}. Both models read those, and "
            "no number here counts them."
        )


def thinking(result: BreakdownResult) -> Iterator[str]:
    if result.rows("span", "share").empty:
        return
    responses = result.confidence_shifts
    text = f"Thinking takes {result.metric('span', 'share', 'thinking').percent()} of the tokens."
    for span, name in zip(SPANS, ("In the thinking", "In the answer"), strict=True):
        changed, js = (result.metric("span", measure, span) for measure in ("changed", "js"))
        if pd.notna(changed.value):
            text += f" {name}, {changed.percent()} are changed, and mean JS is {js.plain(3)} nats."
    if unfinished := int((responses.thinking == responses.positions).sum()):
        text += (
            f" The thinking never ends in {unfinished:,} of {counted(len(responses), 'response')}."
        )
    yield text


def entropy(result: BreakdownResult) -> str:
    at_changed = result.metric("change", "entropy_base", "changed").value
    elsewhere = result.metric("change", "entropy_base", "unchanged").value
    top = result.entropy_detector.set_index("percentile").loc[80]
    text = (
        f"Base entropy averages {at_changed:.2f} nats at changed positions and {elsewhere:.2f} "
        f"elsewhere, and tells them apart with AUROC {Estimate.of(top, 'auroc').plain()}."
    )
    if not top.flagged_share:
        return text
    return (
        f"{text} Its top {top.flagged_share:.0%} (above {top.threshold:.2f}) finds them with "
        f"precision {top.precision:.0%} and recall {top.recall:.0%}."
    )


def confidence(result: BreakdownResult, policy: Role) -> str:
    text = (
        f"The log-ratio averages {result.metric('overall', 'log_ratio').plain()} nats a token; "
        f"expect it to favour {_NAMES[policy]}, which wrote them."
    )
    shifts, by_verdict = result.confidence_shifts, []
    for name, is_correct in (("right", True), ("wrong", False)):
        responses = shifts[(shifts.correct == is_correct).fillna(False)]
        if len(responses):
            log_ratio = mean(responses.log_ratio_per_token, responses.problem_id)
            by_verdict.append(f"{log_ratio.plain()} in {name} responses")
    return f"{text} It is {' and '.join(by_verdict)}." if by_verdict else text


def experts(result: BreakdownResult, pair: "ModelPair", floor: float | None) -> Iterator[str]:
    """`floor` is the share of choices that rounding alone changes, if it was measured."""
    from ...workbench.rollouts.rerouting import has_experts

    if (by_layer := result.rows("layer", "rerouted")).empty:
        if has_experts(pair):
            yield (
                "Routing is not compared: the two models do not have the same experts, or their "
                "architecture does not show which it chooses."
            )
        return
    if not (anywhere := result.metric("overall", "any_rerouted")).value:
        yield "The two models choose the same experts at every position, in every layer."
        return
    peak, first = by_layer.iloc[by_layer.value.argmax()], by_layer[by_layer.value > 0].iloc[0]
    rounding = "" if floor is None else f" Rounding alone changes {floor:.1%}."
    yield (
        f"The two models choose different experts at {anywhere.percent()} of positions, in at "
        f"least one of {counted(len(by_layer), 'layer')}. Counting each layer's choice, "
        f"{result.metric('overall', 'rerouted').percent()} differ.{rounding} The first layer with "
        f"a difference is {first['bin']}, and layer {peak['bin']} has the most ({peak.value:.1%})."
    )
    relations = []
    if anywhere.value < 1:
        some, none = (result.metric("any_rerouted", "js", name) for name in ("some", "none"))
        relations.append(
            f"Mean JS is {some.plain(3)} nats where some layer's experts differ, and "
            f"{none.plain(3)} where none do."
        )
    if 0 < result.metric("overall", "changed").value < 1:
        changed, other = (result.metric("change", "rerouted", n) for n in ("changed", "unchanged"))
        relations.append(
            f"At changed positions {changed.percent()} of the choices differ, and elsewhere "
            f"{other.percent()}."
        )
    if relations:
        yield " ".join(
            [*relations, "This is a correlation: a changed hidden state can cause both."]
        )


def cautions(result: BreakdownResult, pair: "ModelPair") -> Iterator[str]:
    from ...workbench.pair.preflight import quantisation_caution

    if not result.metric("overall", "js").value:
        yield "The two models gave identical distributions at every position."
    padded_mass = result.metric("overall", "padded_mass").value
    if added_tokens := pair.files.vocabulary.added_tokens:
        yield _left_out(result, added_tokens)
    elif padded_mass > _NOTABLE_PADDED_MASS:
        yield f"{padded_mass:.2%} of the probability lay on padding ids, and was dropped."
    if caution := quantisation_caution(pair.members["base"], pair.members["rl"]):
        yield caution


def _left_out(result: BreakdownResult, added_tokens: dict[str, list[str]]) -> str:
    from ...workbench.models.vocabulary import some_tokens

    owners = " ".join(
        f"Only {_NAMES[role]} has {some_tokens(tokens)}." for role, tokens in added_tokens.items()
    )
    mass = result.metric("overall", "padded_mass").value
    text = (
        f"{owners} The models are compared over the tokens that they share, which leaves out "
        f"{100 * mass:.3g}% of the probability at an average position, padding ids included."
    )
    mostly = result.rows("overall", "mostly_left_out").iloc[0]
    if not (positions := round(mostly.value * mostly.positions)):
        return f"{text} At no position is more than half left out."
    return (
        f"{text} At {counted(positions, 'position')} more than half is left out. A model may not "
        "write the token that it prefers there, so its accuracy can differ from that elsewhere. "
        "To keep those tokens, add them to the other model too."
    )
