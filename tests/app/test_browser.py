"""The app and the report in a real Chromium."""

import csv
import re
import socket

import datasets
import numpy as np
import pytest
from in_chromium import click_point, downloaded, press, settle, token
from playwright.sync_api import expect

import forkpoint as fp
from benchmarks.screenshots import fit, layout_faults


@pytest.fixture(scope="module")
def app(rich, hostile, serve):
    serve(rich)
    return serve(hostile[0])


def test_from_opening_a_run_through_a_fork_and_a_trace_to_a_dataset(rich, app, page, tmp_path):
    page.goto(f"{app.address}/?run=rich")
    expect(page.get_by_text(rich.takeaways[0])).to_be_visible()
    press(page, "Tokens")
    expect(page).to_have_url(re.compile("token="))
    response = re.search("response=([^&]*)", page.url)[1].replace("%2F", "/")
    tokens = rich.table("tokens", step="profile", where={"rollout_id": response})
    expect(page.locator("[data-position]")).to_have_count(len(tokens))
    row = tokens.iloc[tokens.js.argmin()]
    token(page, row.position).click()
    shares = page.locator(".details .written small")
    expect(shares).to_have_text([f"{np.exp(row[f'logp_{r}']):.1%}" for r in ("base", "rl")])
    assert len(app.process.children()) == 0

    press(page, "Fork")
    expect(page.get_by_role("button", name="Stop")).to_be_visible()
    page.reload()
    expect(page.get_by_text("RL's follow-through")).to_be_visible()
    expect(token(page, row.position)).to_have_class(re.compile("selected"))
    expect(page.locator(".fp-title", has_text="right in")).to_have_count(4)
    holder = app.process.children()

    press(page, "Trace")
    expect(page.get_by_text(f"The decision is at {response}:{row.position}.").first).to_be_visible()
    click_point(page, page.locator(".scatterlayer .point").nth(2 * 3 + 1))
    expect(page.get_by_role("cell", name="head 1.2 → logits")).to_be_visible()
    expect(page.get_by_text("What the last token reads")).to_be_visible()
    assert app.process.children() == holder and len(holder) == 1

    press(page, "Add to dataset")
    expect(page.get_by_role("button", name="In the dataset")).to_be_visible()
    press(page, "Export")
    expect(page).to_have_url(re.compile("page=Export"))
    settle(page)
    page.locator(".token-view").wait_for()
    page.get_by_test_id("stMain").evaluate("main => main.scrollTo(0, 0)")  # A scroll shuts a list.
    page.get_by_role("combobox", name="Format").click()
    page.get_by_role("option", name="decisions").click()
    rows = page.locator(".fp-card", has_text="Rows as decisions").locator("b").inner_text()
    settle(page)
    file = str(downloaded(page, "Download dataset", tmp_path / "rows.jsonl"))
    data = datasets.load_dataset("json", data_files=file, cache_dir=str(tmp_path))["train"]
    assert len(data) == int(rows)
    assert [kept["position"] for kept in data if kept["rollout_id"] == response] == [row.position]
    assert not [library.path for library in app.process.memory_maps() if "torch" in library.path]
    assert any("torch" in library.path for library in holder[0].memory_maps())


def test_keys_step_between_decisions_and_a_second_tab_stays_put(rich, app, browser, page):
    tokens = rich.table("tokens", step="profile").query("rank_base_of_rl_top > 1 and position > 0")
    response = tokens.rollout_id.mode()[0]
    stops = tokens[tokens.rollout_id == response].position.tolist()
    link = f"{app.address}/?run=rich&page=Tokens&response={response}&token=0"
    with browser.new_page() as other:
        for tab in (other, page):
            tab.goto(link)
            expect(token(tab, 0)).to_have_class(re.compile("selected"))
        for key, position in (
            ("n", stops[0]),
            ("n", stops[1]),
            ("p", stops[0]),
            ("ArrowLeft", stops[0] - 1),
        ):
            page.keyboard.press(key)
            expect(page).to_have_url(re.compile(f"token={position}(&|$)"))
        press(page, "Next decision")
        expect(page.locator(".details")).to_have_attribute("data-shown", str(stops[0]))
        expect(other.locator(".details")).to_have_attribute("data-shown", "0")

    expect(page).to_have_url(re.compile(f"token={stops[0]}(&|$)"))
    press(page, "Runs")
    expect(page.get_by_text("All runs")).to_be_visible()
    expect(page).to_have_url(re.compile("page=Runs"))
    page.go_back()
    expect(page.locator(".details")).to_have_attribute("data-shown", str(stops[0]))

    press(page, "Base entropy")
    token(page, stops[0]).hover()
    entropy = tokens[tokens.rollout_id == response].entropy_base.iloc[0]
    expect(token(page, stops[0])).to_have_attribute("title", re.compile(f"{entropy:.3f}$"))
    page.locator(".token-view .plot").click(position={"x": 3, "y": 20})
    expect(token(page, 0)).to_have_class(re.compile("selected"))


