"""Following a training's checkpoints as they appear. Each wait is a move of the trainer's."""

import json
import shutil
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tiny

import forkpoint as fp
from forkpoint.experiments import watching
from forkpoint.probes.trajectory.reading import Reading


@pytest.fixture
def config(llama, write_config, tmp_path):
    def write(glob="out/checkpoint-*", steps=("trajectory",), **more):
        pair = {"base": str(llama.folder / "base"), "checkpoints": glob} | more
        return write_config(tmp_path, pair=pair, steps=list(steps))

    return write


@pytest.fixture
def between_looks(monkeypatch):
    def install(moves):
        clock = SimpleNamespace(sleep=lambda _: next(moves), monotonic=time.monotonic)
        clock.perf_counter = time.perf_counter
        monkeypatch.setattr(watching, "time", clock)

    return install


def test_points_come_with_whole_checkpoints_and_never_move(
    llama, config, between_looks, tmp_path, monkeypatch
):
    modules = {step: tiny.nudged(llama.base, step / 500, seed=step) for step in (5, 10, 15, 20)}
    out, seen, reads, read = tmp_path / "out", [], [], Reading.of

    def reading(model, texts):
        reads.append(model.name)
        if seen:  # The app goes on showing the curve while a new point is measured.
            assert fp.Run.open(tmp_path / "run").record["steps"][0]["charts"]
        return read(model, texts)

    def settled():
        yield from (None, None)
        seen.append(fp.Run.open(tmp_path / "run").table("trajectory"))

    def training():
        yield  # Nothing is there yet.
        tiny.save(modules[5], out / "checkpoint-5")
        weights = tiny.save(modules[10], out / "checkpoint-10") / "model.safetensors"
        weights.write_bytes((whole := weights.read_bytes())[:-100])
        yield from settled()
        tiny.save(modules[15], out / "checkpoint-15")
        yield from settled()
        weights.write_bytes(whole)
        shutil.rmtree(out / "checkpoint-5")
        yield from settled()
        last = tiny.save(modules[20], out / "checkpoint-20")
        (last / "trainer_state.json").write_text(json.dumps({"global_step": 20, "max_steps": 20}))
        yield from (None, None)

    monkeypatch.setattr(Reading, "of", reading)
    between_looks(training())
    run = fp.watch(config(), tmp_path / "run")

    table = run.table("trajectory")
    assert [each.training_step.tolist() for each in seen] == [[0, 5], [0, 5, 15], [0, 5, 10, 15]]
    for each in seen:
        kept = table[table.training_step.isin(each.training_step)].reset_index(drop=True)
        pd.testing.assert_frame_equal(each, kept, check_exact=True)
    assert [name for name in reads if name != "base"] == [f"step-{n}" for n in (5, 15, 10, 20)]
    assert set(run.table("recent_flips").training_step) == {5, 10, 15, 20}
    rollouts = run.table("rollouts")
    texts = rollouts[rollouts.policy == "base"].drop_duplicates("problem_id")
    probs = [tiny.distributions(module, texts) for module in (llama.base, *modules.values())]
    assert np.allclose(table.js_base, [tiny.js(probs[0], p).mean() for p in probs], atol=1e-6)
    assert table.accuracy.iloc[-1] == rollouts[rollouts.policy == "step-20"].correct.mean()
    pairs = zip(llama.base.parameters(), modules[20].parameters(), strict=True)
    norm = sum((after - before).square().sum().item() for before, after in pairs) ** 0.5
    assert table.delta_norm.iloc[-1] == pytest.approx(norm, rel=1e-4)

    shutil.rmtree(out / "checkpoint-20")  # As a trainer does that keeps only its best.
    between_looks(iter([None]))
    again = fp.watch(config(), tmp_path / "run", until=15).table("trajectory")
    pd.testing.assert_frame_equal(again, table, check_exact=True)


