"""Streamlit's command line, with the app imported first so that the first page opens at once."""

import gc
from dataclasses import asdict

from streamlit.web.cli import main

from ...workbench.findings.charts import Chart, Heatmap, Series
from ..plots.figures import draw_untitled
from . import shell  # noqa: F401

# Plotly loads each kind of figure on its first use.
_POINT = [Series("", [0], [0], [0], [0])]
for chart in (
    Chart("", "line", "", "", _POINT, levels={"": 0}),
    Chart("", "bar", "", "", _POINT),
    Heatmap("", "", "", "", [0], [0], [[0]]),
):
    draw_untitled(asdict(chart)).to_json()
gc.freeze()
main(prog_name="streamlit")
