"""Several trained models and sets of problems in one config."""

import shutil

import numpy as np
import pandas as pd
import pytest
import yaml
from app_pages import chart_titles, opened, text_of
from scipy import stats

import forkpoint as fp
from forkpoint.experiments.config import parse_without_code
from forkpoint.experiments.config_file import load_experiment
from forkpoint.experiments.excerpt import excerpt
from forkpoint.experiments.plan import Plan
from forkpoint.experiments.record import new_record
from forkpoint.probes.agreement.overlap import BaseChoices, overlap

MODELS, SETS = ["grpo", "DAPO", "again"], ["sums", "more"]


def config_of(study):
    return study.folder.parent / "study.yaml"


def test_the_summary_has_each_steps_own_figures(study):
    table, steps = study.table("summary"), {step["id"]: step["summary"] for step in study.steps}
    assert list(zip(table.model, table.problems, strict=True)) == [
        (model, name) for model in MODELS for name in SETS
    ]
    for row in table.itertuples():
        profile, crossed = (
            steps[f"{kind}-{row.model}-{row.problems}"] for kind in ("profile", "cross_sample")
        )
        gated, control = crossed["curve"]
        assert row.changed_share == pytest.approx(profile["changed_share"]["value"])
        assert [row.gain, row.gain_low] == pytest.approx([*crossed["gain"].values()][:2])
        assert [row.recovery, row.control] == pytest.approx(
            [gated["recovery"], control["recovery"]]
        )
    planted = {"grpo": 0.9, "DAPO": 0.6, "again": 0.7}
    assert table.accuracy.tolist() == pytest.approx(table.model.map(planted).tolist(), abs=0.12)
    assert table.problem_count.tolist() == [32, 40] * 3


def test_a_row_is_that_of_a_run_of_the_pair_alone(study, tmp_path):
    alone = {"for_each": None, "pair.rl": "dapo", "problems": {"more": "more.jsonl"}}
    run = fp.run(config_of(study), tmp_path, alone | {"steps": ["sample", "summary"]})
    [row] = run.table("summary").to_dict("records")
    expected = study.table("summary", where={"model": "DAPO", "problems": "more"}).iloc[0]
    assert row["model"] == "DAPO" and row["gain"] == expected.gain and pd.isna(row["recovery"])
    assert "A forward `cross_sample` step gives it" in " ".join(run.steps[1]["findings"])


def test_the_base_samples_each_problem_once(study):
    responses = pd.concat(map(pd.read_parquet, (study.folder / "shards/responses").iterdir()))
    assert (responses.policy == "base").sum() == 4 * (32 + 40)
    assert (responses.policy == "rl").sum() == 3 * 4 * (32 + 40)


def test_pooled_seeds_have_students_interval_on_top_of_the_problems(study):
    table = study.table("summary", where={"problems": "sums"}).set_index("model")
    row = study.table("summary_seeds", where={"problems": "sums"}).iloc[0]
    gains = table.gain[["DAPO", "again"]]
    half = stats.t.ppf(0.975, 1) * stats.sem(gains)
    assert row.model == "pooled" and row.gain == pytest.approx(gains.mean())
    assert half < row.gain_high - row.gain < half + 0.15
    assert 0 <= row.low < row.accuracy < row.high <= 1


def test_every_view_names_every_model(study, command, tmp_path):
    app = opened(study.folder)
    shown = command("show", study.folder).out.split("\n\n")[0]
    for text in (study.headline, shown):
        assert all(text.count(f"'{model}'") == 2 for model in MODELS) and "RL" not in text
    assert "Each model against the base" in text_of(app) and not app.error
    assert chart_titles(app)[:2] == ["Gain over the base", "Tokens changed"]
    assert [bar.name for bar in fp.figures(study, "summary")["Gain over the base"].data] == MODELS
    report = fp.report(study, tmp_path / "report.html", responses=0).read_text()
    assert report.count("Each model against the base") == 1


def test_the_stored_config_runs_as_it_is_and_a_changed_step_outdates_the_summary(
    study, tmp_path, no_models
):
    config = study.record["config"]
    assert parse_without_code(config).resolved() == config == excerpt(config, ["summary"])
    folder = shutil.copytree(study.folder, tmp_path / "study")
    changed = load_experiment(config_of(study), {"steps.profile.cutoff": 0.2})
    steps = new_record(changed, Plan(changed, folder), study.record["steps"])["steps"]
    pending = {entry["name"] for entry in steps if entry["state"] != "done"}
    assert pending == {"profile", "summary"}


def test_steps_repeat_only_for_what_they_depend_on(study):
    steps = [
        {"sample": {"policy": "base"}},
        {"train": {"id": "mine"}},
        "weights",
        {"profile": {"problems": {"path": "sums.jsonl"}}},
        {"profile": {"id": "own", "pair": {"rl": "again"}}},
    ]
    for_each = {"models": ["mine", "DAPO"], "problems": "more"}
    experiment = load_experiment(config_of(study), {"steps": steps, "for_each": for_each})
    assert [step.id for step in experiment.steps] == [
        "sample-more",
        "mine",
        "weights-mine",
        "profile-mine",
        "weights-DAPO",
        "profile-DAPO",
        "own-more",
        "agreement-more",
        "summary",
    ]


