"""Training against a plain implementation of each loss, and a task whose answer is known."""

import copy

import cases
import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from datasets import Dataset
from peft import LoraConfig, PeftModel
from safetensors.torch import load_file
from trl import GRPOConfig, GRPOTrainer

import forkpoint as fp
from forkpoint.interventions import DivergenceWeightedGRPO
from forkpoint.interventions.export.gating import gated
from forkpoint.interventions.train import losses, student, trainer
from forkpoint.interventions.train.data import training_set
from forkpoint.interventions.train.examples import correction_examples, distillation_examples
from forkpoint.interventions.train.options import TrainOptions
from forkpoint.workbench.engine import tree
from forkpoint.workbench.workspace import Workspace


def gradient(model):
    flat = torch.cat([p.grad.flatten() for p in model.module.parameters() if p.requires_grad])
    model.module.zero_grad()
    return flat


def moved(pair, options, longest=0):
    """A student whose adapter is no longer zero."""
    model = student.Student(pair, options, longest, seed=0)
    for name, parameter in model.module.named_parameters():
        if "lora_B" in name:
            parameter.data.normal_(0, 0.02)
    model.set_learning(True)
    return model


def log_probs(module, ids):
    return module(torch.tensor(ids)[None]).logits[0, :-1, : len(tiny.tokenizer())].log_softmax(-1)


def plain_loss(model, rows, method, bounded=False, anchor=0.2):
    """The recipe as its authors state it, a rollout at a time, with the adapter switched off."""
    total = 0
    for row in rows:
        sign = 1 if row["correct"] else -1
        if method == {1: "negative", -1: "positive"}[sign]:
            continue
        advantage = np.clip(row["advantage"], -2.5, 2.5) if method == "reasonmaxxer" else sign
        ids = [int(token) for token in (*row["prompt_ids"], *row["token_ids"])]
        with torch.no_grad(), model.tuned.disable_adapter():
            base = log_probs(model.module, ids)
        trained, at = (
            log_probs(model.module, ids),
            [len(row["prompt_ids"]) - 1 + p for p in row["decisions"]],
        )
        for position in at:
            chosen = trained[position, ids[position + 1]]
            ratio = (chosen - base[position, ids[position + 1]]).exp()
            if bounded and advantage < 0:
                chosen = ratio if ratio < 1 else 1 + ratio.log()
            term = -advantage * chosen
            total = total + term / len(at)
        others = [position for position in range(len(trained)) if position not in at]
        total = total + anchor * (base.exp() * (base - trained)).sum(-1)[others].mean()
    return total / len(rows)


def one_problem(pair, make_task):
    rollouts = fp.sample(pair, make_task(questions=tiny.QUESTIONS[:1], samples=9), "base")
    table = fp.corrections(
        pair, rollouts.assign(correct=rollouts.sample_index == 0), keep_shortest=1
    )
    assert table.advantage.max() > 2.5
    return gated(table, fp.Gate(entropy="p60"))[0]


@pytest.mark.parametrize(
    ("architecture", "method", "bounded"),
    [
        *((name, "reasonmaxxer", False) for name in ("llama", "gpt2", "gemma2")),
        ("qwen2", "reasonmaxxer", True),
        ("llama", "positive", False),
        ("llama", "negative", False),
    ],
)
def test_the_loss_and_its_gradient_are_the_recipes(
    tiny_pair, make_task, architecture, method, bounded
):
    pair, options = tiny_pair(architecture).pair, TrainOptions(method=method, bounded=bounded)
    model, rows = moved(pair, options), one_problem(pair, make_task)
    loss = losses.learn(model, pair.model("base"), correction_examples(rows, options), options, 1)
    learnt, expected = gradient(model), plain_loss(model, rows, method, bounded)
    expected.backward()
    assert loss == pytest.approx(expected.item(), abs=1e-4) and learnt.abs().max() > 1e-3
    torch.testing.assert_close(learnt, gradient(model), atol=1e-4, rtol=1e-3)


