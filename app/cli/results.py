"""The commands that open a run: `show`, `export`, `report` and `app`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from ...workbench.core.errors import InputError
from ...workbench.storage.heartbeat import Heartbeat
from ...workbench.storage.run import RECORD, Run
from .arguments import AsJson, Force, RunFolder


def show(folder: RunFolder, as_json: AsJson = False) -> None:
    """Print a run's findings. The app shows their figures."""
    beat = Heartbeat.of_live_writer(folder.expanduser())
    # A new run has no record until its models have been downloaded and checked.
    stored = None if beat and not (folder.expanduser() / RECORD).exists() else Run.open(folder)
    if as_json:
        shown = {
            "headline": stored.headline if stored else "",
            "warnings": stored.record["warnings"] if stored else [],
            "steps": stored.steps if stored else [],
            "progress": beat.as_dict() if beat else None,
        }
        print(json.dumps(shown, indent=2))
        return
    from .terminal import print_findings, running

    if stored:
        print_findings(stored)
    elif beat:
        print(f"This run is {running(beat.as_dict())}")


def export(
    folder: RunFolder,
    out: Annotated[
        Path | None,
        typer.Option(help="A .jsonl, .parquet or .json file, or with no ending a datasets folder."),
    ] = None,
    format: Annotated[
        str | None, typer.Option(help="reasonmaxxer, sft, dpo, kto, decisions or verl.")
    ] = None,
    gate: Annotated[
        str | None,
        typer.Option(
            metavar="KIND=LEVEL",
            help="Which tokens are decisions: entropy=1.4, js=p90, or as in a config.",
        ),
    ] = None,
    step: Annotated[
        str | None, typer.Option(help="Which export step; by default the first.")
    ] = None,
    preview: Annotated[
        bool, typer.Option("--preview", help="Show what each gate would keep, in place of --out.")
    ] = False,
    force: Force = False,
    choices: Annotated[
        bool, typer.Option(help="Use the gate, format, rows and tokens chosen in the app.")
    ] = True,
) -> None:
    """Write a correction dataset. Options that are not given come from the run's export step."""
    from ...experiments.curation.exporting import export_run, preview_run
    from ...interventions.export.containers import card_path, reward_path
    from ..views.gate_text import parse_gate
    from .terminal import print_gate_shares

    options: dict[str, Any] = {"format": format} if format else {}
    if gate:
        options["gate"] = parse_gate(gate)
    if preview:
        print_gate_shares(preview_run(Run.open(folder), step, options))
    elif out is None:
        raise InputError("Give --out a file to write, or see what gates keep with --preview.")
    else:
        print(export_run(Run.open(folder), out, step, options, force, choices))
        print(f"Wrote {out}, and its card {card_path(out)}")
        if reward_path(out).exists():
            print(f"Its reward for verl is {reward_path(out)}")


def report(
    folder: RunFolder,
    out: Annotated[Path, typer.Option(help="The HTML file to write.")],
    responses: Annotated[
        int, typer.Option(min=0, help="How many responses of each profile to show as tokens.")
    ] = 6,
    force: Force = False,
) -> None:
    """Write the findings, figures and token views as one HTML file that works offline."""
    from ..views.report import report

    print(f"Wrote {report(folder, out, responses=responses, overwrite=force)}")


def app(
    folder: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="A run, or a folder of runs.")
    ] = Path(),
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="By default the first free one from 8501.")
    ] = None,
) -> None:
    """Open the workbench in a browser, on 127.0.0.1."""
    from ..server import serve

    serve(folder, port)
