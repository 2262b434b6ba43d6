"""The config and the Python that reproduce a view."""

from collections.abc import Collection
from typing import Any

import yaml

from ...experiments.excerpt import excerpt
from ...experiments.play import Play
from ...experiments.stored import brief
from ...workbench.models.spec import PairSpec
from ...workbench.storage.run import Run


def as_yaml(config: Any) -> str:
    return yaml.safe_dump(
        config, sort_keys=False, allow_unicode=True, default_flow_style=None, width=100
    )


def config_text(run: Run, step_ids: Collection[str] = ()) -> str:
    """With only those steps, if any are named, and all that their results depend on."""
    config = run.record["config"]
    if any(Play.name in step for step in config["steps"]):
        return as_yaml(config)  # The playground's.
    return written_out(excerpt(config, step_ids) if step_ids else config)


def written_out(config: dict[str, Any]) -> str:
    short = brief(config)
    listed = "".join(f"  - {step_text(step)}\n" for step in short.pop("steps"))
    return f"{as_yaml(short)}steps:\n{listed}"


def step_text(step: str | dict[str, Any]) -> str:
    if isinstance(step, str):
        return step
    line = yaml.safe_dump(step, sort_keys=False, default_flow_style=True, width=10**6)
    return line.strip()[1:-1]


def python_text(run: Run, *lines: str) -> str:
    return "\n".join(
        ["import forkpoint as fp", "", f"run = fp.Run.open({str(run.folder)!r})", *lines]
    )


def figure_lines(step_ids: Collection[str]) -> list[str]:
    return [
        f"figures = fp.figures(run, {step_id!r})  # Plotly figures, by title"
        for step_id in step_ids
    ]


def pair_line(run: Run) -> str:
    pair = PairSpec.model_validate(run.record["config"]["pair"])
    given = pair.model_dump(mode="json", exclude_defaults=True)
    return f"pair = fp.ModelPair.load({_arguments(given)})"


def play_text(result: Run, options: dict[str, Any]) -> str:
    """The playground's response, from the models."""
    prefix = result.record["steps"][0]["summary"]["prefix"]
    return "\n".join(
        [
            "import forkpoint as fp\n",
            pair_line(result),
            "task = fp.Task(",
            f'    [fp.Problem("0", {options["question"]!r})],',
            f"    fp.Prompt({_arguments(options['prompt'])}),",
            f"    fp.Sampling({_arguments(options['sampling'] | {'samples': 1})}),",
            ")",
            f"rollouts = fp.sample(pair, task, {options.get('policy', 'rl')!r}"
            + (f", prefix={prefix})" if prefix else ")"),
            "tokens = fp.profile(pair, rollouts)",
            "fp.token_view(tokens, pair=pair)  # in a notebook",
        ]
    )


def _arguments(options: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in options.items())
