"""The part of a dataset's card that shows how to load it and train on it."""

import json
import math
import re
import shlex
from pathlib import Path
from typing import Any

import yaml

from ...workbench.data.prompts import adds_bos
from .containers import container_of, reward_path
from .formats import DatasetRows, Format
from .measured import BEST_EXPORT, BEST_TRAINING, TRL_SETTINGS
from .origin import DatasetOrigin
from .standalone_reward import reward_source


def usage(
    format: Format, dataset: DatasetRows, origin: DatasetOrigin, path: Path, reward: str | None
) -> str:
    """`reward` is what `reward_for` returned."""
    model, loading = origin.base.for_transformers() if origin.base else ("BASE", {})
    if format == "verl":
        return _verl_usage(dataset, origin, model, path, reward)
    load = _load_line(format, path)
    if format == "decisions":
        return f"```python\nimport datasets\n\n{load}\n```"
    if format == "reasonmaxxer":
        return (
            f"```python\nimport datasets\n\n{load}\n```\n\nNo TRL trainer takes advantages by "
            f"token. To train on it, add this to a forkpoint config's steps:\n\n"
            f"```yaml\n- {training_step(path.name)}\n```\n\n"
            "The .json form is also the training file of farukakgul/ReasonMaxxer."
        )
    return (
        f"```python\nimport datasets\nimport peft\nimport trl\n\n{load}\n"
        f"{_trl_lines(format, dataset, model, loading)}\n```\n\n"
        "On a CPU, add `use_cpu=True` to the settings, and `bf16=False` unless it has bfloat16."
    )


def training_step(file: str) -> str:
    """As a config spells it."""
    return _step_text("train", {"data": file} | BEST_TRAINING)


def export_step(**options: Any) -> str:
    return _step_text("export", BEST_EXPORT | options)


def _step_text(name: str, options: dict[str, Any]) -> str:
    spelt = yaml.safe_dump(options, default_flow_style=True, sort_keys=False, width=math.inf)
    return f"{name}: {spelt.strip()}"


def _load_line(format: Format, path: Path) -> str:
    container, name = container_of(path), json.dumps(path.name)
    if container == "datasets":
        return f"data = datasets.load_from_disk({name})"
    builder = "parquet" if container == "parquet" else "json"
    field = ', field="rollouts"' if (format, container) == ("reasonmaxxer", "json") else ""
    return f'data = datasets.load_dataset("{builder}", data_files={name}{field}, split="train")'


def _trl_lines(format: Format, dataset: DatasetRows, model: str, loading: dict[str, Any]) -> str:
    arguments = ['"corrected"', f"max_length={dataset.max_length}", *TRL_SETTINGS[format]]
    if loading:
        arguments.append(f"model_init_kwargs={json.dumps(loading)}")
    if format == "kto":
        right = sum(row["label"] for row in dataset.rows)
        wrong_per_right = max(1, len(dataset.rows) - right) / max(1, right)
        arguments.append(f"desirable_weight={1.1 * wrong_per_right:.3g}")
    method = format.upper()
    return (
        f"settings = trl.{method}Config({', '.join(arguments)})\n"
        'lora = peft.LoraConfig(r=32, lora_alpha=64, target_modules="all-linear", '
        'task_type="CAUSAL_LM")\n'
        f"trainer = trl.{method}Trainer({json.dumps(model)}, args=settings, train_dataset=data, "
        "peft_config=lora)\n"
        "trainer.train()\ntrainer.save_model()"
    )


def reward_for(format: Format, origin: DatasetOrigin) -> str | None:
    """The text of the reward's file, if the export has one."""
    if format != "verl" or origin.reward:
        return None
    return reward_source(origin.prompt.stop if origin.prompt else ())


def _verl_usage(
    dataset: DatasetRows, origin: DatasetOrigin, model: str, path: Path, reward: str | None
) -> str:
    stops = json.dumps(origin.prompt.stop) if origin.prompt and origin.prompt.stop else ""
    reward_file = reward_path(path).name if reward else "reward.py"
    paragraphs = [
        "Add these to your own launch of `verl.trainer.main_ppo`. Older versions leave out "
        "`reward.`.",
        f"```sh\n{_launch_options(dataset, origin, model, path, reward_file)}\n```",
    ]
    if container_of(path) == "datasets":
        paragraphs.append("verl reads no `datasets` folder. Export to a .parquet file for it.")
    if not (origin.prompt and origin.prompt.chat):
        paragraphs.append(
            "These responses were sampled with no chat template, so the `chat_template` above "
            "keeps each prompt as it is."
        )
    if "tools" in dataset.rows[0]:
        paragraphs.append(
            "The column `tools` has the schemas that the model saw, as JSON. Give them to verl in "
            "its tool config."
        )
    if not reward:
        paragraphs.append(
            f"The problems were chosen by your reward `{origin.reward}`. Put it in reward.py as "
            "`compute_score(data_source, solution_str, ground_truth, extra_info=None)`. It must "
            "not import forkpoint, which cannot be installed beside verl."
            + " The problems' own columns are in `extra_info`." * (not origin.without_columns)
            + f" Responses were graded up to the first of `{stops}`. Do the same." * bool(stops)
        )
        return "\n\n".join(paragraphs)
    paragraphs += [
        f"The reward `{reward_file}` is forkpoint's built-in grader as one file. It needs only "
        "`pip install math-verify`."
        + f" It grades a response up to the first of `{stops}`."
        * bool(stops)
        + " verl does not tell it that a response was cut off, so it may credit the last number of "
        "such a response, which forkpoint does not.",
        "<details><summary>The reward's text, in case you have only this card</summary>",
        f"```python\n{reward}```",
        "</details>",
    ]
    return "\n\n".join(paragraphs)


def _launch_options(
    dataset: DatasetRows, origin: DatasetOrigin, model: str, path: Path, reward_file: str
) -> str:
    options: dict[str, Any] = {
        "data.train_files": path.name,
        "data.max_prompt_length": dataset.max_length,
        "actor_rollout_ref.model.path": model,
        "algorithm.adv_estimator": "grpo",
        "reward.custom_reward_function.path": reward_file,
    }
    if origin.prompt and origin.prompt.chat:
        keywords: dict[str, Any] = origin.prompt.chat_template_kwargs
    else:
        has_bos = origin.find_tokenizer is not None and adds_bos(origin.tokenizer)
        keywords = {"chat_template": "{{ bos_token }}" * has_bos + "{{ messages[-1].content }}"}
    # Both verl's dataset and its rollouts read these, unlike a template that is set on the model.
    options |= {f"+data.apply_chat_template_kwargs.{key}": value for key, value in keywords.items()}
    return " \\\n".join(shlex.quote(f"{key}={_for_hydra(value)}") for key, value in options.items())


def _for_hydra(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_for_hydra(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_for_hydra, value))}]"
    if not isinstance(value, str):
        return json.dumps(value)
    is_word = re.fullmatch(r"[A-Za-z_/][\w./-]*", value, re.ASCII)
    is_bare = is_word and value.lower() not in ("true", "false", "null", "inf", "nan")
    return value if is_bare else '"' + value.replace('"', '\\"') + '"'
