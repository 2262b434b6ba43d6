"""Keys and values for a batch of sequences of different lengths, written in place."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

Slab = Float[Tensor, "row kv_head pos d"]


class KVCache:
    """One row a sequence, filled from the left. It grows in steps, so it is rarely copied."""

    def __init__(self, most_rows: int, most_length: int) -> None:
        self._most_rows, self._most_length = most_rows, most_length
        self._layers: dict[int, tuple[Slab, Slab]] = {}
        self._rows = self._length = 0

    def reserve(self, rows: int, length: int) -> None:
        if rows <= self._rows and length <= self._length:
            return
        if rows > self._rows:
            self._rows = min(2 * rows, self._most_rows)
        if length > self._length:
            self._length = min(length + max(64, length // 4), self._most_length)
        for layer, (keys, values) in self._layers.items():
            self._layers[layer] = self._enlarged(keys), self._enlarged(values)

    def layer(self, index: int, key: Slab, value: Slab) -> tuple[Slab, Slab]:
        """One layer's slabs. The first call makes them, with the heads and width of its inputs."""
        if index not in self._layers:
            self._layers[index] = self._enlarged(key[:0, :, :0]), self._enlarged(value[:0, :, :0])
        return self._layers[index]

    def copy(self, sources: Int[Tensor, " n"], targets: Int[Tensor, " n"], length: int) -> None:
        for slabs in self._layers.values():
            for slab in slabs:
                used = slab[:, :, :length]
                moved = used.index_select(0, sources.to(slab.device))
                used.index_copy_(0, targets.to(slab.device), moved)

    def _enlarged(self, old: Slab) -> Slab:
        rows, heads, length, width = old.shape
        # Zeros, since a masked NaN would still poison attention's weighted sum.
        new = torch.zeros(
            self._rows, heads, self._length, width, dtype=old.dtype, device=old.device
        )
        new[:rows, :, :length] = old
        return new
