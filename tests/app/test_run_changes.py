"""Adding to a run, editing it, and starting one, under AppTest. Jobs run in this process."""

import json
import re
import shutil
from pathlib import Path

import pytest
import tiny
import yaml
from app_pages import click, opened, param, sound, text_of

import forkpoint as fp
from forkpoint.app.browser.library import status_of
from forkpoint.app.browser.notices import plain
from forkpoint.app.jobs.job import Job
from forkpoint.app.views import differences
from forkpoint.experiments import needs, revision, steps
from forkpoint.experiments.config import parse_experiment
from forkpoint.experiments.curation import choices
from forkpoint.experiments.plan import Plan
from forkpoint.experiments.registry import built_in

pytestmark = pytest.mark.usefixtures("jobs_run_here")
SMALL = {"samples": 2, "max_new_tokens": 5}
PATH = "add/path through `pair.checkpoints`"


@pytest.fixture(scope="module")
def original(write_config, tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    return fp.run(write_config(folder, steps=["profile", "export"], sampling=SMALL), folder / "run")


@pytest.fixture
def run(original, tmp_path):
    """A copy. Its file of problems is put back after the test."""
    yield fp.Run.open(shutil.copytree(original.folder, tmp_path / "runs" / "run"))
    change_a_problem(original, tiny.QUESTIONS[0])


def stored(run):
    return (run.folder / "run.json").read_bytes()


def said(elements):
    return " ".join(element.value for element in elements).replace("\\", "")


def change_a_problem(run, question="What is 1 plus 1?"):
    rows = [{"question": q, "answer": "7"} for q in (question, *tiny.QUESTIONS[1:])]
    tiny.write_lines(Path(run.record["config"]["problems"]["path"]), rows)


def break_step(monkeypatch, name, error):
    def fail(*_):
        raise error

    monkeypatch.setattr(built_in()[name], "run", fail)


def edit(run, change):
    app = opened(run.folder, "Runs", runs="Edit config")
    config = yaml.safe_load(app.text_area[0].value)
    app.text_area[0].set_value(yaml.safe_dump(config | change))
    return click(app, "edit/start")


def test_an_addition_runs_only_the_new_step(run, monkeypatch):
    ran, outcome_of = [], steps.outcome_of
    monkeypatch.setattr(steps, "outcome_of", lambda s, *r: ran.append(s.id) or outcome_of(s, *r))
    app = click(opened(run.folder, "Circuits"), "add/lenses")
    assert ran == ["lens"] and not app.error and not app.warning
    assert fp.Run.open(run.folder).record["steps"][:2] == run.record["steps"]


def test_changed_problems_are_not_computed_again_without_consent(run):
    choices.keep_rollout(run, run.table("rollouts", step="export").iloc[0].to_dict(), False)
    before, shards = stored(run), set(run.folder.rglob("*.parquet"))
    change_a_problem(run)
    app = click(opened(run.folder, "Circuits"), "add/lenses")
    assert "Adding 'lens' would not keep" in said(app.warning) and "An edit" in said(app.warning)
    redone = "`profile`, `export` .* computed again, because the problems have changed .1 gone"
    assert re.search(redone, said(app.warning))
    assert (stored(run), set(run.folder.rglob("*.parquet"))) == (before, shards)
    assert not click(app, "withdraw").warning and status_of(run.folder).state == "done"

    click(app, "add/lenses")
    change_a_problem(run, "What is 2 plus 2?")  # The consent was not to this.
    assert click(app, "go_ahead").warning and stored(run) == before
    click(app, "go_ahead")
    after = fp.Run.open(run.folder)
    assert [step["state"] for step in after.steps] == ["done"] * 3
    assert "What is 2 plus 2?" in set(after.table("problems", step="profile").question)


def test_checkpoints_are_asked_for_and_wrong_ones_leave_the_run_finished(run, llama, tmp_path):
    app, before = opened(run.folder, "Trajectory"), stored(run)
    assert app.button(PATH).disabled and "Fill in “Checkpoints”" in said(app.caption)
    sound(app.text_input[0].set_value(f"{tmp_path}/step-*").run())
    assert app.button(PATH).disabled and "In “Checkpoints”: no folder" in said(app.caption)

    # Only the models' files show that this is no earlier checkpoint.
    sound(app.text_input[0].set_value(str(llama.folder / "rl")).run())
    assert "did not work, and the run is as it was" in said(click(app, PATH).error)
    assert stored(run) == before and status_of(run.folder).state == "done"
    assert not click(app, "withdraw").error

    tiny.save(tiny.nudged(llama.base, 0.02), tmp_path / "step-1")
    sound(app.text_input[0].set_value(f"{tmp_path}/step-*").run())
    assert not click(app, PATH).error
    after = fp.Run.open(run.folder)
    assert after.record["steps"][:2] == run.record["steps"] and len(after.table("trajectory"))

    config = after.record["config"]
    other = tiny.save(tiny.nudged(llama.base, 0.03), tmp_path / "step-2")
    config["steps"][2]["trajectory"]["pair"]["checkpoints"] = [str(other)]
    with pytest.raises(revision.NeedsConsent, match="the checkpoints change"):
        revision.revise(config, run.folder)


@pytest.mark.parametrize("error", [fp.InputError("No luck."), KeyboardInterrupt()])
def test_a_failed_or_stopped_addition_is_withdrawn(run, monkeypatch, error):
    break_step(monkeypatch, "lens", error)
    monkeypatch.setattr(Job, "should_stop", True)
    monkeypatch.setattr("_thread.interrupt_main", lambda: None)  # Here, that thread is pytest's.
    before, app = stored(run), click(opened(run.folder, "Circuits"), "add/lenses")
    assert "Adding 'lens'" in said([*app.error, *app.info]) and stored(run) != before
    assert click(app, "page/Decisions").button("add/forks").disabled
    assert "unfinished steps" in said(app.caption)
    click(app, f"again/{run.folder}")
    assert not click(app, "withdraw").error and not app.button("add/forks").disabled
    assert stored(run) == before and status_of(run.folder).state == "done"


def test_withdrawing_brings_back_results_but_not_a_file_that_was_written_over(run, monkeypatch):
    tokens = run.table("tokens", step="profile")
    change_a_problem(run)
    break_step(monkeypatch, "lens", fp.InputError("No luck."))
    app = click(click(opened(run.folder, "Circuits"), "add/lenses"), "go_ahead")
    assert not fp.Run.open(run.folder).table("tokens", step="profile").equals(tokens)
    click(app, "withdraw")
    after = fp.Run.open(run.folder)
    assert after.table("tokens", step="profile").equals(tokens)
    assert [step["state"] for step in after.steps] == ["done", "interrupted"]


def test_a_change_from_a_shell_is_not_withdrawn_by_the_app(run, monkeypatch):
    break_step(monkeypatch, "lens", fp.InputError("No luck."))
    click(opened(run.folder, "Circuits"), "add/lenses")
    with pytest.raises(fp.InputError):
        fp.run(run.record["config"] | {"steps": ["reranking", "lens"]}, run.folder)
    assert "withdraw" not in [button.key for button in opened(run.folder).button]


def test_a_config_is_edited_in_place_and_says_what_it_would_not_keep(run):
    before = stored(run)
    assert "samples" in said(edit(run, {"sampling": {"samples": 0}}).error)
    app = edit(run, {"steps": [{"profile": {"cutoff": 0.3}}]})
    assert re.search("`profile` .* computed again, because the settings", said(app.warning))
    assert re.search("`export` .* leave the run", said(app.warning))
    assert "steps.profile.cutoff0.10.3" in text_of(app)
    assert stored(run) == before
    click(app, "go_ahead")
    [step] = fp.Run.open(run.folder).record["config"]["steps"]
    assert step["profile"]["cutoff"] == 0.3 and status_of(run.folder).state == "done"
    assert list(run.folder.parent.iterdir()) == [run.folder]


def test_a_changed_model_or_reward_is_noticed(write_config, llama, tmp_path):
    pair = {"base": str(llama.folder / "base"), "rl": str(tiny.save(llama.rl, tmp_path / "rl"))}
    config = write_config(tmp_path, pair=pair, steps=["sample"], sampling=SMALL)
    run = fp.run(config, tmp_path / "run")
    (tmp_path / "reward.py").write_text("def even(text, answer):\n    return True\n")
    with pytest.raises(revision.NeedsConsent, match="an input has changed"):
        revision.revise(run.record["config"], run.folder)
    tiny.save(tiny.nudged(llama.base, 0.3), tmp_path / "rl")
    with pytest.raises(revision.NeedsConsent, match=r"the files of .*rl have changed"):
        revision.revise(run.record["config"], run.folder)


def test_a_step_that_cannot_work_is_disabled_with_the_reason(write_config, llama, tmp_path):
    pair = {"base": str(llama.folder / "base")}
    config = write_config(tmp_path, pair=pair, steps=["sample"], sampling=SMALL, grading=None)
    tiny.write_lines(tmp_path / "problems.jsonl", [{"question": q} for q in tiny.QUESTIONS])
    run = fp.run(config, tmp_path / "run")
    app = opened(run.folder, "Decisions")
    assert app.button("add/forks").disabled and "have no answers" in said(app.caption)
    assert click(app, "page/Tokens").button("add/token profile").disabled
    sound(app.text_input[0].set_value(str(llama.folder / "rl")).run())
    assert click(app, "add/token profile").button("lens")
    (tmp_path / "problems.jsonl").unlink()
    assert click(app, "page/Circuits").button("add/lenses").disabled
    assert "problems.jsonl, and nothing is there" in said(app.caption)


def test_what_a_step_is_said_to_need_is_what_its_own_check_asks_for(llama, tmp_path):
    for name, answer in (("graded", {"answer": "7"}), ("ungraded", {})):
        rows = [{"question": question} | answer for question in tiny.QUESTIONS]
        tiny.write_lines(tmp_path / f"{name}.jsonl", rows)
    pair = {role: str(llama.folder / role) for role in ("base", "rl")}
    early = str(tiny.save(tiny.nudged(llama.base, 0.02), tmp_path / "step-1"))
    whole = {"pair": pair | {"checkpoints": early}, "problems": "graded.jsonl", "prompt": "abel"}
    pairs = {}
    for name in built_in().keys() - {"transfer", "compare", "agreement"}:
        for lacking, is_needed in (
            ({"pair": pair}, lambda step, _: needs.needs_checkpoints(step)),
            ({"pair": {"base": pair["base"]}}, lambda step, _: needs.needs_rl(step)),
            ({"problems": "ungraded.jsonl"}, needs.needs_answers),
        ):
            experiment = parse_experiment(whole | lacking | {"steps": [name]}, tmp_path)
            try:
                is_refused = not Plan(experiment, tmp_path / "run", pairs)
            except fp.InputError:
                is_refused = True
            assert is_refused == is_needed(experiment.steps[0], experiment), (name, lacking)


@pytest.fixture
def form(llama, tmp_path):
    """Filled in, in a folder with no run."""
    rows = [{"question": question, "answer": "7"} for question in tiny.QUESTIONS]
    tiny.write_lines(tmp_path / "problems.jsonl", rows)
    (tmp_path / "runs").mkdir()
    app = opened(tmp_path / "runs")
    for role in ("base", "rl"):
        app.text_input(f"new/{role}").set_value(str(llama.folder / role))
    app.text_input("new/problems").set_value(str(tmp_path / "problems.jsonl"))
    app.number_input("new/max_new_tokens").set_value(8)
    app.multiselect("new/steps").set_value(["profile"])
    return sound(app.run())


def type_prompt(app, template):
    app.selectbox("new/prompt").options.append(template)  # As the browser does with a typed one.
    return sound(app.selectbox("new/prompt").set_value(template).run())


def test_the_form_stops_responses_at_the_next_question_or_at_what_is_typed(form, tmp_path):
    assert "no stop string" in said(type_prompt(form, "{question} =").warning)
    template = "Q: One?\\nA: 1\\nQ: {question}\\nA:"
    assert "“\\nQ:”" in text_of(type_prompt(form, template)) and not form.warning
    assert yaml.safe_load(form.code[0].value)["prompt"]["stop"] == ["\nQ:"]
    form.text_area("new/stop").set_value("e\n\\n")
    type_prompt(form, template)
    form.selectbox("new/prompt").options.append(template)
    run = fp.Run.open(tmp_path / "runs" / param(click(form, "new/start"), "run"))
    assert run.record["config"]["prompt"]["stop"] == ["e", "\n"]
    rollouts = run.table("rollouts")
    assert not rollouts.text.str.contains("e").any() and (rollouts.finish != "length").any()


def test_the_forms_errors_name_its_fields(form):
    for widget, key, value, error in (
        ("text_input", "rl", "", "“RL-trained model” is empty"),
        ("text_input", "base", "/nowhere/base", "“Base model” names /nowhere/base"),
        ("text_input", "problems", "gone.jsonl", "“Problems” names"),
        ("number_input", "samples", 10**7, "“Samples of each” is 10000000"),
        ("text_area", "stop", "Q:", "“Stop strings” belong to a prompt"),
        ("multiselect", "steps", ["trajectory"], "“Checkpoints” is empty"),
    ):
        usual = getattr(form, widget)(f"new/{key}").value
        getattr(form, widget)(f"new/{key}").set_value(value)
        assert error in said(click(form, "new/start").error)
        getattr(form, widget)(f"new/{key}").set_value(usual)


def test_a_run_that_never_started_is_tried_again_under_its_name_or_removed(form, llama, tmp_path):
    (empty := tmp_path / "model").mkdir()
    form.text_input("new/rl").set_value(str(empty))
    assert click(form, "new/start").error and param(form, "run") == "run"
    copy = shutil.copytree(tmp_path / "runs/run", tmp_path / "runs/copy")
    assert click(form, "form").text_input("new/name/run").value == "run"
    form.text_input("new/rl").set_value(str(llama.folder / "rl"))
    assert not click(form, "new/start").error and status_of(tmp_path / "runs/run").state == "done"

    app = opened(copy)
    (copy / "notes.txt").write_text("Not forkpoint's.")
    assert "not removed" in said(click(app, "remove").error)
    (copy / "notes.txt").unlink()
    app = click(opened(copy), "remove")
    assert not copy.exists() and param(app, "run") == "run"
    assert "no run" not in said(app.warning)


def test_settings_are_compared_in_words(finished):
    config = json.loads(json.dumps(finished.record["config"]))
    config["prompt"]["stop"] = ["\n", "Q: "]
    config["steps"][0]["profile"] |= {"sampling": {"seed": 3}, "truncated": True}
    config["steps"][1]["cross_sample"]["gates"] = [{"js": 0.1}, {"entropy": "p50"}]
    runs = {"a": finished, "b": fp.Run(finished.folder, {"config": config})}
    assert differences.setting_differences(runs).to_numpy().tolist() == [
        ["prompt.stop", "e", "↵, “Q: ”"],
        ["steps.profile.sampling.seed", "0", "3"],
        ["steps.profile.truncated", "no", "yes"],
        ["steps.cross_sample.gates", "—", "js: 0.1\nentropy: p50"],
    ]


def test_only_what_is_between_single_backticks_is_left_to_markdown():
    assert plain("Set `a_b`, *c*.") == r"Set `a_b`\, \*c\*\."
    assert plain("``a`` `b\n\nc`") == "\\`\\`a\\`\\` \\`b\n\nc\\`"


def test_a_training_on_a_changed_export_is_named_too(write_config, tmp_path):
    train = {"data": "export", "validation": 1, "epochs": 1}
    config = write_config(tmp_path, steps=["export", {"train": train}])
    run = fp.run(config, tmp_path / "run")
    config = run.record["config"]
    config["steps"][0]["export"]["gate"] = {"entropy": "p20"}
    with pytest.raises(revision.NeedsConsent) as asked:
        revision.revise(config, run.folder)
    causes = {loss["step"]: loss["cause"] for loss in asked.value.losses}
    assert causes == {"export": "the settings change", "train": "the results of 'export' change"}
