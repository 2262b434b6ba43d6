"""One model at a time, sharded models, the estimate of memory, and real Ray."""

import gc
import json
import os
import signal
import weakref

import psutil
import pytest
import torch
import transformers
from runs import assert_same_tables

import forkpoint as fp
from forkpoint.experiments.executors import ray_executor, ray_worker
from forkpoint.workbench.core import progress
from forkpoint.workbench.engine import scoring
from forkpoint.workbench.pair import pool
from forkpoint.workbench.rollouts import rollout_cache
from forkpoint.workbench.rollouts.executor import one_by_one

TWO_GPUS = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")


def test_one_model_at_a_time_gives_the_same_tables_and_never_holds_two(
    write_config, tmp_path, monkeypatch
):
    steps = ["profile", "gain_sources", {"weight_edits": {"edits": {"rank": 1}}}, "representations"]
    config = write_config(tmp_path, steps=steps, sampling={"samples": 2, "max_new_tokens": 6})
    usual, load, trunks = fp.run(config, tmp_path / "usual"), pool.load_module, []

    def watched(*arguments):
        gc.collect()
        assert not any(trunk() for trunk in trunks)
        trunks.append(weakref.ref((module := load(*arguments)).model.layers[0].mlp.up_proj.weight))
        return module

    monkeypatch.setattr(pool, "load_module", watched)
    assert_same_tables(fp.run(config, tmp_path / "turns", {"pair.one_at_a_time": True}), usual)
    with pytest.raises(fp.InputError, match=r"'cross_sample' runs two.*one_at_a_time: false"):
        fp.run(config, tmp_path / "turns", {"pair.one_at_a_time": True, "steps": ["cross_sample"]})


def spread(first, second):
    layers = {"model.layers.0": first, "model.layers.1": second, "model.layers.2": second}
    ends = {"model.embed_tokens": first, "model.rotary_emb": first}
    return ends | layers | {"model.norm": second, "lm_head": second}


@pytest.mark.parametrize(
    "device_map",
    [
        spread("cpu", "cpu"),
        *(
            pytest.param(device_map, marks=[pytest.mark.cuda, TWO_GPUS])
            for device_map in (spread(0, 1), "balanced")
        ),
    ],
)
def test_a_model_placed_by_a_device_map_gives_the_same_results(llama, make_task, device_map):
    sharded = fp.ModelPair.load(
        llama.folder / "base", llama.folder / "rl", device_map=device_map, dtype="float32"
    )
    rollouts, usual = (
        fp.cross_sample(p, make_task(), fp.Gate(js=0.1))[1] for p in (sharded, llama.pair)
    )
    assert rollouts.text.tolist() == usual.text.tolist()
    tokens = fp.profile(sharded, rollouts)
    assert tokens.js.tolist() == pytest.approx(
        fp.profile(llama.pair, rollouts).js.tolist(), abs=1e-4
    )
    with pytest.raises(fp.InputError, match="on one device"):
        fp.patch(sharded, fp.top_decisions(rollouts, tokens, 1))


def test_check_estimates_a_32b_pair_from_its_configs_alone(command, tmp_path):
    shape = {"hidden_size": 5120, "intermediate_size": 27648, "num_hidden_layers": 64}
    heads = {"num_attention_heads": 40, "num_key_value_heads": 8, "vocab_size": 152064}
    for name in "ab":
        transformers.Qwen2Config(**shape, **heads).save_pretrained(tmp_path / name)
    (config := tmp_path / "config.yaml").write_text(
        "pair: {base: a, rl: b, device: cuda}\nproblems: absent.jsonl\n"
        "sampling: {max_new_tokens: 3584}\nsteps: [profile, weights]"
    )

    def estimate(*changes):
        result = command(
            "check", config, "--memory", 80, "--json", *(f"--set={c}" for c in changes)
        )
        return json.loads(result.out)["steps"]

    (both, streamed), one = estimate(), 2 * 32_763_876_352  # Qwen2.5-32B's parameters, in bfloat16.
    assert (both["dtype"], both["weights_bytes"], both["fits"]) == ("bfloat16", 2 * one, False)
    assert streamed["fits"] and streamed["least_bytes"] < 13e9
    for changes in ("pair.one_at_a_time=true",), ("pair.rl.device=cuda:1",):
        row = estimate(*changes)[0]
        assert (row["weights_bytes"], row["fits"], row["responses_at_once"]) == (one, True, 10)
        assert row["cache_tokens"] == int(0.75 * (80e9 - one) / (2 * 64 * 8 * 128 * 2))
        assert row["response_bytes"] == pytest.approx(4096 * 2 * 64 * 8 * 128 * 2, rel=0.01)
    lopsided = estimate("pair.device_map={model: 0, model.layers: 1, lm_head: 0}")
    assert [(row["device"], row["fits"]) for row in lopsided[:2]] == [
        ("cuda:0", True),
        ("cuda:1", False),
    ]
    even = fp.estimate_memory(config, {"pair.device_map": "auto"}, memory_gb=80, gpus=4)
    assert [(row["weights_bytes"], row["fits"]) for row in even[:4]] == [(one / 2, True)] * 4
    assert "To fit" in command("check", config, "--memory", 80).out


