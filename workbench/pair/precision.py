"""The dtype in which a pair runs.

`dtype: auto` keeps what a resumed run began in. Otherwise it is float32 off a GPU, if that fits.
On a GPU, both half precisions are held against float32, on the models themselves.

float16 has three more bits than bfloat16, and so about a 64th of its error in KL, but it overflows
at 65,504. The trial moves one layer to the device at a time, so it serves a model of any
size, and each model is tried once in a process.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer

from ..core import progress
from ..core.errors import InputError, first_line
from ..engine.session import cuda_settings
from ..models import placement
from ..models.checkpoint import Checkpoint
from ..models.devices import release_memory, total_bytes
from ..models.model import Model
from ..stats import divergence
from ..weights.derived import Derived
from .files import PairFiles
from .loading import load_module
from .warning_list import WarningList

EarlierDtypes = Mapping[tuple[str, ...], str]
"""By the members' names, what `dtype: auto` stood for in the run that is being resumed."""

MOST_ACTIVATION = torch.finfo(torch.float16).max / 2
"""Other texts reach somewhat higher than the trial's, so float16 needs this margin."""
TRIAL_TEXT = (
    "Question: A tank holds 1,250 litres and loses 8% of its water each day. How much is left "
    "after 3 days?\n\nAnswer: Each day keeps 0.92 of the water, so 1250 \\times 0.92^3 = 973.36 "
    "litres remain. Wait, let me check that: 0.92^2 = 0.8464, and 0.8464 * 0.92 = 0.778688. So the "
    "answer is \\boxed{973.36}.\n\n```python\ndef left(litres, days):\n    return litres * 0.92 ** "
    "days\n```\n\nWhich of these is a prime? A. 21 B. 27 C. 29 D. 33\nThe answer is C. 答案是 29。"
)


class Trial(NamedTuple):
    float16_error: float
    """The mean of KL(float32 || float16) over the text, in nats. Infinite after an overflow."""
    bfloat16_error: float
    largest_activation: float


class DtypeChoice(NamedTuple):
    name: str
    reason: str = ""

    @property
    def dtype(self) -> torch.dtype:
        return getattr(torch, self.name)


@dataclass(frozen=True, eq=False)
class DtypeChooser:
    """Chooses once, and only when it is asked, since a trial of the weights is slow."""

    files: PairFiles
    began_in: EarlierDtypes
    may_try_weights: bool
    warnings: WarningList

    @cached_property
    def choice(self) -> DtypeChoice:
        spec, members, places = self.files.spec, self.files.members, self.files.places
        if spec.dtype != "auto":
            return DtypeChoice(spec.dtype)
        is_on_gpu = placement.is_on_gpu(places)
        if earlier := self._earlier_dtype(is_on_gpu):
            if is_on_gpu and earlier == "float32":
                self.warnings.warn(
                    "The run began in float32 and stays in it, which is slow on a GPU."
                )
            return DtypeChoice(earlier, "the run began in it")
        if is_on_gpu:
            return self._half_precision()
        name = placement.choose_precision(
            spec, members, places, lambda device: total_bytes(torch.device(device))
        )
        return DtypeChoice(name)

    def _earlier_dtype(self, is_on_gpu: bool) -> str | None:
        """What the run used for these members, or on a GPU, for any step's members."""
        of_other_steps = next(iter(self.began_in.values()), None) if is_on_gpu else None
        return self.began_in.get(tuple(self.files.members), of_other_steps)

    def _half_precision(self) -> DtypeChoice:
        """The base and RL models decide, so that a further model changes no other's tokens."""
        if not self.may_try_weights:
            reason = "float16 takes its place if a trial of the weights favours it"
            return DtypeChoice("bfloat16", reason)
        whole_models: dict[str, Checkpoint] = {}
        for role, member in self.files.members.items():
            if role in ("base", "rl") and not isinstance(member, Derived):
                whole_model = member.whole
                whole_models[whole_model.fingerprint] = whole_model
        vocabulary = self.files.vocabulary
        tokenizer = vocabulary.tokenizer if vocabulary.has_tokenizer else None
        with cuda_settings():
            return choose_half(list(whole_models.values()), tokenizer, self.files.devices["base"])


_trials: dict[tuple[str, torch.device], Trial] = {}


