"""The playground under AppTest. Jobs run in this process."""

import copy
import shutil

import pytest
import tiny
from app_pages import click, opened, param, sound

import forkpoint as fp
from forkpoint.app.views import plays

pytestmark = pytest.mark.usefixtures("jobs_run_here")
QUESTION = "What is 2 plus 2?"


@pytest.fixture
def app(finished, tmp_path):
    app = opened(shutil.copytree(finished.folder, tmp_path / "run"), "Playground")
    app.text_area[0].set_value(QUESTION)
    field(app, "Sent").set_value("Just as typed")  # With no stop string.
    return submit(app)


@pytest.fixture
def shown(tmp_path):
    return lambda app: fp.Run.open(tmp_path / "run/live" / param(app, "play")).table("rollouts")


def field(app, label):
    widgets = (*app.selectbox, *app.number_input, *app.button)
    return next(widget for widget in widgets if widget.label.startswith(label))


def submit(app, label="Profile"):
    return sound(field(app, label).click().run())


def select(app, position):
    app.query_params.update(play=param(app, "play"), at=str(position))
    return sound(app.run())


@pytest.mark.parametrize("typed", ["", " 八"])
def test_the_other_model_goes_on_from_the_replacement(app, shown, llama, typed):
    first = shown(app).token_ids[0].tolist()
    select(app, 2)
    if typed:
        app.text_input("play/typed").set_value(typed)
        click(app, "go_on")
        replacement = llama.pair.tokenizer.encode(typed)
    else:
        tokens = field(app, "Put in place")
        replacement = [next(t for t in range(300) if t != first[2] and is_offered(tokens, t))]
        sound(tokens.set_value(replacement[0]).run())
    field(app, "Then").set_value("base")
    rollout = shown(click(app, "go_on")).iloc[0]
    task = fp.Task([fp.Problem("0", QUESTION)], fp.Prompt(), fp.Sampling(max_new_tokens=10))
    expected = fp.sample(llama.pair, task, "base", prefix=[*first[:2], *replacement])
    assert rollout.policy == "base" and rollout.token_ids.tolist() == expected.token_ids[0].tolist()


def is_offered(box, token):
    try:
        return box.format_func(token) in box.options
    except KeyError:
        return False


def test_going_on_with_no_replacement_keeps_the_selected_token(app, shown, tmp_path):
    first = shown(app).token_ids[0].tolist()
    field(select(app, 3), "Then").set_value("base")
    request = plays.stored_plays(fp.Run.open(tmp_path / "run"))
    name = param(click(app, "go_on"), "play")
    assert name not in request
    request = plays.stored_plays(fp.Run.open(tmp_path / "run"))[name]
    assert request["play"]["prefix"] == first[:4] and shown(app).policy[0] == "base"
    last = len(shown(app).token_ids[0]) - 1
    assert "ends at this token" in click(select(app, last), "go_on").error[0].value


def test_an_edit_past_the_limit_is_tried_again_with_a_higher_one(app, shown):
    select(app, 1).text_input("play/typed").set_value("八" * 5)
    error = click(app, "go_on").error[0].value
    assert "“Tokens at most” is 10" in error and "`" not in error
    field(app, "Tokens at most").set_value(20)
    assert not submit(app, "Try again").error and "八" * 5 in shown(app).text[0]
    app.checkbox[0].uncheck()
    assert "八" * 5 not in shown(submit(app)).text[0]
    app.text_area[0].set_value("八" * 200)
    assert "“Prompt” has 600 tokens" in submit(app).error[0].value


def test_prompts_that_differ_past_what_is_shown_of_them_are_told_apart(app, tmp_path):
    for ending in "ab":
        app.text_area[0].set_value(QUESTION * 6 + ending)
        submit(app)
    assert len(set(field(app, "Prompts so far").options)) == 3


def test_a_browser_that_lags_does_not_bring_back_the_earlier_result(app):
    """A job's progress reruns the page, with whatever the browser's widgets hold by then."""
    earlier, lagging = param(select(app, 2), "play"), app._tree.get_widget_states()
    for state in [state for state in lagging.widgets if state.HasField("trigger_value")]:
        lagging.widgets.remove(state)  # A browser sends no button that was not clicked.
    app.text_input("play/typed").set_value("~")
    later = param(click(app, "go_on"), "play")
    assert param(app._run(lagging), "play") == later != earlier


def test_a_chat_turn_is_offered_only_with_a_chat_template(app, llama, write_config, tmp_path):
    sent = field(app, "Sent")
    assert "As a chat turn" not in sent.options and "chat template" in sent.help
    tokenizer = copy.deepcopy(tiny.tokenizer())
    tokenizer.chat_template = "{{ messages[0].content }}:"
    rl = tiny.save(llama.rl, tmp_path / "rl", tokenizer)
    pair = {"base": str(llama.folder / "base"), "rl": str(rl)}
    config = write_config(tmp_path, pair=pair, steps=["sample"], sampling={"max_new_tokens": 2})
    run = fp.run(config, tmp_path / "chatty")
    assert "As a chat turn" in field(opened(run.folder, "Playground"), "Sent").options
