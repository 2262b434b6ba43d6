"""Tokens that only one model has, against the plain models' logits over the shared ids."""

import copy
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
import transformers as tf
from stand_in import StandIn

import forkpoint as fp

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")
SHARED = 300
THINKING = ["<think>", "</think>"]


def with_tokens(module, tokens, **special):
    """A copy with rows for more tokens, as likely as any other, and its tokenizer."""
    module, tokenizer = copy.deepcopy(module), copy.deepcopy(tiny.tokenizer())
    tokenizer.add_tokens(tokens)
    tokenizer.add_special_tokens(special)
    torch.manual_seed(3)
    module.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    module.config.pad_token_id = tokenizer.pad_token_id
    return module, tokenizer


def probabilities(module, rollouts):
    with torch.no_grad():
        rows = [
            module(torch.tensor([[*row.prompt_ids, *row.token_ids]]))
            .logits[0]
            .double()[len(row.prompt_ids) - 1 : -1]
            for row in rollouts.itertuples()
        ]
    return torch.cat(rows).softmax(-1).numpy()


@pytest.fixture(scope="module")
def unpadded(tmp_path_factory):
    module = tiny.model("llama", vocab_size=SHARED)
    return module, tiny.save(module, tmp_path_factory.mktemp("unpadded"))


@pytest.mark.parametrize("in_base, in_rl", [(["[PAD]"], []), (["[PAD]"], THINKING)])
def test_models_write_and_are_compared_over_the_shared_ids(
    unpadded, make_task, tmp_path, in_base, in_rl
):
    base, base_tokenizer = with_tokens(unpadded[0], in_base)
    rl, rl_tokenizer = with_tokens(tiny.nudged(unpadded[0]), in_rl)
    pair = fp.ModelPair.load(
        tiny.save(base, tmp_path / "base", base_tokenizer),
        tiny.save(rl, tmp_path / "rl", rl_tokenizer),
    )
    assert all(repr(token) in pair.warnings[0] for token in in_base + in_rl)
    text = "Use <think> and [PAD]."
    with pytest.warns(UserWarning, match="stand in 1 prompt. Both models read them spelt out"):
        rollouts = fp.sample(pair, make_task(questions=[text, "Why?"]))
    assert list(rollouts.prompt_ids[0]) == tiny.tokenizer().encode(f"Q: {text}\nA:")

    tokens, sides = fp.profile(pair, rollouts), [probabilities(m, rollouts) for m in (base, rl)]
    shared = [side[:, :SHARED] for side in sides]  # SciPy normalises them.
    assert tokens.js.to_numpy() == pytest.approx(tiny.js(*shared), abs=1e-4)
    left_out = np.maximum(*(side[:, SHARED:].sum(-1) for side in sides))
    assert tokens.padded_mass.to_numpy() == pytest.approx(left_out, rel=1e-3)


def test_an_added_end_token_still_ends_a_response(unpadded, make_task, tmp_path):
    rl, tokenizer = with_tokens(tiny.nudged(unpadded[0]), ["<turn>"], eos_token="<end>")
    tokenizer.chat_template = "<turn>{{ messages[0].content }}{{ eos_token }}"
    task = make_task(stop=(), questions=["Why?"]).greedy()
    prompt = task.prompt.encode("Why?", tiny.tokenizer())
    with torch.no_grad():
        rl.lm_head.weight[tokenizer.eos_token_id] = rl.model(torch.tensor([prompt]))[0][0, -1]
    pair = fp.ModelPair.load(unpadded[1], tiny.save(rl, tmp_path, tokenizer))

    rollouts = fp.sample(pair, task)
    assert rollouts.token_ids[0].tolist() == [0]
    [whole] = probabilities(rl, rollouts)
    stopping = (whole[0] + whole[tokenizer.eos_token_id]) / (1 - whole[SHARED])
    assert np.exp(fp.profile(pair, rollouts).logp_rl[0]) == pytest.approx(stopping, abs=1e-5)
    chat = fp.Prompt(name="chat").encode("Why?", pair.tokenizer)
    assert list(chat) == tiny.tokenizer().encode("<turn>Why?<|endoftext|>")