def test_a_workers_notes_tokens_and_warnings_go_to_its_driver(llama, tmp_path):
    def work(pair, items, deliver, advance):
        progress.note("Out of memory.")
        pair.warn("It is slow.")
        progress.count_tokens(3)
        progress.count_tokens(4)

    worker = ray_worker.Worker(torch.get_num_threads(), tmp_path / "mark")
    said = worker.compute(ray_worker.Models.of(llama.pair), work, [])
    assert list(said) == ["Out of memory.", "  It is slow.", (7,), ["It is slow."]]


def test_a_profiles_bar_moves_within_a_shard_and_ends_at_its_size(llama, make_task, monkeypatch):
    rollouts, counts = fp.sample(llama.pair, make_task(), "rl"), []
    monkeypatch.setattr(
        scoring, "passes", lambda inputs, size: [[row] for row in range(len(inputs))]
    )
    items = [(fp.profile, (rollouts,), len(rollouts)), (lambda pair: None, (), 5)]
    one_by_one(llama.pair, items, lambda *_: None, counts.append)
    assert [count for count in counts if count] == [1] * len(rollouts) + [5]


def ray_processes():
    return [
        process
        for process in psutil.Process().children(recursive=True)
        if "ray" in " ".join(process.cmdline())
    ]


@pytest.mark.slow
def test_two_ray_workers_give_the_local_tables_and_a_killed_one_costs_only_its_shards(
    write_config, tmp_path, monkeypatch
):
    pytest.importorskip("ray")
    monkeypatch.setattr(rollout_cache, "_RESPONSES_PER_SHARD", 4)
    steps = ["profile", "cross_sample", {"forks": {"decisions": 2, "samples": 2}}]
    config, folder = write_config(tmp_path, steps=steps), tmp_path / "ray"
    local, handle = fp.run(config, tmp_path / "local"), ray_executor.RayExecutor._handle
    before_the_kill, through_the_driver, write = {}, [], ray_executor.write_shard

    def watched(self, event, *arguments):
        done = list(folder.glob("shards/responses/*.parquet"))
        if not before_the_kill and len(done) > 7 and len(self._busy) == 2:
            before_the_kill.update({path: path.stat().st_mtime_ns for path in done})
            sockets = [s for process in ray_processes() for s in process.net_connections()]
            hosts = {
                end.ip.removeprefix("::ffff:") for s in sockets for end in (s.laddr, s.raddr) if end
            }
            assert hosts <= {"127.0.0.1", "::1"}
            assert not any(
                "dashboard.py" in " ".join(process.cmdline()) for process in ray_processes()
            )
            worker = next(
                process
                for process in ray_processes()
                if process.cmdline()[0].startswith("ray::Worker")
            )
            os.kill(worker.pid, signal.SIGKILL)
            # Its successor cannot see the run folder, as on a machine with no shared storage.
            mark, add = self._mark, self._add_worker

            def add_unshared():
                self._mark = tmp_path / "elsewhere"
                add()
                self._mark = mark
                while self._starting:
                    handle(self, next(iter(self._starting)), *arguments)

            self._add_worker = add_unshared
        return handle(self, event, *arguments)

    monkeypatch.setattr(ray_executor.RayExecutor, "_handle", watched)
    monkeypatch.setattr(
        ray_executor, "write_shard", lambda *a: through_the_driver.append(write(*a))
    )
    monkeypatch.setattr(pool, "load_module", lambda *_: pytest.fail("the driver loaded a model"))
    assert_same_tables(fp.run(config, folder, {"executor": {"ray": {"workers": 2}}}), local)
    assert before_the_kill and through_the_driver and not list(folder.glob(".ray-*"))
    assert before_the_kill == {path: path.stat().st_mtime_ns for path in before_the_kill}


@pytest.mark.cuda
@TWO_GPUS
def test_ray_workers_on_gpus_write_the_same_tokens(finished, write_config, tmp_path):
    pytest.importorskip("ray")
    run = fp.run(
        write_config(tmp_path),
        tmp_path / "run",
        {"executor": "ray", "pair.device": "auto", "pair.dtype": "float32"},
    )
    assert run.table("rollouts").text.tolist() == finished.table("rollouts").text.tolist()
