"""The base with a fresh LoRA adapter. They share weights: the base is it with the adapter off."""

from pathlib import Path

from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from safetensors.torch import load_file, save_file
from torch import nn
from transformers import set_seed
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.pytorch_utils import Conv1D

from ...workbench.core.errors import InputError
from ...workbench.engine.tree import TOKENS_PER_PASS
from ...workbench.models.model import Model
from ...workbench.pair.model_pair import ModelPair
from .checkpoints import ADAPTER_WEIGHTS
from .options import TrainOptions


class Student(Model):
    def __init__(self, pair: ModelPair, options: TrainOptions, longest: int, seed: int) -> None:
        base = pair.model("base")
        super().__init__(base.shared_weight_copy(), "trained", pair.vocab_size)
        self.slow_path_reason, self._base = base.slow_path_reason, pair.spec.base
        self.batches, self.state_bytes = base.batches, base.state_bytes
        self.end_aliases = base.end_aliases
        set_seed(seed)
        targets = _projections(self.module, options.modules)
        self.tuned = get_peft_model(
            self.module,
            LoraConfig(
                r=options.rank,
                lora_alpha=2 * options.rank,
                target_modules=targets,
                fan_in_fan_out=any(isinstance(layer, Conv1D) for layer in self.module.modules()),
                task_type="CAUSAL_LM",
            ),
        )
        self._is_long = longest > TOKENS_PER_PASS and self.module.supports_gradient_checkpointing
        if self._is_long:
            self.module.gradient_checkpointing_enable({"use_reentrant": False})
        self._usually_slow = self.slow_path_reason

    def set_learning(self, learning: bool) -> None:
        """Dropout stays off. Long texts are run one at a time, and recomputed on the way back."""
        self.module.eval()
        recomputes = learning and self._is_long
        for layer in self.module.modules():
            if isinstance(layer, GradientCheckpointingLayer):
                layer.training = recomputes
        self.slow_path_reason = "its layers are recomputed" if recomputes else self._usually_slow

    def load(self, folder: Path) -> None:
        """Go on from an adapter that a student with the same options saved."""
        set_peft_model_state_dict(self.tuned, load_file(folder / ADAPTER_WEIGHTS))

    def save(self, folder: Path) -> None:
        config = self.tuned.peft_config["default"]
        config.base_model_name_or_path = self._base.for_transformers()[0]
        config.revision = self._base.revision
        config.save_pretrained(str(folder))
        tensors = get_peft_model_state_dict(self.tuned, save_embedding_layers=False)
        save_file(tensors, folder / ADAPTER_WEIGHTS, {"format": "pt"})


def _projections(module: nn.Module, which: str) -> list[str] | str:
    """peft matches the end of a name, and serving libraries expect the shortest that will do."""
    if which == "all":
        return "all-linear"
    names = [
        name for name, layer in module.named_modules() if isinstance(layer, nn.Linear | Conv1D)
    ]
    inside = {name for name in names if "attn." in name or "attention." in name}
    if not inside:
        raise InputError("This model has no module named as attention. Use `modules: all`.")
    outside = {name.split(".")[-1] for name in set(names) - inside}
    endings = set()
    for name in inside:
        parts = name.split(".")
        endings.add(".".join(parts[-2:]) if parts[-1] in outside else parts[-1])
    return sorted(endings)
