"""What a `circuit` step has to say."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from ...workbench.core.errors import counted
from ...workbench.findings.outcome import Outcome
from ...workbench.findings.sentences import signed
from ...workbench.rollouts.cases import Cases
from ...workbench.selection.cases import first_decision, rounding_note
from ...workbench.stats.intervals import Estimate
from ..patch.effects import strongest
from .result import CircuitResult

if TYPE_CHECKING:
    from ...workbench.pair.model_pair import ModelPair

_PATHS_LISTED = 5
_VERDICTS = {
    "circuit": "A small circuit carries the change.",
    "partial": "A few sites carry half of the change or more, but no small set clearly has 80%.",
    "spread": "The change is spread over the network: no small set has half and beats chance.",
    "untested": "The circuit is untested: that needs cases from four problems or more.",
}


def circuit_outcome(
    result: CircuitResult, cases: Cases, threshold: float, pair: "ModelPair"
) -> Outcome:
    verdict, edges = _VERDICTS[result.verdict], result.circuit_edges
    curve = result.faithfulness.to_dict("records")
    only_decision = first_decision(pair, cases) if len(cases) == 1 else ""
    return Outcome(
        findings=[
            verdict,
            *_faithfulness(curve, cases.noun),
            _nodes(result, cases.noun, threshold) + only_decision,
            *_strongest_paths("to the logits", edges[edges.receiver == "logits"]),
            *_strongest_paths("between nodes", edges[edges.receiver != "logits"]),
            _concentration(result.screened),
            *_untraced_routes(result.effects),
            *rounding_note(pair),
        ],
        key_finding=verdict,
        summary={
            "verdict": result.verdict,
            "cases": len(cases),
            "nodes": result.circuit_nodes.to_dict("records"),
            "edges": len(edges),
            "faithfulness": curve[-1] if curve else None,
        },
        charts=result.charts(),
    )


def _faithfulness(curve: list[dict[Any, Any]], noun: str) -> list[str]:
    if not curve:
        return []
    whole, best = curve[-1], max(curve, key=lambda row: row["lead"])
    sentences = [
        f"On {counted(whole['n'], f'other {noun}')}, patching its {counted(whole['size'], 'site')} "
        f"restores {_against_chance(whole)}. It flips {whole['flips']} of those choices."
    ]
    if best is not whole:
        sentences.append(
            f"The lead is widest with the strongest {best['size']}: {_against_chance(best)}."
        )
    return sentences


def _against_chance(row: dict[Any, Any]) -> str:
    restored, chance, lead = (Estimate.of(row, name) for name in ("restored", "random", "lead"))
    against = f"{restored.percent()}, against {chance.percent()} at random"
    return f"{against}: a lead of {lead.percent()} of the gap"


def _nodes(result: CircuitResult, noun: str, threshold: float) -> str:
    nodes = result.circuit_nodes.to_dict("records")
    listed = "; ".join(f"{node['site']} at {node['effect']:+.2f}" for node in nodes)
    if not nodes:
        listed = f"no site has an effect of {threshold:g}"
    return f"Found on {counted(result.effects.n.iloc[0], noun)}: {listed}."


def _strongest_paths(label: str, edges: pd.DataFrame) -> list[str]:
    paths = []
    for edge in strongest(edges, _PATHS_LISTED).to_dict("records"):
        by_input = f" by its {edge['input']}" if edge["input"] else ""
        paths.append(f"{edge['sender']} → {edge['receiver']}{by_input} at {signed(edge)}")
    return [f"Strongest paths {label}: {'; '.join(paths)}."] if paths else []


def _concentration(screened: pd.DataFrame) -> str:
    running_total = strongest(screened).effect.abs().cumsum()
    total = running_total.iloc[-1]
    if not total:
        return "No head or MLP has any attribution."
    half, most = (1 + (running_total < share * total).sum() for share in (0.5, 0.9))
    return (
        f"Of {len(screened):,} heads and MLPs, {half:,} hold half of all attribution, and "
        f"{most:,} hold 90%."
    )


def _untraced_routes(effects: pd.DataFrame) -> list[str]:
    if effects.positions.iloc[0] != "decision":
        return []
    return ["Routes through earlier tokens are not traced: see `positions: all`."]
