"""The decode loop against a plain one: a response at a time, with no cache, in float64."""

from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from scipy.spatial.distance import jensenshannon
from scipy.stats import entropy

import forkpoint as fp
from forkpoint.workbench.engine.draws import Stream, response_key, uniform
from forkpoint.workbench.engine.policy import AnyOfTop, Blend, Policy
from forkpoint.workbench.engine.stopping import StopRule
from forkpoint.workbench.rollouts import roll_out

POLICIES = [
    Policy("base"),
    Policy("rl"),
    Policy("base", fp.Gate(js=0.1)),
    Policy("base", fp.Gate(js=0.1), budget=1),
    Policy("rl", fp.Gate(entropy=3.5), budget=3),
    Policy("rl", fp.Gate(random=0.3)),
    Policy("rl", fp.Gate(kl=0.4)),
    Policy("base", fp.Gate(disagree=True), instead=AnyOfTop(20)),
    Policy("base", fp.Gate(log_ratio=-0.3), instead=Blend("rl", 0.5)),
    Policy("rl", fp.Gate(log_ratio=-0.3)),
    Policy("rl", fp.Gate(surprisal=0.6, up_to=1)),
    Policy("base", instead=Blend("rl", 0.5)),
]


def plain_response(models, task, problem, sample, policy):
    sampling, tokens, switches, changed = task.sampling, [], [], 0
    key = response_key(sampling.seed, problem.draw_key, sample)

    def luck(stream):
        return uniform([key], [len(tokens)], stream)[0]

    def draw(logits, stream=Stream.TOKEN):
        probs = (logits / sampling.temperature).softmax(-1).numpy()
        order = np.argsort(-probs, kind="stable")
        probs[order[np.searchsorted(probs[order].cumsum(), sampling.top_p) + 1 :]] = 0
        target = luck(stream) * probs.sum()
        return int(np.searchsorted(probs.cumsum(), target, side="right"))

    while len(tokens) < sampling.max_new_tokens:
        ids = [*problem.prompt_ids, *tokens]
        logits = {
            role: tiny.logits(getattr(models, role), ids)[-1].double() for role in policy.roles
        }
        token = draw(logits[policy.primary])
        if len(logits) == 2 and (policy.budget is None or len(switches) < policy.budget):
            probs = {role: own.softmax(-1).numpy() for role, own in logits.items()}
            base, rl, writer = probs["base"], probs["rl"], probs[policy.primary]
            other, gate = "rl" if policy.primary == "base" else "base", policy.gate
            level = gate and getattr(gate, gate.kind)
            fires = (
                not gate
                or {
                    "js": jensenshannon(base, rl) ** 2 > level,
                    "kl": entropy(rl, base) > level,
                    "entropy": entropy(base) > level,
                    "log_ratio": np.log(probs[other][token] / writer[token]) <= level,
                    "disagree": base.argmax() != rl.argmax(),
                    "surprisal": level
                    < -np.log(writer[token]) / entropy(writer)
                    <= (gate.up_to or 0),
                    "random": luck(Stream.GATE) < level,
                }[gate.kind]
            )
            if fires:
                switches.append(len(tokens))
                saw_token = gate and gate.kind in ("log_ratio", "surprisal")
                own, stream = token, Stream.REDRAW if saw_token else Stream.TOKEN
                if isinstance(policy.instead, AnyOfTop):
                    token = int(np.argsort(-writer)[int(20 * luck(Stream.REDRAW))])
                elif policy.instead:
                    token = draw(torch.tensor(1.5 * np.log(rl) - 0.5 * np.log(base)), stream)
                else:
                    token = draw(logits[other], stream)
                changed += token != own
        tokens.append(token)
        if token == 0 or any(s in models.pair.tokenizer.decode(tokens) for s in task.prompt.stop):
            break
    return tokens, switches, changed


