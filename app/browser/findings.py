"""Each step's findings, above its figures."""

import re

import streamlit as st

from ...workbench.storage.run import Run
from ..plots import figures


def show_findings(run: Run) -> None:
    for warning in run.record["warnings"]:
        st.warning(plain(warning))
    for step in run.steps:
        lines = step["findings"] or [f"This step is {step['state']}."]
        st.markdown(
            "\n".join([f"#### {plain(step['id'])}", *(f"- {plain(line)}" for line in lines)])
        )
        drawn = list(figures(run, step["id"]).items())
        widths = [3, 1] if len(drawn) == 1 else [1, 1]
        for row in range(0, len(drawn), 2):
            for column, (title, figure) in zip(
                st.columns(widths), drawn[row : row + 2], strict=False
            ):
                column.plotly_chart(
                    figure, key=f"{step['id']}/{title}", config={"displaylogo": False}
                )


def plain(text: str) -> str:
    """Text that Markdown will show as it is. Model text is full of `$` and `*`."""
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", text)
