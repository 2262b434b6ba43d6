"""The download of what `forkpoint figures` writes."""

import shlex
from collections.abc import Collection

import streamlit as st

from ...experiments.stored import finished
from ...workbench.storage.run import Run
from .notices import plain


def offer_paper_files(
    run: Run, key: str, step_ids: Collection[str] = (), rollout_id: str | None = None
) -> None:
    """Of those steps, or of all. Nothing is drawn until the button is pressed."""
    if not any(entry["id"] in step_ids or not step_ids for entry in finished(run)):
        return
    rollout_ids = [rollout_id] if rollout_id else []

    def archive() -> bytes:
        from ..paper.bundle import Bundle  # matplotlib would slow the app's start.

        return Bundle(run, list(step_ids), rollout_ids).as_zip()

    words = ["forkpoint", "figures", "RUN", "--out", "DIR"]
    words += [word for step_id in step_ids for word in ("--step", step_id)]
    words += [word for chosen in rollout_ids for word in ("--response", chosen)]
    st.download_button(
        "For a paper",
        archive,
        f"{'-'.join([run.folder.name, *step_ids][:2])}-paper.zip",
        "application/zip",
        key=f"paper/{key}",
        help="Figures as PDF and SVG, tables as LaTeX and CSV, a coloured response and the "
        f"methods. The command is {plain(shlex.join(words))}",
        on_click="ignore",
        icon=":material/download:",
    )
