"""The positions behind one point of a chart, found in one pass over the profile."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ...workbench.engine.gate import relative_surprisal
from ...workbench.findings.charts import Bounds
from . import markup
from .catalog import whole
from .profiled import Profiled
from .spelling import label, pieces

_BEFORE, _AFTER = 24, 8
_READS = {
    "log_ratio": ["logp_base", "logp_rl"],
    "tenth": [],
    "thinking": ["span"],
    **{f"surprisal_{role}": [f"logp_{role}", f"entropy_{role}"] for role in ("base", "rl")},
    **{f"token_{role}": [f"top_ids_{role}"] for role in ("base", "rl")},
}
# How an example states each measure that a chart can be about.
_STATED: dict[str, Callable[[float], str]] = {
    "js": "JS {:.3g} nats".format,
    "js_top_p": "JS after top-p {:.3g} nats".format,
    "log_ratio": "log-ratio {:+.3g} nats".format,
    "entropy_base": "base entropy {:.3g} nats".format,
    "entropy_rl": "RL entropy {:.3g} nats".format,
    "surprisal_base": "relative surprisal under the base {:.3g}".format,
    "surprisal_rl": "relative surprisal under RL {:.3g}".format,
    "rank_base_of_rl_top": "the base ranks RL's top token {:,}".format,
    "logp_base_of_rl_top": lambda logp: f"the base gives RL's top token {math.exp(logp):.3g}",
    "tenth": lambda tenth: f"{10 * tenth}% to {10 * tenth + 10}% of the way",
    "thinking": lambda is_thinking: "in the thinking" if is_thinking else "in the answer",
}


class Examples(NamedTuple):
    total: int
    rows: pd.DataFrame
    """An even sample, by falling JS. Each has the measures that the bounds name, and the text
    `before`, `token` and `after`."""


def examples(profile: Profiled, bounds: Bounds, count: int = 12) -> Examples:
    return _examples(profile, tuple((name, *ends) for name, ends in bounds.items()), count)


@lru_cache(maxsize=16)
def _examples(
    profile: Profiled, bounds: tuple[tuple[str, float | None, float | None], ...], count: int
) -> Examples:
    limits = [bound for bound in bounds if bound[1:] != (None, None)]
    columns = _columns(profile, (name for name, *_ in limits))
    total, draws, drawn = 0, np.random.default_rng(0), list[tuple[float, str, int]]()
    for batch in profile.run.scan("tokens", step=profile.step_id, columns=columns):
        inside = np.ones(len(batch), bool)
        for name, above, at_most in limits:
            values = _measure(profile, batch, name).astype(float)
            inside &= values > (-np.inf if above is None else above)
            inside &= values <= (np.inf if at_most is None else at_most)
        rows = np.flatnonzero(inside)
        total, keys = total + len(rows), draws.random(len(rows))
        first = np.argsort(keys)[:count]
        places = (batch[name].take(rows[first]).to_pylist() for name in ("rollout_id", "position"))
        drawn = sorted([*drawn, *zip(keys[first], *places, strict=True)])[:count]
    named = {profile.judged_by if name == "changed" else name for name, *_ in bounds}
    # A JS other than the one that was clicked would seem to lie outside its bin.
    named |= set() if "js_top_p" in named else {"js"}
    measures = [name for name in _STATED if name in named]
    return Examples(total, _in_context(profile, {place[1:] for place in drawn}, measures))


def example_markup(row: Mapping[Any, Any]) -> str:
    text = (markup.escaped(row[part].replace("\n", "↵")) for part in ("before", "token", "after"))
    before, token, after = text
    stated = [state(row[name]) for name, state in _STATED.items() if name in row]
    about = " · ".join([f"{row['rollout_id']}:{row['position']}", *stated, "top token "])
    tops = f"{markup.mark(row['top_base'], 'base')} → {markup.mark(row['top_rl'], 'rl')}"
    line = markup.tag("div", "fp-text", before, markup.tag("mark", "fp-here", token or "…"), after)
    return line + markup.tag("div", "fp-note", markup.escaped(about), tops)


def _columns(profile: Profiled, measures: Iterable[str]) -> list[str]:
    reads = _READS | {"changed": [profile.judged_by]}
    return sorted({"rollout_id", "position"}.union(*(reads.get(name, [name]) for name in measures)))


def _measure(profile: Profiled, batch: pa.RecordBatch, name: str) -> np.ndarray:
    def column(column_name: str) -> np.ndarray:
        return batch[column_name].to_numpy(zero_copy_only=False)

    if name == "changed":
        return column(profile.judged_by) > profile.cutoff
    if name == "log_ratio":
        return column("logp_rl").astype(float) - column("logp_base")
    if name == "thinking":
        return column("span") == "thinking"
    if name == "tenth":
        ids = batch["rollout_id"].dictionary_encode()
        totals = profile.index.loc[ids.dictionary.to_pylist()]
        lengths = (totals.last_position + 1).fillna(totals.length).to_numpy(int)
        return 10 * column("position") // lengths[ids.indices.to_numpy()]
    if name in ("token_base", "token_rl"):
        return pc.list_element(batch[_READS[name][0]], 0).to_numpy()
    return relative_surprisal(*map(column, _READS[name])) if name in _READS else column(name)


def _in_context(
    profile: Profiled, places: set[tuple[str, int]], measures: list[str]
) -> pd.DataFrame:
    if not places:
        return pd.DataFrame()
    ids = sorted({rollout_id for rollout_id, _ in places})
    tokens = profile.tokens_of(ids, _columns(profile, [*measures, "token_base", "token_rl"]))
    tokens = tokens.filter(pc.is_in(tokens["position"], pa.array([at for _, at in places])))
    texts, rows = whole(profile.run, profile.index.loc[ids]), []
    [batch] = tokens.combine_chunks().to_batches()
    values = {name: _measure(profile, batch, name) for name in measures}
    for number, row in enumerate(batch.to_pylist()):
        if (rollout_id := row["rollout_id"], at := row["position"]) in places:
            start = max(0, at - _BEFORE)
            text = pieces(profile.spell(texts[rollout_id]["token_ids"][start : at + 1 + _AFTER]))
            base, rl = map(label, profile.spell([row["top_ids_base"][0], row["top_ids_rl"][0]]))
            before, after = "".join(text[: at - start]), "".join(text[at - start + 1 :])
            rows.append(
                {"rollout_id": rollout_id, "position": at}
                | {name: values[name][number].item() for name in measures}
                | {"top_base": base, "top_rl": rl}
                | {"before": f"…{before.lstrip(chr(0xFFFD))}" if start else before}
                | {"token": text[at - start], "after": after.rstrip(chr(0xFFFD))}
            )
    return pd.DataFrame(rows).sort_values(measures[0], ascending=False)
