"""Every page under AppTest. Jobs run in this process; test_jobs.py has the real ones."""

import json
import os

import pytest
import tiny
import yaml
from app_pages import chart_titles, click, opened, param, sound, text_of

import forkpoint as fp
from forkpoint.app.browser.shell import pages
from forkpoint.app.jobs import launcher
from forkpoint.experiments.curation.choices import DatasetChoices, ExportOverrides

pytestmark = pytest.mark.usefixtures("jobs_run_here")
PAGES = [*pages(), "Runs"]


def test_every_page_draws_each_of_its_steps_figures(rich, no_models):
    app, drawn = opened(rich.folder), set()

    def note():
        assert not app.error
        drawn.update(chart_titles(app))

    for page in PAGES:
        click(app, f"page/{page}")
        note()
        for group in [
            control
            for control in app.get("button_group")
            if control.key in ("pick/step", "pick/charts")
        ]:
            for option in group.options:
                sound(app.segmented_control(group.key).set_value(option.replace("\\", "")).run())
                note()
    stored = {
        c["title"] for s in rich.record["steps"] if s["name"] != "export" for c in s["charts"]
    }
    assert drawn == stored | {"pass@k"}


def test_findings_has_the_answer_the_figures_and_the_warnings(editable):
    record = editable.record | {"warnings": ["The *templates* differ."]}
    (editable.folder / "run.json").write_text(json.dumps(record))
    app, gain = opened(editable.folder), editable.steps[1]["summary"]["gain"]
    assert (
        all(said in text_of(app) for said in editable.takeaways)
        and "templates" in app.warning[0].value
    )
    assert "{:+.1f} points({:+.1f} to {:+.1f})".format(
        *(100 * v for v in gain.values())
    ) in text_of(app)


def test_each_page_of_a_bare_run_says_what_to_run_and_runs_it(write_config, tmp_path):
    run = fp.run(write_config(tmp_path, steps=[{"sample": {"policy": "base"}}]), tmp_path / "run")
    for page in PAGES[:-2]:
        app = opened(run.folder, page)
        assert app.code and not app.error
        for offered in app.code:
            config = run.record["config"] | {"steps": yaml.safe_load(offered.value)}
            fp.experiments.config.parse_experiment(config, tmp_path)
    app = click(opened(run.folder, "Tokens"), "add/token profile")
    assert param(app, "response").startswith("rl/") and app.button("fork")


def test_a_link_opens_its_token_and_a_wrong_one_says_so(rich):
    app = opened(rich.folder.parent, "Tokens", run="rich", response="rl/3/1", token="1")
    assert "Token 1." in text_of(app) and "breaks 3" in text_of(app)
    assert "no run" in opened(rich.folder.parent, "Tokens", run="../x").warning[0].value
    app = opened(rich.folder, "Tokens", response="rl/9/9", token="-1", show="fork")
    assert "no response" in app.warning[0].value
    top = rich.table("tokens", step="profile", where={"rollout_id": param(app, "response")})
    assert int(param(app, "token")) == top.js.where(top.rank_base_of_rl_top > 1).argmax()
    assert not (rich.folder / "live").exists()


def test_a_fork_and_a_trace_in_the_app_are_those_of_the_library(editable, llama):
    place = editable.table("decisions", step="forks")
    app = opened(
        editable.folder, "Tokens", response=place.rollout_id[0], token=str(place.position[0])
    )
    assert "RL's token" in text_of(click(app, "fork"))
    assert "Direct effects" in text_of(click(app, "trace"))
    assert "two lenses" in text_of(click(app, "lens"))
    fork, trace = (
        fp.Run.open(next(editable.folder.glob(f"live/{a}-*"))) for a in ("fork", "trace")
    )
    texts = fork.table("fork_continuations").query("sample_index < 2").text.tolist()
    assert texts == editable.table("fork_continuations").text.tolist()
    effects = fp.patch(llama.pair, place).effects.effect
    assert trace.table("effects", step="patch").effect.tolist() == pytest.approx(effects, abs=1e-4)


def test_a_token_on_which_the_models_agree_can_be_forked_too(editable):
    row = editable.table("tokens", step="profile").query("rank_base_of_rl_top == 1").iloc[0]
    app = opened(editable.folder, "Tokens", response=row.rollout_id, token=str(row.position))
    assert not click(app, "fork").error
    cells = fp.Run.open(next(editable.folder.glob("live/fork-*"))).table("forks")
    assert cells.token_id.nunique() == 2


