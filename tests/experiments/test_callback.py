"""The callback, in real trainings of tiny models."""

import copy
import random
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
import transformers
from app_pages import chart_titles, opened
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments, set_seed
from trl import GRPOConfig, GRPOTrainer

import forkpoint as fp
from forkpoint.app.browser.shell import pages
from forkpoint.probes.trajectory.reading import Reading

CUTOFF = 0.01
USUAL = {"use_cpu": True, "bf16": False, "disable_tqdm": True, "max_steps": 5, "save_steps": 2}


def noisy_length(completions, **_):
    """It draws from each global generator, so a draw by the callback would change the weights."""
    return [len(text) + random.random() + np.random.rand() for text in completions]


def grpo(llama, folder):
    set_seed(0)
    settings = GRPOConfig(
        folder,
        **USUAL,
        num_generations=4,
        per_device_train_batch_size=4,
        max_completion_length=5,
        learning_rate=0.02,
        beta=0.1,
        logging_steps=2,
        gradient_checkpointing=True,
        report_to="tensorboard",
    )
    return GRPOTrainer(
        AutoModelForCausalLM.from_pretrained(llama.folder / "base"),
        noisy_length,
        settings,
        Dataset.from_dict({"prompt": tiny.QUESTIONS}),
        processing_class=copy.deepcopy(tiny.tokenizer()),
        peft_config=LoraConfig(r=2, target_modules="all-linear", lora_dropout=0.2),
    )


def full(llama, folder):
    set_seed(0)
    ids = [tiny.tokenizer().encode(question)[:6] for question in tiny.QUESTIONS[:2]]
    return Trainer(
        AutoModelForCausalLM.from_pretrained(llama.folder / "base", attention_dropout=0.1),
        TrainingArguments(folder, **USUAL, learning_rate=0.01, report_to="none"),
        train_dataset=Dataset.from_dict({"input_ids": ids, "labels": ids}),
        data_collator=transformers.default_data_collator,
        processing_class=copy.deepcopy(tiny.tokenizer()),
    )


def profiled(trainer, task, resume=None, **options):
    callback = fp.ProfileCallback(trainer, task, **{"every": 2, "cutoff": CUTOFF} | options)
    trainer.add_callback(callback)
    trainer.train(resume_from_checkpoint=resume and str(resume))
    return fp.Run.open(callback.out)


@pytest.fixture(scope="module", params=[grpo, full])
def trained(request, llama, make_task, tmp_path_factory):
    make, folder = request.param, tmp_path_factory.mktemp("training")
    (plain := make(llama, folder / "plain")).train()
    run = profiled(trainer := make(llama, folder / "profiled"), make_task())
    saved = (folder / f"plain/checkpoint-{step}" for step in (2, 4, 5))
    modules = [llama.base, *map(AutoModelForCausalLM.from_pretrained, saved)]
    return SimpleNamespace(make=make, plain=plain, trainer=trainer, run=run, modules=modules)


