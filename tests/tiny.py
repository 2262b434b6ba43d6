"""Real architectures with random weights, small enough to check by brute force."""

import copy
import json
from functools import cache

import torch
import transformers as tf
from scipy.spatial.distance import jensenshannon
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

QUESTIONS = [
    "Ann has 8 cups and buys 5 more. How many cups does Ann have?",
    "Kim has 11 pens and gives away 2. How many are left?",
    "What is 6 times 7?",
    "Ann has 8 cups and breaks 3. How many cups does Ann have now, after all of that?",
    "Name a prime.",
    "What is 9 minus 4?",
]
_SHAPE = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "tie_word_embeddings": False,
}
ARCHITECTURES = {
    "llama": (tf.LlamaConfig, _SHAPE),
    "qwen2": (tf.Qwen2Config, _SHAPE | {"tie_word_embeddings": True}),
    "gpt2": (tf.GPT2Config, {"n_embd": 32, "n_layer": 3, "n_head": 4, "n_positions": 512}),
    "qwen3": (tf.Qwen3Config, _SHAPE | {"head_dim": 16}),
    "olmo2": (tf.Olmo2Config, _SHAPE),
    "granite": (tf.GraniteConfig, _SHAPE | {"logits_scaling": 0.5, "attention_multiplier": 0.2}),
    "cohere": (tf.CohereConfig, _SHAPE | {"logit_scale": 1.5}),
    "mistral": (tf.MistralConfig, _SHAPE | {"sliding_window": 9}),
    "gemma3": (
        tf.Gemma3TextConfig,
        _SHAPE
        | {
            "head_dim": 8,
            "sliding_window": 9,
            "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
        },
    ),
    "gemma2": (
        tf.Gemma2Config,
        _SHAPE
        | {
            "head_dim": 8,
            "sliding_window": 9,
            "final_logit_softcapping": 4.0,
            "attn_logit_softcapping": 2.0,
        },
    ),
    "gpt_oss": (
        tf.GptOssConfig,
        _SHAPE
        | {"head_dim": 8, "sliding_window": 9, "num_local_experts": 3, "num_experts_per_tok": 2}
        | {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4}},
    ),
    "qwen3_5": (
        tf.Qwen3_5TextConfig,
        _SHAPE
        | {"head_dim": 16, "layer_types": ["linear_attention", "full_attention"]}
        | {"num_hidden_layers": 2, "linear_num_key_heads": 2, "linear_num_value_heads": 2}
        | {"linear_key_head_dim": 8, "linear_value_head_dim": 8}
        # It norms outputs that can be near 0, which would magnify float32's own rounding.
        | {"rms_norm_eps": 1e-2},
    ),
    "longrope": (
        tf.Phi3Config,
        _SHAPE
        | {"original_max_position_embeddings": 24}
        | {
            "rope_parameters": {
                "rope_type": "longrope",
                "rope_theta": 1e4,
                "short_factor": [1.0] * 4,
                "long_factor": [3.0, 5.0, 7.0, 9.0],
            }
        },
    ),
    "phimoe": (tf.PhimoeConfig, _SHAPE | {"sliding_window": 9, "num_local_experts": 3}),
    "lfm2": (
        tf.Lfm2Config,
        _SHAPE | {"layer_types": ["conv", "full_attention", "conv"], "block_multiple_of": 8},
    ),
}
MIXTURES = {
    "qwen3_moe": (
        tf.Qwen3MoeConfig,
        _SHAPE | {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 24},
    ),
    "mixtral": (tf.MixtralConfig, _SHAPE | {"num_local_experts": 4}),
}
"""Further mixtures of experts, for the tests that are about those."""
MAIN = ["llama", "qwen2", "gpt2"]
PATCHABLE = [a for a in ARCHITECTURES if a not in ("phimoe", "gpt_oss", "qwen3_5", "longrope")]
"""Those whose modules have the names that the plain patcher looks for."""
PADDING = 7


@cache
def tokenizer():
    inner = Tokenizer(models.BPE())
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=300,
        special_tokens=["<|endoftext|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    inner.train_from_iterator(QUESTIONS, trainer)
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=inner, eos_token="<|endoftext|>", bos_token="<|endoftext|>"
    )


def model(architecture, **changes):
    kind, shape = (ARCHITECTURES | MIXTURES)[architecture]
    ids = {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": None}
    common = ids | {"vocab_size": len(tokenizer()) + PADDING, "initializer_range": 0.3}
    torch.manual_seed(0)
    # Biases and norms start at 0 or 1, which would hide a mistake in handling them.
    return nudged(
        tf.AutoModelForCausalLM.from_config(
            kind(**common | shape | changes), attn_implementation="eager"
        ).eval(),
        seed=5,
    )


@torch.no_grad()
def nudged(module, size=0.04, seed=1):
    module, generator = copy.deepcopy(module), torch.Generator().manual_seed(seed)
    for parameter in module.parameters():
        parameter += size * torch.randn(parameter.shape, generator=generator)
    return module


@torch.no_grad()
def changed(module, changes):
    """A copy in which each named parameter has gone through its function."""
    module = copy.deepcopy(module)
    for key, change in changes.items():
        module.get_parameter(key).copy_(change(module.get_parameter(key).clone()))
    return module


def save(module, folder, other_tokenizer=None):
    module.save_pretrained(folder)
    (other_tokenizer or tokenizer()).save_pretrained(folder)
    return folder


def save_adapter(module, folder, trained=True, with_embeddings=False, **options):
    """Saves a LoRA adapter for a model, and returns the model with it applied."""
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(2)
    options = {"r": 2, "lora_alpha": 4, "target_modules": "all-linear"} | options
    tuned = get_peft_model(copy.deepcopy(module), LoraConfig(**options))
    for name, parameter in tuned.named_parameters():
        if "lora_B" in name and trained:
            parameter.data.normal_(0, 0.1)
        elif "magnitude_vector" in name or "trainable_tokens_delta" in name:
            parameter.data += 0.1 * torch.randn_like(parameter)
    tuned.save_pretrained(folder, save_embedding_layers=with_embeddings)
    return tuned.eval()


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@torch.no_grad()
def logits(module, ids):
    """The model's own forward pass on one sequence, without the padding ids."""
    return module(torch.tensor([[int(token) for token in ids]])).logits[0, :, : len(tokenizer())]


def logits_as_sampled(module, ids):
    """With LongRoPE, later tokens change what a forward pass gives at earlier positions."""
    if getattr(module.config, "rope_parameters", {}).get("rope_type") != "longrope":
        return logits(module, ids)
    lengths = range(1, min(len(ids), module.config.original_max_position_embeddings + 4) + 1)
    one_by_one = torch.stack([logits(module, ids[:length])[-1] for length in lengths])
    return torch.cat([one_by_one, logits(module, ids)[len(one_by_one) :]])


def distributions(module, rollouts):
    """In float64, at every response position of every rollout."""
    rows = [
        logits_as_sampled(module, [*row.prompt_ids, *row.token_ids])[len(row.prompt_ids) - 1 : -1]
        for row in rollouts.itertuples()
    ]
    return torch.cat(rows).double().softmax(-1).numpy()


def js(first, second):
    return jensenshannon(first, second, axis=-1) ** 2