def test_a_minimal_fix_that_is_found_live_is_the_steps(editable):
    fix = editable.table("minimal_fixes").dropna(subset="size").iloc[0]
    assert "greedily" in text_of(
        opened(editable.folder, "Tokens", response=f"rl/{fix.problem_id}/0")
    )
    run = fp.run(editable.record["config"] | {"steps": ["profile"]}, editable.folder)
    app = click(opened(run.folder, "Tokens", response=f"rl/{fix.problem_id}/0"), "fix")
    live_fixes = fp.Run.open(next(run.folder.glob("live/fix-*"))).table("minimal_fixes")
    assert live_fixes.marked_text.tolist() == [fix.marked_text] and "greedily" in text_of(app)


@pytest.mark.parametrize("problems", [None, "problems.jsonl"])
def test_a_run_of_a_files_responses_has_every_page_and_action(
    rich, write_config, tmp_path, problems
):
    fix = rich.table("minimal_fixes").dropna(subset="size").iloc[0]
    asked = rich.table("problems", step="profile").set_index("problem_id")
    sampled = rich.table("rollouts", step="profile").query("sample_index == 0")
    # The file has the prompts in an order of its own, and the fixable one is not in its place.
    others = sampled[sampled.problem_id != fix.problem_id].to_dict("records")
    wanted = sampled[sampled.problem_id == fix.problem_id].to_dict("records")
    place = int(fix.problem_id == "0")
    rows = [
        {"prompt_token_ids": row["prompt_ids"].tolist(), "token_ids": row["token_ids"].tolist()}
        | {"gold": asked.answer[row["problem_id"]]}
        for row in [*others[:place], *wanted, *others[place:]]
    ]
    tiny.write_lines(tmp_path / "responses.jsonl", rows)
    changes = {"problems": problems, "sampling": rich.record["config"]["sampling"]}
    steps = [{"profile": {"policy": "base"}}]
    config = write_config(tmp_path, steps=steps, rollouts="responses.jsonl", **changes)
    run = fp.run(config, tmp_path / "run")
    assert not any(opened(run.folder, page).error for page in PAGES)
    app = opened(run.folder, "Tokens", response=f"file/base/p{place}/0")
    for action in ("fork", "trace", "lens", "keep", "fix"):
        assert not click(app, action).error
    live_fixes = fp.Run.open(next(run.folder.glob("live/fix-*"))).table("minimal_fixes")
    assert live_fixes.marked_text.tolist() == [fix.marked_text]
    assert not opened(run.folder, "Export").error
    lens = fp.Run.open(next(run.folder.glob("live/lens-*")))
    again = fp.run(lens.record["config"], tmp_path / "again")
    assert again.table("decisions").rollout_id.tolist() == [f"file/base/p{place}/0"]


def test_moving_the_gate_recounts_at_once_and_leaves_another_tab_alone(editable):
    app, other = opened(editable.folder, "Export"), opened(editable.folder, "Export")
    before = text_of(other).partition("Kept most often")[0]
    assert "Decisions kept" in before
    sound(app.slider[0].set_value(20.0).run())
    shares = fp.export(
        editable.table("corrections", step="export"),
        editable.folder / "x.json",
        fp.Gate(entropy="p20"),
    )
    assert f"Decisions kept{shares['decisions']}" in text_of(app)
    assert DatasetChoices.read(editable).settings["export"].gate == fp.Gate(entropy="p20")
    assert text_of(sound(other.run())).startswith(before)
    assert opened(editable.folder, "Export").slider[0].value == 20
    assert f"Rollouts{shares['rollouts'] - 1}from" in text_of(
        click(app, f"drop/{param(app, 'row')}")
    )


def test_a_tab_stores_only_what_it_changed_and_each_gate_keeps_its_level(editable):
    app, other, key = (
        opened(editable.folder, "Export"),
        opened(editable.folder, "Export"),
        f"{editable.folder}/export",
    )
    sound(app.slider[0].set_value(20.0).run())
    for kind in ("random", "entropy"):
        sound(app.selectbox(f"{key}/kind").set_value(kind).run())
    sound(other.selectbox(f"{key}/format").set_value("sft").run())
    assert DatasetChoices.read(editable).settings["export"] == ExportOverrides(
        gate=fp.Gate(entropy="p20"), format="sft"
    )
    assert "not those stored" in other.warning[0].value
    assert click(app, "reset").slider[0].value == 70
    assert DatasetChoices.read(editable).settings["export"] == ExportOverrides()


def test_an_added_rollout_stays_listed_when_it_is_emptied_or_dropped(editable):
    click(opened(editable.folder, "Tokens", response="rl/3/1", token="1"), "keep")
    added, app = (
        DatasetChoices.read(editable),
        opened(editable.folder, "Export", row="rl/3/1", at="1"),
    )
    for button in ("toggle", "drop"):
        assert param(click(app, f"{button}/rl/3/1"), "row") == "rl/3/1"
        assert DatasetChoices.read(editable) != added
        click(app, f"{button}/rl/3/1")
        assert DatasetChoices.read(editable) == added


