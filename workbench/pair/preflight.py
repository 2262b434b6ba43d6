"""Can these two models be compared? Answered from their files, before either is loaded."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, Literal

import torch

from ..models.checkpoint import Checkpoint
from ..models.devices import kv_bytes_per_token, total_bytes
from ..models.placement import by_device, weight_bytes
from ..models.vocabulary import map_difference
from ..weights.identity import why_identical
from .files import PairFiles
from .precision import DtypeChoice, DtypeChooser


@dataclass(frozen=True)
class Check:
    """One property of the pair: each model's value, and what follows from them."""

    name: str
    base: Any
    rl: Any
    status: Literal["ok", "warning", "refused"] = "ok"
    note: str = ""


@dataclass(frozen=True)
class Preflight:
    checks: tuple[Check, ...]

    @property
    def refusals(self) -> list[str]:
        return [check.note for check in self.checks if check.status == "refused"]

    @property
    def warnings(self) -> list[str]:
        return [check.note for check in self.checks if check.status == "warning"]

    def as_dict(self) -> dict[str, Any]:
        return {"comparable": not self.refusals, "checks": [asdict(check) for check in self.checks]}


def preflight(files: PairFiles, dtype_chooser: DtypeChooser, download: bool) -> Preflight:
    """Run every check. Without `download`, weights that are still on the hub are not compared."""
    base, rl = files.members["base"], files.members["rl"]
    token_maps = _token_maps(base, rl)
    checks = (
        token_maps,
        _padding(files, base, rl),
        _end_tokens(files, base, rl),
        _chat_templates(base, rl),
        *_configs(base, rl),
        _precision(dtype_chooser.choice, base, rl),
        _weights(files, dtype_chooser.choice.dtype, download and token_maps.status != "refused"),
        _memory(files, dtype_chooser.choice.dtype),
    )
    return Preflight(checks)


def shape(checkpoint: Checkpoint) -> str:
    """Equal for two models exactly when their sites can be patched into each other."""
    config = checkpoint.config.get_text_config()
    heads = getattr(config, "num_attention_heads", 0)
    layers = f"{config.num_hidden_layers} layers"
    return f"{config.model_type}, {layers}, {heads} heads, width {config.hidden_size}"


def _token_maps(base: Checkpoint, rl: Checkpoint) -> Check:
    maps = [model.tokenizer.get_vocab() if model.tokenizer else None for model in (base, rl)]
    sizes = [len(tokens) if tokens else None for tokens in maps]
    if maps[0] is None or maps[1] is None:
        note = "One model was saved without a tokenizer, so it is taken to use the other's."
        if not any(maps):
            note = "Neither model has a tokenizer, so only their weights can be compared."
        return Check("token_maps", sizes[0], sizes[1], "warning", note)
    if difference := map_difference(maps[0], maps[1]):
        note = (
            f"The two models have different token maps: {difference}. Their tokens cannot be "
            "compared by id. Use the base model that this RL model was trained from."
        )
        return Check("token_maps", sizes[0], sizes[1], "refused", note)
    return Check("token_maps", sizes[0], sizes[1], note="Every token has the same id in both.")


def _padding(files: PairFiles, base: Checkpoint, rl: Checkpoint) -> Check:
    size = files.vocabulary.size
    in_base, in_rl = (model.config.get_text_config().vocab_size - size for model in (base, rl))
    note = f"Logits past the first {size:,} stand for no token and are dropped."
    return Check("padded_vocabulary", in_base, in_rl, note=note if in_base or in_rl else "")


def _end_tokens(files: PairFiles, base: Checkpoint, rl: Checkpoint) -> Check:
    in_base, in_rl = sorted(base.end_tokens), sorted(rl.end_tokens)
    vocabulary = files.vocabulary
    spell = vocabulary.tokenizer.decode if vocabulary.has_tokenizer else str
    names = [spell([token]) for token in sorted(files.end_tokens) if token < vocabulary.size]
    if not names:
        note = "Neither model names an end token, so only stop strings and length end a response."
        return Check("end_tokens", in_base, in_rl, "warning", note)
    note = f"Both models stop at {' or '.join(names)}."
    if in_base == in_rl:
        return Check("end_tokens", in_base, in_rl, note=note)
    return Check("end_tokens", in_base, in_rl, "warning", f"The end tokens differ. {note}")


