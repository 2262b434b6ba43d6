"""One model's side of a step: run the work of its page table, and give each row's logits."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from ..models.devices import zeros
from ..models.model import Model
from .graphs import Graphs, padded_size
from .page_table import PageTable, Rows, Work


class ModelRunner(ABC):
    shares_pages: ClassVar[bool]
    refill_share: ClassVar[float]
    """New sequences cost a pass of their own, so they wait until this much of the batch is free."""

    def __init__(self, model: Model, most_rows: int, most_length: int, page_count: int) -> None:
        self.model = model
        self.table = PageTable(most_rows, most_length, page_count, self.shares_pages)
        self.graphs = self._new_graphs()
        self.logits: Float[Tensor, "context vocab"] = zeros(
            (padded_size(most_rows), model.vocab_size), torch.float32, model.device
        )
        self.context_states: Float[Tensor, "context d"] | None = None
        """The final state behind each row of `logits`, once `keep_context_states` is called."""
        self._states: Float[Tensor, "row d"] | None = None
        self._spare_row = most_rows

    @abstractmethod
    def run(self, work: Work) -> None:
        """Bring every row's final state up to date."""

    def unembed(self, rows: Rows) -> None:
        """Put these rows' logits in the first rows of `logits`. Join `graphs` before reading."""
        padded = self.graphs.padded(rows, int(rows[0]))
        self.graphs.run("unembed", self._unembed, self.logits[: len(padded)], padded)

    def keep_context_states(self, width: int) -> Float[Tensor, "context d"]:
        self.context_states = zeros((len(self.logits), width), torch.float32, self.model.device)
        return self.context_states

    def _unembed(self, rows: Int[Tensor, " context"]) -> None:
        assert self._states is not None
        self.logits[: len(rows)] = self.model.logits(states := self._states[rows])
        if self.context_states is not None:
            self.context_states[: len(rows)] = states

    def _keep(self, rows: Int[Tensor, " row"] | np.ndarray, states: Float[Tensor, "row d"]) -> None:
        if self._states is None:
            self._states = states.new_zeros(self._spare_row + 1, states.shape[-1])
        self._states[rows if isinstance(rows, Tensor) else self.model.ids(rows)] = states

    def _new_graphs(self) -> Graphs:
        devices = {device for part in self.model.parts for device in part.shares}
        return Graphs(self.model.device, can_record=len(devices) == 1)
