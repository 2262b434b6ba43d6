"""`circuit`: the few parts that carry a change, the routes between them, and a test of both.

1. Hold out the cases of every other problem.
2. On the rest, screen every head and MLP by attribution patching.
3. Patch the best candidates exactly, with the embedding and the readout. The strongest are nodes.
4. Path-patch from each node to each later one and to the logits. The strong paths are edges.
5. On the held-out cases, patch the nodes together, and random sets of the same make-up.

Path patching is from "Interpretability in the Wild: a Circuit for Indirect Object Identification
in GPT-2 small" (arXiv:2211.00593).
"""

from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd
from pydantic import Field

from ...workbench.core import limits
from ...workbench.findings.outcome import Outcome
from ...workbench.models.site import Site
from ...workbench.rollouts.cases import Cases, CaseSource
from ...workbench.storage.tables import as_table
from ..patch.effects import strongest, summarise
from ..patch.options import EffectOptions, require_paths
from ..patch.tables import EFFECTS
from .findings import circuit_outcome
from .result import CircuitResult
from .tables import CIRCUIT_EDGES, CIRCUIT_NODES, FAITHFULNESS

if TYPE_CHECKING:
    from ...workbench.pair.model_pair import ModelPair
    from ...workbench.workspace import Workspace


class Circuit(EffectOptions):
    topic: ClassVar[str] = "Circuits"
    usual_decisions: ClassVar[int] = 32

    size: int = Field(12, ge=1)
    """The most nodes."""
    candidates: int = Field(48, ge=1)
    """How many of the screened sites to patch exactly."""
    threshold: float = Field(0.02, ge=0)
    """The least size of a node's or an edge's effect."""
    controls: int = Field(16, ge=1, le=limits.SAMPLES)
    """Random sets of each size."""

    def check(self, workspace: "Workspace") -> None:
        super().check(workspace)
        require_paths(workspace.pair.layout)
        workspace.pair.layout.require("head")

    def run(self, workspace: "Workspace", source: CaseSource = ()) -> tuple[CircuitResult, Cases]:
        from . import faithfulness, search

        cases = self.choose_cases(workspace, source, "to trace", empty_summary={"nodes": []})
        discovery, held_out = search.split_by_problem(self.sweep_over(cases, workspace))

        screened = search.screen(discovery)
        candidates = search.candidate_sites(discovery, screened, self.candidates)
        patched = summarise(discovery.patch([[site] for site in candidates]))
        node_effects = strongest(patched[patched.effect.abs() >= self.threshold], self.size)
        estimates = node_effects.site.map(screened.set_index("site").effect)
        nodes = [Site.of(row) for row in node_effects.to_dict("records")]
        edges, traced = search.trace_edges(discovery, nodes, self.threshold)

        result = CircuitResult(
            circuit_nodes=as_table(CIRCUIT_NODES, node_effects.assign(estimate=estimates)),
            circuit_edges=edges,
            faithfulness=faithfulness.against_chance(held_out, nodes, self.controls),
            effects=pd.concat([screened, patched, traced], ignore_index=True),
        )
        workspace.save(CIRCUIT_NODES, result.circuit_nodes)
        workspace.save(CIRCUIT_EDGES, result.circuit_edges)
        workspace.save(FAITHFULNESS, result.faithfulness)
        workspace.save(EFFECTS, result.effects)
        return result, cases

    def report(self, result: tuple[CircuitResult, Cases], workspace: "Workspace") -> Outcome:
        return circuit_outcome(*result, self.threshold, workspace.pair)


def circuit(pair: "ModelPair", cases: CaseSource, **options: Any) -> CircuitResult:
    """Find a circuit on half of the decisions or contrasts, and test it on the other half."""
    result, _ = Circuit.of(**options).apply(pair, source=cases)
    return result