def test_the_command_waits_for_verl_to_name_a_step(llama, config, between_looks, command, tmp_path):
    for step in (2, 4):
        folder = tmp_path / f"steps100/global_step_{step}/actor/huggingface"
        tiny.save(tiny.nudged(llama.base, seed=step), folder)
    (tracker := tmp_path / "steps100/latest_checkpointed_iteration.txt").write_text("2")

    def training():
        yield
        assert fp.Run.open(tmp_path / "run").table("trajectory").training_step.max() == 2
        tracker.write_text("4")
        yield

    between_looks(training())
    path = config("steps100/global_step_*", ["trajectory", "profile"])
    result = command("run", path, "--out", tmp_path / "run", "--watch", "--until", 4)
    assert result.status == 0 and "At step 4" in result.out and "verl has not yet" in result.err
    assert (
        "global_step_4"
        in fp.Run.open(tmp_path / "run").record["steps"][1]["models"]["rl"]["source"]
    )


def test_what_cannot_be_watched_is_named_at_once(llama, config, tmp_path):
    cases = {
        "needs a glob": {"glob": [str(llama.folder / "rl")]},
        "Remove `pair.rl`": {"rl": str(llama.folder / "rl")},
        "would move its earlier points": {"steps": [{"trajectory": {"reference": "rl"}}]},
        "run it afterwards": {"steps": ["trajectory", "forecast"]},
        "No whole checkpoint came": {},
    }
    for message, changes in cases.items():
        with pytest.raises(fp.InputError, match=message):
            fp.watch(config(**changes), tmp_path / "run", patience=0)
        assert not (tmp_path / "run").exists()


@pytest.fixture
def save(llama, tmp_path):
    def save_as(name, seed):
        return tiny.save(tiny.nudged(llama.base, seed=seed), tmp_path / name)

    return save_as


def watched(path, until):
    run = fp.watch(path, path.parent / "run", until=until, interval=0.01)
    return run.table("trajectory").set_index("training_step"), " ".join(run.steps[0]["findings"])


def test_points_outlive_new_options_and_a_move_but_not_another_training(config, save, tmp_path):
    gone, _ = save("out/epoch0_step10", 10), save("out/epoch1_step20", 20)
    first, _ = watched(config("out/epoch*"), 20)
    shutil.rmtree(gone)
    (tmp_path / "out").rename(tmp_path / "moved")
    options = {"cutoff": 0, "geometry": False}
    table, _ = watched(config("moved/epoch*", [{"trajectory": options}]), 20)
    kept = ["js_base", "accuracy", "previous_step", "flipped"]
    pd.testing.assert_frame_equal(table[kept], first[kept])
    assert table.changed_share[10] == 1 > first.changed_share[10] and table.delta_norm.isna().all()
    save("other/epoch0_step30", 30)
    table, findings = watched(config("other/epoch*"), 30)
    assert table.index.tolist() == [0, 30] and "have left the curve: 10, 20" in findings


def test_a_checkpoint_that_is_written_again_abandons_the_later_ones(config, save):
    for step in (10, 20):
        save(f"out/checkpoint-{step}", step)
    watched(path := config(steps=[{"trajectory": {"accuracy": False}}]), 20)
    save("out/checkpoint-10", 11)
    table, findings = watched(path, 20)
    assert table.index.tolist() == [0, 10] and "until they are too: 20" in findings
    save("out/checkpoint-20", 21)
    assert watched(path, 20)[0].index.tolist() == [0, 10, 20]


def test_a_checkpoint_that_has_diverged_is_skipped(llama, config, save, tmp_path, capsys):
    save("out/checkpoint-10", 10), save("out/checkpoint-30", 30)
    diverged = tiny.nudged(llama.base)
    diverged.model.norm.weight.data[0] = np.nan
    tiny.save(diverged, tmp_path / "out/checkpoint-20")
    assert watched(config(), 30)[0].index.tolist() == [0, 10, 30]
    assert "checkpoint-20. Its weights are not finite" in capsys.readouterr().err
