"""Can these two models be compared? Answered from their files, before either is loaded."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, Literal

import torch

from ..models.checkpoint import Checkpoint
from ..models.devices import kv_bytes_per_token, total_bytes
from ..models.placement import by_device, weight_bytes
from ..models.vocabulary import some_tokens
from ..models.wrappers import is_wrapper
from ..weights.identity import why_identical
from .files import PairFiles
from .precision import DtypeChoice, DtypeChooser
from .shared_vocabulary import SharedVocabulary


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
    token_maps = _token_maps(files.vocabulary, base, rl)
    quantisation = tuple(_quantisation(base, rl))
    is_refused = any(check.status == "refused" for check in (token_maps, *quantisation))
    checks = (
        token_maps,
        _padding(files, base, rl),
        _end_tokens(files, base, rl),
        _chat_templates(base, rl),
        *_configs(base, rl),
        *_wrappers(base, rl),
        *quantisation,
        _precision(dtype_chooser.choice, base, rl),
        _weights(files, dtype_chooser.choice.dtype, download and not is_refused),
        _memory(files, dtype_chooser.choice.dtype),
    )
    return Preflight(checks)


def shape(checkpoint: Checkpoint) -> str:
    """Equal for two models exactly when their sites can be patched into each other."""
    config = checkpoint.config.get_text_config()
    heads = getattr(config, "num_attention_heads", 0)
    layers = f"{config.num_hidden_layers} layers"
    return f"{config.model_type}, {layers}, {heads} heads, width {config.hidden_size}"


def further_model_warnings(files: PairFiles, model: Checkpoint) -> Iterator[str]:
    """For a model beyond the pair. Many checkpoints of one training give the same words."""
    known = {token for tokens in files.vocabulary.added_tokens.values() for token in tokens}
    if added := [token for token in files.vocabulary.added_to(model) if token not in known]:
        yield f"A further model has added tokens, which it cannot write here: {some_tokens(added)}."
    if model.quantisation and model.adapted != files.members["base"]:
        yield (
            f"A further model is quantised with {model.quantisation}, so its results include that "
            "rounding."
        )


def _token_maps(vocabulary: SharedVocabulary, base: Checkpoint, rl: Checkpoint) -> Check:
    in_base, in_rl = (len(model.tokenizer) if model.tokenizer else None for model in (base, rl))
    if vocabulary.difference:
        note = (
            f"The two models have different token maps: {vocabulary.difference}. Their tokens "
            "cannot be compared by id. Use the base model that this RL model was trained from."
        )
        return Check("token_maps", in_base, in_rl, "refused", note)
    notes = [
        f"Only the {role} model has {some_tokens(tokens)}."
        for role, tokens in vocabulary.added_tokens.items()
    ]
    if notes:
        notes.append(
            f"Both models write, and are compared, over the {vocabulary.size:,} tokens that they "
            "share, which can lower the accuracy of a model that relies on its own. A profile "
            "reports the probability that is left out."
        )
    if not vocabulary.has_tokenizer:
        notes.append("Neither model has a tokenizer, so only their weights can be compared.")
    elif in_base is None or in_rl is None:
        notes.append("One model was saved without a tokenizer, so it is taken to use the other's.")
    if notes:
        return Check("token_maps", in_base, in_rl, "warning", " ".join(notes))
    return Check("token_maps", in_base, in_rl, note="Every token has the same id in both.")


def _padding(files: PairFiles, base: Checkpoint, rl: Checkpoint) -> Check:
    vocabulary = files.vocabulary
    in_base, in_rl = (
        model.config.get_text_config().vocab_size - vocabulary.size for model in (base, rl)
    )
    shared = "shared " if vocabulary.added_tokens else ""
    note = f"Logits past the first {vocabulary.size:,} stand for no {shared}token and are dropped."
    return Check("padded_vocabulary", in_base, in_rl, note=note if in_base or in_rl else "")


def _end_tokens(files: PairFiles, base: Checkpoint, rl: Checkpoint) -> Check:
    in_base, in_rl = sorted(base.end_tokens), sorted(rl.end_tokens)
    vocabulary = files.vocabulary
    spell = vocabulary.tokenizer.decode if vocabulary.has_tokenizer else str
    names = [spell([token]) for token in sorted(files.end_tokens) if token < vocabulary.size]
    if not names:
        note = "Neither model names an end token, so only stop strings and length end a response."
        if files.end_tokens:
            note = "No end token is shared, so only stop strings and length end a response."
        return Check("end_tokens", in_base, in_rl, "warning", note)
    note = f"Both models stop at {' or '.join(names)}."
    if len(names) < len(files.end_tokens) and vocabulary.added_tokens:
        note += f" An added end token's probability counts as {spell([vocabulary.end_token])}'s."
    if in_base == in_rl:
        return Check("end_tokens", in_base, in_rl, note=note)
    return Check("end_tokens", in_base, in_rl, "warning", f"The end tokens differ. {note}")


def _quantisation(base: Checkpoint, rl: Checkpoint) -> Iterator[Check]:
    methods = base.quantisation, rl.quantisation
    if refusal := base.quantisation_refusal or rl.quantisation_refusal:
        yield Check("quantisation", *methods, "refused", refusal)
    elif note := quantisation_caution(base, rl):
        yield Check("quantisation", *methods, "warning", note)


def quantisation_caution(base: Checkpoint, rl: Checkpoint) -> str | None:
    if base.quantisation and rl.adapted == (base.adapted or base):
        return (
            f"The base is quantised with {base.quantisation}. The adapter goes on those same "
            "weights, so their rounding is in both models."
        )
    models = {"base": base, "rl": rl}
    quantised = [f"{m.quantisation} in {role}" for role, m in models.items() if m.quantisation]
    if not quantised:
        return None
    return (
        f"The weights are quantised ({', '.join(quantised)}). Their rounding is counted as RL's "
        "change, and the noise floor does not show it. Use the checkpoints from before quantising."
    )


def _wrappers(base: Checkpoint, rl: Checkpoint) -> Iterator[Check]:
    in_base, in_rl = (is_wrapper(model.config) for model in (base, rl))
    if in_base or in_rl:
        note = "Only the language model is run and measured, and not a vision or audio tower."
        yield Check("multimodal", in_base, in_rl, note=note)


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
    in_base, in_rl = _kind(base), _kind(rl)
    if base.is_absent or rl.is_absent:
        return Check("weights", in_base, in_rl, note="They are not on this machine.")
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
        subject = "The steered model" if rl.is_steered else "The adapter"
        note = f"{subject} names {rl.recorded_base} as its base; it is put on {rl.adapted.spec}."
        return Check("weights", in_base, in_rl, "warning", note)
    return Check("weights", in_base, in_rl, note="They differ.")


def _kind(model: Checkpoint) -> str:
    if model.is_steered:
        return "steering vectors"
    return "adapter" if model.adapted else f"{model.parameter_count / 1e6:,.0f}M parameters"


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
