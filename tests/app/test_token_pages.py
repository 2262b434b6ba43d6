"""Tokens, Divergence, Circuits and Decisions under AppTest. Jobs run in this process."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
import yaml
from app_pages import click, opened, param, picker, sound, text_of

import forkpoint as fp
from forkpoint.app.browser import divergence_page
from forkpoint.app.plots.targets import targets
from forkpoint.app.views import attention, responses, sites
from forkpoint.app.views.profiled import profiled
from forkpoint.workbench.storage.shards import load_shard, write_shard
from forkpoint.workbench.storage.writer import write_record

FIXABLE_LENGTH = {"samples": 4, "max_new_tokens": 11}
SHORT = {"samples": 1, "max_new_tokens": 4}
pytestmark = pytest.mark.usefixtures("jobs_run_here")


def captions(app):
    return " ".join(caption.value for caption in app.caption).replace("\\", "")


def greedy_verdicts(run):
    greedy = run.table("rollouts", step="minimal_fix")
    return greedy.pivot(index="problem_id", columns="policy", values="correct").astype(bool)


def drawn_weights(app):
    """For each run of a case, the weight that is drawn at each position."""
    [drawn] = [e.proto.body for e in app.get("html") if "What the last token" in e.proto.body]
    return [
        {int(at): float(share) / 100 for at, share in re.findall(r"title='(\d+): (.*?)%'", column)}
        for column in drawn.split("fp-response")[1:]
    ]


def assert_is_the_models_attention(app, llama, context_ids, layer, head):
    for drawn, module in zip(drawn_weights(app), (llama.base, llama.rl), strict=True):
        with torch.no_grad():
            output = module(torch.tensor([list(context_ids)]), output_attentions=True)
        expected = dict(enumerate(output.attentions[layer][0, head, -1].tolist()))
        assert drawn == pytest.approx(expected, abs=6e-4)


@pytest.fixture(scope="module")
def two_models(llama, write_config, tmp_path_factory):
    """Fixes and lenses for the pair's RL model, and a profile and patches for another."""
    folder = tmp_path_factory.mktemp("two_models")
    other = {"rl": str(tiny.save(tiny.nudged(llama.base, seed=9), folder / "other"))}
    steps = [
        "profile",
        {"profile": {"id": "other", "pair": other}},
        {"minimal_fix": {"confirm": 1}},
        {"lens": {"decisions": 1}},
        {"patch": {"decisions": 1, "skip": 1, "components": ["head", "k"]}},
        {"patch": {"id": "other_patch", "decisions": 1, "pair": other}},
    ]
    return fp.run(write_config(folder, steps=steps, sampling=FIXABLE_LENGTH), folder / "run")


def test_a_fix_is_shown_only_beside_the_model_that_it_is_from(two_models):
    problem = two_models.table("minimal_fixes").dropna(subset="size").problem_id.iloc[0]
    app = opened(two_models.folder, "Tokens", profile="profile", only_problem=problem)
    assert "from RL" in text_of(app) and "From minimal_fix" in text_of(app)
    app = opened(two_models.folder, "Tokens", profile="other", only_problem=problem)
    assert "greedily" not in text_of(app) and not app.button("fix").disabled
    assert "RL other" in text_of(app)


def test_a_head_has_only_the_effects_of_its_own_models_and_kind(two_models):
    heads, keys = (sites.head_effects(two_models, "patch", sites.Head(1, 1, kv)) for kv in (0, 1))
    assert heads[["step", "site"]].to_numpy().tolist() == [["patch", "head 1.1"]]
    assert keys.site.tolist() == ["k 1.1"]


def test_a_head_never_shows_another_texts_attention_and_offers_its_own(two_models, llama, tmp_path):
    run = fp.Run.open(shutil.copytree(two_models.folder, tmp_path / "run"))
    head = {"step": "patch", "chart": "patch: Effect of heads", "point": "1.2"}
    app = opened(run.folder, "Circuits", **head)
    assert "Head 1.2" in text_of(app) and "What the last token" not in text_of(app)
    click(app, "add/attention at these cases")
    [context_ids] = run.table("decisions", step="patch").context_ids
    assert_is_the_models_attention(opened(run.folder, "Circuits", **head), llama, context_ids, 1, 2)


