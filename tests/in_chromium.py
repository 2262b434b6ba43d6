"""Driving the app's pages in a real Chromium."""

import shutil

from playwright.sync_api import expect

PATIENCE = 45_000
expect.set_options(timeout=PATIENCE)


def settle(page):
    page.locator("[data-test-script-state=notRunning]").wait_for()


def token(page, position):
    return page.locator(f"[data-position='{position}']")


def press(page, name):
    page.get_by_role("button", name=name).first.click()


def downloaded(page, name, path):
    with page.expect_download() as download:
        press(page, name)
    return shutil.copy(download.value.path(), path)


def click_point(page, point):
    point.scroll_into_view_if_needed()
    box = point.bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, delay=100)


def plot_of(page, title):
    return page.locator("[data-testid=stColumn]", has_text=title).locator(".js-plotly-plot").first
