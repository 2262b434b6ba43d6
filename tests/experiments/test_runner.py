import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import tiny
from runs import assert_same_tables

import forkpoint as fp
from forkpoint.experiments.config import parse_experiment
from forkpoint.experiments.config_file import load_experiment
from forkpoint.workbench.engine.sequence import Sequence
from forkpoint.workbench.rollouts import rollout_cache
from forkpoint.workbench.storage.writer import exclusive

COLUMNS = {
    "rollouts": "rollout_id problem_id sample_index policy prompt_ids token_ids "
    "text correct finish",
    "tokens": "rollout_id position token_id js kl_rl_base kl_base_rl entropy_base entropy_rl "
    "logp_base logp_rl",
    "cross_sampling": "direction gate control budget accuracy low high switched_share n",
    "effects": "method component layer head_index receiver effect",
}


@pytest.fixture
def copied(finished, tmp_path):
    """The finished run with its config, in another place."""
    return shutil.copytree(finished.folder.parent, tmp_path / "moved")


def shards(folder):
    return {
        str(path.relative_to(folder / "shards")): path.stat().st_mtime_ns
        for path in folder.glob("shards/*/*")
    }


def test_tables_have_their_fixed_columns_and_shared_rows_stand_once(finished):
    for name, columns in COLUMNS.items():
        assert {*columns.split(), "step"} <= set(finished.table(name).columns)
    rollouts, tokens = finished.table("rollouts"), finished.table("tokens")
    assert rollouts.rollout_id.is_unique and len(rollouts) == 4 * 24
    assert len(tokens) == rollouts[rollouts.policy == "rl"].token_ids.map(len).sum()
    assert set(finished.table("rollouts", step="export").policy) == {"base"}
    with pytest.raises(fp.InputError, match=r"no table 'token'.*tokens"):
        finished.table("token")


def test_the_python_functions_give_the_runs_results(finished, llama):
    config = load_experiment(finished.folder.parent / "config.yaml", {})
    task = fp.Task(config.problems.read(), config.prompt, config.sampling, config.grading)
    rollouts = fp.sample(llama.pair, task)
    tokens = fp.profile(llama.pair, rollouts)
    by_function = {
        ("tokens", "profile"): tokens,
        ("cross_sampling", "cross_sample"): fp.cross_sample(
            llama.pair, task, fp.Gate(js=0.1)
        ).curve,
        ("effects", "patch"): fp.patch(llama.pair, fp.top_decisions(rollouts, tokens, 3)).effects,
        ("corrections", "export"): fp.corrections(llama.pair, fp.sample(llama.pair, task, "base")),
    }
    for (name, step), frame in by_function.items():
        pd.testing.assert_frame_equal(
            frame, finished.table(name, step=step).drop(columns="step"), atol=1e-4
        )
    summary = finished.steps[0]["summary"]
    assert summary["changed_share"]["value"] == pytest.approx((tokens.js > 0.1).mean())
    assert finished.headline.startswith(
        f"RL changed {(tokens.js > 0.1).mean():.1%} of tokens (JS above 0.1), and "
    )


def test_running_again_after_a_move_computes_nothing(finished, copied, no_models):
    before = shards(copied / "run")
    again = fp.run(copied / "config.yaml", copied / "run")
    assert shards(copied / "run") == before
    assert [(s["seconds"], s["findings"]) for s in again.steps] == [
        (s["seconds"], s["findings"]) for s in finished.steps
    ]


