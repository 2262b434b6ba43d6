"""Every page of a run, narrow and wide, light and dark. It lists text that overlaps or is cut off.

python -m benchmarks.screenshots RUN --out FOLDER [QUERY ...]
"""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal
from urllib.parse import urlencode

from playwright.sync_api import Page

from forkpoint.app.browser.shell import pages
from forkpoint.app.views.topics import steps_on
from forkpoint.workbench.storage.run import Run

from .serving import chromium, served

WIDTHS = (900, 1400)
_THEMES: tuple[Literal["light", "dark"], ...] = ("light", "dark")
_FAULTS = Path(__file__).with_name("layout_faults.js").read_text(encoding="utf-8")
_IS_DRAWN = """() => document.querySelector('[data-test-script-state=notRunning]')
    && document.querySelector('.st-key-pages')
    && !document.querySelector('[data-testid=stSkeleton]')
    && [...document.querySelectorAll('.stPlotlyChart')].every(chart =>
        Math.abs(chart.querySelector('.main-svg')?.clientWidth - chart.clientWidth) < 3)"""
_HEIGHT = "document.querySelector('[data-testid=stMainBlockContainer]').scrollHeight"


def layout_faults(page: Page) -> list[str]:
    return page.evaluate(_FAULTS)


def fit(page: Page, width: int) -> None:
    """The app scrolls inside the window, so only a window as tall as the page shows all of it."""
    height = 0
    while height < (needed := max(900, page.evaluate(_HEIGHT) if height else 0)):
        page.set_viewport_size({"width": width, "height": (height := needed)})
        page.wait_for_function(_IS_DRAWN)
        page.wait_for_timeout(500)


def queries(run: Run) -> Iterator[str]:
    """One for each step of each page."""
    for name in [*pages(run), "Runs"]:
        for step in [{"step": entry["id"]} for entry in steps_on(run, name)] or [{}]:
            yield urlencode({"page": name} | step)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("query", nargs="*", help="views to take, such as page=Tokens&token=3")
    parser.add_argument("--out", type=Path, required=True)
    given, faults = parser.parse_intermixed_args(), 0
    with served(given.run) as app, chromium() as context, context.new_page() as page:
        page.set_default_timeout(120_000)
        for query in given.query or queries(Run.open(given.run)):
            page.goto(f"{app.address}/?{query}")
            name = re.sub(r"\W+", "-", re.sub(r"\w+=", "", query))
            for width in WIDTHS:
                fit(page, width)
                for fault in layout_faults(page):
                    print(f"{name} at {width}, {fault}", flush=True)
                    faults += 1
                for theme in _THEMES:
                    page.emulate_media(color_scheme=theme)
                    page.wait_for_timeout(500)
                    page.screenshot(path=given.out / f"{name}-{width}-{theme}.png")
    raise SystemExit(f"{faults} faults of layout." if faults else 0)


if __name__ == "__main__":
    main()
