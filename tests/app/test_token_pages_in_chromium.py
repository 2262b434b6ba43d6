"""Keys, clicks on charts, Back and reload on Tokens, Divergence and Circuits."""

import re
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pytest
from in_chromium import click_point, plot_of, settle, token
from playwright.sync_api import expect


@pytest.fixture
def visit(rich, serve, page):
    return lambda query: page.goto(f"{serve(rich).address}/?run=rich&{query}")


def in_url(page, key):
    return dict(parse_qsl(urlsplit(page.url).query)).get(key)


def choose(page, box, option):
    page.get_by_role("combobox", name=box).click()
    page.get_by_role("option", name=option, exact=True).click()


def test_the_keys_work_after_next_and_a_filter_and_back_restores_the_filter(rich, visit, page):
    tokens, details = rich.table("tokens", step="profile"), page.locator(".details")

    def keys_move():
        settle(page)
        rows = tokens[tokens.rollout_id == in_url(page, "response")]
        stops, start = rows.position[rows.rank_base_of_rl_top > 1], int(in_url(page, "token"))
        expect(details).to_have_attribute("data-shown", str(start))
        arrow, beside = ("ArrowLeft", start - 1) if start else ("ArrowRight", 1)
        for key, position in ((arrow, beside), ("n", [*stops[stops > beside], *stops][0])):
            page.keyboard.press(key)
            expect(page).to_have_url(re.compile(f"token={position}(&|$)"))

    visit("page=Tokens")
    expect(details).to_be_visible()
    page.get_by_role("button", name="Next", exact=True).click()
    expect(page).to_have_url(re.compile("response="))
    keys_move()
    choose(page, "Problem", "3")
    expect(page).to_have_url(re.compile("only_problem=3.*response=rl%2F3"))
    keys_move()

    response, position = in_url(page, "response"), in_url(page, "token")
    page.get_by_role("textbox", name="Text").press_sequentially("np no such\n")
    expect(page.get_by_text("No response passes")).to_be_visible()
    expect(page).to_have_url(re.compile("only_text=np"))
    for move in (page.go_back, page.reload):
        move()
        expect(page.get_by_text("4 of 24 responses")).to_be_visible()
        expect(page.get_by_role("textbox", name="Text")).to_have_value("")
        expect(page.get_by_role("combobox", name="Response")).to_have_value(re.compile(response))
        expect(token(page, position)).to_have_class(re.compile("selected"))


def test_a_click_above_a_low_bar_opens_it_and_back_and_reload_return_to_it(rich, visit, page):
    chart, total = rich.record["steps"][0]["charts"][0], rich.steps[0]["summary"]["tokens"]

    def click_high_above(series, point):
        settle(page)
        plot = plot_of(page, chart["title"])
        area = plot.locator(".nsewdrag").first.bounding_box()
        bar = plot.locator(".xy .barlayer .trace").nth(series).locator(".point").nth(point)
        box = bar.bounding_box()
        assert box["y"] > area["y"] + area["height"] / 2
        page.mouse.click(box["x"] + box["width"] / 2, area["y"] + 20, delay=100)
        clicked = chart["series"][series]
        count = round(clicked["y"][point] * total)
        return page.get_by_text(f"{clicked['x'][point]} ({clicked['name']}). {count} position")

    lowest = [int(np.argmin([y or 1 for y in series["y"]])) for series in chart["series"]]
    visit("page=Divergence")
    expect(page.locator(".js-plotly-plot .cartesianlayer")).to_have_count(4)
    expect(first := click_high_above(1, lowest[1])).to_be_visible()
    expect(second := click_high_above(0, lowest[0])).to_be_visible()
    page.get_by_role("main").get_by_role("button", name="Open", exact=True).first.click()
    expect(page.locator(".details")).to_be_visible()
    expect(page).to_have_url(re.compile("page=Tokens"))
    for move, heading in ((page.go_back, second), (page.go_back, first), (page.reload, first)):
        move()
        expect(heading).to_be_visible()
    expect(click_high_above(0, lowest[0])).to_be_visible()
    expect(click_high_above(0, lowest[0])).to_be_hidden()

    page.get_by_role("radio", name="Confidence").click()
    expect(page).to_have_url(re.compile("charts=Confidence"))
    page.go_back()
    expect(page.get_by_role("radio", name="Spread")).to_be_checked()


def test_a_clicked_head_shows_its_attention_and_back_returns_to_the_one_before(visit, page):
    visit("page=Circuits&step=patch")
    plot = plot_of(page, "Effect of heads")
    cells = plot.locator(".scatterlayer .point")
    for layer, head in ((1, 2), (2, 0)):
        expect(cells).to_have_count(12)
        settle(page)
        click_point(page, cells.nth(3 * head + layer))
        expect(page.get_by_text(f"Head {layer}.{head}:")).to_be_visible()
        expect(page).to_have_url(re.compile(f"point={layer}.{head}"))
    for move in (page.go_back, page.reload):
        move()
        expect(page.get_by_text("Head 1.2:")).to_be_visible()
    most_read = page.locator(".fp-rl .fp-text span[title]")
    shades = most_read.evaluate_all("spans => spans.map(s => getComputedStyle(s).backgroundColor)")
    assert len(set(shades)) > 2