def test_a_changed_config_recomputes_only_what_changed(copied):
    def new_tables(overrides):
        before = shards(copied / "run")
        result = fp.run(copied / "config.yaml", copied / "run", overrides)
        assert len(result.table("cross_sampling")) == 2
        return {name.split("/")[0] for name, _ in shards(copied / "run").items() - before.items()}

    assert new_tables({"sampling.batch_size": 3, "steps.export.gate.entropy": 4.0}) == set()
    harmless = {"sampling.batch_size": 5, "problems.limit": 6, "pair.base.device": "cpu"}
    harmless["pair.base.path"] = load_experiment(copied / "config.yaml", {}).pair.base.path
    assert (
        new_tables({f"steps.cross_sample.{key}": value for key, value in harmless.items()}) == set()
    )
    assert new_tables({"steps.patch.decisions": 4}) == {"decisions", "case_effects", "effects"}
    assert new_tables({"steps.cross_sample.gate.js": 0.2}) == {
        "responses",
        "rollouts",
        "cross_sampling",
    }
    (copied / "reward.py").write_text("def even(text, answer):\n    return len(text) % 3 == 0\n")
    assert new_tables({}) == {
        "rollouts",
        "confidence_shifts",
        "cross_sampling",
        "corrections",
        "gate_shares",
        "first_costs",
        "problem_columns",
    }


def test_changed_weights_under_the_same_path_are_noticed(llama, write_config, tmp_path):
    config = write_config(tmp_path, steps=[{"sample": {"policy": "rl"}}])
    texts = []
    for seed in (3, 4):
        tiny.save(tiny.nudged(llama.base, seed=seed), tmp_path / "rl")
        texts.append(
            fp.run(config, tmp_path / "run", {"pair.rl": "rl"}).table("rollouts").text.tolist()
        )
    assert texts[0] != texts[1]


def test_an_interrupted_run_keeps_its_shards_and_ends_like_an_unbroken_one(
    finished, write_config, tmp_path, monkeypatch
):
    config, record, written = write_config(tmp_path), Sequence.record, []

    def interrupted_after_one_shard(response, *choice):
        if len(list(tmp_path.glob("run/shards/responses/*"))) == 1 and None not in written:
            written.append(None)
            raise KeyboardInterrupt
        written.append(response)
        return record(response, *choice)

    monkeypatch.setattr(rollout_cache, "_RESPONSES_PER_SHARD", 8)
    unbroken = fp.run(config, tmp_path / "unbroken")
    monkeypatch.setattr(Sequence, "record", interrupted_after_one_shard)
    with pytest.raises(KeyboardInterrupt):
        fp.run(config, tmp_path / "run", {"sampling.batch_size": 4})
    assert [step["state"] for step in fp.Run.open(tmp_path / "run").steps][:2] == [
        "interrupted",
        "pending",
    ]

    assert_same_tables(fp.run(config, tmp_path / "run"), unbroken)
    assert len(set(written[written.index(None) + 1 :])) == 4 * 24 - 8
    by_id = [
        run.table("rollouts").set_index("rollout_id").text.to_dict() for run in (unbroken, finished)
    ]
    assert by_id[0] == by_id[1]  # The size of a shard changes no token.


