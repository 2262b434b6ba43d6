import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from streamlit.testing.v1 import AppTest

import forkpoint as fp
from forkpoint.app.spelling import label, pieces


def open_page(folder):
    script = (
        "from pathlib import Path\nfrom forkpoint.app.browser.tokens_page import show_page\n"
        f"show_page(Path({str(folder)!r}))"
    )
    page = AppTest.from_string(script, default_timeout=60).run()
    assert not page.exception
    return page


def test_a_character_split_over_tokens_is_shown_once():
    raw = "八".encode()
    assert pieces([b"a", raw[:1], raw[1:] + b"b", raw[:2]]) == ["a", "", "八b", "\ufffd"]
    assert label(b" \n" + raw[:1]) == "·↵\\xe5"


def test_the_page_opens_on_the_chosen_responses_most_divergent_token(finished):
    page = open_page(finished.folder.parent)
    page.sidebar.selectbox[1].select("rl/3/1").run()
    top = finished.table("tokens", where={"rollout_id": "rl/3/1"}).nlargest(1, "js").iloc[0]
    assert any(
        f"Position {top.position}:" in m.value and f"JS {top.js:.3f}" in m.value
        for m in page.markdown
    )


def test_the_findings_view_draws_each_steps_figures(finished):
    page = open_page(finished.folder)
    page.sidebar.radio[0].set_value("Findings").run()
    assert not page.exception
    assert len(page.get("plotly_chart")) == len(fp.figures(finished)) > 10


def test_the_page_explains_what_is_missing(write_config, tmp_path):
    assert "forkpoint demo" in open_page(tmp_path).info[0].value
    fp.run(write_config(tmp_path, steps=["sample"]), tmp_path / "run")
    assert "no token profile" in open_page(tmp_path).info[0].value
    (tmp_path / "run/run.json").write_text("{")
    assert "damaged" in open_page(tmp_path).error[0].value


@pytest.fixture
def address(finished):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    program = Path(sys.executable).with_name("forkpoint")
    with subprocess.Popen([program, "app", finished.folder, "--port", str(port)]) as server:
        for _ in range(600):
            with socket.socket() as client:
                if client.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}"
        server.kill()


@pytest.mark.skipif(
    not shutil.which("chromium") and not os.environ.get("CI"),
    reason="chromium is not on PATH: install it, as with `apt-get install chromium`",
)
def test_click_a_token_recolour_and_download(finished, address):
    tokens = finished.table("tokens", where={"rollout_id": "rl/0/0"})
    other = tokens.nsmallest(1, "js").iloc[0]
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(address)
        expect(page.locator("[data-position]")).to_have_count(len(tokens))
        token = page.locator(f"[data-position='{other.position}']")
        token.click()
        expect(page.get_by_text(f"Position {other.position}:")).to_be_visible()
        expect(
            page.get_by_text(f"gives it {np.exp(other.logp_rl):.2%}, at rank {other.rank_rl}.").last
        ).to_be_visible()

        page.get_by_text("base entropy", exact=True).click()
        expect(token).to_have_attribute(
            "title", f"{other.position}: base entropy {other.entropy_base:.3f} nats"
        )
        expect(token).to_have_class("selected")

        with page.expect_download() as download:
            page.get_by_role("button", name="Download export").click()
        stored = Path(finished.steps[-1]["files"][0])
        assert json.loads(download.value.path().read_text()) == json.loads(stored.read_text())
