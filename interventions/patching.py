"""Which heads and MLPs carry a choice: activation patching, and path patching to the logits.

An effect is `(patched - recipient) / (donor - recipient)`, each metric averaged over cases first:
0 changes nothing, 1 gives the donor's logit difference, and it can leave that range.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from ..workbench.engine.tree import shared_length
from ..workbench.errors import InputError
from ..workbench.models.layout import find_layout
from ..workbench.models.pair import ModelPair
from ..workbench.models.spec import Role
from ..workbench.site import Component, Site
from ..workbench.statistics import ratio
from ..workbench.storage.tables import make_table
from .contrasts import Contrast
from .patch_engine import Case, run_patches

Method = Literal["patch", "path_patch"]
Cases = pd.DataFrame | Sequence[Contrast]
_LEAST_GAP = 1e-4  # Logits are no more exact than this.


class Patching(NamedTuple):
    effects: pd.DataFrame
    """The `effects` table: a row for each site."""
    case_effects: pd.DataFrame
    """The `case_effects` table: a row for each site and each decision or contrast."""


def patch(
    pair: ModelPair,
    cases: Cases,
    components: Sequence[Component] = ("head", "mlp"),
    *,
    bos: bool = False,
) -> Patching:
    """Replace each site's activation in turn, and recompute all that follows.

    With a `decisions` table, RL gives to the base at the decision's position, and the metric is
    the logit of RL's top token minus that of the base's. With contrasts, the base model's clean
    run gives to its corrupted run at all positions, after BOS if `bos` is set.
    """
    return Sweep.plan(pair, "patch", cases, components, bos).run()


def path_patch(
    pair: ModelPair,
    cases: Cases,
    components: Sequence[Component] = ("head", "mlp"),
    *,
    bos: bool = False,
) -> Patching:
    """As `patch`, along each site's path to the logits: other heads are frozen, MLPs recompute."""
    return Sweep.plan(pair, "path_patch", cases, components, bos).run()


def sites_for(pair: ModelPair, method: Method, components: Sequence[Component]) -> list[Site]:
    """Every site of these components, found without loading a model. Raises if one has none."""
    layout = find_layout(pair.checkpoints["base"].skeleton)
    if method == "path_patch" and set(components) - {"head", "attention", "mlp"}:
        raise InputError("A path starts at a head, attention or mlp. Use `patch` for the others.")
    if method == "path_patch" and len(layout.projections) < len(layout.blocks):
        raise InputError(
            f"Some layers of {layout.architecture} mix positions without attention, so freezing "
            "the heads does not isolate a path. Use `patch`."
        )
    return [site for component in dict.fromkeys(components) for site in layout.sites(component)]


@dataclass(frozen=True)
class Sweep:
    """Every site of some components, over some cases."""

    pair: ModelPair
    method: Method
    sites: list[Site]
    donor: Role
    cases: list[Case]
    groups: list[str]
    """Each case's problem. Intervals resample these."""

    @classmethod
    def plan(
        cls,
        pair: ModelPair,
        method: Method,
        cases: Cases,
        components: Sequence[Component],
        bos: bool,
    ) -> "Sweep":
        components = np.atleast_1d(components).tolist()
        if not len(cases) or not components:
            raise InputError("There is nothing to patch. Give at least one case and one component.")
        sites = sites_for(pair, method, components)
        if isinstance(cases, pd.DataFrame):
            pair.require_same_shape()
            plan = [
                Case(ids := tuple(map(int, context)), ids, int(rl), int(base), len(ids) - 1)
                for context, rl, base in zip(
                    cases.context_ids, cases.token_rl, cases.token_base, strict=True
                )
            ]
            return cls(pair, method, sites, "rl", plan, list(cases.problem_id))
        plan = []
        for contrast in cases:
            clean, corrupted, answer, foil = contrast.encode(pair.tokenizer, bos)
            if len(clean) > pair.context_length:
                raise InputError(
                    f"A contrast has {len(clean):,} tokens, and the context holds "
                    f"{pair.context_length:,}. Shorten it."
                )
            # Until the prompts part, the two runs are equal and a patch changes nothing.
            plan.append(Case(corrupted, clean, answer, foil, shared_length(clean, corrupted)))
        return cls(pair, method, sites, "base", plan, [str(n) for n in range(len(plan))])

    def run(self) -> Patching:
        by_case = pd.concat(map(self.run_case, range(len(self.cases))), ignore_index=True)
        return Patching(self.summarise(by_case), by_case)

    def run_case(self, index: int) -> pd.DataFrame:
        recipient, case = self.pair.model("base"), self.cases[index]
        if is_path := self.method == "path_patch":
            # With attention frozen, no other position can reach the last one.
            case = replace(case, start=len(case.donor_ids) - 1)
        donor = self.pair.model(self.donor)
        metrics = run_patches(recipient, donor, case, [[site] for site in self.sites], is_path)
        gap = metrics.donor - metrics.recipient
        rows = [
            asdict(site)
            | {"case": index, "method": self.method, "receiver": "logits" if is_path else None}
            | {"recipient": metrics.recipient, "patched": patched, "donor": metrics.donor}
            | {"effect": (patched - metrics.recipient) / gap if abs(gap) > _LEAST_GAP else None}
            for site, patched in zip(self.sites, metrics.patched, strict=True)
        ]
        return make_table("case_effects", rows)

    def summarise(self, by_case: pd.DataFrame) -> pd.DataFrame:
        recipient, patched, donor = (
            by_case[name].to_numpy().reshape(len(self.cases), -1)
            for name in ("recipient", "patched", "donor")
        )
        if abs((donor - recipient).mean()) <= _LEAST_GAP:
            raise InputError(
                "The donor and the recipient have the same mean logit difference, so effects are "
                "undefined. Choose cases on which they differ."
            )
        changes, gaps = (
            pd.DataFrame(values - recipient).groupby(np.array(self.groups)).sum().to_numpy().T
            for values in (patched, donor)
        )
        effect, low, high = zip(*map(ratio, changes, gaps), strict=True)
        sites = by_case[["method", "component", "layer", "head_index", "receiver"]].head(
            len(effect)
        )
        flips = ((recipient <= 0) & (patched > 0)).sum(0)
        return sites.assign(effect=effect, low=low, high=high, flips=flips, n=len(self.cases))
