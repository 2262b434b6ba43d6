"""Which steps of a run use a server, and what the run keeps when the server fails."""

import shutil

import pytest
import tiny
from stand_in import StandIn

import forkpoint as fp
from forkpoint.experiments import live
from forkpoint.workbench.engine import loop
from forkpoint.workbench.rollouts import decoding
from forkpoint.workbench.servers import client, model_server

SAMPLING = {"samples": 4, "max_new_tokens": 5, "temperature": 0.8}


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(client, "_FIRST_WAIT", 0.005)
    monkeypatch.setattr(model_server, "_RESPONSE_TOKENS", 4)


@pytest.fixture
def server(llama):
    with StandIn(base=llama.base, rl=llama.rl).running() as stand_in:
        yield stand_in


@pytest.fixture
def config(llama, server, write_config, tmp_path):
    def write(steps, folder=llama.folder, roles=("base", "rl"), **changes):
        pair = {role: {"path": str(folder / role)} for role in ("base", "rl")}
        for role in roles:
            pair[role]["server"] = server.spec(role, retries=2)
        changes = {"pair": pair | {"device": "cpu"}, "sampling": SAMPLING} | changes
        return write_config(tmp_path, steps=steps, **changes)

    return write


def findings(run, step):
    return " ".join(next(entry for entry in run.record["steps"] if entry["id"] == step)["findings"])


def test_a_model_that_writes_alone_does_so_on_its_server(
    llama, server, config, tmp_path, monkeypatch
):
    monkeypatch.setenv("VLLM_API_KEY", key := "open-sesame")
    monkeypatch.setattr(decoding, "decode", lambda *_: pytest.fail("the engine sampled"))
    server.key, server.models["sft"] = key, (sft := tiny.nudged(llama.base, seed=3))
    models = {"sft": {"path": str(tiny.save(sft, tmp_path / "sft")), "server": server.spec("sft")}}
    steps = [
        *("sample", "profile", "gain_sources"),
        {"sharpening": {"temperatures": [], "votes": []}},
        {"forks": {"decisions": 1, "samples": 2}},
        {"pivotal_tokens": {"rollouts": 1, "samples": 4, "confirm": 4}},
        {"export": {"verify": 1, "verify_samples": 2}},
        {"compare": {"problems": {"path": "others.jsonl"}}},
    ]
    tiny.write_lines(tmp_path / "others.jsonl", [{"question": "What is 9?", "answer": "9"}])
    run = fp.run(config(steps, models=models), tmp_path / "run")

    for entry in run.record["steps"]:
        assert f"wrote on the server at {server.spec('')['url']}" in findings(run, entry["id"])
    profile = run.record["steps"][1]["findings"]
    assert "Rounding" in profile[-2] or "noise" in profile[-2].lower()
    assert "log-probabilities differ by" in profile[-1]
    assert run.table("rollouts").rollout_id.str.contains("server/").all()
    assert set(run.table("server_checks", step="compare").policy) == {"base", "rl", "sft"}
    assert not any(
        key.encode() in file.read_bytes() for file in run.folder.rglob("*.*") if file.is_file()
    )

    # A finished run needs no server, and nor does a click in the app.
    server.stop()
    again = fp.run(config(steps, models=models), tmp_path / "run")
    assert [e["findings"] for e in again.record["steps"]] == [
        e["findings"] for e in run.record["steps"]
    ]
    monkeypatch.setattr(decoding, "decode", loop.decode)
    token = run.table("tokens", step="profile").iloc[0]
    [rollout] = run.table("rollouts", where={"rollout_id": token.rollout_id}).to_dict("records")
    request = live.at_token(run, "profile", rollout, token, "fork")
    live.carry_out(request, folder := live.folder_of(run, request), {})
    assert len(fp.Run.open(folder).table("forks")) == 4


