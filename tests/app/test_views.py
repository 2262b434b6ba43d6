import csv
import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import forkpoint as fp
from forkpoint.app.views import differences, overview, reproduction, responses, switches
from forkpoint.app.views.examples import examples
from forkpoint.app.views.profiled import profiled
from forkpoint.app.views.spelling import label, marked_pieces, pieces, visible
from forkpoint.app.views.spreadsheet import as_csv
from forkpoint.experiments import recipes
from forkpoint.experiments.config import parse_experiment
from forkpoint.experiments.config_file import load_experiment


def test_a_character_split_over_tokens_is_shown_once():
    raw = "八".encode()
    assert pieces([b"a", raw[:1], raw[1:] + b"b", raw[:2]]) == ["a", "", "八b", "\ufffd"]
    assert label(b" \n" + raw[:1]) == "·↵\\xe5"
    assert marked_pieces([b"a" + raw[:1], raw[1:2], raw[2:] + b"b"], [0]) == [
        ("a", True),
        ("八", True),
        ("b", False),
    ]
    assert visible("a\0\r\n\t\u202eb") == "a␀␍\n\t<U+202E>b"


def test_the_index_of_responses_agrees_with_the_whole_table(rich):
    tokens, index = rich.table("tokens", step="profile"), profiled(rich).index
    tokens["differs"] = tokens.top_ids_base.str[0] != tokens.top_ids_rl.str[0]
    by_id = tokens.groupby("rollout_id")
    assert index.length.to_dict() == by_id.size().to_dict()
    assert index.decisions.to_dict() == by_id.differs.sum().to_dict()
    assert index.max_js.to_dict() == by_id.js.max().to_dict()
    assert index.mean_js.to_dict() == pytest.approx(by_id.js.mean().to_dict(), rel=1e-5)


def test_responses_are_found_by_outcome_problem_and_text_in_any_order(rich):
    profile, rollouts = profiled(rich), rich.table("rollouts", step="cross_sample")
    base, rl = (rollouts[rollouts.policy == r].reset_index(drop=True) for r in ("base", "rl"))
    won = set(rl.rollout_id[rl.correct & ~base.correct])
    assert won and set(responses.find(profile, outcome="Base wrong, RL right").index) == won
    assert set(responses.find(profile).index[: len(won)]) == won
    assert set(responses.find(profile, problem="2").index) == {f"rl/2/{n}" for n in range(4)}
    assert set(responses.find(profile, text="A PRIME").problem_id) == {"4"}
    longest = rl.iloc[rl.text.str.len().argmax()]
    assert responses.find(profile, text=longest.text).index.tolist() == [longest.rollout_id]
    assert responses.find(profile, "Mean JS").mean_js.is_monotonic_decreasing


def test_every_bar_has_as_many_examples_as_it_counts(rich):
    profile, checked = profiled(rich), 0
    tokens = rich.table("tokens", step="profile").set_index(["rollout_id", "position"])
    changed = (tokens.js > 0.1).sum()
    wholes = {"share of positions": len(tokens), "share of changed positions": changed}
    for chart in (c for c in rich.record["steps"][0]["charts"] if c["kind"] == "bar"):
        for series in chart["series"]:
            totals = [examples(profile, bounds, 1).total for bounds in series["examples"]]
            assert totals == pytest.approx(np.array(series["y"]) * wholes.get(chart["y_title"], 1))
            checked += sum(totals) > 0
    assert checked == 9
    drawn = examples(profile, {"tenth": (None, 0), "js": (0.01, None)})
    assert len(drawn.rows) == 12 and (drawn.rows.position < 2).all()
    for row in drawn.rows.itertuples():
        assert row.js == tokens.js[row.rollout_id, row.position] > 0.01


def test_pass_at_k_without_its_step_is_what_the_step_gives(editable):
    derived, config = overview.pass_at_k_chart(editable), editable.record["config"]
    stored = overview.pass_at_k_chart(fp.run(config | {"steps": ["gain_sources"]}, editable.folder))
    assert [s["y"] for s in derived.chart["series"]] == [s["y"] for s in stored.chart["series"]]