def test_every_gate_and_format_can_be_chosen(editable):
    app = opened(editable.folder, "Export", step="by_js")
    key = f"{editable.folder}/by_js"
    formats = [*app.selectbox(f"{key}/format").options, "sft"]
    for kind, format in zip(fp.workbench.engine.gate.GATE_KINDS[::-1], formats, strict=True):
        app.selectbox(f"{key}/format").set_value(format)
        sound(app.selectbox(f"{key}/kind").set_value(kind).run())
        if kind not in ("random", "disagree"):
            sound(app.selectbox(f"{key}/{kind}/by").set_value("value").run())
        stored = DatasetChoices.read(editable).settings["by_js"]
        assert (stored.gate.kind, stored.format or "reasonmaxxer", len(app.error)) == (
            kind,
            format,
            0,
        )


def test_the_playground_goes_on_from_an_edit_and_its_python_repeats_it(editable):
    app = opened(editable.folder, "Playground")
    app.text_area[0].set_value("What is 2 plus 2?")
    sound(next(button for button in app.button if button.label == "Profile").click().run())
    first = fp.Run.open(editable.folder / "live" / param(app, "play")).table("rollouts").iloc[0]
    at = int(param(app, "at"))
    app.text_input("play/typed").set_value(" 八")
    click(app, "go_on")
    second = fp.Run.open(editable.folder / "live" / param(app, "play"))
    ids = second.table("rollouts").token_ids[0].tolist()
    assert ids[:at] == first.token_ids[:at].tolist() and " 八" in second.table("rollouts").text[0]
    assert app.text_area[0].value == "What is 2 plus 2?"
    assert "data-tokens" in fp.report(second, editable.folder / "play.html").read_text()
    exec(app.code[0].value, names := {})
    assert names["rollouts"].token_ids[0].tolist() == ids
    assert names["tokens"].js.tolist() == pytest.approx(second.table("tokens").js.tolist())


def test_with_no_run_it_offers_the_demo(tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr(launcher, "start_experiment", lambda *given: started.append(given))
    sound(opened(tmp_path).button[0].click().run())
    [(job, config)] = started
    assert job.folder == tmp_path / "runs/demo" and "SmolLM2" in config["pair"]["base"]["path"]


def test_a_run_starts_from_the_form_or_a_config_and_is_compared(editable, llama):
    app = opened(editable.folder.parent, "Runs")
    sound(app.segmented_control("runs/view").set_value("New run").run())
    assert "Base model" in click(app, "new/start").error[0].value
    given = {role: str(llama.folder / role) for role in ("base", "rl")}
    for key, value in (given | {"problems": editable.record["config"]["problems"]["path"]}).items():
        app.text_input(f"new/{key}").set_value(value)
    app.number_input("new/max_new_tokens").set_value(3)
    app.multiselect("new/steps").set_value(["profile"])
    assert param(click(app, "new/start"), "run") == "run"
    assert fp.Run.open(editable.folder.parent / "run").steps[0]["state"] == "done"

    sound(app.segmented_control("runs/view").set_value("Compare").run())
    assert "sampling.max_new_tokens311" in text_of(app) and len(app.get("plotly_chart")) == 2
    sound(app.segmented_control("runs/view").set_value("New run").run())
    sound(app.radio("new/way").set_value("A config").run())
    text = app.text_area[0].value
    for name, config, said in (
        ("editable", text, "already"),
        ("../up", text, "cannot name"),
        ("new", "a: [", "YAML"),
    ):
        app.text_input[0].set_value(name)
        app.text_area[0].set_value(config)
        assert said in click(app, "new/start").error[0].value
    app.text_area[0].set_value(text.replace("problems.jsonl", "gone.jsonl"))
    assert "gone" in click(app, "new/start").error[0].value
    assert not (editable.folder.parent / "new").exists()
    app.text_area[0].set_value(text.replace("/base", "/base/.."))
    assert click(app, "new/start").error
    assert "/base" not in click(app, "edit").text_area[0].value
    app.text_area[0].set_value(text)
    assert (
        not click(app, "edit/start").error and fp.Run.open(editable.folder.parent / "new").headline
    )


def test_damage_gets_one_error_and_no_traceback(editable):
    (editable.folder / "choices.json").write_text("{")
    assert "damaged" in opened(editable.folder, "Export").error[0].value
    for shard in (editable.folder / "shards/tokens").iterdir():
        shard.write_bytes(b"")
    os.utime(editable.folder / "run.json")
    assert "missing or damaged" in opened(editable.folder, "Tokens").error[0].value
    (editable.folder / "run.json").write_text("{")
    for page in PAGES:
        assert ["damaged" in error.value for error in opened(editable.folder, page).error] == [True]