def test_without_an_anchor_the_gradient_needs_no_second_model(llama, make_task):
    options = TrainOptions(rounds=1)
    model, rows = moved(llama.pair, options), one_problem(llama.pair, make_task)
    loss = losses.learn(model, None, correction_examples(rows, options), options, 1)
    learnt, expected = gradient(model), plain_loss(model, rows, "reasonmaxxer", True, anchor=0)
    expected.backward()
    assert loss == pytest.approx(expected.item(), abs=1e-4) and learnt.abs().max() > 1e-3
    torch.testing.assert_close(learnt, gradient(model), atol=1e-4, rtol=1e-3)


def test_rft_is_cross_entropy_on_every_right_response(llama, make_task):
    task, options = make_task(grading=cases.BY_PARITY, samples=3), TrainOptions(method="rft")
    data, model = (
        training_set(Workspace(llama.pair, task), task, options),
        moved(llama.pair, options),
    )
    loss = losses.learn(model, None, [e for each in data.problems for e in each], options, 1)
    learnt, expected = gradient(model), 0
    right = fp.sample(llama.pair, task, "base").query("correct")
    for row in right.itertuples():
        ids, count = [*map(int, row.prompt_ids), *map(int, row.token_ids)], len(row.token_ids)
        chosen = log_probs(model.module, ids)[range(-count, 0), ids[-count:]]
        expected = expected - chosen.mean() / (right.problem_id == row.problem_id).sum()
    expected.backward()
    assert data.counts["rollouts"] == len(right) and loss == pytest.approx(
        expected.item(), abs=1e-3
    )
    torch.testing.assert_close(learnt, gradient(model), atol=1e-4, rtol=1e-3)


def test_long_texts_in_many_passes_and_chunks_give_the_same_gradient(llama, make_task, monkeypatch):
    options, rows = TrainOptions(), one_problem(llama.pair, make_task)

    def learnt(longest):
        model = moved(llama.pair, options, longest)
        losses.learn(
            model, llama.pair.model("base"), correction_examples(rows, options), options, 1
        )
        assert model.module.is_gradient_checkpointing == bool(longest)
        return gradient(model)

    whole = learnt(0)
    monkeypatch.setattr(tree, "TOKENS_PER_PASS", 8)
    monkeypatch.setattr(losses, "ROWS_PER_UNEMBEDDING", 5)
    torch.testing.assert_close(learnt(9999), whole, atol=1e-4, rtol=1e-3)


def test_distilling_is_kl_on_rls_top_tokens_and_0_for_the_same_model(llama, make_task):
    options, rollouts = TrainOptions(method="kl_lora"), fp.sample(llama.pair, make_task())[:3]
    model, examples, terms = moved(llama.pair, options), distillation_examples(rollouts), []
    loss, learnt = (
        losses.learn(model, llama.pair.model("rl"), examples, options, 1),
        gradient(model),
    )
    for row in rollouts.itertuples():
        ids, start = [*map(int, row.prompt_ids), *map(int, row.token_ids)], len(row.prompt_ids) - 1
        top, tokens = tiny.logits(llama.rl, ids)[start:-1].topk(64)
        trained = log_probs(model.module, ids)[start:].gather(-1, tokens).log_softmax(-1)
        terms.append((top.softmax(-1) * (top.log_softmax(-1) - trained)).sum(-1))
    (expected := torch.cat(terms).mean()).backward()
    assert loss == pytest.approx(expected.item(), abs=1e-4)
    torch.testing.assert_close(learnt, gradient(model), atol=1e-4, rtol=1e-3)
    fresh, base = student.Student(llama.pair, options, 0, 0), llama.pair.model("base")
    assert losses.learn(fresh, base, examples, options, 1) == pytest.approx(0, abs=1e-6)
    frozen = {p.data_ptr() for p in fresh.module.parameters() if not p.requires_grad}
    assert frozen == {p.data_ptr() for p in base.module.parameters()}


QUICK = {"learning_rate": 2e-2, "samples": 16, "rank": 4, "checkpoints": 3, "gate": {"random": 1}}
QUICK |= {"modules": "attention", "epochs": 3}


@pytest.fixture(scope="module")
def tasks(make_task):
    """To train on, and unseen: respond with one token of an even number of characters."""
    questions = [f"Is {n}?" for n in range(70)]
    settings = {"grading": cases.BY_PARITY, "max_new_tokens": 1, "samples": 4}
    return [
        make_task(questions=part, stop=(), **settings) for part in (questions[:40], questions[40:])
    ]


