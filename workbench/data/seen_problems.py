"""The problems that an adapter has seen, as text, so that another run can find near repeats."""

import json
from collections.abc import Iterable
from pathlib import Path

from ..core.errors import InputError
from ..storage.files import atomic
from .problem import Problem

# Beside the training's work, and not among the files that are shared with an adapter.
_SEEN = ".training/problems.json"


def record_seen(adapter: Path, problems: Iterable[Problem]) -> None:
    rows = {p.question: [p.id, p.question, p.answer, p.options] for p in problems}
    with atomic(adapter / _SEEN) as partial:
        partial.write_text(json.dumps(list(rows.values())), encoding="utf-8")


def seen_by(adapter: Path) -> list[Problem]:
    """Empty for a model that has no such record."""
    try:
        rows = json.loads((adapter / _SEEN).read_bytes())
        return [Problem(name, text, answer, options=shown) for name, text, answer, shown in rows]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{adapter / _SEEN} is damaged. Run its training again, or delete that file."
        ) from error
