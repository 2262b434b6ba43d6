"""Figures of one token position."""

from collections.abc import Sequence
from html import escape

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from .spelling import label

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
# A colour means the same model in every figure.
MODEL_COLOURS = {"base": "#0072B2", "rl": "#D55E00"}
_MARGIN = {"l": 0, "r": 0, "t": 8, "b": 0}


def top_tokens(row: pd.Series, role: str, vocabulary: Sequence[bytes]) -> go.Figure:
    """One model's likeliest tokens at one position. The token that was written is marked."""
    ids, probabilities = row[f"top_ids_{role}"][:20], np.exp(row[f"top_logp_{role}"][:20])
    names = [escape(label(vocabulary[i]), quote=False) for i in ids]
    names = [
        f"<b>▸ {name}</b>" if i == row.token_id else name
        for i, name in zip(ids, names, strict=True)
    ]
    bars = go.Bar(
        x=probabilities,
        y=list(range(len(ids))),
        orientation="h",
        marker_color=MODEL_COLOURS[role],
        text=[f"{p:.1%}" if p >= 0.001 else "&lt;0.1%" for p in probabilities],
        textposition="outside",
        cliponaxis=False,
        hoverinfo="skip",
    )
    return go.Figure(bars).update_layout(
        height=60 + 26 * len(ids),
        margin=_MARGIN,
        xaxis={"title": "probability", "range": [0, 1.12], "tickformat": ".0%", "fixedrange": True},
        yaxis={
            "tickvals": list(range(len(ids))),
            "ticktext": names,
            "autorange": "reversed",
            "fixedrange": True,
        },
    )
