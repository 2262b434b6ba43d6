"""A gate on the direction in which RL moves the final state. Only `behaviours` makes one."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Float
from pydantic import InstanceOf

from ..core.values import digest
from .gate import Gate


@dataclass(frozen=True)
class NearestCluster:
    """The query for the centre that lies most nearly along RL's final state minus the base's."""

    centres: Any = field(compare=False)
    """An array with a row of length 1 for each cluster."""
    key: str

    @classmethod
    def among(cls, centres: Float[np.ndarray, "cluster d"]) -> "NearestCluster":
        return cls(centres, digest(centres)[:8])


class ClusterGate(Gate):
    query: InstanceOf[NearestCluster]
    cluster: int

    @property
    def _kinds(self) -> list[str]:
        return ["cluster"]

    def __str__(self) -> str:
        return f"cluster={self.cluster + 1}#{self.query.key}"

    def describe(self) -> str:
        return f"where the change is in cluster {self.cluster + 1}"
