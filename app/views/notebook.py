"""The token view in a notebook."""

import html
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ...workbench.core.errors import InputError, require_columns
from ...workbench.stats.authorship import written_mask
from ...workbench.storage.run import Run
from ...workbench.storage.tables import to_arrow
from . import markup
from .document import document, embedded_view
from .profiled import USUAL_CUTOFF, profiled
from .responses import OPENING_ORDER, find
from .token_view import profile_view, response_view

if TYPE_CHECKING:
    from ...workbench.pair.model_pair import ModelPair


@dataclass(frozen=True)
class TokenView:
    html: str = field(repr=False)
    """A whole page, which needs no network."""

    def _repr_html_(self) -> str:
        frame = 'sandbox="allow-scripts" style="width:100%;height:600px;border:0"'
        return f'<iframe title="Tokens" {frame} srcdoc="{html.escape(self.html)}"></iframe>'


def token_view(
    source: Run | str | Path | pd.DataFrame,
    response: str | None = None,
    *,
    step: str | None = None,
    pair: "ModelPair | None" = None,
    rollouts: pd.DataFrame | None = None,
) -> TokenView:
    """One response as coloured, clickable tokens, for a notebook cell to show.

    `source` is a run, or what `profile` returned with the `pair` that spells it. `response` is a
    rollout's id, by default one with a high divergence. A profile has no rows for a tool's tokens,
    so a trajectory needs its `rollouts` too.
    """
    source = Run.open(source) if isinstance(source, str | Path) else source
    if isinstance(source, Run):
        profile = profiled(source, step)
        response = response or find(profile, OPENING_ORDER).index[0]
        chosen = profile.response(response)
        view = embedded_view(response_view(profile, response), chosen.main_decision)
        return TokenView(document(response, markup.question(chosen.problem, chosen.rollout) + view))
    require_columns(source, "profile", "rollout_id", "top_ids_base", "js_top_p")
    if pair is None:
        raise InputError("Tokens need their tokenizer. Pass `pair=`; no model is loaded.")
    if response is None and len(source):
        response = source.rollout_id.iloc[source.js.argmax()]
    rows = source[source.rollout_id == response]
    given = [] if rollouts is None else rollouts[rollouts.rollout_id == response].to_dict("records")
    rollout = given[0] if given else {"token_ids": rows.token_id}
    if rows.empty or rows.position.tolist() != np.flatnonzero(written_mask(rollout)).tolist():
        raise InputError(
            f"These tokens do not hold the whole of a response {response!r}. Pass what `profile` "
            "returned, one of its `rollout_id`s and, if a tool wrote a part of it, `rollouts=`."
        )
    from ...workbench.models.vocabulary import token_bytes

    vocabulary = token_bytes(pair.tokenizer, pair.vocab_size)

    def spell(ids: Iterable[int]) -> list[bytes]:
        return [vocabulary[token] for token in ids]

    tokens = to_arrow("tokens", rows)
    view = profile_view(tokens, rollout["token_ids"], spell, USUAL_CUTOFF)
    start = int(rows.position.iloc[rows.js.argmax()])
    return TokenView(document(str(response), embedded_view(view, start)))