def token_lists(rollouts):
    return [ids.tolist() for ids in rollouts.token_ids]


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_every_policy_writes_what_the_plain_loop_writes(tiny_pair, make_task, architecture):
    models = tiny_pair(architecture)
    task = make_task(
        tuple("eakt"), top_p=0.9, samples=2, questions=tiny.QUESTIONS[1:4], batch_size=16
    )
    rollouts = roll_out(models.pair, task, POLICIES)

    expected = [
        plain_response(models, task, problem, sample, policy)
        for policy in POLICIES
        for problem in task.encode(models.pair)
        for sample in range(2)
    ]
    observed = [
        (r.token_ids.tolist(), r.switch_positions.tolist(), r.changed_tokens)
        for r in rollouts.itertuples()
    ]
    assert observed == expected
    assert rollouts.changed_tokens.any() and rollouts.token_ids.map(len).nunique() > 1


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_only_architectures_that_do_not_fit_take_the_slow_path_and_say_so(tiny_pair, architecture):
    pair = tiny_pair(architecture).pair
    pair.model("base")
    assert any("slow path" in warning for warning in pair.warnings) == (
        architecture in ("gemma2", "lfm2", "phimoe")
    )


@pytest.mark.parametrize("architecture", tiny.MAIN)
def test_greedy_decoding_equals_transformers_generate(tiny_pair, make_task, architecture):
    models = tiny_pair(architecture)
    # Long enough that the cache has to grow.
    rollouts = fp.sample(
        models.pair, make_task(stop=(), temperature=0, samples=1, max_new_tokens=90)
    )
    padding = list(range(models.pair.vocab_size, models.rl.config.vocab_size))
    for row in rollouts.itertuples():
        prompt = torch.tensor([row.prompt_ids.tolist()])
        own = models.rl.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=90,
            do_sample=False,
            suppress_tokens=padding,
            pad_token_id=0,
        )
        assert row.token_ids.tolist() == own[0, prompt.shape[1] :].tolist()


@pytest.mark.parametrize("batch_size", [1, 2, 5, 17])
def test_batch_size_changes_no_token(llama, make_task, batch_size):
    whole = roll_out(llama.pair, make_task(), POLICIES)
    assert token_lists(
        roll_out(llama.pair, make_task(batch_size=batch_size), POLICIES)
    ) == token_lists(whole)


def test_order_changes_no_token_and_the_seed_does(llama, make_task):
    def by_question(questions, **options):
        rollouts = fp.sample(llama.pair, make_task(questions=questions, **options))
        return {
            (questions[int(r.problem_id)], r.sample_index): r.text for r in rollouts.itertuples()
        }

    assert by_question(tiny.QUESTIONS) == by_question(tiny.QUESTIONS[::-1])
    assert by_question(tiny.QUESTIONS) != by_question(tiny.QUESTIONS, seed=1)


def test_a_repeated_question_gets_its_own_draws(llama, make_task):
    first, second = token_lists(fp.sample(llama.pair, make_task(questions=["Why?"] * 2, samples=1)))
    assert first != second


def test_the_stopping_token_is_kept_in_the_ids_and_cut_from_the_text(llama, make_task):
    rollouts = fp.sample(llama.pair, make_task(samples=8))
    assert set(rollouts.finish) == {"stop", "length"}
    for row in rollouts.itertuples():
        whole = llama.pair.tokenizer.decode(row.token_ids)
        assert "e" not in row.text and whole.startswith(row.text)
        assert ("e" in whole) == (row.finish == "stop")


def test_a_stop_string_may_span_tokens():
    rule, ids = (
        StopRule(tiny.tokenizer(), frozenset(), ("完\nQ:",)),
        tiny.tokenizer().encode("7 完\nQ:"),
    )
    assert [rule.stops(ids[:n]) for n in range(1, len(ids) + 1)] == [False] * (len(ids) - 1) + [
        True
    ]
    assert rule.text(ids) == "7 "


def test_responses_end_at_the_context_and_a_longer_prompt_is_refused(tiny_pair, make_task):
    pair, task = tiny_pair("gpt2").pair, make_task(stop=(), questions=["#" * 500], samples=2)
    rollouts = fp.sample(pair, task)
    assert (rollouts.prompt_ids.map(len) + rollouts.token_ids.map(len)).max() == 512
    with pytest.raises(fp.InputError, match=r"problem long has 6\d\d tokens.*holds 512"):
        fp.sample(pair, replace(task, problems=[fp.Problem("long", "#" * 600)]))
