"""The Cross-sampling page, a minimal fix and the printed report, in a real Chromium."""

import re
import shutil
import zlib
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
from in_chromium import press, settle
from playwright.sync_api import expect

import forkpoint as fp
from forkpoint.workbench.storage.shards import load_shard, write_shard

BEST = "base+rl[js>0.01,budget=2]"


def choose(page, box, option):
    settle(page)
    page.get_by_role("combobox", name=box).click()
    page.get_by_role("option", name=option).first.click()


def in_url(page):
    return {key: value for key, [value] in parse_qs(urlsplit(page.url).query).items()}


def test_the_url_holds_the_place_and_the_control_keeps_the_problem(sweep, serve, page):
    page.goto(f"{serve(sweep).address}/?run=sweep&page=Cross-sampling")
    asked, main = page.locator(".fp-asked"), page.get_by_role("main")
    expect(main).to_contain_text("The list holds 1 to 500 of 520 responses")
    choose(page, "Outcome", "Mixed beats the base")
    expect(page).to_have_url(re.compile("turn=better"))
    rows = sweep.table("rollouts", step="cross_sample").query("sample_index == 3")
    right = rows.pivot(index="problem_id", columns="policy", values="correct")
    control = sweep.table("cross_sampling").query("control and gated_policy == @BEST").policy.item()
    problem = right.index[right[BEST] & ~right.base & ~right[control]][-1]
    settle(page)
    page.get_by_role("textbox", name="Problem").fill(f"{problem}/3")
    page.keyboard.press("Enter")
    expect(asked).to_have_text(f"(sums no. {problem})")
    expect(page).to_have_url(re.compile("asked="))

    choose(page, "The gate or its control", "Control: as many switches")
    expect(page).to_have_url(re.compile("control="))
    assert in_url(page) == {"run": "sweep", "page": "Cross-sampling", "step": "cross_sample"} | {
        "arm": BEST,
        "control": "positions",
        "turn": "better",
        "asked": f"{problem}/3",
        "mixed": f"{problem}/3",
    }

    def expect_place(verdict, policy):
        expect(page.locator(".fp-mixed .fp-title")).to_contain_text(verdict)
        expect(asked).to_have_text(f"(sums no. {problem})")
        expect(main).to_contain_text(f"{policy}: ")
        expect(page.get_by_role("textbox", name="Problem")).to_have_value(f"{problem}/3")

    expect_place("wrong", control)
    expect(main).to_contain_text("does not pass the filters")
    page.go_back()
    expect_place("right", BEST)
    page.go_forward()
    page.reload()
    expect_place("wrong", control)
    page.get_by_role("main").get_by_text("back", exact=True).click()
    expect(page).to_have_url(re.compile("step=back"))
    assert in_url(page)["arm"] == "rl+base[js>0.69]" and "turn" not in in_url(page)
    expect(page.get_by_role("textbox", name="Problem")).to_have_value("")
    page.go_back()
    expect_place("wrong", control)


@pytest.fixture
def long_sweep(sweep, tmp_path):
    """Its best arm's first response has 3,000 tokens, and two of its four switches replace one."""
    run = fp.Run.open(shutil.copytree(sweep.folder, tmp_path / "long"))
    for path in (run.folder / "shards/rollouts").iterdir():
        rows = load_shard(path)
        for at in rows.index[rows.rollout_id == f"{BEST}/0/0"]:
            letter, digit = rows.token_ids[at][[0, 2]]
            rows.at[at, "token_ids"] = np.full(3000, letter)
            rows.at[at, "switch_positions"] = np.array([5, 1200, 2000, 2900])
            rows.at[at, "primary_draws"] = np.array([letter, digit, letter, digit])
            write_shard(path, "rollouts", rows)
    return run


def test_a_replacement_looks_unlike_another_switch_and_a_button_goes_to_it(long_sweep, serve, page):
    page.goto(f"{serve(long_sweep).address}/?run=long&page=Cross-sampling&mixed=0/0")
    marks = page.locator(".fp-mixed .fp-switch mark")
    expect(marks).to_have_count(4)
    settle(page)
    fills = marks.evaluate_all("all => all.map(mark => getComputedStyle(mark).backgroundColor)")
    assert fills[0] == fills[2] != fills[1] == fills[3]
    page.locator(".fp-to-marks").scroll_into_view_if_needed()
    expect(marks.nth(1)).not_to_be_in_viewport()
    for button, number in [
        ("Next replacement", 1),
        ("Next replacement", 3),
        ("Previous switch", 2),
        ("Previous replacement", 1),
        ("Previous replacement", 3),
    ]:
        press(page, button)
        expect(marks.nth(number)).to_be_in_viewport()


def test_a_displaced_digit_stands_above_the_line(two_models, page, tmp_path):
    page.goto(fp.report(two_models, tmp_path / "report.html", responses=0).as_uri())
    fixed = page.locator(".fp-response", has_text="1 token from RL").locator(".fp-text")
    assert fixed.text_content().startswith("am7")
    above = fixed.locator("rt")
    assert above.evaluate("rt => getComputedStyle(rt, '::before').content") == '"8"'
    old, new = above.bounding_box(), fixed.locator("mark").bounding_box()
    assert old["y"] + old["height"] / 2 < new["y"] and abs(old["x"] - new["x"]) < 3


def test_the_printed_report_keeps_its_colours_and_its_figures_whole(two_models, page, tmp_path):
    page.emulate_media(color_scheme="dark")
    page.goto(fp.report(two_models, tmp_path / "report.html", responses=1).as_uri())
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    a4_within_margins = (210 - 2 * 14) / 25.4 * 96
    figures = page.locator("[data-figure]").evaluate_all(
        """all => all.map(figure => [
            figure.querySelector('svg').clientWidth,
            getComputedStyle(figure.parentNode).breakInside,
            figure.querySelector('.xtitle, .ytitle').style.fill,
        ])"""
    )
    assert len(figures) == len(fp.figures(two_models)) + 2
    for width, breaking, ink in figures:
        assert 600 < width <= a4_within_margins and (breaking, ink) == ("avoid", "rgb(38, 39, 48)")

    # With all else hidden, a fill of the tokens' colour in the file can only be theirs.
    painted = page.locator("[data-position][style*=rgb]").last.get_attribute("style")
    colour = [int(part) / 255 for part in re.findall(r"\d+", painted)[:3]]
    page.add_style_tag(
        content="body > :not([data-tokens]), .trace, .details { display: none !important }"
    )
    streams = re.findall(rb"stream\r?\n(x.*?)endstream", page.pdf(), re.DOTALL)
    drawn = b"".join(zlib.decompressobj().decompress(stream) for stream in streams)
    fills = re.findall(rb"([\d.]+) ([\d.]+) ([\d.]+) rg", drawn)
    assert any(np.allclose(list(map(float, fill)), colour, atol=0.01) for fill in fills)
    assert page.locator(".on-paper").count() == 0