@pytest.fixture(scope="module")
def trained(llama, tasks, tmp_path_factory):
    out = tmp_path_factory.mktemp("trained") / "adapter"
    return fp.train(llama.pair, tasks[0], out, **QUICK), out


def test_the_adapter_is_ordinary_peft_and_gains_on_unseen_problems(llama, tasks, trained):
    result, out = trained
    compared = fp.compare(llama.pair, tasks[1], {"fixed": out})
    row = compared.comparison.set_index("model").loc["fixed"]
    assert result.beat_base and row.gain_low > 0.1
    assert (row.seconds, row.tokens) == tuple(result.training_costs[["seconds", "tokens"]].sum())
    tuned = PeftModel.from_pretrained(copy.deepcopy(llama.base), out).eval()
    assert set(tuned.peft_config["default"].target_modules) == {f"{x}_proj" for x in "qkvo"}
    texts = compared.rollouts.query("policy == 'rl' and sample_index == 0").prompt_ids
    base, rl, fixed = (
        np.array([tiny.logits(m, ids)[-1].argmax() for ids in texts])
        for m in (llama.base, llama.rl, tuned)
    )
    assert row.decisions == (rl != base).sum() > 0
    expected = [
        (fixed != base)[rl != base].mean(),
        (fixed == rl)[rl != base].mean(),
        (fixed != base)[rl == base].mean(),
    ]
    assert [row.changed_too, row.same_token, row.changed_elsewhere] == pytest.approx(expected)
    solved = (
        compared.rollouts.groupby(["policy", "problem_id"]).correct.any().groupby("policy").mean()
    )
    assert compared.comparison_at_k.query("k == 4").set_index(
        "model"
    ).passed.to_dict() == pytest.approx(solved.to_dict())
    assert len(fp.figures(compared)) == 3 and len(fp.figures(result)) == 2


def test_the_written_adapter_is_the_checkpoint_that_validated_best(llama, tasks, trained):
    result, out = trained
    training, validation = TrainOptions(**QUICK).split(tasks[0])
    assert (len(training.problems), len(validation.problems)) == (32, 8)
    again = fp.accuracy(fp.sample(fp.ModelPair.load(llama.folder / "base", out), validation))
    assert again.value == result.chosen.accuracy == result.training_curve.accuracy[1:].max()
    with pytest.raises(fp.InputError, match="trained or validated on 8 of these"):
        fp.compare(llama.pair, validation, {"fixed": out})


def test_training_resumes_after_a_kill_to_the_same_weights(
    llama, tasks, trained, tmp_path, monkeypatch
):
    (result, out), calls = trained, []
    stops = result.training_curve.steps_done

    def dying(*given):
        calls.append(1)
        if len(calls) == stops[2] + 2:
            raise KeyboardInterrupt
        return losses.learn(*given)

    monkeypatch.setattr(trainer, "learn", dying)
    with pytest.raises(KeyboardInterrupt):
        fp.train(llama.pair, tasks[0], tmp_path, **QUICK)
    assert not (tmp_path / "adapter_config.json").exists()
    [state] = tmp_path.glob(f".training/*/trainer/checkpoint-{stops[2]}/trainer_state.json")
    state.write_bytes(state.read_bytes()[:50])  # As if the kill had come while it was written.
    resumed = fp.train(llama.pair, tasks[0], tmp_path, **QUICK)
    assert len(calls) == stops[2] + 2 + stops[3] - stops[1]
    pd.testing.assert_series_equal(resumed.training_curve.loss, result.training_curve.loss)
    torch.testing.assert_close(
        *(load_file(folder / "adapter_model.safetensors") for folder in (tmp_path, out))
    )


def test_the_steps_give_the_tables_of_the_functions(llama, tasks, trained, write_config, tmp_path):
    result, out = trained
    for name, task in zip(("train", "test"), tasks, strict=True):
        rows = [{"question": problem.question, "answer": "7"} for problem in task.problems]
        tiny.write_lines(tmp_path / f"{name}.jsonl", rows)
    config = write_config(
        tmp_path,
        problems={"path": "train.jsonl"},
        prompt={"template": tasks[0].prompt.template},
        sampling={"samples": 4, "temperature": 0.8, "max_new_tokens": 1},
        steps=[{"train": QUICK}, {"compare": {"problems": {"path": "test.jsonl"}}}],
    )
    run = fp.run(config, tmp_path / "run")
    compared = fp.compare(llama.pair, tasks[1], {"train": out})
    expected = result._asdict() | compared._asdict()
    del expected["rollouts"]  # A step with its own problems puts a prefix before their ids.
    for name, table in expected.items():
        untimed = [column for column in table if not column.endswith("seconds")]
        pd.testing.assert_frame_equal(run.table(name)[untimed], table[untimed], obj=name)


