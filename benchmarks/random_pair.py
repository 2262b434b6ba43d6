"""Pairs with random weights in the shapes of public models. Nothing is read from a network."""

import copy
import shutil
import tempfile
import weakref
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, Qwen2Config

import forkpoint as fp
from forkpoint.workbench.models.spec import PairSpec
from forkpoint.workbench.pair import pool


class Shape(NamedTuple):
    layers: int
    width: int
    mlp: int
    heads: int
    kv_heads: int
    vocab: int
    is_tied: bool
    tokens: int
    """The tokenizer's. The rest of the vocabulary is padding."""


SHAPES = {
    "1.5B": Shape(28, 1536, 8960, 12, 2, 151_936, True, 151_665),
    "7B": Shape(28, 3584, 18_944, 28, 4, 152_064, False, 151_665),
    "toy": Shape(2, 32, 64, 2, 1, 512, False, 509),
}


def config_of(shape: Shape) -> Any:
    return Qwen2Config(
        num_hidden_layers=shape.layers,
        hidden_size=shape.width,
        intermediate_size=shape.mlp,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.kv_heads,
        vocab_size=shape.vocab,
        tie_word_embeddings=shape.is_tied,
        max_position_embeddings=32_768,
        bos_token_id=None,
        eos_token_id=None,
    )


@torch.no_grad()
def random_pair(shape: Shape, dtype: str, device: torch.device) -> fp.ModelPair:
    """Both loaded, and made on the device, since writing them out would take minutes."""
    torch.manual_seed(0)
    with device:
        base = AutoModelForCausalLM.from_config(config_of(shape), dtype=getattr(torch, dtype))
    rl = copy.deepcopy(base)
    for parameter in rl.parameters():
        parameter += 1e-3 * torch.randn_like(parameter)
    words = Tokenizer(models.WordLevel({str(n): n for n in range(shape.tokens)}, "0"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    modules = (module.eval().requires_grad_(False) for module in (base, rl))
    folder = tempfile.mkdtemp()
    with patch.object(pool, "load_module", lambda *_: next(modules)):
        config_of(shape).save_pretrained(folder)
        pair = fp.ModelPair(PairSpec.of(base=folder, rl=folder, dtype=dtype, device=str(device)))
        weakref.finalize(pair, shutil.rmtree, folder)
        for role, member in pair.members.items():
            vars(member)["fingerprint"] = role
        vocabulary = pair.files.vocabulary
        vocabulary.tokenizer = PreTrainedTokenizerFast(tokenizer_object=words)
        vocabulary.size, pair.files.end_tokens = shape.tokens, frozenset()
        pair.model("base"), pair.model("rl")
    return pair


def random_task(
    pair: fp.ModelPair, lengths: list[int], stop: tuple[str, ...] = (), **sampling: Any
) -> fp.Task:
    """A prompt of each length. They have no start in common, so they share no page."""
    luck = np.random.default_rng(0)
    texts = [" ".join(map(str, luck.integers(pair.vocab_size, size=n))) for n in lengths]
    problems = [fp.Problem(str(number), text) for number, text in enumerate(texts)]
    settings = {"samples": 1, "temperature": 0.6, "top_p": 0.95} | sampling
    return fp.Task(problems, fp.Prompt(template="{question}", stop=stop), fp.Sampling(**settings))
