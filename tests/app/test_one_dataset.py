"""The Export page, Tokens, the download, the command and the offered configs hold one dataset."""

import json
import random
import re
import shutil
import statistics
from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import streamlit as st
import tiny
import yaml
from app_pages import click, opened, param, sound, text_of
from scipy.stats import zscore

import forkpoint as fp
from forkpoint.app.browser import parts
from forkpoint.app.views import reproduction
from forkpoint.app.views.dataset import Preview
from forkpoint.experiments.config import parse_experiment
from forkpoint.experiments.config_file import load_experiment
from forkpoint.experiments.curation import choices
from forkpoint.experiments.curation.configs import dataset_config
from forkpoint.experiments.curation.draft import Draft
from forkpoint.experiments.problem_sets import ProblemSets
from forkpoint.experiments.runner import execute
from forkpoint.interventions.export.curation import Curation, RolloutEdit

FORMATS = [("decisions", "verl"), ("reasonmaxxer", "kto"), ("sft", "dpo")]
"""Those that each seed ends with."""
EVALUATED = tiny.QUESTIONS[:2]
QUICK = {"rank": 2, "validation": 1, "validation_samples": 1, "checkpoints": 1}


@pytest.fixture(scope="module")
def config(write_config, llama, tmp_path_factory):
    """Only the `compare` step keeps the first two problems out of the exports."""
    folder = tmp_path_factory.mktemp("curated")
    tiny.write_lines(folder / "test.jsonl", [{"question": q, "answer": "7"} for q in EVALUATED])
    steps = [
        "profile",
        {"profile": {"id": "of_base", "policy": "base"}},
        {"export": {"keep_shortest": 1}},
        {"export": {"id": "by_js", "gate": {"js": "p60"}}},
        {"compare": {"problems": "test.jsonl", "sampling": {"samples": 1}}},
    ]
    return write_config(
        folder,
        steps=steps,
        models={"other": str(llama.folder / "rl")},
        # Responses that end early, and part in text that tokenises back, give rows of dpo too.
        prompt={"template": "Q: {question}\nA:", "stop": ["e", "a", "n", " "]},
        sampling={"samples": 6, "max_new_tokens": 10, "seed": 2},
    )


@pytest.fixture(scope="module")
def original(config):
    return fp.run(config, config.parent / "run")


@pytest.fixture
def run(original, tmp_path):
    return fp.Run.open(shutil.copytree(original.folder, tmp_path / "runs/run"))


@pytest.fixture
def downloads(monkeypatch):
    """By its button's label, what the last page would download."""
    offered = {}
    monkeypatch.setattr(
        st, "download_button", lambda label, data, *_, **__: offered.update({label: data})
    )
    return offered


@pytest.fixture
def exported(command, tmp_path):
    def export(run, *flags):
        out = tmp_path / "command.jsonl"
        result = command("export", run.folder, "--out", out, "--force", *flags)
        assert result.status == 0 or re.search("No rollout|keeps no|Every rollout", result.err)
        return [] if result.status else rows_in(out)

    return export


