"""`forkpoint figures`: a run's figures, tables and methods, as files for a paper."""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from ...workbench.core.errors import counted
from .arguments import RunFolder


def figures(
    folder: RunFolder,
    out: Annotated[Path, typer.Option(help="The folder to write to.")],
    step: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Only this step. It can be repeated.")
    ] = None,
    response: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ID",
            help="A response to write as coloured text, as in rl/33/1. It can be repeated. By "
            "default, one of each profile.",
        ),
    ] = None,
    width: Annotated[float, typer.Option(help="The figures' width, in inches.")] = 3.25,
    titles: Annotated[
        bool, typer.Option("--titles", help="Draw each title and origin in the image, for slides.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace files that exist.")] = False,
) -> None:
    """Write every chart as PDF and SVG, every result table as LaTeX and CSV, and the methods."""
    from ..paper.bundle import DOCUMENT, save_figures

    files, notes = save_figures(
        folder,
        out,
        steps=step or (),
        responses=response or (),
        width=width,
        titles=titles,
        overwrite=force,
    )
    endings = Counter(file.suffix for file in files)
    responses = sum(file.parent == out.expanduser() / "responses" for file in files)
    print(
        f"Wrote {counted(endings['.pdf'], 'figure')}, {counted(endings['.csv'], 'table')}, "
        f"{counted(responses, 'response')} and the methods to {out}. {DOCUMENT} inputs them all."
    )
    for note in notes:
        print(f"Note: {note}", file=sys.stderr)
