"""The pilot's estimate, against whole runs and against a decoder whose prices are known."""

import json

import numpy as np
import pytest
import tiny
from stand_in import StandIn

import forkpoint as fp
from forkpoint.experiments.extrapolation import decoding_seconds
from forkpoint.workbench.core import costs
from forkpoint.workbench.core.costs import DecodeStep, Decoding


def simulated(lengths, batch, per_step, per_row):
    """Continuous batching, a step at a time."""
    waiting, running, steps = list(lengths), [], []
    while waiting or running:
        while waiting and len(running) < batch:
            running.append(waiting.pop())
        steps.append(DecodeStep(per_step + per_row * len(running), *[len(running)] * 2, False))
        running = [left - 1 for left in running if left > 1]
    return Decoding("problems", len(lengths), batch, steps)


@pytest.mark.parametrize("growth", [1, 3, 60])
@pytest.mark.parametrize(
    ("batch", "per_step", "per_row"), [(128, 0.03, 0.0015), (512, 0.01, 0.00002), (8, 0.03, 0.001)]
)
def test_a_fuller_batch_is_priced_as_a_simulated_decoder_runs_it(growth, batch, per_step, per_row):
    lengths = np.random.default_rng(0).integers(10, 100, 32).tolist()
    pilot, whole = (simulated(lengths * n, batch, per_step, per_row) for n in (1, growth))
    pilot.steps[3] = pilot.steps[3]._replace(seconds=pilot.steps[3].seconds + 5)  # A set-up.
    expected = sum(step.seconds for step in whole.steps) + 5
    assert decoding_seconds(pilot, growth) == pytest.approx(expected, rel=0.1)


@pytest.fixture
def config(write_config, tmp_path):
    """Every response has 6 tokens."""
    sampling = {"samples": 4, "max_new_tokens": 6, "temperature": 1, "top_k": 3}
    path = write_config(tmp_path, prompt={"template": "Q: {question}\nA:"}, sampling=sampling)
    rows = [{"question": f"Is {number} odd?", "answer": "7"} for number in range(24)]
    tiny.write_lines(tmp_path / "problems.jsonl", rows)
    return path


def test_tokens_and_disk_are_those_of_the_whole_run(config, command, tmp_path):
    steps = "steps=[profile, {sample: {policy: rl}}, {forks: {decisions: 6, samples: 2}}]"
    result = command("check", config, "--time", "--json", "--set", steps)
    estimate = json.loads(result.out)["time"]
    assert result.status == 0 and estimate["is_complete"]
    profile, again, forks = estimate["steps"]
    assert (profile["problems"], profile["pilot_problems"]) == (24, 8)

    assert command("run", config, "--out", tmp_path / "run", "--set", steps).status == 0
    run = fp.Run.open(tmp_path / "run")
    written = run.table("rollouts").token_ids.map(len).sum()
    assert profile["tokens"] == pytest.approx(written, rel=0.1) and again["tokens"] == 0
    forked = run.table("fork_continuations")
    forked = (forked.token_ids.map(len) - forked.prefix_length).sum()
    assert forked / 2 <= forks["tokens"] <= 2 * forked
    size = sum(file.stat().st_size for file in run.folder.glob("shards/*/*"))
    assert estimate["disk_bytes"] == pytest.approx(size, rel=0.4)


def test_only_the_time_that_grows_with_the_problems_is_scaled(config, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(costs, "time", type("Clock", (), {"perf_counter": lambda: now[0]}))

    class Slow(fp.Analysis):
        def run(self, workspace):
            now[0] += 10 * len(workspace.task.problems)
            with costs.charged_to("once"):
                now[0] += 1000
            return fp.Outcome()

    estimate = fp.estimate_time(config, {"steps": [Slow()]}, pilot_problems=3)
    assert estimate["steps"][0]["seconds"] == pytest.approx(10 * 24 + 1000)


def test_a_step_that_the_pilot_cannot_measure_is_named(config, command):
    (config.parent / "reward.py").write_text("def even(text, answer):\n    return 0\n")
    steps = "steps=[export, train, {compare: {problems: {limit: 2}}}]"
    result = command("check", config, "--time", "--pilot", 4, "--set", steps)
    said = " ".join(result.out.split())
    assert result.status == 0 and "at least" in said.partition("(start)")[2]
    assert "'export' found nothing" in said and "'train' is not in the total" in said
    assert "It needs the adapter of 'train'" in said


def test_the_pilot_samples_on_the_configs_server(llama, config, no_models):
    with StandIn(rl=llama.rl).running() as server:
        served = {"pair.rl.server": server.spec("rl", verify=False), "sampling.temperature": 0.8}
        served["steps"] = [{"sample": {"policy": "rl"}}]
        estimate = fp.estimate_time(config, served, pilot_problems=2)
        first_draws = [body for body in server.sampled() if "logit_bias" not in body]
    assert sum(body["temperature"] == 0.8 for body in first_draws) == 2 * 4
    assert estimate["tokens"] == pytest.approx(24 * 4 * 6, rel=0.15)


def test_what_would_stop_the_run_stops_the_pilot(config):
    (config.parent / "reward.py").write_text("def even(text, answer):\n    return {}\n")
    with pytest.raises(fp.InputError, match="failed on every response"):
        fp.estimate_time(config)