def test_a_step_keeps_the_model_that_it_names_and_agreement_takes_those_chosen(study):
    steps = [{"profile": {"pair": {"rl": "grpo"}}}, {"agreement": {"responses": 8}}]
    changes = {"steps": steps, "for_each": {"models": ["DAPO", "again"]}}
    profile, agreement, _ = load_experiment(config_of(study), changes).steps
    assert profile.id == "profile" and profile.pair.rl.path.endswith("grpo")
    assert agreement.models == ("DAPO", "again")


def test_profiles_of_the_bases_text_have_rows_and_a_second_name_is_explained(study, tmp_path):
    profile = {"policy": "base", "cutoff": 0.01}
    changes = {
        "models": {"DAPO": "dapo", "twin": "dapo"},
        "problems": {"path": "sums.jsonl", "limit": 2},
        "for_each": None,
        "steps": [{"profile": profile | {"pair": {"rl": "dapo"}}}, "summary"],
    }
    run = fp.run(config_of(study), tmp_path, changes)
    [row] = run.table("summary").to_dict("records")
    assert row["changed_share"] == run.steps[0]["summary"]["changed_share"]["value"] > 0
    assert f"'{row['model']}' changed {row['changed_share']:.1%} of tokens" in run.headline
    assert "has the same weights as" in " ".join(run.steps[1]["findings"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"for_each": {"models": ["dapo"]}}, "no model 'dapo'.*DAPO"),
        ({"for_each": {"problems": ["sum"]}}, "no set of problems 'sum'.*sums"),
        ({"for_each": ["sets"]}, "sets"),
        ({"for_each": True}, "models, problems"),
        ({"problems": "sums.jsonl"}, "no named set"),
        ({"models": {}, "pair.rl": None}, "no named model"),
        ({"rollouts": "sums.jsonl"}, "Remove one"),
        ({"models": {"a.b": "dapo", "a_b": "again"}, "steps": ["profile"]}, "two steps would"),
        ({"steps.summary.seeds": {"x": ["DAPO", "agian"]}}, "pools 'agian'.*again"),
    ],
)
def test_a_study_that_cannot_work_is_refused_at_once(study, changes, message):
    with pytest.raises(fp.InputError, match=message):
        load_experiment(config_of(study), changes)


def test_agreement_counts_the_planted_decisions(study):
    """GRPO turns the letter and the digit of every response. The others turn only the digit."""
    table = study.table("model_agreement", step="agreement-sums")
    assert table.changed.tolist() == [256, 256, 128] and set(table.changed_both) == {128}
    assert table.same_place.tolist() == [0.5, 0.5, 1] and set(table.same_token) == {1}
    folder, config = study.folder.parent, yaml.safe_load(config_of(study).read_text())
    problems = fp.read_problems({"sums": folder / "sums.jsonl"})
    task = fp.Task(problems, fp.Prompt(**config["prompt"]), fp.Sampling(**config["sampling"]))
    models = {name: folder / name.lower() for name in MODELS}
    result = fp.agreement(fp.ModelPair.load(folder / "plain", device="cpu"), task, models)
    pd.testing.assert_frame_equal(result.model_agreement, table.drop(columns="step"))


@pytest.mark.parametrize("seed", range(3))
def test_models_that_flip_close_calls_independently_agree_only_by_chance(seed):
    rng, size = np.random.default_rng(seed), 40_000
    margin = rng.exponential(2, size)
    base = BaseChoices(np.arange(size) % 100, np.tile(np.arange(5), (size, 1)), margin)

    def trained():
        flips = rng.random(size) < 0.6 * np.exp(-2 * margin)
        return flips * rng.choice([1, 2, 3], size, p=[0.7, 0.2, 0.1])

    first, second = trained(), trained()
    row = overlap(base, first, second)
    both = (first > 0) & (second > 0)
    assert row["same_place"] == both.sum() / ((first > 0) | (second > 0)).sum() > 0.15
    assert abs(row["same_place_lead"]) < 0.015 and abs(row["same_token_lead"]) < 0.05
    assert row["same_token_chance"] == pytest.approx(0.7**2 + 0.2**2 + 0.1**2, abs=0.02)
    related = overlap(base, first, np.where(rng.random(size) < 0.3, first, second))
    assert related["same_place_lead_low"] > 0.1 and related["same_token_lead_low"] > 0.1


def test_a_narrow_terminal_cuts_no_figure_of_a_wide_table(study, command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "70")
    shown = command("show", study.folder).out
    details = [detail for entry in study.record["steps"][-3:] for detail in entry["details"]]
    assert all(cell in shown for detail in details for row in detail["rows"] for cell in row)
