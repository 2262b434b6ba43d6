"""Sampling through a server, against a stand-in that fails in each way that real ones do."""

import asyncio
import itertools
import shutil
import time

import pytest
import tiny
import torch
from stand_in import StandIn, pause

import forkpoint as fp
from forkpoint.workbench.servers import client, model_server


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(client, "_FIRST_WAIT", 0.005)
    monkeypatch.setattr(model_server, "_RESPONSE_TOKENS", 4)
    for variable in client.KEY_VARIABLES:
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture
def server(llama):
    with StandIn(base=llama.base, rl=llama.rl).running() as stand_in:
        yield stand_in


@pytest.fixture
def served(llama, server):
    def load(model="rl", folder=llama.folder, **options):
        rl = {"path": folder / "rl", "server": server.spec(model, **options)}
        return fp.ModelPair.load(folder / "base", rl, device="cpu")

    return load


def texts(rollouts):
    return list(zip(map(list, rollouts.token_ids), rollouts.text, rollouts.finish, strict=True))


def is_sampling(body):
    return body["temperature"] == 0.8


def test_greedy_responses_are_the_engines(llama, served, make_task):
    task = make_task(temperature=0, samples=1, questions=tiny.QUESTIONS, max_new_tokens=20)
    on_server, here = fp.sample(served(), task), fp.sample(llama.pair, task)
    assert texts(on_server) == texts(here)
    assert set(here.finish) == {"stop", "length"}
    assert on_server.rollout_id.tolist() == ("server/" + here.rollout_id).tolist()


def test_every_setting_is_sent_and_each_response_has_its_own_seed(server, served, make_task):
    pair, task = served(), make_task(top_p=0.9, top_k=5)
    first = fp.sample(pair, task)
    bodies = [body for body in server.sampled() if "logit_bias" not in body]
    settings = {"top_p": 0.9, "top_k": 5, "min_p": 0, "repetition_penalty": 1, "max_tokens": 12}
    settings |= {"stop": ["e"], "stop_token_ids": [0], "model": "rl"}
    assert all(body.items() >= settings.items() for body in bodies)
    assert sorted(body["prompt"] for body in bodies) == sorted(map(list, first.prompt_ids))
    assert len({body["seed"] for body in bodies}) == 12
    assert texts(fp.sample(pair, task.sampled(batch_size=1))) == texts(first)
    assert texts(fp.sample(pair, task.sampled(seed=1))) != texts(first)


@pytest.mark.parametrize(
    ("block_size", "seeded", "is_sent"),
    [(16, None, True), (128, None, False), (128, True, True), (16, False, False)],
)
def test_vllm_on_a_cpu_gets_no_seed_as_one_can_kill_it(
    server, served, make_task, block_size, seeded, is_sent
):
    server.metrics = f'vllm:cache_config_info{{mamba_block_size="128",block_size="{block_size}"}} 1'
    check = fp.check_servers(pair := served(seeded=seeded), task := make_task(max_new_tokens=1))
    fp.sample(pair, task)
    assert {"seed" in body for body in server.sampled(0.6) + server.sampled()} == {is_sent}
    assert check.seeded[0] == is_sent


def test_requests_are_in_flight_together_up_to_the_batch_size(server, served, make_task):
    fp.check_servers(pair := served(), make_task())
    for size, expected in ((None, 12), (3, 3)):
        server.trouble, server.most_in_flight = pause(0.3 if size is None else 0.03), 0
        fp.sample(pair, make_task(batch_size=size, max_new_tokens=1))
        assert server.most_in_flight == expected


def test_a_stop_string_that_begins_in_the_prefix_ends_the_response(llama, served, make_task):
    task = make_task(temperature=0, samples=1, stop=())
    [ids, *_] = fp.sample(llama.pair, task).token_ids
    decode = llama.pair.tokenizer.decode
    cut = next(n for n in range(1, 10) if decode(ids[n - 1 : n + 1]).isascii())
    task = make_task(
        (decode(ids[cut - 1 : cut + 1]),), tiny.QUESTIONS[:1], temperature=0, samples=1
    )
    [rollout] = fp.sample(served(), task, prefix=ids[:cut].tolist()).itertuples()
    assert (list(rollout.token_ids), rollout.finish) == (list(ids[: cut + 1]), "stop")


def test_an_id_in_the_padding_is_drawn_again_as_the_engine_would(llama, tmp_path, make_task):
    size = llama.pair.vocab_size
    padded = tiny.changed(
        llama.rl, {"lm_head.weight": lambda w: torch.cat([w[:size], 3 * w[size:]])}
    )
    task, folder = make_task(temperature=0, samples=1), tiny.save(padded, tmp_path)
    with StandIn(rl=padded).running() as server:
        pair = fp.ModelPair.load({"path": folder, "server": server.spec("rl")}, device="cpu")
        rollouts = fp.sample(pair, task, "base")
    assert any("logit_bias" in body for body in server.requests)
    assert texts(rollouts) == texts(
        fp.sample(fp.ModelPair.load(folder, device="cpu"), task, "base")
    )


@pytest.mark.parametrize("scores_prompts", [True, False])
def test_other_weights_are_refused_and_rounding_is_not(
    llama, server, served, make_task, scores_prompts
):
    server.scores_prompts = scores_prompts
    server.models |= {"other": tiny.nudged(llama.rl, seed=9)}
    server.models |= {"rounded": tiny.nudged(llama.rl, size=0).bfloat16()}
    for model, cause in (("base", "100% of the way towards base's"), ("other", "differ by")):
        with pytest.raises(fp.InputError, match=f"is not the rl model.*{cause}"):
            fp.sample(served(model), make_task())
    assert not server.sampled()
    exact, rounded = (fp.check_servers(served(m), make_task()).iloc[0] for m in ("rl", "rounded"))
    assert exact.difference < 1e-4 < 0.3 * rounded.rounding < rounded.difference