def choose_half(models: Sequence[Checkpoint], tokenizer: Any, device: torch.device) -> DtypeChoice:
    """float16 if it is the more exact for these models, and far from overflowing in each."""
    if any("experts" in name for model in models for name, _ in model.skeleton.named_parameters()):
        return DtypeChoice(
            "bfloat16", "torch's fast product for a mixture of experts takes no other"
        )
    ids = tokenizer.encode(TRIAL_TEXT) if tokenizer else list(range(1, 129))
    try:
        for model in models:
            if (key := (model.fingerprint, device)) not in _trials:
                with progress.task(f"Trying {model.spec} in float16 and bfloat16"):
                    _trials[key] = try_halves(model, ids, device)
    except InputError:
        raise
    except (RuntimeError, TypeError, ValueError, ImportError) as error:
        return DtypeChoice("bfloat16", f"float16 could not be tried ({first_line(error)})")
    finally:
        release_memory()
    trials = [_trials[model.fingerprint, device] for model in models]
    worst = Trial(
        max(trial.float16_error for trial in trials),
        max(trial.bfloat16_error for trial in trials),
        max(trial.largest_activation for trial in trials),
    )
    if worst.largest_activation > MOST_ACTIVATION:
        peak = f"{worst.largest_activation:,.0f}"
        return DtypeChoice("bfloat16", f"an activation reaches {peak}, and float16 could overflow")
    errors = f"{worst.float16_error:.1g} in float16 and {worst.bfloat16_error:.1g} in bfloat16"
    dtype = "float16" if worst.float16_error < worst.bfloat16_error else "bfloat16"
    return DtypeChoice(dtype, f"the mean KL from float32 on a short text is {errors}")


def try_halves(checkpoint: Checkpoint, ids: Sequence[int], device: torch.device) -> Trial:
    # On the host and in its stored dtype, the weights are the files' own pages.
    with torch.inference_mode(False):
        module = load_module(checkpoint, "auto", torch.device("cpu"))
    config = module.config.get_text_config()
    length = getattr(config, "max_position_embeddings", None)
    tokens = torch.tensor([ids[:length]], device=device) % config.vocab_size
    peaks: list[Tensor] = []
    with ExitStack() as hooks:
        for part in module.base_model.modules():
            hooks.enter_context(part.register_forward_hook(partial(_note_peaks, peaks)))
        exact = divergence.distribution(_logits(module, tokens, torch.float32))
    errors = []
    for dtype in (torch.float16, torch.bfloat16):
        logits = _logits(module, tokens, dtype)
        error = divergence.kl(exact, divergence.distribution(logits)).mean()
        errors.append(float(error) if logits.isfinite().all() else torch.inf)
    return Trial(errors[0], errors[1], float(torch.stack(peaks).max()))


def _note_peaks(peaks: list[Tensor], module: nn.Module, inputs: Any, output: Any) -> None:
    """A projection's input too, since no module gives an MLP's gated product as its output."""
    is_leaf = next(module.children(), None) is None
    values = [output[0] if isinstance(output, tuple) else output]
    if is_leaf:
        values += inputs[:1]
    for value in values:
        if isinstance(value, Tensor) and value.is_floating_point() and value.numel():
            peaks.append(value.abs().max().float())


@torch.no_grad()
def _logits(
    module: Any, tokens: Int[Tensor, "1 pos"], dtype: torch.dtype
) -> Float[Tensor, "pos vocab"]:
    blocks = [part for part in module.modules() if isinstance(part, GradientCheckpointingLayer)]
    in_blocks = {parameter for block in blocks for parameter in block.parameters()}
    others = [parameter for parameter in module.parameters() if parameter not in in_blocks]

    def enter(block: nn.Module, args: Any) -> None:
        current.close()
        current.enter_context(_moved(list(block.parameters()), tokens.device, dtype))

    with ExitStack() as undo, ExitStack() as current:
        undo.enter_context(_moved(others, tokens.device, dtype))
        for part in module.modules():
            for name, buffer in part.named_buffers(recurse=False):
                setattr(part, name, buffer.to(tokens.device))
        for block in blocks:
            undo.enter_context(block.register_forward_pre_hook(enter))
        vocab_size = module.config.get_text_config().vocab_size
        model = Model(module, "trial", vocab_size, {str(tokens.device): 1})
        return model.logits(model.run(tokens).last_hidden_state[0])


@contextmanager
def _moved(
    parameters: Sequence[nn.Parameter], device: torch.device, dtype: torch.dtype
) -> Iterator[None]:
    stored = [parameter.data for parameter in parameters]
    try:
        for parameter in parameters:
            moved = parameter.data.to(device)
            parameter.data = moved.to(dtype) if moved.is_floating_point() else moved
        yield
    finally:
        for parameter, data in zip(parameters, stored, strict=True):
            parameter.data = data
