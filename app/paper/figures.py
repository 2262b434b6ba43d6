"""A stored chart as PDF, as SVG and as a LaTeX figure. It needs no browser and no display."""

from io import BytesIO
from threading import Lock
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

from .latex import escaped, sentences
from .lettering import FONT, POINTS, extent, printable, wrapped
from .maps import graph, heatmap
from .series import series_plot, unshown

_STYLE: dict[str, Any] = {
    "font.family": FONT,
    "font.size": POINTS,
    "text.parse_math": False,  # Labels come from models, which write dollar signs.
    "pdf.fonttype": 42,  # Several venues refuse Type 3 fonts.
    "svg.fonttype": "none",
    "svg.hashsalt": "forkpoint",
    "axes.linewidth": 0.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#E6E6E6",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1,
    "legend.frameon": False,
    "legend.handlelength": 1.8,
    "legend.handletextpad": 0.5,
    "legend.columnspacing": 1,
    "legend.labelspacing": 0.3,
    "legend.borderpad": 0,
    **{f"{axis}tick.major.{key}": 2 for axis in "xy" for key in ("size", "pad")},
    **{f"{axis}tick.{kind}.width": 0.5 for axis in "xy" for kind in ("major", "minor")},
}
# matplotlib's settings are global, and the app serves each download in a thread.
_STYLING = Lock()


def draw(chart: dict[str, Any], width: float, heading: str = "") -> Figure:
    """It is exactly `width` inches wide, so its type keeps its size on the page."""
    figure = Figure(figsize=(width, 2), layout="constrained")
    {"heatmap": heatmap, "graph": graph}.get(chart["kind"], series_plot)(figure, chart)
    if heading:
        lines = wrapped(heading, width - 0.1)
        figure.suptitle(lines, x=0.01, ha="left", size=POINTS)
        figure.set_figheight(figure.get_figheight() + extent(lines)[1] + 0.05)
    return figure


def images(chart: dict[str, Any], origin: str, width: float, titled: bool) -> dict[str, bytes]:
    """By ending. They hold no date, so the same chart gives the same bytes."""
    title, origin = printable(chart["title"]), printable(origin)
    metadata: dict[str, dict[str, Any]] = {
        "pdf": {"Title": title, "Subject": origin, "CreationDate": None},
        "svg": {"Title": title, "Description": origin, "Date": None},
    }
    files = {}
    with _STYLING, matplotlib.style.context(["default", _STYLE]):
        figure = draw(chart, width, sentences(title, origin) if titled else "")
        for ending, about in metadata.items():
            figure.savefig(buffer := BytesIO(), format=ending, metadata=about)
            files[ending] = buffer.getvalue()
            figure.set_layout_engine("none")  # Laying it out is half of the time.
    return files


def figure_latex(chart: dict[str, Any], origin: str, name: str) -> str:
    has_intervals = any(
        low is not None for series in chart.get("series", ()) for low in series["low"] or ()
    )
    intervals = "Error bars are 95% intervals" * has_intervals
    caption = sentences(chart["title"], chart["note"], intervals, unshown(chart), origin)
    return (
        "\\begin{figure}[tbp]\n\\centering\n"
        f"\\fpfit{{\\includegraphics{{\\fpfolder/figures/{name}.pdf}}}}\n"
        f"\\caption{{{escaped(caption)}}}\n\\label{{fig:{name}}}\n\\end{{figure}}\n"
    )
