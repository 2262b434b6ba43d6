"""The `forkpoint` command. Each subcommand imports what it needs, so that `--help` is instant."""

import io
import os
import signal
import sys

import typer

from ...workbench.core.errors import InputError
from ...workbench.core.processes import interrupted_by_sigterm
from .checking import check
from .data_files import grade, read
from .editing import edit
from .paper import figures
from .results import app, export, report, show
from .running import demo, init, run

cli = typer.Typer(
    help="What did RL change? Compare a base model with its RL-trained version, token by token.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
# `--help` lists them in this order.
for command in (demo, init, check, run, show, export, report, figures, edit, read, grade, app):
    cli.command()(command)


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Models write characters that the locale may lack. Python's stderr already escapes them.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with interrupted_by_sigterm() as sigterms:
            cli()
    except SystemExit as error:
        if error.code and sigterms:  # typer gives every KeyboardInterrupt Ctrl-C's status.
            sys.exit(128 + signal.SIGTERM)
        raise
    except ValueError as error:
        from pydantic import ValidationError

        from ...workbench.core.values import explain

        if not isinstance(error, InputError | ValidationError):
            raise
        print(
            f"Error: {explain(error) if isinstance(error, ValidationError) else error}",
            file=sys.stderr,
        )
        sys.exit(2)
