"""One model's files, found and described without loading its weights."""

import copy
import json
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from huggingface_hub.errors import RevisionNotFoundError
from huggingface_hub.utils import disable_progress_bars
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
)

from ..core import dependencies
from ..core.errors import InputError, first_line
from ..core.values import digest, listed
from ..storage.checksums import checksum
from . import quantisation, steering_files, verl
from .location import is_hub_id
from .rope import rope_settings
from .spec import ModelSpec

_ADAPTER_CONFIG = "adapter_config.json"
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json")
_SMALL_FILES = (
    *_TOKENIZER_FILES,
    *("config.json", _ADAPTER_CONFIG, "generation_config.json", "model.safetensors.index.json"),
    *("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "merges.txt"),
    *("chat_template.jinja", "chat_template.json", "pytorch_model.bin.index.json"),
    *(steering_files.CONFIG, steering_files.VECTORS),
)


@dataclass(frozen=True)
class Checkpoint:
    spec: ModelSpec
    root: Path
    commit: str | None
    """The hub commit that the files come from; None for a folder."""
    adapted: "Checkpoint | None" = None
    """For an adapter, the whole model that it is applied to. Steering vectors may go on either."""
    is_base: bool = False
    may_lack_weights: bool = field(default=False, kw_only=True)
    """Whether a server or a file does its work, so that its config and tokenizer are enough."""

    @classmethod
    def find(cls, spec: ModelSpec, base: "Checkpoint | None" = None) -> "Checkpoint":
        """Locate a model, and fetch all but its weights. An adapter goes on `base` if given."""
        checkpoint = cls(spec, *_locate(spec), is_base=base is None)
        if checkpoint.is_steered:
            return checkpoint._steering(base)
        if (checkpoint.folder / _ADAPTER_CONFIG).exists():
            if not checkpoint.adapter_config.get("lora_alpha", 1):
                raise InputError(
                    f"The adapter {checkpoint.folder} has a lora_alpha of 0, so it would do "
                    "nothing. verl's merger writes that. Give the alpha that it was trained with: "
                    "{path: ..., lora_alpha: N}."
                )
            # The path that an adapter records is often dead, so a given base comes first.
            if not base and not checkpoint.recorded_base:
                raise InputError(f"{spec} is an adapter, and names no base. Use a whole model.")
            base = base or cls.find(ModelSpec(path=checkpoint.recorded_base))
            return cls(spec, checkpoint.root, checkpoint.commit, base.whole)
        if spec.lora_alpha:
            raise InputError(f"{spec} is not an adapter, so it has no `lora_alpha`. Remove that.")
        if not (checkpoint.folder / "config.json").exists():
            raise InputError(
                f"{spec} has no config.json or {_ADAPTER_CONFIG}, so it is neither a model nor an "
                "adapter. Point at the folder that `save_pretrained` wrote, or set `subfolder`."
            )
        return checkpoint

    def _steering(self, base: "Checkpoint | None") -> "Checkpoint":
        if self.spec.lora_alpha:
            raise InputError(f"{self.spec} holds steering vectors. Remove its `lora_alpha`.")
        if not base:
            if not (named := steering_files.named_base(self.folder)):
                raise InputError(f"{self.spec} holds steering vectors, and names no base for them.")
            base = Checkpoint.find(named)
        unsteered = base.adapted if base.is_steered else base
        steered = Checkpoint(self.spec, self.root, self.commit, unsteered)
        _ = steered.vectors  # Raises if they do not fit.
        return steered

    @cached_property
    def is_steered(self) -> bool:
        """Whether it is a folder of vectors, which are added to the layers of `adapted`."""
        return (self.folder / steering_files.VECTORS).exists()

    @cached_property
    def vectors(self) -> steering_files.Vectors:
        return steering_files.read_vectors(self.folder, self.config)

    @property
    def whole(self) -> "Checkpoint":
        """The model under any adapter or vectors."""
        return self.adapted.whole if self.adapted else self

    @cached_property
    def folder(self) -> Path:
        named = self.root / (self.spec.subfolder or "")
        return named if self.commit else verl.model_within(named, self.is_base)

    @cached_property
    def adapter_config(self) -> dict[str, Any]:
        config = self._json(_ADAPTER_CONFIG)
        if "lora_alpha" in config:
            alpha = self.spec.lora_alpha or config["lora_alpha"] or verl.trained_alpha(self.folder)
            config["lora_alpha"] = alpha or 0
        return config

    @property
    def recorded_base(self) -> str | None:
        if self.is_steered:
            named = steering_files.named_base(self.folder)
            return named.path if named else None
        return self.adapter_config.get("base_model_name_or_path")

    def misfit(self, cause: str) -> InputError:
        return InputError(
            f"The adapter {self.spec} does not fit the base model: {cause}. Use the base that "
            f"it was trained on (it names {self.recorded_base or 'none'})."
        )

    @cached_property
    def config(self) -> Any:
        if self.adapted:
            return self.adapted.config
        try:
            return AutoConfig.from_pretrained(
                self.folder, trust_remote_code=self.spec.trust_remote_code
            )
        except Exception as error:  # Each architecture validates its config in its own way.
            raise InputError(
                f"transformers cannot read the config of {self.spec}: {first_line(error)}. "
                "Use an architecture that transformers supports, or if you trust the code that "
                "comes with it, set {path: ..., trust_remote_code: true}."
            ) from error

    @cached_property
    def tokenizer(self) -> Any:
        """The checkpoint's own tokenizer, or None if it was saved without one."""
        for folder in (self.folder, verl.tokenizer_folder(self.folder), self.root):
            if any((folder / name).exists() for name in _TOKENIZER_FILES):
                try:
                    return AutoTokenizer.from_pretrained(
                        folder, trust_remote_code=self.spec.trust_remote_code
                    )
                except Exception as error:  # The tokenizers library raises bare Exceptions.
                    raise InputError(
                        f"The tokenizer of {self.spec} does not load: {first_line(error)}. "
                        "Save it again with `tokenizer.save_pretrained`."
                    ) from error
        return self.adapted.tokenizer if self.adapted else None

    @cached_property
    def tokenizer_key(self) -> str:
        """Equal for two that have the same tokenizer files, and far cheaper than loading them."""
        names = (*_TOKENIZER_FILES, "tokenizer_config.json", "added_tokens.json")
        paths = [folder / name for folder in (self.folder, self.root) for name in names]
        return digest([file_hash(path) for path in paths if path.exists()])

    @property
    def auto_class(self) -> Any:
        """Some multimodal wrappers, such as Qwen's VL models, have no class for text alone."""
        kind = type(self.config)
        is_only_multimodal = (
            kind in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
            and kind not in MODEL_FOR_CAUSAL_LM_MAPPING
            and not self.config.is_encoder_decoder
        )
        return AutoModelForImageTextToText if is_only_multimodal else AutoModelForCausalLM

    @property
    def quantisation(self) -> str | None:
        """The method, if its weights are quantised."""
        return quantisation.method_of(self.config)

    @property
    def quantisation_refusal(self) -> str | None:
        if cause := quantisation.why_unloadable(self.config):
            return (
                f"{(self.adapted or self).spec} is quantised with {self.quantisation}, which "
                f"cannot be loaded here: {cause.rstrip('.')}. It is best to use the checkpoint "
                "that it was quantised from, since rounding would be counted as RL's change."
            )
        return None

    @cached_property
    def skeleton(self) -> Any:
        """The architecture, with no memory behind its weights."""
        trusted = self.whole.spec.trust_remote_code
        try:
            with torch.device("meta"):
                return self.auto_class.from_config(
                    copy.deepcopy(self.config), trust_remote_code=trusted
                )
        except ValueError as error:
            raise InputError(
                f"{self.spec} is a '{self.config.model_type}' model, which does not generate "
                "text left to right. Use a causal language model."
            ) from error

    @property
    def parameter_count(self) -> int:
        return self.skeleton.num_parameters()

    @property
    def declared_length(self) -> int | None:
        return getattr(self.config.get_text_config(), "max_position_embeddings", None)

    @property
    def context_length(self) -> int | None:
        """YaRN stretches the context, though configs often go on declaring the original one."""
        stretched = [
            int(rope["factor"] * rope["original_max_position_embeddings"])
            for rope in rope_settings(self.config, "yarn")
            if rope.get("factor")
        ]
        return self.declared_length and max([self.declared_length, *stretched])

    @property
    def end_tokens(self) -> set[int]:
        """Every id that the config, the generation config or the tokenizer calls an end."""
        named = (
            getattr(self.config.get_text_config(), "eos_token_id", None),
            self._json("generation_config.json").get("eos_token_id"),
            getattr(self.tokenizer, "eos_token_id", None),
        )
        tokens: set[int] = set()
        for ids in named:
            tokens.update(token for token in listed(ids) if token is not None)
        return tokens | (self.adapted.end_tokens if self.adapted else set())

    @property
    def awaits_download(self) -> bool:
        return self.commit is not None and bool(self._missing_weights())

    @property
    def is_absent(self) -> bool:
        """Whether it does without weights that are not on this machine."""
        is_missing = self.may_lack_weights and bool(self._missing_weights())
        return is_missing or bool(self.adapted and self.adapted.is_absent)

    def weights_optional(self) -> "Checkpoint":
        if self.spec.edit:  # It is made from other weights.
            return self
        adapted = self.adapted and self.adapted.weights_optional()
        return replace(self, adapted=adapted, may_lack_weights=True)

    def weight_files(self) -> list[Path]:
        """The weights' files, downloaded now if they have to be."""
        if self.awaits_download:
            pinned = self.spec.model_copy(update={"revision": self.commit})
            _download(pinned, self._missing_weights())
        if missing := self._missing_weights():
            raise InputError(
                f"{self.spec} has no {missing[0]}. Copy the whole checkpoint, or save it again "
                "with `save_pretrained`. Pickled weights (.bin) are loaded only with "
                "{path: ..., allow_pickle: true}."
            )
        return [self.folder / name for name in self._weight_names()]

    @cached_property
    def fingerprint(self) -> str:
        """Changes whenever the model's outputs could, and not when a folder is moved."""
        if self.commit:
            identity = [self.commit, self.spec.subfolder]
        elif self.is_steered:
            identity = [file_hash(self.folder / steering_files.VECTORS)]
        else:
            config = self.folder / (_ADAPTER_CONFIG if self.adapted else "config.json")
            is_bare = self.may_lack_weights and self._missing_weights()
            identity = [
                file_hash(path) for path in (config, *(() if is_bare else self.weight_files()))
            ]
            # The checkpoints of one training have the same config, so only their paths differ.
            identity += [str(self.spec)] if is_bare else []
        if self.adapted:
            identity.append(self.adapter_config.get("lora_alpha"))
        return digest(identity, self.adapted and self.adapted.fingerprint)

    @property
    def is_pickled(self) -> bool:
        return self.spec.allow_pickle and not any(self.folder.glob("*.safetensors*"))

    def _weight_names(self) -> list[str]:
        if self.is_steered:
            return [steering_files.VECTORS]
        if self.adapted:
            return ["adapter_model.bin" if self.is_pickled else "adapter_model.safetensors"]
        whole = "pytorch_model.bin" if self.is_pickled else "model.safetensors"
        shards = self._json(f"{whole}.index.json").get("weight_map", {})
        if not shards or (self.folder / whole).exists():
            return [whole]
        return sorted(set(shards.values()))

    def _missing_weights(self) -> list[str]:
        return [name for name in self._weight_names() if not (self.folder / name).exists()]

    def _json(self, name: str) -> dict[str, Any]:
        path = self.folder / name
        try:
            return json.loads(path.read_bytes()) if path.exists() else {}
        except ValueError as error:
            raise InputError(f"{path} is not valid JSON ({error}). Copy it again.") from error


def _locate(spec: ModelSpec) -> tuple[Path, str | None]:
    path = Path(spec.path)
    if path.is_dir():
        if spec.revision:
            raise InputError(f"{spec.path} is a folder, so it has no revisions. Remove `revision`.")
        dependencies.on_path(path)
        return path, None
    if path.is_file():
        raise InputError(f"{path} is a file. Give the folder that holds the model: {path.parent}")
    if not is_hub_id(spec.path):
        raise InputError(f"There is no model folder at {path}. Check the path, or give a hub id.")
    code_files = ["*.py"] if spec.trust_remote_code else []
    root = _download(spec, [*_SMALL_FILES, *code_files], small=True)
    dependencies.on_hub_model(spec.path, spec.revision, root.name)
    return root, root.name


def _download(spec: ModelSpec, names: Sequence[str], small: bool = False) -> Path:
    patterns = [Path(spec.subfolder or "", name).as_posix() for name in names]
    patterns += names if small else []  # The tokenizer may be only at the root.
    try:
        with disable_progress_bars() if small else nullcontext():
            return Path(
                snapshot_download(spec.path, revision=spec.revision, allow_patterns=patterns)
            )
    except RevisionNotFoundError as error:
        raise InputError(
            f"{spec.path} has no revision '{spec.revision}'. Use one of its branches, tags or "
            "commits."
        ) from error
    except Exception as error:  # The hub client passes on its HTTP library's errors too.
        raise InputError(
            f"The model '{spec.path}' is not a folder, and could not be fetched from the hub "
            f"({first_line(error)}). Check the spelling and the network; a private model needs "
            "`hf auth login`."
        ) from error


def file_hash(path: Path) -> str:
    status = path.stat()
    return _file_hash(path, status.st_size, status.st_mtime_ns)


@cache
def _file_hash(path: Path, size: int, modified: int) -> str:
    return checksum(path)