def test_a_damaged_shard_is_named_and_then_repaired(finished, copied):
    [shard] = (copied / "run/shards/tokens").iterdir()
    content = bytearray(shard.read_bytes())
    content[len(content) // 2] ^= 0xFF
    shard.write_bytes(content)
    with pytest.raises(fp.InputError, match="missing or damaged"):
        fp.Run.open(copied / "run").table("tokens")
    assert_same_tables(fp.run(copied / "config.yaml", copied / "run"), finished)


def test_other_folders_newer_formats_and_a_second_writer_are_refused(copied):
    with pytest.raises(fp.InputError, match="not a forkpoint run"):
        fp.run(copied / "config.yaml", copied)
    with exclusive(copied / "run"), pytest.raises(fp.InputError, match="Another forkpoint process"):
        fp.run(copied / "config.yaml", copied / "run")
    (copied / "run/run.json").write_text('{"format_version": 99}')
    with pytest.raises(fp.InputError, match="run format 99"):
        fp.run(copied / "config.yaml", copied / "run")


def test_a_run_opens_without_torch(finished):
    script = (
        f"import forkpoint, sys; forkpoint.Run.open({str(finished.folder)!r}).table('tokens'); "
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-P", "-c", script], check=True)


def test_a_step_may_run_twice_with_its_own_settings(write_config, tmp_path):
    options = {"policy": "rl", "sampling": {"seed": 1}, "problems": {"limit": 2}}
    run = fp.run(write_config(tmp_path, steps=["sample", {"sample": options}]), tmp_path / "run")
    rollouts = run.table("rollouts")
    assert rollouts.groupby("step").size().to_dict() == {"sample": 48, "sample_2": 8}
    assert rollouts.rollout_id.is_unique
    assert rollouts.token_ids.map(len).max() == 10  # The other sampling settings are inherited.
    assert (
        parse_experiment(run.record["config"], tmp_path / "elsewhere").resolved()
        == run.record["config"]
    )


def test_problems_without_answers_still_profile(write_config, tmp_path):
    config = write_config(tmp_path, grading=None, prompt=None, steps=["profile", "patch"])
    tiny.write_lines(tmp_path / "problems.jsonl", [{"question": q} for q in tiny.QUESTIONS])
    run = fp.run(config, tmp_path / "run")
    assert run.table("rollouts").correct.isna().all() and len(run.table("tokens")) > 24
    assert "none is graded" in run.steps[0]["findings"][0]
    assert any("'abel' is used" in warning for warning in run.record["warnings"])
    with pytest.raises(fp.InputError, match="no problem has an answer"):
        fp.run(config, tmp_path / "run", {"steps": ["cross_sample"]})


def test_with_nothing_to_find_every_step_says_so(llama, write_config, tmp_path):
    config = write_config(tmp_path)
    (tmp_path / "reward.py").write_text("def even(text, answer):\n    return 0\n")
    run = fp.run(
        config,
        tmp_path / "run",
        {"pair.rl": str(llama.folder / "base"), "pair.allow_identical": True},
    )
    assert run.headline.startswith(
        "RL changed 0.0% of tokens (JS above 0.1); there is no gain to recover"
    )
    findings = " ".join(line for step in run.steps for line in step["findings"])
    for phrase in ("identical distributions", "no decision to patch", "No file was written"):
        assert phrase in findings
    assert "nan" not in findings.lower() and "NaN" not in json.dumps(run.record)
    assert run.table("cross_sampling").recovery.isna().all()


def test_a_reward_that_always_fails_stops_the_run_and_keeps_its_responses(write_config, tmp_path):
    config = write_config(tmp_path)
    (tmp_path / "reward.py").write_text("def even(text, answer):\n    return {'value': 1}\n")
    with pytest.raises(fp.InputError, match=r"failed on every response.*dict"):
        fp.run(config, tmp_path / "run")
    assert list(tmp_path.glob("run/shards/responses/*"))


def test_contrasts_need_only_a_base_model(llama, tmp_path):
    row = {"clean": "Ann has #8 cups", "corrupted": "Ann has #5 cups", "answer": "8", "foil": "5"}
    options = {
        "contrasts": str(tiny.write_lines(tmp_path / "c.jsonl", [row])),
        "bos": True,
        "components": ["embedding"],
    }
    run = fp.run(
        {"pair": {"base": llama.folder / "base"}, "steps": [{"patch": options}]}, tmp_path / "run"
    )
    assert run.table("effects").effect.item() == pytest.approx(1, abs=1e-4)


@pytest.mark.real
@pytest.mark.slow
def test_the_one_step_pair_matches_an_independent_implementation(tmp_path):
    """Its figures are from plain PyTorch with other draws: 64 problems × 2 samples."""
    run = fp.run(Path(__file__).parents[2] / "benchmarks/pair/experiment.yaml", tmp_path)
    profile, cross = (step["summary"] for step in run.steps[:2])
    gated, control = cross["curve"]
    for estimate, (low, high) in [
        (cross["base"]["accuracy"], (0.22, 0.40)),
        (cross["rl"]["accuracy"], (0.62, 0.82)),
        (gated, (0.63, 0.81)),
        (control, (0.24, 0.44)),
    ]:
        assert estimate["low"] <= high and low <= estimate["high"]
    assert gated["recovery_low"] > control["recovery_high"]
    assert gated["switched_share"] == pytest.approx(0.174, abs=0.02)
    assert profile["changed_share"]["low"] < 0.165 < profile["changed_share"]["high"]
    assert profile["mean_js"]["low"] < 0.058 < profile["mean_js"]["high"]