def test_a_trace_alone_shows_a_heads_attention_over_the_text(editable, llama):
    place = editable.table("decisions", step="patch").iloc[0]
    token = {"response": place.rollout_id, "token": str(place.position)}
    click(opened(editable.folder, "Tokens", **token), "trace")
    assert [folder.name[:5] for folder in (editable.folder / "live").iterdir()] == ["trace"]
    head = {"chart": "path_patch: Effect of heads", "point": "2.1"}
    app = opened(editable.folder, "Tokens", **token, **head)
    assert_is_the_models_attention(app, llama, place.context_ids, 2, 1)


def test_attention_on_a_long_text_keeps_what_is_read_and_counts_what_is_left_out(editable):
    length, read = 5000, [0, 1234, 4999]
    changes = {
        "case_tokens": lambda t: t.assign(tokens=[[f"<{n}>" for n in range(length)]] * len(t)),
        "attention_patterns": lambda t: t.assign(
            positions=[read] * len(t), weights=[[0.7, 0.2, 0.1]] * len(t)
        ),
    }
    for table, change in changes.items():
        for path in (editable.folder / "shards" / table).iterdir():
            write_shard(path, table, change(load_shard(path)))
    drawn = attention.over_text(editable, attention.StoredCase("lens", 0), 0, 0)
    base = drawn.split("fp-text")[1].split("fp-response")[0]
    shown = [int(n) for n in re.findall(r"&lt;(\d+)&gt;", base)]
    left_out = [int(n.replace(",", "")) for n in re.findall(r"\[([\d,]+) tokens?\]", base)]
    assert {*read, 1233, 1235} <= set(shown) and len(shown) < 200
    assert len(shown) + sum(left_out) == length


def test_a_fork_where_the_models_agree_says_which_tokens_it_compares(editable):
    row = editable.table("tokens", step="profile").query("rank_base_of_rl_top == 1").iloc[0]
    app = opened(editable.folder, "Tokens", response=row.rollout_id, token=str(row.position))
    said = text_of(click(app, "fork"))
    assert "Both models' top token here is" in said and "The lowered token" in said
    assert not re.search("(base's|RL's) token '|RL's choice", said)
    fork = fp.Run.open(next(editable.folder.glob("live/fork-*")))
    lowered = fork.table("decisions").token_base[0]
    logp = row.top_logp_base[row.top_ids_base.tolist().index(lowered)]
    assert re.search(rf"lowered most, '.*?' \(base {np.exp(logp):.1%}", said)
    assert "stands in for the base's" in fork.steps[0]["findings"][0]
    said = text_of(click(app, "lens"))
    assert "stands in for the base's choice" in said and "the base's token is" not in said


def test_it_opens_on_a_decision_of_a_problem_that_has_a_fix(rich):
    app, verdicts = opened(rich.folder, "Tokens"), greedy_verdicts(rich)
    rows = rich.table("tokens", step="profile", where={"rollout_id": param(app, "response")})
    decisions = rows[rows.top_ids_base.str[0] != rows.top_ids_rl.str[0]]
    assert int(param(app, "token")) == decisions.position[decisions.js.idxmax()]
    problem = verdicts.loc[param(app, "response").split("/")[1]]
    assert problem.rl and not problem.base and "from RL" in text_of(app)


def test_with_no_search_it_opens_on_the_problem_that_gained_most(finished):
    rollouts = finished.table("rollouts", step="cross_sample")
    means = rollouts.pivot_table("correct", "problem_id", "policy").astype(float)
    gains = means.rl - means.base
    first = responses.find(profiled(finished), responses.OPENING_ORDER).iloc[0]
    assert gains[first.problem_id] == gains.max() > gains.min()


def test_a_problem_with_no_fix_says_why_and_leads_to_one_that_has(editable):
    verdicts = greedy_verdicts(editable)
    has_fix = verdicts.rl & ~verdicts.base
    problem = verdicts.index[~has_fix][0]
    why = "the base is right already" if verdicts.base[problem] else "RL fails too"
    app = opened(editable.folder, "Tokens", only_problem=problem)
    assert all(said in text_of(app) for said in (why, "The base, greedily", "RL, greedily"))
    assert "from RL" in text_of(click(app, "likelier_fix"))

    editable.record["steps"][1:] = editable.record["config"]["steps"][1:] = []
    write_record(editable.folder, editable.record)
    app, tried = opened(editable.folder, "Tokens", only_problem=problem), [problem]
    assert why in text_of(click(app, "fix"))
    while "from RL" not in text_of(app):
        tried.append(param(click(app, "likelier_fix"), "response").split("/")[1])
        click(app, "fix")
    assert len(set(tried)) == len(tried) and has_fix[tried[-1]]