def test_a_bin_leads_to_its_examples_and_those_to_their_tokens(rich, app, page):
    heights = rich.record["steps"][0]["charts"][0]["series"][0]["y"]
    count = round(max(heights) * rich.steps[0]["summary"]["tokens"])
    page.goto(f"{app.address}/?run=rich&page=Divergence")
    expect(page.locator(".js-plotly-plot .cartesianlayer")).to_have_count(4)
    click_point(page, page.locator(".barlayer .point").nth(int(np.argmax(heights))))
    expect(page.get_by_text(f"{count} positions, of which")).to_be_visible()
    place = page.locator(".fp-note", has_text="top token").first.inner_text().split()[0]
    page.get_by_role("main").get_by_role("button", name="Open", exact=True).first.click()
    expect(page.locator(".details")).to_have_attribute("data-shown", place.split(":")[1])
    assert place.split(":")[0].replace("/", "%2F") in page.url


def test_model_text_stays_text_in_the_app_and_in_its_csv(hostile, app, page, tmp_path):
    _, response, text = hostile
    page.goto(f"{app.address}/?run=hostile&page=Tokens&response={response}")
    assert page.locator(".token-view .text").text_content().startswith(text)
    assert (
        page.locator(".fp-asked").text_content() == page.locator(".fp-text").text_content() == text
    )
    for position in range(8):
        token(page, position).click()
        expect(page.locator(".details")).to_have_attribute("data-shown", str(position))
    expect(page).to_have_url(re.compile("token=7"))
    settle(page)
    with downloaded(page, "tokens.csv", tmp_path / "t.csv").open(encoding="utf-8-sig") as file:
        assert list(csv.DictReader(file))[7]["text"] == "'=1+1"
    press(page, "Cross-sampling")
    assert page.locator(".fp-rl .fp-text").text_content() == text
    expect(page.locator(".katex, [data-testid=stMain] img")).to_have_count(0)


def test_the_report_works_offline_and_keeps_text_as_text(hostile, page, tmp_path):
    run, _, text = hostile
    page.goto(fp.report(run, tmp_path / "report.html").as_uri())
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    expect(page.locator(".js-plotly-plot")).to_have_count(len(fp.figures(run)) + 2)
    example = run.record["steps"][1]["example"]
    asked = {text} | ({example["question"]} if example else set())
    assert set(page.locator(".fp-asked").all_text_contents()) == asked
    expect(page.locator(".token-view")).to_have_count(6)
    view = page.locator(".token-view").first
    token(view, 0).click()
    expect(view.locator(".details")).to_have_attribute("data-shown", "0")


def test_the_token_view_works_in_a_notebooks_frame(hostile, page):
    run, response, text = hostile
    page.set_content(fp.token_view(run, response)._repr_html_())
    frame = page.frame_locator("iframe")
    assert frame.locator(".token-view .text").text_content().startswith(text)
    token(frame, 3).click()
    expect(frame.locator(".details .heading code")).to_have_text("·$x^2$·and·$y$")


def test_the_app_answers_to_no_other_name(app):
    def status(host):
        with socket.create_connection(("127.0.0.1", int(app.address.rpartition(":")[2]))) as client:
            client.sendall(
                f"GET /_stcore/stream HTTP/1.1\r\nHost: {host}\r\nOrigin: http://{host}\r\n"
                "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
                "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n".encode()
            )
            return client.recv(12).split()[1]

    assert (status("localhost"), status("other.example")) == (b"101", b"403")


def test_no_text_overlaps_or_is_cut_off_in_a_narrow_window(app, page):
    for query in ("Findings", "Divergence", "Circuits", "Cross-sampling&step=back"):
        page.goto(f"{app.address}/?run=rich&page={query}")
        page.locator(".js-plotly-plot .cartesianlayer").first.wait_for(state="attached")
        fit(page, 900)
        assert layout_faults(page) == [], query
    page.add_style_tag(
        content=".fp-findings li { position: absolute } .fp-title { width: 2em; "
        "overflow: hidden; white-space: nowrap }"
    )
    assert {fault.split(":")[0] for fault in layout_faults(page)} == {"overlap", "cut off"}