def _chat_templates(base: Checkpoint, rl: Checkpoint) -> Check:
    in_base, in_rl = (getattr(model.tokenizer, "chat_template", None) for model in (base, rl))
    if in_base == in_rl:
        return Check("chat_templates", bool(in_base), bool(in_rl))
    owner = "RL" if in_rl else "base"
    note = f"The chat templates differ. A chat prompt uses the {owner} model's, for both."
    return Check("chat_templates", bool(in_base), bool(in_rl), "warning", note)


def _configs(base: Checkpoint, rl: Checkpoint) -> Iterator[Check]:
    def compare(name: str, in_base: Any, in_rl: Any, note: str) -> Check:
        if in_base == in_rl:
            return Check(name, in_base, in_rl)
        return Check(name, in_base, in_rl, "warning", note)

    def values(key: str) -> tuple[Any, Any]:
        in_base, in_rl = (model.config.get_text_config() for model in (base, rl))
        return getattr(in_base, key, None), getattr(in_rl, key, None)

    note = "The architectures differ, so the pair can be profiled and sampled but not patched."
    yield compare("architecture", shape(base), shape(rl), note)
    note = "RoPE differs, so some divergence is not from the weights."
    yield compare("rope", *values("rope_parameters"), note)
    note = "The shorter context limits both models."
    yield compare("context_length", base.context_length, rl.context_length, note)
    note = "Only one model ties its embeddings."
    yield compare("tied_weights", *values("tie_word_embeddings"), note)


def _precision(choice: DtypeChoice, base: Checkpoint, rl: Checkpoint) -> Check:
    in_base, in_rl = (
        str(model.config.dtype or "float32").removeprefix("torch.") for model in (base, rl)
    )
    note = f"Both run in {choice.name}"
    note += f": {choice.reason}." if choice.reason else "."
    if choice.name != "float32":
        note += " Its rounding can look like a changed decision: see the profile's noise floor."
    elif in_base != in_rl:
        note += " They were stored in different dtypes, so some divergence may be rounding."
    else:
        return Check("dtype", in_base, in_rl, note=note)
    return Check("dtype", in_base, in_rl, "warning", note)


def _weights(files: PairFiles, dtype: torch.dtype, download: bool) -> Check:
    base, rl = files.members["base"], files.members["rl"]
    in_base, in_rl = (
        "adapter" if model.adapted else f"{model.parameter_count / 1e6:,.0f}M parameters"
        for model in (base, rl)
    )
    needed = (rl,) if rl.adapted and not base.adapted else (base, rl)
    if not download and any(model.awaits_download for model in needed) and base.commit != rl.commit:
        return Check("weights", in_base, in_rl, note="They are compared once they are downloaded.")
    if reason := why_identical(base, rl, dtype):
        note = f"The two models have identical weights: {reason}."
        if files.spec.allow_identical:
            return Check("weights", in_base, in_rl, "warning", note)
        note += " Point `rl` at the trained model, or set `pair.allow_identical: true`."
        return Check("weights", in_base, in_rl, "refused", note)
    if rl.adapted and rl.recorded_base not in (None, "", rl.adapted.spec.path):
        note = f"The adapter names {rl.recorded_base} as its base; it is put on {rl.adapted.spec}."
        return Check("weights", in_base, in_rl, "warning", note)
    return Check("weights", in_base, in_rl, note="They differ.")


def _memory(files: PairFiles, dtype: torch.dtype) -> Check:
    sizes = weight_bytes(files.spec, files.members, files.places, dtype)
    cache = sum(
        kv_bytes_per_token(model.config, dtype, files.devices[role])
        for role, model in files.members.items()
    )
    held = by_device(sizes, files.places, files.spec.one_at_a_time)
    needed = {torch.device(name): size for name, size in held.items()}
    shares = [
        f"{size / 1e9:.1f} of the {total_bytes(device) / 1e9:.0f} GB on {device}"
        for device, size in needed.items()
    ]
    note = (
        f"The weights need {' and '.join(shares)}, and the caches {cache / 1e3:,.0f} MB for each "
        "thousand tokens in flight."
    )
    if any(size > total_bytes(device) for device, size in needed.items()):
        note += (
            " That does not fit, for steps that run the models: give each model its own `device`, "
            "set `device_map` or `one_at_a_time`, or lower `dtype`."
        )
        return Check("memory_bytes", sizes["base"], sizes["rl"], "warning", note)
    return Check("memory_bytes", sizes["base"], sizes["rl"], note=note)