def test_an_outcome_that_needs_the_base_offers_to_sample_it(two_models, tmp_path):
    run = fp.Run.open(shutil.copytree(two_models.folder, tmp_path / "run"))
    place = {"profile": "other", "only_outcome": "Base wrong, RL right"}
    app = opened(run.folder, "Tokens", **place)
    assert "the base was never sampled" in app.info[0].value
    click(app, "add/responses of the base")
    assert (
        "base wrong, RL right" in opened(run.folder, "Tokens", **place).main.selectbox[0].options[0]
    )
    assert "Loosen" in opened(run.folder, "Tokens", **place, only_text="no such").info[0].value


def test_without_answers_nothing_that_needs_a_verdict_is_offered(write_config, tmp_path):
    config = write_config(tmp_path, steps=["profile"], grading=None, sampling=SHORT)
    tiny.write_lines(tmp_path / "problems.jsonl", [{"question": q} for q in tiny.QUESTIONS])
    run = fp.run(config, tmp_path / "run")
    app = opened(run.folder, "Tokens")
    assert [b.key for b in app.main.button if b.disabled and "/" not in b.key] == ["fork", "fix"]
    assert "No problem has an answer" in captions(app) and "has no answer" in captions(app)
    assert "is graded" in opened(run.folder, "Tokens", only_outcome="Both wrong").info[0].value

    assert "two lenses" in text_of(click(app, "lens"))
    (tmp_path / "problems.jsonl").unlink()
    assert sound(app.run()).button("trace").disabled and "problems.jsonl" in captions(app)
    assert "two lenses" in text_of(click(app, "lens"))


def test_a_reward_that_only_python_had_rules_out_a_fork_and_a_fix(write_config, tmp_path):
    config = yaml.safe_load(write_config(tmp_path, steps=["profile"], sampling=SHORT).read_text())
    given = {"problems": str(tmp_path / "problems.jsonl"), "grading": {"reward": lambda text: 1}}
    app = opened(fp.run(config | given, tmp_path / "run").folder, "Tokens")
    assert [app.button(key).disabled for key in ("fork", "fix", "trace")] == [True, True, False]
    assert "passed from Python" in captions(app)


def test_a_spread_model_cannot_be_traced_and_one_top_token_is_no_fork(write_config, tmp_path):
    steps = [{"profile": {"top_k": 1}}]
    run = fp.run(write_config(tmp_path, steps=steps, sampling=SHORT), tmp_path / "run")
    agreed = run.table("tokens").query("rank_base_of_rl_top == 1").iloc[0]
    app = opened(run.folder, "Tokens", response=agreed.rollout_id, token=str(agreed.position))
    assert app.button("fork").disabled and "top_k" in captions(app)
    run.record["config"]["pair"]["device_map"] = "auto"
    write_record(run.folder, run.record)
    app = opened(run.folder, "Tokens")
    assert [app.button(key).disabled for key in ("fork", "trace", "lens")] == [False, True, True]


def test_two_architectures_cannot_be_traced_and_a_hybrid_can(tiny_pair, write_config, tmp_path):
    def profile_of(base, rl):
        pair = {"base": str(base.folder / "base"), "rl": str(rl.folder / "rl"), "device": "cpu"}
        config = write_config(tmp_path, steps=["profile"], pair=pair, sampling=SHORT)
        return fp.run(config, tmp_path / base.folder.name)

    app = opened(profile_of(tiny_pair("llama"), tiny_pair("qwen2")).folder, "Tokens")
    assert [app.button(key).disabled for key in ("fork", "trace", "lens")] == [False, True, True]
    assert "architectures differ" in captions(app)
    app = click(opened(profile_of(*[tiny_pair("lfm2")] * 2).folder, "Tokens"), "trace")
    assert "Total effects" in text_of(app) and not app.error


