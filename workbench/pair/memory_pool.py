"""The pool of a pair whose models are already in memory."""

import copy
from pathlib import Path
from typing import Any, get_args

from ..core.errors import InputError
from ..models import live_module
from ..models.checkpoint import Checkpoint
from ..models.spec import ModelSpec, PairSpec, Precision
from ..weights.in_memory import InMemory
from .files import PairFiles
from .pool import ModelPool
from .precision import DtypeChooser
from .shared_vocabulary import SharedVocabulary
from .warning_list import WarningList


def pool_over(base: Any, rl: Any, tokenizer: Any, allow_identical: bool) -> ModelPool:
    """Without `rl`, `base` is a model with an adapter, and stands for both."""
    base, is_one = live_module.unwrapped(base), rl is None
    rl = base if is_one else live_module.unwrapped(rl)
    if is_one and (reason := live_module.why_no_base_within(base)):
        raise InputError(
            f"This one model cannot also stand for its base, because {reason}. Give both: "
            "`ModelPair.from_models(base, rl, tokenizer=...)`."
        )
    if not hasattr(tokenizer := getattr(tokenizer, "tokenizer", tokenizer), "get_vocab"):
        raise InputError(
            f"`tokenizer` is a {type(tokenizer).__name__}. Give the models' own, as "
            "`AutoTokenizer.from_pretrained` returns it."
        )
    # `get_peft_model` puts its layers into the model that it is given.
    is_one |= base is not rl and live_module.inner(base) is live_module.inner(rl)
    dtypes = [str(model.dtype).removeprefix("torch.") for model in (base, rl)]
    if dtypes[0] != dtypes[1] or dtypes[0] not in get_args(Precision):
        raise InputError(
            f"The base is in {dtypes[0]} and the RL model in {dtypes[1]}. Put both in one of "
            "float32, bfloat16 and float16, as with `model.to(torch.float32)`."
        )
    # Using a tokenizer resets its padding and truncation.
    tokenizer = copy.deepcopy(tokenizer)
    members: dict[str, Checkpoint] = {
        "base": _member(base, base.name_or_path or "base (in memory)", tokenizer, is_one),
        "rl": _member(rl, "rl (in memory)", tokenizer, False),
    }
    specs = {role: member.spec for role, member in members.items()}
    spec = PairSpec.of(**specs, dtype=dtypes[0], allow_identical=allow_identical)
    files, warnings = PairFiles(spec, members, SharedVocabulary(members.values())), WarningList()
    if any(map(live_module.has_users_hooks, (base, rl))):
        warnings.warn("The models have forward hooks. They are measured without them.")
    return ModelPool(files, DtypeChooser(files, {}, False, warnings), warnings)


def _member(model: Any, name: str, tokenizer: Any, adapter_off: bool) -> InMemory:
    device_map = getattr(model, "hf_device_map", None) or {}
    is_spread = len(set(device_map.values())) > 1
    place = {"device_map": device_map} if is_spread else {"device": str(model.device)}
    spec = ModelSpec.of(path="model", **place).model_copy(update={"path": name})
    nowhere = Path("(in memory)")
    return InMemory(
        spec, nowhere, None, module=model, own_tokenizer=tokenizer, adapter_off=adapter_off
    )
