"""Train the demo pair: SmolLM2-135M by GRPO, with a LoRA adapter, on generated word problems.

Run the same command again to resume. It writes the problems to OUT/SPLIT.jsonl, and an adapter to
OUT/adapters/step-N every 5 steps.
"""

import argparse
import copy
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig, get_peft_model_state_dict
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, TrainerCallback, set_seed
from trl import GRPOConfig

from ...workbench.data.problem import Problem
from ...workbench.data.prompts import Prompt
from ...workbench.data.task import Sampling, Task
from ...workbench.pair.model_pair import ModelPair
from ...workbench.storage.files import atomic
from ...workbench.workspace import sample
from ..config_file import load_experiment
from ..recipes import recipe_path
from .packed_grpo import PackedGRPOTrainer
from .word_problems import make_splits

_PROBLEMS_PER_STEP, _SAMPLES, _TEMPERATURE = 8, 8, 0.8
_PROJECTIONS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


def train(out: Path, steps: int, bf16: bool, base: str | None = None, save_every: int = 5) -> None:
    trainer = make_trainer(out, steps, bf16, base, save_every)
    trainer.train(resume_from_checkpoint=_last_whole_checkpoint(out / "trainer"))


def make_trainer(
    out: Path, steps: int, bf16: bool, base: str | None = None, save_every: int = 5
) -> PackedGRPOTrainer:
    demo = load_experiment(recipe_path("demo"), {})
    assert demo.prompt is not None
    splits = make_splits()
    for name, rows in splits.items():
        with atomic(out / f"{name}.jsonl") as partial:
            partial.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    answers = {row["question"]: row["answer"] for row in splits["train"]}
    base = base or demo.pair.base.path
    sampler = _EngineSampler(
        ModelPair.load(base, dtype="float32"), demo.prompt, demo.sampling, answers
    )
    set_seed(0)
    model = AutoModelForCausalLM.from_pretrained(
        base, dtype=torch.bfloat16 if bf16 else torch.float32
    )
    settings = GRPOConfig(
        output_dir=str(out / "trainer"),
        max_steps=steps,
        num_generations=_SAMPLES,
        per_device_train_batch_size=_PROBLEMS_PER_STEP * _SAMPLES,
        temperature=_TEMPERATURE,
        loss_type="dapo",
        # With no KL term the model drops its reasoning, and a third of its tokens change.
        beta=0.1,
        learning_rate=4e-4,
        lr_scheduler_type="constant",
        max_grad_norm=1.0,
        bf16=bf16,
        use_cpu=not torch.accelerator.is_available(),
        gradient_checkpointing=False,
        save_steps=save_every,
        save_total_limit=2,
        logging_steps=1,
        report_to="none",
        seed=0,
    )
    return PackedGRPOTrainer(
        model,
        reward_funcs=right_answer,
        args=settings,
        train_dataset=Dataset.from_dict({"prompt": list(answers)}),
        processing_class=copy.deepcopy(sampler.pair.tokenizer),
        rollout_func=sampler,
        peft_config=LoraConfig(
            r=4, lora_alpha=16, target_modules=_PROJECTIONS, task_type="CAUSAL_LM"
        ),
        callbacks=[_KeepAdapters(out / "adapters")],
    )


def _last_whole_checkpoint(folder: Path) -> str | None:
    """The trainer writes its state last, so a checkpoint without all of it was cut short."""
    states = folder.glob("checkpoint-*/trainer_state.json")
    whole = [str(state.parent) for state in states if state.read_bytes().endswith(b"\n}\n")]
    return max(whole, key=lambda path: int(path.rpartition("-")[2]), default=None)


def right_answer(solved: list[bool], **_: Any) -> list[float]:
    return [float(verdict) for verdict in solved]


@dataclass
class _EngineSampler:
    """Samples and grades on forkpoint's engine, from a copy with the adapter merged in."""

    pair: ModelPair
    prompt: Prompt
    sampling: Sampling
    answers: dict[str, str]

    def __call__(self, questions: list[str], trainer: Any) -> dict[str, Any]:
        merged = self.pair.model("base").module
        with torch.no_grad():
            for name, layer in trainer.model.get_base_model().named_modules():
                if hasattr(layer, "lora_A"):
                    weight = merged.get_submodule(name).weight
                    weight.copy_(layer.weight).add_(layer.get_delta_weight("default"))
        problems = [
            Problem(str(number), question, self.answers[question])
            for number, question in enumerate(questions)
        ]
        settings = {"samples": 1, "temperature": _TEMPERATURE, "seed": trainer.state.global_step}
        task = Task(problems, self.prompt, self.sampling.model_copy(update=settings))
        rollouts = sample(self.pair, task, "base")
        return {
            "prompt_ids": [ids.tolist() for ids in rollouts.prompt_ids],
            "completion_ids": [ids.tolist() for ids in rollouts.token_ids],
            "logprobs": None,
            "solved": (rollouts.correct.fillna(False) & (rollouts.finish == "stop")).tolist(),
        }


class _KeepAdapters(TrainerCallback):
    """The trainer deletes old checkpoints. This keeps each one's adapter, at half the size."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def on_step_end(self, args: Any, state: Any, control: Any, model: Any, **_: Any) -> None:
        if control.should_save:
            folder = self._folder / f"step-{state.global_step}"
            model.peft_config["default"].save_pretrained(folder)
            tensors = {
                name: tensor.bfloat16() for name, tensor in get_peft_model_state_dict(model).items()
            }
            with atomic(folder / "adapter_model.safetensors") as partial:
                save_file(tensors, partial)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/grpo"))
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument(
        "--bf16", action="store_true", help="faster on a GPU, or on a CPU that has bfloat16"
    )
    options = parser.parse_args()
    train(options.out, options.steps, options.bf16)


if __name__ == "__main__":
    main()