def test_a_training_that_changes_nothing_says_so(llama, tasks, tmp_path):
    result = fp.train(
        llama.pair, tasks[0], tmp_path, learning_rate=1e-12, epochs=0.1, checkpoints=1
    )
    assert not result.beat_base and "did not beat the base" in (tmp_path / "README.md").read_text()


def test_what_cannot_be_trained_is_refused(llama, tasks, make_task, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/notes.txt").touch()
    alone = fp.ModelPair.load(llama.folder / "base")
    refusals = {
        "did not write": (alone, tasks[0], "notes", {}),
        "needs the RL model": (alone, tasks[0], "a", {"method": "kl_lora"}),
        "Remove `gate`": (llama.pair, tasks[0], "a", {"method": "kl_lora", "gate": {"js": 1}}),
        "leaves none to train on": (alone, tasks[0], "a", {"validation": 40}),
        "temperature` above 0": (alone, tasks[0].greedy(), "a", {}),
        "has no meaning in this call": (alone, tasks[0], "a", {"exclude": "test.jsonl"}),
        "keeps no token": (alone, tasks[0], "a", {"gate": {"entropy": 99}}),
        "No problem has both": (alone, make_task(max_new_tokens=1), "b", {"samples": 2}),
    }
    for message, (pair, task, name, options) in refusals.items():
        with pytest.raises(fp.InputError, match=message):
            fp.train(pair, task, tmp_path / name, **options)
    assert not list(tmp_path.glob("*/adapter_*"))


def test_divergence_weights_scale_grpos_advantages_by_token(llama, tmp_path):
    def build(kind, beta=0.1, **options):
        settings = GRPOConfig(
            str(tmp_path), use_cpu=True, bf16=False, beta=beta, max_steps=1, num_generations=4,
            per_device_train_batch_size=4, max_completion_length=5, report_to="none",
            save_strategy="no", gradient_checkpointing=False,
        )  # fmt: skip
        return kind(
            str(llama.folder / "base"),
            reward_funcs=lambda completion_ids, **_: [float(n) for n in range(len(completion_ids))],
            args=settings,
            train_dataset=Dataset.from_dict({"prompt": ["What is 6 times 7?"]}),
            peft_config=LoraConfig(r=2, task_type="CAUSAL_LM"),
            **options,
        )

    def batch(grpo):
        torch.manual_seed(0)
        grpo.model.train()
        return grpo._generate_and_score_completions([{"prompt": "What is 6 times 7?"}] * 4)

    weighted, usual = (
        build(DivergenceWeightedGRPO, strength=0.5, sharpness=3),
        batch(build(GRPOTrainer))["advantages"],
    )
    torch.testing.assert_close(batch(weighted)["advantages"], usual[:, None].expand(-1, 5))
    for name, parameter in weighted.model.named_parameters():
        if "lora_B" in name:
            parameter.data.normal_(0, 0.1)
    scored = batch(weighted)
    ids = [*scored["prompt_ids"][0].tolist(), *scored["completion_ids"][0].tolist()]
    with torch.no_grad():
        trained, base = (
            m(torch.tensor([ids])).logits[0, -6:-1].log_softmax(-1)[range(5), ids[-5:]]
            for m in (weighted.model, llama.base)
        )
    weights = 1 + 0.5 * (torch.sigmoid(3 * ((base - trained).exp() - (base - trained) - 1)) - 0.5)
    assert weights.max() > 1.05
    torch.testing.assert_close(scored["advantages"][0], usual[0] * weights, atol=1e-3, rtol=0)
    assert np.isfinite(weighted.train().training_loss)
    with pytest.raises(fp.InputError, match="beta"):
        build(DivergenceWeightedGRPO, beta=0)
