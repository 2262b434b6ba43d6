"""The commands that start an experiment: `demo`, `init` and `run`."""

import shlex
import shutil
import sys
from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from ...workbench.core.errors import InputError
from .arguments import Assignments


def demo(
    out: Annotated[
        Path | None, typer.Option(help="The run folder; by default a new one in runs/.")
    ] = None,
    assignments: Assignments = None,
) -> None:
    """Run the main job on the bundled pair: a few minutes on two cores."""
    from ...experiments.recipes import recipe_path

    fresh = (Path("runs", f"demo-{n}" if n > 1 else "demo") for n in count(1))
    run(recipe_path("demo"), out or next(p for p in fresh if not p.exists()), assignments)


def init(
    recipe: Annotated[
        str,
        typer.Argument(help="demo, circuit, weights, correct, simplerl and others."),
    ] = "demo",
    out: Annotated[Path, typer.Option(help="The file to write.")] = Path("experiment.yaml"),
) -> None:
    """Write a commented config to edit."""
    from ...experiments.recipes import recipe_text
    from ...workbench.storage.files import atomic

    text = recipe_text(recipe)
    if out.exists():
        raise InputError(f"{out} already exists. Name another file with --out.")
    with atomic(out) as partial:
        partial.write_text(text, encoding="utf-8")
    print(f"Wrote {out}. Edit it, then: {_command_line('run', out, '--out', 'runs/first')}")


def run(
    config: Annotated[Path, typer.Argument(help="A YAML config.")],
    out: Annotated[Path, typer.Option(help="The run folder. Work that it holds is reused.")],
    assignments: Assignments = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Go on, and take `pair.checkpoints` as they appear.")
    ] = False,
    until: Annotated[
        int | None, typer.Option(help="With --watch: end at this training step.")
    ] = None,
    patience: Annotated[
        float | None, typer.Option(help="With --watch: end after so many seconds with none new.")
    ] = None,
) -> None:
    """Run an experiment, or resume it."""
    from ...experiments import runner
    from ...experiments.strict_yaml import parse_assignment
    from .terminal import print_findings

    if not watch and (until, patience) != (None, None):
        raise InputError("--until and --patience say when watching ends. Add --watch.")
    overrides = dict(map(parse_assignment, assignments or ()))
    try:
        if watch:
            from ...experiments import watching

            print_findings(watching.watch(config, out, overrides, until=until, patience=patience))
        else:
            print_findings(runner.run(config, out, overrides))
    except KeyboardInterrupt:
        print(f"Stopped. Finished work is kept: run again into {out} to resume.", file=sys.stderr)
        raise
    print(f"\nTo see the tokens and the figures, open the app: {_command_line('app', out)}")


def _command_line(*arguments: object) -> str:
    """A forkpoint command that works as typed, also where its environment is not activated."""
    program = "forkpoint" if shutil.which("forkpoint") else sys.argv[0]
    return shlex.join([program, *map(str, arguments)])
