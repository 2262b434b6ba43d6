"""Where one head looks, drawn over the text of a case."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from ...experiments.stored import entry_of, finished, options_of
from ...workbench.core.errors import counted
from ...workbench.rollouts.cases import RUN_LABELS
from ...workbench.storage.run import Run
from . import markup
from .scope import same_models
from .spelling import label

_SHOWN_WHOLE = 200
# Of a longer text: the most read tokens, this many on each side of them, and the last ones.
_MOST_READ, _AROUND, _LAST = 12, 6, 32
_NAMED = 3
_DARKEST = 70


class StoredCase(NamedTuple):
    step_id: str
    number: int


def cases_of(run: Run, step_id: str) -> dict[int, str]:
    """By number, the names of a step's cases. One that measures accuracy has none."""
    return {number: name for number, name, _ in _cases(run, step_id)}


def seen_by_lenses(run: Run, step_id: str) -> dict[str, StoredCase]:
    """By name, those of a step's cases whose very text a lens read with the same models."""
    lenses = [entry["id"] for entry in finished(run, "lens") if entry["tables"].get("case_tokens")]
    seen: dict[Hashable, StoredCase] = {}
    for lens in sorted(lenses, key=lambda lens: lens != step_id):
        if same_models(run, lens, step_id):
            for number, _, text in _cases(run, lens):
                seen.setdefault(text, StoredCase(lens, number))
    return {name: seen[text] for _, name, text in _cases(run, step_id) if text in seen}


@lru_cache(maxsize=16)
def _cases(run: Run, step_id: str) -> list[tuple[int, str, Hashable]]:
    """Each one's number, its name, and what identifies its text."""
    tables, options = entry_of(run, step_id)["tables"], options_of(run, step_id)
    if "decisions" in tables:
        return [
            (row["case"], f"{row['rollout_id']}:{row['position']}", tuple(row["context_ids"]))
            for row in run.table("decisions", step=step_id).to_dict("records")
        ]
    by_case = next((name for name in ("case_tokens", "case_effects") if name in tables), None)
    if not (options.get("contrasts") and by_case):
        return []
    file = tuple(options[key] for key in ("contrasts", "bos", "model"))
    numbers = run.table(by_case, step=step_id, columns=["case"]).case.unique().tolist()
    return [(number, f"contrast {number}", (*file, number)) for number in numbers]


@lru_cache(maxsize=16)
def _patterns(run: Run, lens: str, layer: int, head: int) -> list[dict[Any, Any]]:
    where = {"layer": layer, "head_index": head}
    return run.table("attention_patterns", step=lens, where=where).to_dict("records")


def patterns(run: Run, case: StoredCase, layer: int, head: int) -> list[dict[Any, Any]]:
    """A head's rows of `attention_patterns` at one case: one for each of the two runs."""
    return [row for row in _patterns(run, case.step_id, layer, head) if row["case"] == case.number]


def over_text(run: Run, case: StoredCase, layer: int, head: int) -> str:
    """The two runs side by side, on one scale."""
    rows = patterns(run, case, layer, head)
    stored = run.table("case_tokens", step=case.step_id, where={"case": case.number})
    texts = dict(zip(stored.run, stored.tokens, strict=True))
    weights = {
        row["run"]: dict(zip(row["positions"].tolist(), row["weights"].tolist(), strict=True))
        for row in rows
    }
    length, kept = len(stored.tokens[0]), len(rows[0]["positions"])
    highest = np.zeros(length)
    for row in rows:
        highest[row["positions"]] = np.maximum(highest[row["positions"]], row["weights"])
    # Most heads rest on the first token, beside which all the others would look blank.
    ceiling, shown = highest[1:].max(initial=0) or 1, _worth_showing(highest)
    columns = [
        markup.column(
            _title(side, texts[side], weights[side]),
            "".join(_shaded(texts[side], weights[side], shown, ceiling)),
            side if side in ("base", "rl") else "mixed",
        )
        for side in weights
    ]
    legend = (
        f"What the last token reads. The darkest shade is a weight of {ceiling:.0%} or more, and "
        f"the two patterns differ by a JS of {rows[0]['js']:.3f} nats. From {case.step_id}."
    )
    if kept < length:
        legend += f" Weights are stored for the {kept:,} most read of the {length:,} tokens."
    return markup.side_by_side(*columns) + markup.note(legend)


def _title(side: str, tokens: Sequence[str], weights: Mapping[int, float]) -> str:
    most_read = sorted(weights, key=weights.__getitem__, reverse=True)[:_NAMED]
    names = (
        "the first token" if at == 0 else f"'{label(tokens[at].encode())}'" for at in most_read
    )
    shares = (f"{name} {weights[at]:.0%}" for name, at in zip(names, most_read, strict=True))
    return f"The {RUN_LABELS[side]} reads {', '.join(shares)}"


def _worth_showing(weights: np.ndarray) -> np.ndarray:
    shown = np.full(len(weights), len(weights) <= _SHOWN_WHOLE)
    for position in np.argsort(-weights)[:_MOST_READ]:
        shown[max(0, position - _AROUND) : position + _AROUND + 1] = True
    shown[-_LAST:] = True
    return shown


def _shaded(
    tokens: Sequence[str], weights: Mapping[int, float], shown: np.ndarray, ceiling: float
) -> Iterator[str]:
    for is_shown, positions in groupby(range(len(tokens)), shown.__getitem__):
        if not is_shown:
            yield markup.tag("i", "fp-faint", f" [{counted(len(list(positions)), 'token')}] ")
            continue
        for at in positions:
            text = markup.escaped(tokens[at].replace("\n", "↵\n"))
            if at not in weights:
                yield text
                continue
            strength = _DARKEST * min(1, weights[at] / ceiling)
            shade = f"background: color-mix(in srgb, var(--own) {strength:.0f}%, transparent)"
            yield f"<span title='{at}: {weights[at]:.1%}' style='{shade}'>{text}</span>"
