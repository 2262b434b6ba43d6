"""Short names for a run's models and files. No two different things get the same one."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)

# Many models' folders and many files of problems are called this, so it says nothing alone.
_COMMON = re.compile(
    r"actor|(lora_)?adapter|huggingface|hf|model|merged|final|last|best"
    r"|(checkpoint|global_step|step|epoch)[-_]?\d*|(test|train|dev|validation|data|\*)(\..*)?"
)


def shortest_distinct(candidates: Mapping[Key, Sequence[str]]) -> dict[Key, str]:
    """For each key, the first of its names that no other key could also have, or else its last."""

    def chosen(key: Key, names: Sequence[str]) -> str:
        shared = {name for other, more in candidates.items() if other != key for name in more}
        return next((name for name in names if name not in shared), names[-1])

    return {key: chosen(key, names) for key, names in candidates.items()}


def endings(source: str) -> list[str]:
    """Ever longer ends of a path or hub id, each with any `@revision` or `[edit]` that it has."""
    cut = match.start() if (match := re.search(r"@|\[.*\]$", source)) else len(source)
    parts = re.split(r"[/\\]", source[:cut].rstrip("/"))
    starts = [at for at, part in enumerate(parts) if part and not _COMMON.fullmatch(part)]
    ends = ("/".join(parts[at:]) + source[cut:] for at in reversed(starts))
    return [*ends, source]


def short_paths(sources: Iterable[str]) -> dict[str, str]:
    return shortest_distinct({source: endings(source) for source in sources})