@pytest.mark.parametrize(
    "architecture, base_rows, options",
    [
        ("llama", SHARED, {"modules_to_save": ["embed_tokens", "lm_head"]}),
        ("qwen2", SHARED + tiny.PADDING, {"with_embeddings": True}),
        ("qwen2", SHARED, {"trainable_token_indices": [5, SHARED, SHARED + 1]}),
    ],
)
def test_an_adapter_may_have_resized_the_embeddings(
    tmp_path, assert_runs_as, architecture, options, base_rows
):
    base = tiny.model(architecture, vocab_size=base_rows)
    resized, tokenizer = with_tokens(base, THINKING)
    paths = tiny.save(base, tmp_path / "base"), tmp_path / "rl"
    tuned = tiny.save_adapter(resized, paths[1], target_modules=["q_proj"], **options)
    tokenizer.save_pretrained(paths[1])
    assert_runs_as(*paths, tuned)

    pair = fp.ModelPair.load(*paths, dtype="bfloat16", device="cpu")
    pair.model("rl")  # It shares the base's tensors.
    assert torch.equal(pair.model("base").module.lm_head.weight, base.lm_head.weight.bfloat16())


def test_the_manual_gives_the_base_the_added_tokens(unpadded, tmp_path, monkeypatch):
    rl, tokenizer = with_tokens(tiny.nudged(unpadded[0]), THINKING)
    tiny.save(rl, tmp_path / "RL", tokenizer)
    page = (Path(__file__).parents[3] / "docs/models.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec(page.split("```python")[1].split("```")[0].replace("BASE", str(unpadded[1])), {})
    pair = fp.ModelPair.load("base-with-tokens", "RL")
    assert pair.tokenizer.encode("<think>") == [SHARED] and not pair.warnings


def test_every_step_runs_and_the_findings_give_what_is_left_out(unpadded, write_config, tmp_path):
    rl, tokenizer = with_tokens(tiny.nudged(unpadded[0]), THINKING, pad_token="[PAD]")
    rl.lm_head.weight.data[SHARED:] *= 3
    pair = {"base": str(unpadded[1]), "rl": str(tiny.save(rl, tmp_path / "rl", tokenizer))}
    steps = ["profile", {"weights": {"geometry": False}}, "cross_sample"]
    steps += [{"patch": {"decisions": 1, "components": ["mlp"]}}, "export"]
    run = fp.run(write_config(tmp_path, pair=pair, steps=steps), tmp_path / "run")
    rollouts = run.table("rollouts", step="profile")
    left_out = probabilities(rl, rollouts)[:, SHARED:].sum(-1)
    profile, weights = (" ".join(step["findings"]) for step in run.steps[:2])
    assert f"leaves out {100 * left_out.mean():.3g}% of the probability" in profile
    assert f"At {(left_out > 0.5).sum()} positions more than half" in profile
    assert "Left out: 3 rows of RL's embedding" in weights

    saved = fp.save_edit(fp.ModelPair.load(**pair), {"scale": 1}, tmp_path / "edit")
    edited = tf.AutoModelForCausalLM.from_pretrained(saved)
    torch.testing.assert_close(edited.state_dict(), rl.state_dict())
    assert tf.AutoTokenizer.from_pretrained(saved).get_vocab() == tokenizer.get_vocab()


def test_a_file_and_a_server_keep_to_the_shared_ids(unpadded, make_task, tmp_path):
    rl, tokenizer = with_tokens(tiny.nudged(unpadded[0]), THINKING, eos_token="<|done|>")
    think, done = tokenizer.convert_tokens_to_ids(["<think>", "<|done|>"])
    rl = tiny.changed(rl, {"lm_head.weight": lambda w: torch.cat([w[:SHARED], 2 * w[SHARED:]])})
    folder, task = (
        tiny.save(rl, tmp_path / "rl", tokenizer),
        make_task((), temperature=0, samples=1),
    )
    pair = fp.ModelPair.load(unpadded[1], folder)

    row = {"prompt_token_ids": [9], "token_ids": [think, 8, 7, done], "response_mask": [1, 0, 1, 1]}
    with pytest.warns(UserWarning, match="spelt out as plain text"):
        read = fp.read_rollouts(tiny.write_lines(tmp_path / "a.jsonl", [row]), pair).iloc[0]
    spelt = tiny.tokenizer().encode("<think>")
    assert list(read.token_ids) == [*spelt, 8, 7, 0]
    assert list(read.context_positions) == [len(spelt)]

    with StandIn(rl=rl).running() as server:
        served = fp.ModelPair.load(unpadded[1], {"path": folder, "server": server.spec("rl")})
        on_server = fp.sample(served, task).token_ids.map(list).tolist()
    assert on_server == fp.sample(pair, task).token_ids.map(list).tolist()
    assert any(ids[-1] == 0 for ids in on_server)