def test_the_weights_and_the_trainers_own_logs_are_as_without_it(trained):
    def own_logs(trainer):
        timed = ("time", "per_second")
        return [
            {key: value for key, value in row.items() if not any(word in key for word in timed)}
            for row in trainer.state.log_history
            if "forkpoint/js" not in row
        ]

    weights = [trainer.model.state_dict() for trainer in (trained.plain, trained.trainer)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert own_logs(trained.plain) == own_logs(trained.trainer)
    assert trained.run.table("trajectory").js_base.iloc[-1] > 1e-3  # It did train.


def test_every_figure_matches_plain_forward_passes(trained):
    run, table = trained.run, trained.run.table("trajectory")
    texts = run.table("rollouts")
    probs = np.array([tiny.distributions(module, texts) for module in trained.modules])
    js, tops = np.array([tiny.js(probs[0], each) for each in probs]), probs.argmax(-1)
    assert table.training_step.tolist() == [0, 2, 4, 5]
    assert np.allclose(table.js_base, js.mean(1), atol=1e-5)
    assert np.allclose(table.kl, (probs * np.log(probs / probs[0])).sum(-1).mean(1), atol=1e-5)
    assert np.allclose(table.entropy, -(probs * np.log(probs)).sum(-1).mean(1), atol=1e-5)
    assert np.allclose(table.changed_share, (js > CUTOFF).mean(1))
    moved, differs = tops[1:] != tops[:-1], tops[1:] != tops[0]
    assert table.flipped[1:].tolist() == (moved & differs).sum(1).tolist() and moved.any()
    assert table.flipped_back[1:].tolist() == (moved & ~differs).sum(1).tolist()
    places = [(row.rollout_id, n) for row in texts.itertuples() for n in range(len(row.token_ids))]
    expected = {
        (table.training_step[point + 1], *places[at], tops[point, at], tops[point + 1, at])
        for point, at in np.argwhere(moved)
    }
    named = ["training_step", "rollout_id", "position", "token_before", "token_after"]
    assert set(run.table("recent_flips")[named].itertuples(index=False)) == expected


def test_a_resumed_training_goes_on_with_the_same_curve(trained, llama, make_task, tmp_path):
    shutil.copytree(trained.trainer.args.output_dir, tmp_path / "again")
    trainer = trained.make(llama, tmp_path / "again")
    run = profiled(trainer, make_task(), tmp_path / "again/checkpoint-2")
    before, after = (each.table("trajectory") for each in (trained.run, run))
    pd.testing.assert_frame_equal(before[:2], after[:2])
    assert after.training_step.tolist() == [0, 2, 4, 5]
    texts = run.table("rollouts")
    probs = [tiny.distributions(module.eval(), texts) for module in (llama.base, trainer.model)]
    assert after.js_base.iloc[-1] == pytest.approx(tiny.js(*probs).mean(), abs=1e-5)
    with pytest.raises(fp.InputError, match="same task"):
        again = trained.make(llama, tmp_path / "again")
        profiled(again, make_task(seed=1), tmp_path / "again/checkpoint-2")


@pytest.mark.parametrize("trained", [grpo], indirect=True)
def test_tensorboard_the_terminal_and_the_app_show_the_figures(trained, command):
    run, table = trained.run, trained.run.table("trajectory")
    [events] = run.folder.parent.rglob("events.out.tfevents.*")
    log = EventAccumulator(str(events)).Reload()
    for name in ("js", "entropy", "changed_share", "flipped"):
        scalars = log.Scalars(f"train/forkpoint/{name}")
        assert [scalar.step for scalar in scalars] == [0, 2, 4, 5]
        expected = table["js_base" if name == "js" else name].astype(float)
        assert np.allclose([scalar.value for scalar in scalars], expected)
    assert "Just flipped at step 5" in command("show", run.folder).out
    shown = {page: opened(run.folder, page) for page in [*pages(run), "Runs"]}
    assert "Changed share by step" in chart_titles(shown["Trajectory"])


@pytest.mark.parametrize("trained", [full], indirect=True)
def test_joining_a_full_fine_tuning_late_needs_the_base(trained, llama, make_task, tmp_path):
    checkpoint = f"{trained.plain.args.output_dir}/checkpoint-4"
    with pytest.raises(fp.InputError, match="`base=`"):
        profiled(full(llama, tmp_path), make_task(), checkpoint)
    run = profiled(full(llama, tmp_path), make_task(), checkpoint, base=llama.folder / "base")
    expected = trained.run.table("trajectory").js_base[2:]
    assert np.allclose(run.table("trajectory").js_base, expected, atol=1e-6)


def test_a_point_that_fails_does_not_stop_the_training(llama, make_task, tmp_path, monkeypatch):
    trainer, against = full(llama, tmp_path), Reading.against

    def failing(*readings):
        if trainer.state.global_step == 2:
            raise torch.OutOfMemoryError("out of memory")
        return against(*readings)

    monkeypatch.setattr(Reading, "against", failing)
    with pytest.warns(UserWarning, match="no point for step 2.*out of memory"):
        table = profiled(trainer, make_task()).table("trajectory")
    assert table.training_step.tolist() == [0, 4, 5] and table.previous_step[1] == 0


@pytest.mark.parametrize("trained", [full], indirect=True)
def test_a_resumed_curve_keeps_its_base_and_its_points(trained, llama, make_task, tmp_path):
    folder = shutil.copytree(trained.trainer.args.output_dir, tmp_path / "again")

    def resumed(checkpoint=folder / "checkpoint-4", **options):
        return profiled(full(llama, folder), make_task(), checkpoint, **options)

    with pytest.raises(fp.InputError, match="against another base"):
        resumed(base=llama.folder / "rl")
    run = resumed(base=llama.folder / "base", cutoff=0.69)
    table, before = run.table("trajectory"), trained.run.table("trajectory")
    assert np.allclose(table.js_base, before.js_base, atol=1e-6) and not run.record["warnings"]
    assert table.changed_share[1] == 0 < before.changed_share[1]
    shutil.copy(llama.folder / "rl/model.safetensors", folder / "checkpoint-4")
    with pytest.warns(UserWarning, match="other weights than were measured"):
        assert resumed().record["warnings"]


def test_an_adapter_that_is_trained_further_has_a_head_start_unless_it_is_the_base(
    llama, make_task, tmp_path
):
    def continued(folder):
        trainer = full(llama, tmp_path / folder)
        lora = LoraConfig(r=2, target_modules=["v_proj", "lm_head"], init_lora_weights=False)
        trainer.model = trainer.model_wrapped = get_peft_model(trainer.model, lora)
        return trainer

    with pytest.warns(UserWarning, match="differs from the base before its first step"):
        run = profiled(continued("on"), make_task())
    assert "already were at step 0" in run.headline
    copy.deepcopy((trainer := continued("off")).model).merge_and_unload().save_pretrained(
        start := tmp_path / "start"
    )
    tiny.tokenizer().save_pretrained(start)
    run = profiled(trainer, make_task(), base=start)
    assert run.table("trajectory").js_base[0] < 1e-6 and "already" not in run.headline
    again = profiled(continued("off"), make_task(), tmp_path / "off/checkpoint-4")
    assert np.allclose(
        again.table("trajectory").js_base, run.table("trajectory").js_base, atol=1e-6
    )


def test_a_training_that_is_stopped_after_a_step_has_its_last_point(llama, make_task, tmp_path):
    class StopAtTheSave(transformers.TrainerCallback):
        def on_save(self, args, state, control, **_):
            control.should_training_stop = True

    (trainer := full(llama, tmp_path)).add_callback(StopAtTheSave())
    table = profiled(trainer, make_task(), every=10).table("trajectory")
    assert table.training_step.tolist() == [0, 2] and table.js_base[1] > 0
