"""What an adapter that forkpoint trained has seen, and what it cost."""

import json
from pathlib import Path
from typing import NamedTuple

from ..core.errors import InputError

PROVENANCE = "forkpoint.json"


class Provenance(NamedTuple):
    questions: list[str]
    """The `question_key` of each problem that it was trained or validated on."""
    seconds: float | None
    tokens: int | None
    sampled_tokens: int | None = None
    """Those of `tokens` that a model wrote, in validation too, if it trained in `rounds`."""
    from_file: bool = False
    """Whether it was trained on an exported file, whose making the costs leave out."""

    @classmethod
    def of(cls, folder: Path) -> "Provenance | None":
        try:
            stored = json.loads((folder / PROVENANCE).read_bytes())
            return cls(*((cls._field_defaults | stored)[name] for name in cls._fields))
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{folder / PROVENANCE} is damaged. Run its training again, or delete that file."
            ) from error