def test_cross_sampling_and_validation_keep_to_the_engines_draws(
    server, config, tmp_path, write_config
):
    train = {"train": {"samples": 4, "validation": 2, "epochs": 1}}
    run = fp.run(config(["profile", "cross_sample", train], roles=["base"]), tmp_path / "run")
    local = fp.run(
        write_config(tmp_path, steps=["cross_sample"], sampling=SAMPLING), tmp_path / "b"
    )
    assert run.table("rollouts", step="cross_sample").equals(local.table("rollouts"))
    assert "server" not in findings(run, "cross_sample") + findings(run, "profile")
    trained_on = run.table("rollouts", step="train")
    assert trained_on.rollout_id.str.startswith("server/base/").all()
    assert len([body for body in server.sampled() if "logit_bias" not in body]) == len(trained_on)
    assert not run.table("trials", step="train").rollout_id.str.contains("server").any()


def test_a_wrong_server_is_refused_before_any_work(llama, server, config, tmp_path):
    server.models["rl"] = llama.base
    with pytest.raises(fp.InputError, match="is not the rl model"):
        fp.run(config(["cross_sample", "profile"], roles=["rl"]), tmp_path / "run")
    assert not list((tmp_path / "run").glob("shards/*/*"))
    idle = fp.run(config(["weights"], roles=["rl"]), tmp_path / "idle")
    assert any("No step uses the rl model's server" in w for w in idle.record["warnings"])


def test_a_server_that_dies_loses_only_the_shards_in_flight(llama, server, config, tmp_path):
    steps, sampling = [{"sample": {"policy": "rl"}}], SAMPLING | {"samples": 16, "batch_size": 4}
    settings = {"sampling": sampling | {"max_new_tokens": 2}, "grading": None}

    def first_draws():
        return [body["seed"] for body in server.sampled() if "logit_bias" not in body]

    server.trouble = lambda body: "drop" if len(first_draws()) >= 80 else None
    with pytest.raises(fp.InputError, match="could not be reached, in 3 attempts"):
        fp.run(config(steps, **settings), tmp_path / "run")
    assert len(list((tmp_path / "run").glob("shards/responses/*"))) == 2

    server.stop()
    first_url, server.port, server.requests = server.spec("")["url"], 0, []
    server.trouble = lambda body: None
    server.start()  # At another address, as in a new job.
    resumed = fp.run(config(steps, **settings), tmp_path / "run")
    assert len(first_draws()) == 16 * len(tiny.QUESTIONS) - 2 * 32
    assert f"{first_url} and then {server.spec('')['url']}" in findings(resumed, "sample")
    whole = fp.run(config(steps, **settings), tmp_path / "whole")
    assert resumed.table("rollouts").equals(whole.table("rollouts"))


def test_a_run_that_only_samples_needs_no_weights(llama, server, config, tmp_path, no_models):
    bare = shutil.copytree(
        llama.folder, tmp_path / "bare", ignore=shutil.ignore_patterns("*.safe*")
    )
    run = fp.run(config(["sample", "gain_sources"], bare), tmp_path / "run")
    assert "could not check that the server holds the rl model" in findings(run, "gain_sources")
    assert len(run.table("pass_at_k")) == 3
    # The next checkpoint has the same config and the same name on the server.
    sampled = len(server.sampled())
    later = shutil.copytree(bare, tmp_path / "later")
    fp.run(config(["sample", "gain_sources"], later), tmp_path / "run")
    assert len(server.sampled()) == 2 * sampled
    with pytest.raises(fp.InputError, match=r"has no model\.safetensors"):
        fp.run(config(["profile"], bare), tmp_path / "other")


def test_responses_of_other_weights_are_never_certified(llama, server, config, tmp_path):
    path, folder = config([{"sample": {"policy": "rl"}}], grading=None), tmp_path / "run"
    server.models["rl"] = llama.base
    fp.run(path, folder, {"pair.rl.server.verify": False})
    with pytest.raises(fp.InputError, match="is not the rl model"):
        fp.run(path, folder)

    def reload_midway(body):
        server.models["rl"] = llama.base if len(server.sampled()) > 5 else llama.rl

    server.trouble, server.requests = reload_midway, []
    with pytest.raises(fp.InputError, match="changed its weights while it sampled"):
        fp.run(path, folder, {"sampling.batch_size": 1})
    assert "were found to have changed" in findings(fp.run(path, folder), "sample")
