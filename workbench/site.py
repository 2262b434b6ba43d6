"""A place in a transformer whose activation can be replaced."""

from dataclasses import dataclass
from typing import Literal

Component = Literal["head", "attention", "mlp", "residual", "embedding", "readout"]


@dataclass(frozen=True)
class Site:
    """A component, with its layer and head where it has them. Both count from 0.

    `head` is one head's output after the output projection, `attention` that projection's whole
    output, `residual` a layer's output, `embedding` the first layer's input, and `readout` the
    final norm together with the unembedding.
    """

    component: Component
    layer: int | None = None
    head_index: int | None = None

    def __str__(self) -> str:
        if self.component == "head":
            return f"head {self.layer}.{self.head_index}"
        name = "MLP" if self.component == "mlp" else self.component
        return name if self.layer is None else f"{name} {self.layer}"
