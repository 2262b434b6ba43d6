"""The playground, the forms and the list of runs in a real Chromium."""

import re
from urllib.parse import parse_qs, urlparse

from in_chromium import press, settle, token
from playwright.sync_api import expect

import forkpoint as fp

LONG = "qwen2.5-1.5b-grpo-deepscaler-temperature-0.6-seed-"


def in_url(page, key):
    return parse_qs(urlparse(page.url).query).get(key, [None])[0]


def choose(page, box, option):
    page.get_by_role("combobox", name=box).click()
    page.get_by_role("option", name=option).click()


def test_each_edit_at_one_token_shows_its_own_result(finished, serve, served_folder, page):
    app = serve(finished, "play")
    page.goto(f"{app.address}/?run=play&page=Playground")
    page.get_by_role("textbox", name="Prompt").fill("Ann has 9 cups and breaks 3.")
    choose(page, "Sent", "Just as typed")
    press(page, "Profile")
    press(page, "Unload models")
    expect(page.get_by_text("It was stopped before its end")).to_be_visible()
    press(page, "Try again")
    text = page.locator(".token-view .text")
    token(page, 2).click()
    expect(page).to_have_url(re.compile("at=2"))
    names = [in_url(page, "play")]

    def new_result():
        expect(page).not_to_have_url(re.compile("|".join(names)))
        names.append(in_url(page, "play"))
        expect(page.get_by_role("button", name="Stop")).to_have_count(0)
        settle(page)
        return fp.Run.open(served_folder / "play/live" / names[-1])

    for typed in ("~", "#"):
        page.get_by_role("textbox", name="Or any text").fill(typed)
        press(page, "Go on from here")
        expect(token(page, 2)).to_have_text(typed)
        assert typed in new_result().table("rollouts").text[0]
    with_first_seed = text.text_content()
    page.get_by_role("spinbutton", name="Seed").fill("5")
    press(page, "Profile")
    expect(text).not_to_have_text(with_first_seed)
    expect(token(page, 2)).to_have_text("#")
    assert new_result().record["config"]["steps"][0]["play"]["sampling"]["seed"] == 5
    expect(page.get_by_role("spinbutton", name="Seed")).to_have_value("5")

    choose(page, "Prompts so far", "“~” at token 2")
    expect(token(page, 2)).to_have_text("~")
    expect(page).to_have_url(re.compile(names[1]))
    assert not [library.path for library in app.process.memory_maps() if "torch" in library.path]
    press(page, "Unload models")


def test_a_forms_error_is_on_the_screen_with_its_keys_set_as_code(finished, serve, page):
    page.set_viewport_size({"width": 900, "height": 420})
    page.goto(f"{serve(finished, 'form').address}/?run=form&page=Runs&runs=Edit config")
    page.get_by_role("textbox").fill("steps: [profile]")
    press(page, "Check and run")
    error = page.get_by_role("alert").filter(has_text="is missing")
    expect(error).to_have_text("pair is missing. Add it.")
    expect(error.locator("code")).to_have_text("pair")
    page.get_by_text("New run").click()
    page.get_by_role("button", name=re.compile("Start$")).click()
    expect(page.get_by_text("“Base model” is empty")).to_be_in_viewport(ratio=1)
    expect(page.get_by_text("All runs")).not_to_be_in_viewport()


def test_a_comparison_is_in_the_url_and_long_names_show_whole(finished, serve, page):
    for seed in "123":
        app = serve(finished, LONG + seed)
    page.goto(f"{app.address}/?run={LONG}1&page=Runs")
    is_whole = """element => {
        const text = document.createRange();
        text.selectNodeContents(element);
        const box = element.closest("button, [role=listbox], .fp-note").getBoundingClientRect();
        return text.getBoundingClientRect().right <= box.right + 1;
    }"""
    assert page.get_by_role("button", name=f"{LONG}2").locator("p").evaluate(is_whole)
    assert page.get_by_test_id("stSidebar").locator(".fp-note", has_text=LONG).evaluate(is_whole)
    page.get_by_role("combobox", name="Run").click()
    assert page.get_by_role("option", name=f"{LONG}2").get_by_text(LONG).evaluate(is_whole)
    page.keyboard.press("Escape")

    page.get_by_text("Compare", exact=True).click()
    expect(page).to_have_url(re.compile("runs=Compare"))
    other = f"{LONG}{2 if in_url(page, 'other') == f'{LONG}3' else 3}"
    choose(page, "Compare", other)
    expect(page).to_have_url(re.compile(f"other={other}"))
    page.get_by_role("combobox", name="A chart of both").click()
    chart = page.get_by_role("option").nth(2).inner_text()
    page.get_by_role("option").nth(2).click()
    expect(page).to_have_url(re.compile("compared="))
    press(page, "Playground")
    expect(page).to_have_url(re.compile("page=Playground"))
    expect(page.get_by_role("button", name="Profile")).to_be_visible()
    settle(page)
    for come_back in (page.go_back, page.reload):
        come_back()
        expect(page.get_by_role("combobox", name="Compare")).to_have_value(other)
        expect(page.get_by_role("combobox", name="A chart of both")).to_have_value(chart)