@pytest.mark.parametrize(
    ("title", "series", "stated", "column"),
    [
        ("How JS is spread", 0, "JS", "js"),
        ("How JS is spread", 1, "JS after top-p", "js_top_p"),
        ("JS by position", 1, "JS after top-p", "js_top_p"),
        ("JS by entropy", 0, "base entropy", "entropy_base"),
        ("Log-ratio of the written token", 0, "log-ratio", "log_ratio"),
    ],
)
def test_examples_state_the_measure_that_was_clicked(finished, title, series, stated, column):
    tokens = finished.table("tokens").set_index(["rollout_id", "position"])
    tokens["log_ratio"] = tokens.logp_rl - tokens.logp_base
    chart = next(
        chart for chart in finished.record["steps"][0]["charts"] if chart["title"] == title
    )
    highest = np.nanargmax(np.array(chart["series"][series]["y"], float))
    point = next(name for name, target in targets(chart).items() if target == (series, highest))
    place = {"charts": chart["group"], "chart": f"profile: {title}", "point": point}
    shown = [e.proto.body for e in opened(finished.folder, "Divergence", **place).get("html")]
    notes = re.findall(r"fp-note'>(rl/\d+/\d+):(\d+)(.*?)top token <", " ".join(shown))
    assert notes
    for rollout_id, position, measures in notes:
        value = float(re.search(rf"· {stated} (\S+) nats", measures)[1])
        assert value == pytest.approx(tokens[column][rollout_id, int(position)], rel=6e-3)
        assert measures.count("JS") == 1


def test_only_charts_that_take_clicks_invite_them(rich):
    def check(app):
        takes = []
        for column in app.main.columns:
            for chart in column.get("plotly_chart"):
                takes.append(bool(chart.proto.selection_mode))
                assert takes[-1] == any("Click" in caption.value for caption in column.caption)
        assert captions(app).count("Click") == sum(takes)
        return takes

    takes = check(opened(rich.folder, "Circuits", step="lens"))
    for group in ("Spread", "Choices", "Confidence", "Tokens"):
        takes += check(opened(rich.folder, "Divergence", charts=group))
    assert set(takes) == {True, False}


def test_a_cut_list_of_tokens_says_so_and_a_filter_reaches_the_rest(finished, monkeypatch):
    monkeypatch.setattr(divergence_page, "_MOST_TOKENS_LISTED", 5)
    every = finished.table("token_changes")
    last = every[every.text.str.fullmatch(r" ?[a-z]{2,}")].iloc[-1]
    app = opened(finished.folder, "Divergence", charts="Tokens")
    assert f"Of {len(every)} tokens, the 5 most changed" in captions(app)
    sound(app.text_input("pick/token_text").set_value(last.text).run())
    sound(picker(app, "token_id").set_value(str(last.token_id)).run())
    assert param(app, "token_id") == str(last.token_id)
    assert f". {last.positions} position" in text_of(app)


def test_a_link_names_the_fix_that_decisions_shows(editable):
    verdicts, [path] = greedy_verdicts(editable), editable.folder.glob("shards/minimal_fixes/*")
    fixes, other = load_shard(path), verdicts.index[~verdicts.rl | verdicts.base][0]
    longer = fixes.head(1).assign(problem_id=other, size=99, positions=[[0]])
    longer[["tokens_base", "tokens_rl"]] = longer[["tokens_base", "tokens_rl"]].map(lambda t: t[:1])
    write_shard(path, "minimal_fixes", pd.concat([fixes, longer]))
    question, app = tiny.QUESTIONS[int(other)], opened(editable.folder, "Decisions")
    assert question not in text_of(app)
    assert param(sound(picker(app, "fix").set_value(other).run()), "fix") == other
    assert question in text_of(opened(editable.folder, "Decisions", fix=other))


def test_a_fork_or_a_fix_is_never_that_of_other_problems_or_another_reward(write_config, tmp_path):
    config = write_config(tmp_path, steps=["profile"], sampling=SHORT)
    run = fp.run(config, tmp_path / "run")

    def page():
        return opened(run.folder, "Tokens", response="rl/0/0", token="0")

    app = click(click(page(), "fork"), "fix")
    assert "is worth" in text_of(app) and "fix" not in [button.key for button in app.button]
    (tmp_path / "reward.py").write_text("def even(text, answer):\n    return len(text) % 2 == 1\n")
    fp.run(config, run.folder)
    app = page()
    assert "is worth" not in text_of(app)

    rows = [{"question": question, "answer": "8"} for question in tiny.QUESTIONS]
    tiny.write_lines(tmp_path / "problems.jsonl", rows)
    errors = click(click(app, "fork"), "fix").error
    assert ["problem 0 has changed" in error.value for error in errors] == [True, True]