def test_the_base_is_told_from_an_update_that_is_smaller_than_rounding(
    llama, server, served, make_task, tmp_path
):
    shutil.copytree(llama.folder / "base", tmp_path / "base")
    tiny.save(close := tiny.nudged(llama.base, size=0.001), tmp_path / "rl")
    server.models["rl"] = close
    check = fp.check_servers(served(folder=tmp_path), make_task()).iloc[0]
    ids = llama.pair.tokenizer.encode(tiny.QUESTIONS[0])
    update = tiny.logits(close, ids).log_softmax(-1) - tiny.logits(llama.base, ids).log_softmax(-1)
    assert update.abs().mean() < 2 * check.rounding
    with pytest.raises(fp.InputError, match="towards base's"):
        fp.check_servers(served("base", tmp_path), make_task())


def test_what_could_not_be_checked_or_is_tokenised_again_is_flagged(server, served, make_task):
    task = make_task(stop=())
    with_ids = fp.sample(served(), task)
    with pytest.warns(UserWarning, match="could not check.*`server.verify` is off"):
        fp.sample(served("base", verify=False), task)
    server.gives_logprobs = False
    with pytest.warns(UserWarning, match="could not check.*gives no log-probabilities"):
        fp.sample(served(), task)
    server.gives_logprobs, server.gives_ids = True, False
    with pytest.warns(UserWarning, match="tokenised again"):
        without = fp.sample(served(), task)
    decode = tiny.tokenizer().decode
    assert without.text.tolist() == without.token_ids.map(decode).tolist()
    assert (without.text == with_ids.text).any()


@pytest.mark.parametrize("status", [429, 500, 503, "drop"])
def test_passing_failures_change_no_response(server, served, make_task, status):
    pair, task, count = served(), make_task(max_new_tokens=4), itertools.count()
    expected = fp.sample(pair, task)
    server.trouble = lambda body: status if next(count) % 3 == 0 else None
    assert texts(fp.sample(pair, task)) == texts(expected)


def test_a_limit_on_concurrent_requests_costs_no_retries(server, served, make_task):
    fp.check_servers(pair := served(retries=1), task := make_task(max_new_tokens=2))
    admitted = []

    def two_at_a_time(body):
        if len(admitted) >= 2:
            return 429
        admitted.append(body)
        time.sleep(0.1)
        admitted.remove(body)
        return None

    server.trouble = two_at_a_time
    assert len(fp.sample(pair, task)) == 12


@pytest.mark.parametrize(
    ("trouble", "message", "attempts"),
    [
        (lambda body: 429, "is at its rate limit, in 3 attempts", 3),
        (lambda body: 500, r"failed with status 500 \(out of order\), in 3 attempts", 3),
        (lambda body: 400, r"refused a request with status 400 \(out of order\)", 1),
        (pause(1.5), "gave no answer within 0.5 s, in 2 attempts", 2),
    ],
)
def test_lasting_failures_get_bounded_retries_and_one_message(
    server, served, make_task, trouble, message, attempts
):
    pair, tried = served(retries=2, timeout=0.5), []
    server.trouble = lambda body: is_sampling(body) and (tried.append(body) or trouble(body))
    with pytest.raises(fp.InputError, match=message):
        fp.sample(pair, make_task(questions=tiny.QUESTIONS[:1], samples=1))
    assert len(tried) == attempts


def test_a_server_that_comes_back_with_other_weights_is_refused(llama, server, served, make_task):
    def restart(body):
        if is_sampling(body) and len(server.sampled()) == 2:
            server.models["rl"] = llama.base
            return "drop"
        return None

    server.trouble = restart
    with pytest.raises(fp.InputError, match="is not the rl model"):
        fp.sample(served(), make_task(batch_size=1))
    assert len(server.sampled()) == 2


def test_a_wrong_address_name_context_or_key_is_named(server, served, make_task, monkeypatch):
    def message(*model, **options):
        with pytest.raises(fp.InputError) as error:
            fp.sample(served(*model, **options), make_task())
        return str(error.value)

    assert "has no model 'RL2'. Did you mean 'rl'?" in message("RL2")
    server.context = 30
    assert "holds 30. Start it with `--max-model-len" in message()
    server.context, server.key = None, "sesame"
    assert "needs a key. Put its key in the variable VLLM_API_KEY" in message()
    assert "MY_KEY is not set" in message(key_variable="MY_KEY")
    monkeypatch.setenv("OPENAI_API_KEY", "barley")
    assert "does not accept the key" in message()
    server.stop()
    assert "could not be reached, in 4 attempts" in message()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"url": "localhost:8000/v1"}, "not of the form http://HOST:PORT/v1"),
        ({"url": "http://localhost:8000"}, "not of the form"),
        ({"url": "http://me:sesame@localhost/v1"}, "cannot hold a user"),
        ({"api_key": "sesame"}, "a key cannot be in it"),
        ({"key_variable": "sesame-1"}, "not the key"),
        ({}, "both models are 'm'"),
    ],
)
def test_a_server_that_is_badly_described_is_refused(given, message):
    server = {"url": "http://localhost:8000/v1", "model": "m"} | given
    with pytest.raises(fp.InputError, match=message) as error:
        fp.ModelPair.load({"path": "a", "server": server}, {"path": "b", "server": server})
    assert "sesame" not in str(error.value)


def test_it_works_where_an_event_loop_is_running_as_in_a_notebook(served, make_task):
    async def cell():
        return fp.sample(served(), make_task(max_new_tokens=2))

    assert len(asyncio.run(cell())) == 12