def rows_in(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    return rows[0]["rollouts"] if path.suffix == ".json" else rows


def rounded(rows):
    """Another run scores its rollouts in other batches."""
    return json.loads(
        json.dumps(rows), parse_float=lambda text: pytest.approx(float(text), abs=1e-4)
    )


def go(app, **params):
    app.query_params.clear()
    app.query_params.update(params)
    return sound(app.run())


def figure(app, card):
    shown = "".join(element.proto.body for element in app.get("html"))
    return int(re.search(rf">{card}</span><b[^>]*>(\d+)<", shown)[1])


def offered_config(app, key):
    app.session_state[key] = True
    text = next(code.value for code in sound(app.run()).code if code.language == "yaml")
    app.session_state[key] = False
    return text


def run_text(text, folder):
    (path := folder.with_suffix(".yaml")).write_text(text)
    return fp.run(path, folder)


def reproduced(app, run, folder):
    again = run_text(offered_config(app, f"reproduce/{run.folder}"), folder)
    return [row for file in again.steps[-1]["files"] for row in rows_in(Path(file))]


def preview(run, gate, format, step="export"):
    return Preview(Draft(run, step, choices.DatasetChoices.read(run)), gate, format)


class PlainDataset:
    """What the manual says that clicks do, from the run's tables."""

    def __init__(self, run, step):
        self.rows = {r.rollout_id: r for r in run.table("corrections", step=step).itertuples()}
        self.measures = {
            name: {"entropy": row.entropies, "js": row.js} for name, row in self.rows.items()
        }
        self.outside = {r.rollout_id: r for r in run.table("rollouts", step="profile").itertuples()}
        for name, tokens in run.table("tokens", step="profile").groupby("rollout_id"):
            self.measures[name] = {"entropy": tokens.entropy_base, "js": tokens.js}
        self.dropped, self.added, self.by_hand = set(), set(), defaultdict(dict)

    def picked(self, name, gate):
        if name in self.outside and name not in self.added:
            return set()
        level = getattr(gate, gate.kind)
        if isinstance(level, str):
            pooled = np.concatenate([self.measures[each][gate.kind] for each in self.rows])
            level = float(f"{np.percentile(pooled.astype(float), float(level[1:])):.6g}")
        return {
            at for at, value in enumerate(self.measures[name][gate.kind]) if float(value) > level
        }

    def decisions(self, name, gate):
        by_hand = self.by_hand[name]
        return {at for at in self.picked(name, gate) | by_hand.keys() if by_hand.get(at, True)}

    def toggle(self, name, at, gate):
        self.by_hand[name][at] = is_wanted = at not in self.decisions(name, gate)
        if is_wanted == (at in self.picked(name, gate)):
            del self.by_hand[name][at]

    def advantages(self, gate):
        """Of the rollouts that are in the dataset."""
        kept = {
            name: row
            for name, row in self.rows.items()
            if name not in self.dropped
            and (self.decisions(name, gate) or not self.picked(name, gate))
        }
        advantages = {}
        for name, row in kept.items():
            group = [float(r.correct) for r in kept.values() if r.problem_id == row.problem_id]
            advantages[name] = (row.correct - statistics.mean(group)) / (
                statistics.pstdev(group) or 1
            )
        for name, row in self.outside.items():
            if name not in self.dropped and self.decisions(name, gate):
                advantages[name] = 1 if row.correct else -1
        return advantages


@pytest.mark.parametrize("seed", range(len(FORMATS)))
def test_after_any_clicks_the_page_its_download_the_command_and_the_config_agree(
    run, seed, downloads, exported, tmp_path
):
    draw, step = random.Random(seed), ("export", "by_js")[seed % 2]
    plain, key = PlainDataset(run, step), f"{run.folder}/{step}"
    gate = fp.Gate(entropy="p70") if step == "export" else fp.Gate(js="p60")
    addable = [name for name, row in plain.outside.items() if row.problem_id not in "01"]
    app, format = opened(run.folder, "Export", step=step), "reasonmaxxer"

    def review(name, at=0):
        go(
            app,
            page="Export",
            step=step,
            row=name,
            at=str(at),
            gate=param(app, "gate"),
            format=format,
        )

    def move_the_gate():
        nonlocal gate
        kind = draw.choice(["entropy", "js"] if step == "by_js" else ["entropy"])
        sound(app.selectbox(f"{key}/kind").set_value(kind).run())
        way = draw.choice(["percentile", "value"])
        sound(app.selectbox(f"{key}/{kind}/by").set_value(way).run())
        pooled = np.concatenate([plain.measures[name][kind] for name in plain.rows])
        level = draw.choice([n for n in range(5, 96, 10) if n != app.slider[0].value])
        if way == "value":
            level = round(float(np.percentile(pooled, level)), 2)
            level += (
                0.01 * (level == app.slider[0].value) * (1 if level < app.slider[0].max else -1)
            )
        sound(app.slider[0].set_value(float(level)).run())
        gate = fp.Gate(**{kind: level if way == "value" else f"p{level}"})

    def drop():
        review(name := draw.choice([*plain.rows, *sorted(plain.added)]))
        click(app, f"drop/{name}")
        plain.dropped ^= {name}

    def toggle(every_decision=False):
        name = draw.choice(sorted({*plain.rows, *plain.added} - plain.dropped))
        anywhere = [draw.randrange(len(plain.measures[name]["entropy"]))]
        for at in sorted(plain.decisions(name, gate))[:3] if every_decision else anywhere:
            review(name, at)
            click(app, f"toggle/{name}")
            plain.toggle(name, at, gate)

    def add():
        name = draw.choice([name for name in addable if name not in plain.added])
        app.session_state["adding"] = True
        sound(app.run()).selectbox("adding/response").set_value(name)
        app.session_state["adding"] = True
        sound(app.run())
        app.session_state["adding"] = True
        click(app, "add_row")
        plain.added.add(name)

    actions = [move_the_gate, drop, toggle, add, lambda: toggle(True)]
    for action in draw.sample(actions + draw.choices(actions[:3], k=3), 8):
        action()
        assert not app.error
        advantages = plain.advantages(gate)
        expected = {
            (name, at): advantage
            for name, advantage in advantages.items()
            for at in plain.decisions(name, gate)
        }
        rows = exported(run, "--step", step, "--format=decisions")
        written = {(row["rollout_id"], row["position"]): row["advantage"] for row in rows}
        assert written == pytest.approx(expected)
        assert figure(app, "Decisions kept") == len(expected)
        assert figure(app, "Rollouts") == len(advantages)

    for format in FORMATS[seed]:
        sound(app.selectbox(f"{key}/format").set_value(format).run())
        sound(app.segmented_control(f"container/{format}").set_value("jsonl").run())
        rows = exported(run, "--step", step)
        assert figure(app, f"Rows as {format}") == len(rows)
        assert rows
        assert list(map(json.loads, downloads["Download dataset"]().splitlines())) == rows
        assert rounded(rows) == reproduced(app, run, tmp_path / "again")
    assert fp.Run.open(run.folder).record == run.record


def problems_in(text, folder):
    """By step, the questions that a config would give it."""
    given = ProblemSets(parse_experiment(yaml.safe_load(text), folder)).of
    return {name: [problem.question for problem in problems] for name, problems in given.items()}


@pytest.mark.parametrize(
    "keeper",
    [
        {"compare": {"problems": {"limit": 2}}},
        {"sample": {"problems": {"parts": {"test": 2, "rest": None}, "part": "rest"}}},
    ],
)
def test_a_steps_config_keeps_out_what_other_steps_kept_out(write_config, tmp_path, keeper):
    steps = [{"train": {"id": "other"}}, "export", {"train": {"data": "export"}}, keeper]
    whole = write_config(tmp_path, steps=steps).read_text()
    stored = fp.Run(
        tmp_path, {"config": parse_experiment(yaml.safe_load(whole), tmp_path).resolved()}
    )
    for step, needed in (("export", ["export"]), ("train", ["export", "train"])):
        given = problems_in(reproduction.config_text(stored, [step]), tmp_path)
        assert given == dict.fromkeys(needed, tiny.QUESTIONS[2:])


def test_a_steps_config_takes_a_file_for_the_same_models(write_config, tmp_path):
    tiny.write_lines(tmp_path / "r.jsonl", [{"prompt": "Q?", "completion": "a"}])
    whole = write_config(tmp_path, rollouts={"path": "r.jsonl"}, steps=["profile", "export"])
    config = parse_experiment(yaml.safe_load(whole.read_text()), tmp_path).resolved()
    text = reproduction.config_text(fp.Run(tmp_path, {"config": config}), ["export"])
    assert problems_in(text, tmp_path) == {"export": tiny.QUESTIONS}


def test_an_evaluation_problem_cannot_be_added_by_a_click_or_by_a_config(run, exported, tmp_path):
    button = opened(run.folder, "Tokens", response="rl/0/0").button("keep")
    assert button.disabled and button.label == "Kept for evaluation"

    before = exported(run)
    rollouts = run.table("rollouts", step="profile").set_index("rollout_id", drop=False)
    choices.keep_rollout(run, rollouts.loc["rl/0/0"], True, "profile")
    assert exported(run) == before
    assert "evaluation: 1 added response" in opened(run.folder, "Export").info[0].value

    [((name, _), edit)] = choices.DatasetChoices.read(run).by_rollout.items()
    edits = [edit.model_dump() | {"rollout": name}, {"rollout": "base/9/9", "text": "gone"}]
    step = fp.run(run.record["config"], run.folder, {"steps.export.choices.edits": edits}).steps[2]
    assert rows_in(Path(step["files"][0])) == before
    assert "evaluation: 1 added response" in step["findings"][2]
    assert "edits of 1 response in `choices` do not apply" in step["findings"][3]


def test_dropping_a_problems_right_rollouts_leaves_no_advantage_and_no_verl_row(run):
    table, gate = run.table("corrections", step="export"), fp.Gate(entropy="p10")
    problem = table.problem_id[0]
    for row in table[(table.problem_id == problem) & table.correct].to_dict("records"):
        choices.keep_rollout(run, row, False)
    whole, verl = (preview(run, gate, format) for format in ("reasonmaxxer", "verl"))
    rows = [json.loads(line) for line in whole.file("a.jsonl").splitlines()]
    assert {row["advantage"] for row in rows if row["problem_id"] == problem} == {0}
    assert b"with both outcomes" not in whole.file("a.jsonl", card=True)
    problems = [
        json.loads(row)["extra_info"]["problem_id"] for row in verl.file("a.jsonl").splitlines()
    ]
    assert set(problems) == set(table.problem_id) - {problem}
    assert b"the edits left with one outcome" in verl.file("a.jsonl", card=True)
    assert "left 1 problem with one outcome" in text_of(opened(run.folder, "Export"))


def test_with_graded_rewards_a_drop_can_turn_a_better_rollout_into_a_worse_one():
    rewards = np.array([0, 0.6, 0.8, 1])
    rows = [
        {"rollout_id": str(n), "problem_id": "p", "token_ids": [1], "decisions": [0]}
        | {"outcome": "reward", "reward": reward, "advantage": 1, "better": reward > 0}
        for n, reward in enumerate(rewards)
    ]
    Curation({"0": RolloutEdit(text="", dropped=True)}).apply(rows)
    assert [row["advantage"] for row in rows[1:]] == pytest.approx(zscore(rewards[1:]))
    assert [row["better"] for row in rows[1:]] == [False, None, True]


def test_tokens_marks_what_the_dataset_holds_and_brings_back_no_rollout_unasked(run, exported):
    rows = exported(run, "--format=decisions")
    name = rows[0]["rollout_id"]
    decisions = {row["position"] for row in rows if row["rollout_id"] == name}
    rollout = run.table("corrections", step="export", where={"rollout_id": name}).iloc[0]
    app = opened(run.folder)

    def label(at):
        go(app, page="Tokens", profile="of_base", response=name, token=str(at))
        return app.button("keep").label

    marks = {at for at in range(len(rollout.token_ids)) if label(at).startswith("In the dataset")}
    assert marks == decisions
    for at in decisions:
        label(at)
        assert click(app, "keep").button("keep").label.startswith("Add to dataset")
    assert len(exported(run)) == len(exported(run, "--no-choices")) - 1

    choices.forget_edits(run)
    choices.keep_rollout(run, rollout, False)
    assert go(app, page="Export", row=name).button(f"toggle/{name}").disabled
    with pytest.raises(fp.InputError, match="Keep it again"):
        choices.keep_token(run, rollout, 0, True)
    assert label(min(decisions)).startswith("Dropped")
    assert click(app, "keep").button("keep").label.startswith("In the dataset")


def test_a_dataset_of_added_tokens_is_reproduced_and_its_settings_reach_a_later_step(
    write_config, exported, tmp_path
):
    training = {"train": {"exclude": {"path": "problems.jsonl", "limit": 1}}}
    experiment = load_experiment(write_config(tmp_path, steps=["profile", training]), {})
    run = execute(experiment, tmp_path / "run", only="profile")
    click(opened(run.folder, "Tokens", response="rl/3/1", token="1"), "keep")
    app = opened(run.folder, "Export")
    sound(app.slider[0].set_value(20.0).run())
    sound(app.selectbox(f"{run.folder}/None/format").set_value("decisions").run())
    [row] = exported(run)
    chosen = Draft(run, None, choices.DatasetChoices.read(run)), fp.Gate(entropy="p20"), "decisions"
    again = run_text(reproduction.written_out(dataset_config(*chosen)), tmp_path / "again")
    assert rounded([row]) == rows_in(Path(again.steps[-1]["files"][0]))
    assert figure(opened(again.folder, "Export"), "Decisions kept") == 1

    [offered] = yaml.safe_load(app.code[-1].value)
    assert offered["export"]["gate"] == {"entropy": "p20"} and offered["export"]["exclude"]
    assert offered["export"]["format"] == "decisions"
    run = fp.run(run.record["config"] | {"steps": ["profile", "export"]}, run.folder)
    app = opened(run.folder, "Export", step="export")
    assert (app.slider[0].value, figure(app, "Rows as decisions")) == (20, len(exported(run)))
    assert click(app, "reset").slider[0].value == 70 and "gen_index" in exported(run)[0]


def test_a_gate_that_the_step_cannot_serve_is_named_and_not_used(run, exported, no_models):
    before = exported(run)
    choices.choose(run, None, gate=fp.Gate(js="p10"))
    assert "`js>p10`" in opened(run.folder, "Export").info[0].value and exported(run) == before


def test_the_command_writes_the_downloaded_decisions_with_no_model(run, exported, no_models):
    lines = preview(run, fp.Gate(entropy="p70"), "decisions").file("a.jsonl").splitlines()
    assert exported(run, "--format=decisions") == list(map(json.loads, lines))


def test_showing_a_gate_the_other_way_does_not_move_it(run):
    choices.choose(run, "export", gate=fp.Gate(entropy=1.0))
    app, key = opened(run.folder, "Export"), f"{run.folder}/export/entropy/by"
    before = figure(app, "Decisions kept")
    for way in ("percentile", "value"):
        assert figure(sound(app.selectbox(key).set_value(way).run()), "Decisions kept") == before
    assert app.slider[0].value == 1
    assert choices.DatasetChoices.read(run).settings["export"].gate == fp.Gate(entropy=1.0)


def test_a_verified_dataset_says_why_a_wider_gate_adds_nothing(write_config, exported, tmp_path):
    options = {"gate": {"entropy": "p30"}, "verify": 20, "verify_samples": 8, "format": "decisions"}
    config = write_config(tmp_path, steps=[{"export": options}], sampling={"max_new_tokens": 2})
    run = fp.run(config, tmp_path / "run")
    app, confirmed = opened(run.folder, "Export"), run.table("decision_evidence").confirmed.sum()
    sound(app.slider[0].set_value(0.0).run())
    assert f"confirmed {confirmed}, of which this gate picks {confirmed}" in app.info[0].value
    rows = exported(run)
    assert len(rows) == confirmed > 0 and rounded(rows) == reproduced(app, run, tmp_path / "again")


def test_the_offered_training_takes_the_pages_dataset_and_its_edits_can_be_undone(run, exported):
    row = run.table("corrections", step="export").iloc[0]
    choices.keep_rollout(run, row, False)
    app = opened(run.folder, "Export")
    sound(app.slider[0].set_value(40.0).run())
    config = yaml.safe_load(offered_config(app, "train"))
    config["steps"][-1]["train"] |= QUICK
    rows, trained = exported(run), fp.run(config, run.folder)
    [file] = map(Path, trained.steps[-2]["files"])
    assert rows_in(file) == rows and trained.table("training_data").data[0] == file.name
    assert {"0", "1"}.isdisjoint(trained.table("trials", step="train").problem_id)

    choices.forget_edits(run)
    app = opened(run.folder, "Export", step="export_curated", row=row.rollout_id)
    assert figure(app, "Rollouts") == len(rows)
    assert figure(click(app, f"drop/{row.rollout_id}"), "Rollouts") == len(rows) + 1


def test_a_link_cannot_bring_in_a_gate_and_another_steps_gate_does_not_carry_over(run):
    for gate in ("js=p10", '{"function": "x.py:f"}', "entropy=much"):
        app = opened(run.folder, "Export", gate=gate, format="csv")
        assert len(app.warning) == 2 and app.slider[0].value == 70
    assert go(sound(app.slider[0].set_value(20.0).run()), page="Export").slider[0].value == 70
    sound(app.slider[0].set_value(30.0).run())
    assert sound(app.segmented_control("pick/step").set_value("by_js").run()).slider[0].value == 60


def test_every_profiled_response_can_be_reached_in_a_list_that_is_cut(run, monkeypatch):
    monkeypatch.setattr(parts, "MOST_LISTED", 15)
    app, listed = opened(run.folder, "Export"), []
    for start in (None, 15, 30):
        if start is not None:
            app.selectbox("adding/part").set_value(start)
        app.session_state["adding"] = True
        listed += sound(app.run()).selectbox("adding/response").options
    assert app.selectbox("adding/part").options[-1] == "31 to 36 of 36"
    assert {name.split()[0] for name in listed} == {
        *run.table("rollouts", step="profile").rollout_id
    }


def test_a_response_in_another_tokenizers_ids_stays_out(write_config, llama, exported, tmp_path):
    pair = {}
    for role in ("base", "rl"):
        pair[role] = str(shutil.copytree(llama.folder / role, tmp_path / role))
        stored = json.loads((file := tmp_path / role / "tokenizer.json").read_text())
        ids = stored["model"]["vocab"]
        ids["a"], ids["b"] = ids["b"], ids["a"]
        file.write_text(json.dumps(stored))
    steps = [{"profile": {"pair": pair}}, "export"]
    config = write_config(tmp_path, steps=steps, sampling={"max_new_tokens": 3})
    run = fp.run(config, tmp_path / "run")
    assert opened(run.folder, "Tokens").button("keep").disabled

    before = exported(run)
    choices.keep_rollout(run, run.table("rollouts", step="profile").iloc[0], True, "profile")
    assert exported(run) == before != []
    assert "another tokenizer" in opened(run.folder, "Export").info[0].value
