"""The command `check`, for two models or for a config."""

import json
from pathlib import Path
from typing import Annotated

import typer

from ...workbench.core.errors import InputError
from .arguments import MODEL_HELP, AsJson, Assignments, model_spec


def check(
    base: Annotated[str, typer.Argument(metavar="BASE|CONFIG", help=MODEL_HELP)],
    rl: Annotated[str | None, typer.Argument(help="Likewise. Leave it out for a config.")] = None,
    dtype: Annotated[str, typer.Option(help="auto, float32, bfloat16 or float16.")] = "auto",
    device: Annotated[str, typer.Option(help="auto, cpu, mps, cuda or cuda:N.")] = "auto",
    memory: Annotated[
        float | None, typer.Option(min=0, help="For a config: each device's GB, in place of ours.")
    ] = None,
    gpus: Annotated[
        int | None, typer.Option(min=1, help="For a config: how many GPUs, in place of ours.")
    ] = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Can two models be compared, or how much memory does a config need? Loads no weights."""
    if rl is None:
        if (dtype, device) != ("auto", "auto"):
            raise InputError("For a config, write --set pair.dtype=... or --set pair.device=...")
        _check_config(Path(base), memory, gpus, assignments, as_json)
        return
    if memory or gpus or assignments:
        raise InputError("--memory, --gpus and --set go with a config: forkpoint check CONFIG")
    from ...workbench.pair import model_pair as pair
    from .terminal import print_preflight

    report = pair.check(model_spec(base), model_spec(rl), dtype=dtype, device=device)  # type: ignore[arg-type]
    if as_json:
        print(json.dumps(report.as_dict(), indent=2))
    else:
        print_preflight(report)
    if report.refusals:
        raise InputError(report.refusals[0])


def _check_config(
    config: Path,
    memory: float | None,
    gpus: int | None,
    assignments: list[str] | None,
    as_json: bool,
) -> None:
    if not config.is_file():
        raise InputError(f"{config} is not a config file. Give one, or two models: BASE RL.")
    from ...experiments.estimate import PROMPT_TOKENS, estimate_memory
    from ...experiments.strict_yaml import parse_assignment
    from .terminal import print_estimate

    rows = estimate_memory(
        config, dict(map(parse_assignment, assignments or ())), memory_gb=memory, gpus=gpus
    )
    if as_json:
        print(json.dumps({"fits": all(row["fits"] for row in rows), "steps": rows}, indent=2))
    else:
        print_estimate(rows, PROMPT_TOKENS)
