"""How many sequences may run at once, and how many pages each model's cache may have."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import torch

from ..core import progress
from ..models import placement
from ..models.devices import free_bytes, saturating_batch
from ..models.model import Model
from .page_table import PAGE_SIZE, pages_for
from .sequence import Sequence

_MOST_POLICIES_PER_CONTEXT = 4


class Capacity(NamedTuple):
    batch_size: int
    page_count: int
    longest: int
    """The most tokens that a sequence can reach, with its prompt."""
    widest_batch: int = 0
    """What `batch_size` would be with more sequences."""

    @classmethod
    def of(
        cls, models: Mapping[str, Model], sequences: Collection[Sequence], batch_size: int | None
    ) -> "Capacity":
        """From the memory that is free now. `batch_size` is the user's, if they set one."""
        places = {role: model.shares for role, model in models.items()}
        per_token = {role: model.cache_bytes_per_token for role, model in models.items()}
        each = placement.by_device(per_token, places, in_turn=False)
        free = {name: free_bytes(torch.device(name)) for name in each}
        cache_tokens = placement.cache_tokens(each, free.__getitem__)
        if batch_size is None:
            # Policies on the same draws mostly share a context, so more of them fill a step.
            policies = len(sequences) // len({sequence.key for sequence in sequences})
            saturating = max(saturating_batch(torch.device(name)) for name in free)
            vocabularies = [model.vocab_size for model in models.values()]
            states = sum(model.state_bytes for model in models.values())
            batch_size = min(
                min(policies, _MOST_POLICIES_PER_CONTEXT) * saturating,
                placement.rows_that_fit(vocabularies, states, min(free.values())),
            )
        widest_batch, batch_size = batch_size, min(batch_size, len(sequences))
        longest = max(len(sequence.prompt_ids) + sequence.limit for sequence in sequences)
        if cache_tokens < longest:
            progress.note(
                f"  Free memory holds a cache of {cache_tokens:,} tokens, and a response with its "
                f"prompt may reach {longest:,}. One that long may run out of memory."
            )
        # Twice what the batch could fill leaves room for headroom and for the prefix cache.
        useful = 2 * batch_size * _pages_alone(longest)
        page_count = max(min(cache_tokens // PAGE_SIZE, useful), _pages_alone(longest))
        return cls(batch_size, page_count, longest, widest_batch)

    def halved(self) -> "Capacity":
        """After memory ran out. The cache's tensors had grown, so they must stay smaller too."""
        pages = max(self.page_count * 3 // 4, _pages_alone(self.longest))
        return Capacity(self.batch_size // 2, pages, self.longest)


def _pages_alone(length: int) -> int:
    """For one sequence, with the page that it may copy from."""
    return pages_for(length) + 1
