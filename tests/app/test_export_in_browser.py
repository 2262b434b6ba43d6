"""The Export page's place, in Chromium."""

import json
import re
from pathlib import Path

from in_chromium import downloaded, press, settle
from playwright.sync_api import expect


def test_the_gate_the_format_and_the_rollout_survive_reload_and_back(
    finished, serve, page, tmp_path
):
    page.goto(f"{serve(finished, 'kept').address}/?run=kept&page=Runs")
    press(page, "Export")
    slider, format = page.get_by_role("slider"), page.get_by_role("combobox", name="Format")
    decisions = page.locator(".fp-card", has_text="Decisions kept").locator("b")
    at_first = decisions.inner_text()
    settle(page)
    slider.press("Home")
    expect(page).to_have_url(re.compile("gate=entropy%3Dp0(&|$)"))
    expect(decisions).not_to_have_text(at_first)
    widest = decisions.inner_text()
    settle(page)
    format.click()
    page.get_by_role("option", name="decisions").click()
    expect(page).to_have_url(re.compile("format=decisions"))
    settle(page)
    first_row = page.url
    press(page, "Next")
    expect(page).not_to_have_url(first_row)
    settle(page)
    rollout = page.get_by_role("combobox", name="Rollout")
    second = rollout.input_value()

    page.reload()
    expect(page.locator(".fp-card", has_text=f"Rows as decisions{widest}")).to_be_visible()
    expect(rollout).to_have_value(second)
    page.go_back()
    expect(rollout).not_to_have_value(second)
    page.go_back()
    expect(page.locator(".fp-card", has_text="Rows as reasonmaxxer")).to_be_visible()
    expect(page.get_by_text("not those stored with the run")).to_be_visible()
    settle(page)
    file = Path(downloaded(page, "Download dataset", tmp_path / "rows.json"))
    rows = json.loads(file.read_text())["rollouts"]
    assert sum(len(row["decision_positions"]) for row in rows) == int(widest)
    page.go_back()
    expect(decisions).to_have_text(at_first)
