"""An adapter's tensors and settings, under the names of the model that it goes on."""

from functools import cached_property
from typing import Any

from ..models import wrappers
from ..models.checkpoint import Checkpoint
from .tensors import TensorFiles

PEFT_PREFIX = "base_model.model."


def module_key(key: str) -> str:
    """An adapter's key, without what peft's own layers add to the path."""
    return key.removeprefix(PEFT_PREFIX).replace(".base_layer", "").replace(".token_adapter", "")


class AdapterFiles:
    def __init__(self, adapter: Checkpoint) -> None:
        assert adapter.adapted
        self._adapter, self._base = adapter, adapter.adapted
        self.files = TensorFiles.of(adapter)
        self.has_wrapper = wrappers.is_wrapper(self._base.config) or wrappers.are_wrapped(
            self.files.shapes
        )
        """Whether it was trained on a multimodal wrapper, or goes on one."""

    @cached_property
    def keys(self) -> dict[str, str]:
        """Each stored key that text passes through, and what peft calls it on this base."""
        if not self.has_wrapper:
            return {key: key for key in self.files.shapes}
        paths, keys = wrappers.text_modules(self._base.skeleton), {}
        for key in self.files.shapes:
            root, dot, rest = wrappers.text_name(key.removeprefix(PEFT_PREFIX)).partition(".")
            if root in paths:
                keys[key] = PEFT_PREFIX + paths[root] + dot + rest
        if not keys:
            raise self._adapter.misfit("none of its tensors is of the language model")
        return keys

    @cached_property
    def config(self) -> dict[str, Any]:
        config = dict(self._adapter.adapter_config)
        if not self.has_wrapper:
            return config
        for option in ("rank_pattern", "alpha_pattern", "trainable_token_indices"):
            if isinstance(patterns := config.get(option), dict):
                config[option] = {wrappers.text_pattern(k): v for k, v in patterns.items()}
        if config.get("target_parameters"):
            config["target_parameters"] = [*map(wrappers.text_name, config["target_parameters"])]
        keys = [module_key(key) for key in self.keys.values()]
        saved = map(wrappers.text_name, config.get("modules_to_save") or ())
        config["modules_to_save"] = [n for n in saved if any(f"{n}." in k for k in keys)] or None
        if config.get("peft_type") == "LORA":
            # Its own patterns may match nothing here, or match in a vision tower too.
            adapted = {key.partition(".lora_")[0] for key in keys if ".lora_" in key}
            by_parameter = {path for path in adapted if self.targeted_parameters(path, config)}
            config["target_modules"] = sorted(adapted - by_parameter)
            config |= dict.fromkeys(("exclude_modules", "layers_to_transform", "layers_pattern"))
        return config

    def targeted_parameters(self, path: str, config: dict[str, Any] | None = None) -> list[str]:
        """Those of one module that `target_parameters` names, such as a stack of experts."""
        targets = (config or self.config).get("target_parameters") or ()
        return [
            name
            for name in self._parameters_by_module.get(path, ())
            if any(f".{path}.{name}".endswith(f".{target}") for target in targets)
        ]

    def trained_tokens(self, path: str) -> list[int]:
        """The ids whose rows of this module it replaces."""
        indices = self.config.get("trainable_token_indices") or []
        if isinstance(indices, dict):
            return next((ids for end, ids in indices.items() if path.endswith(end)), [])
        return indices

    @cached_property
    def vocab_size(self) -> int:
        """The rows of its embedding, which may have been resized for it."""
        skeleton = self._base.skeleton
        ends = skeleton.get_input_embeddings(), skeleton.get_output_embeddings()
        embedding, head = (path for end in ends for path, m in skeleton.named_modules() if m is end)
        shapes = {module_key(new): self.files.shapes[old] for old, new in self.keys.items()}
        axes = {
            f"{embedding}.weight": 0,
            f"{head}.weight": 0,
            f"{embedding}.lora_embedding_A": 1,
            f"{head}.lora_B.weight": 0,
        }
        usual = self._base.config.get_text_config().vocab_size
        stored = [shapes[key][axis] for key, axis in axes.items() if key in shapes]
        trained = [token + 1 for path in (embedding, head) for token in self.trained_tokens(path)]
        size = stored[0] if stored else max([usual, *trained])
        # Resizing to a tokenizer's length may cut off padding, but no token.
        if size < usual and size < len(self._base.tokenizer or range(usual)):
            raise self._adapter.misfit(f"it has {size:,} tokens, and the base has more")
        return size

    @cached_property
    def _parameters_by_module(self) -> dict[str, list[str]]:
        return {
            path: [name for name, _ in part.named_parameters(recurse=False)]
            for path, part in self._base.skeleton.named_modules()
        }
