"""The command `check`, for two models or for a config."""

import json
from pathlib import Path
from time import perf_counter
from typing import Annotated, Any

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
    time: Annotated[
        bool, typer.Option("--time", help="For a config: run a pilot, and estimate time and disk.")
    ] = False,
    pilot: Annotated[
        int | None, typer.Option(min=1, help="With --time: how many problems the pilot takes.")
    ] = None,
) -> None:
    """Can two models be compared, or what does a config need? Only --time loads weights."""
    if pilot and not time:
        raise InputError("--pilot goes with --time: forkpoint check CONFIG --time --pilot N")
    if time and (memory or gpus):
        raise InputError("--time measures this machine, so leave out --memory and --gpus.")
    if rl is None:
        if (dtype, device) != ("auto", "auto"):
            raise InputError("For a config, write --set pair.dtype=... or --set pair.device=...")
        _check_config(Path(base), memory, gpus, assignments, as_json, time, pilot)
        return
    if memory or gpus or assignments or time:
        raise InputError(
            "--memory, --gpus, --time and --set go with a config: forkpoint check CONFIG"
        )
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
    with_time: bool,
    pilot_problems: int | None,
) -> None:
    if not config.is_file():
        raise InputError(f"{config} is not a config file. Give one, or two models: BASE RL.")
    started = perf_counter()
    from ...experiments.config_file import load_experiment
    from ...experiments.estimate import PROMPT_TOKENS, estimate_memory
    from ...experiments.strict_yaml import parse_assignment
    from ...experiments.time_estimate import estimate_time
    from .terminal import print_estimate, print_time

    overrides = dict(map(parse_assignment, assignments or ()))
    import_seconds = perf_counter() - started
    rows = estimate_memory(config, overrides, memory_gb=memory, gpus=gpus)
    shown: dict[str, Any] = {"fits": all(row["fits"] for row in rows), "steps": rows}
    if not as_json:
        print_estimate(rows, PROMPT_TOKENS)
        if not with_time and load_experiment(config, overrides).pair.served:
            print("The servers were not tried. A run checks them first, and so does --time.")
    if with_time:
        shown["time"] = estimate_time(config, overrides, pilot_problems=pilot_problems)
        for key in ("seconds", "start_seconds"):
            shown["time"][key] += import_seconds  # A run waits for those too.
    if as_json:
        print(json.dumps(shown, indent=2))
    elif with_time:
        print_time(shown["time"])