def test_a_mixed_response_has_a_mark_at_each_switch(rich, monkeypatch):
    monkeypatch.setattr(switches, "spell", lambda _, __, ids: [b"%d " % token for token in ids])
    monkeypatch.setattr(switches, "three_ways", switches.three_ways.__wrapped__)
    for step, donor in (("cross_sample", "rl"), ("back", "base")):
        row = rich.table("rollouts", step=step).sort_values("changed_tokens").iloc[-1]
        shown = switches.three_ways(rich, step, row.policy, row.problem_id, row.sample_index)
        assert (
            re.findall(rf"<mark class='fp-{donor}'>(\d+ )</mark>", shown)
            == [f"{token} " for token in row.token_ids[row.switch_positions]]
            != []
        )


def test_a_minimal_fix_strikes_out_each_token_that_it_replaces(rich):
    fix = rich.table("minimal_fixes").dropna(subset="size").iloc[0]
    shown = switches.fix_markup(rich, "minimal_fix", fix.problem_id)
    assert shown.count("data-displaced") == fix["size"] and "✗ wrong" in shown


def test_a_cell_that_a_spreadsheet_would_run_stays_text():
    risky = ["=1+1", "+1", "-x", "@SUM(A1)", " =A1", "\t=1", "\r1"]
    rows = pd.DataFrame({"text": [*risky, 'a,"八"\n=b'], "n": -1.5, "ids": [np.arange(2)] * 8})
    read = list(csv.reader(io.StringIO(as_csv(rows).decode("utf-8-sig"), newline="")))[1:]
    assert [row[0] for row in read] == [*(f"'{text}" for text in risky), 'a,"八"\n=b']
    assert read[0][1:] == ["-1.5", "[0, 1]"]


@pytest.mark.parametrize("recipe", recipes.recipe_names())
def test_the_config_that_a_view_shows_is_the_experiment(recipe):
    experiment = load_experiment(recipes.recipe_path(recipe), {})
    text = reproduction.config_text(fp.Run(Path(), {"config": experiment.resolved()}))
    assert parse_experiment(yaml.safe_load(text), Path()).resolved() == experiment.resolved()


def test_two_runs_differ_in_just_what_was_changed(rich):
    config = json.loads(json.dumps(rich.record["config"]))
    config["sampling"]["seed"], config["steps"][0]["profile"]["cutoff"] = 5, 0.2
    config["steps"] = [step for step in config["steps"] if "memorisation" not in step]
    runs = {"a": rich, "b": fp.Run(rich.folder, {"config": config})}
    assert differences.setting_differences(runs).to_numpy().tolist() == [
        ["sampling.seed", "0", "5"],
        ["steps.profile.cutoff", "0.1", "0.2"],
        ["steps.memorisation", "has it", "—"],
    ]


def test_a_notebook_gets_the_same_view_from_a_run_and_from_a_frame(finished, llama):
    def data(view):
        return re.search(r'<script type="application/json">(.*?)</script>', view.html)[1]

    tokens, stored = finished.table("tokens"), fp.token_view(finished, "rl/3/1")
    assert data(stored) == data(fp.token_view(tokens, "rl/3/1", pair=llama.pair))
    assert stored._repr_html_().startswith("<iframe") and "<script" not in stored._repr_html_()
    for call, said in [
        (lambda: fp.token_view(finished, "rl/9/9"), "no response 'rl/9/9'. Its ids run from"),
        (lambda: fp.token_view(finished, step="profil"), "Did you mean 'profile'"),
        (lambda: fp.token_view(tokens), "Pass `pair=`"),
        (lambda: fp.token_view(tokens[1:], "rl/0/0", pair=llama.pair), "the whole of a response"),
    ]:
        with pytest.raises(fp.InputError, match=said):
            call()


def test_the_report_has_every_figure_and_replaces_nothing_unasked(rich, command, tmp_path):
    out = tmp_path / "report.html"
    assert command("report", rich.folder, "--out", out, "--responses", 2).status == 0
    page = out.read_text()
    assert page.count("<div data-figure") == len(fp.figures(rich)) + 2
    assert page.count("<div data-tokens") == 2
    assert "--force" in command("report", rich.folder, "--out", out).err
    assert ".html" in command("report", rich.folder, "--out", rich.folder / "run.json").err
    assert out.read_text() == page
