"""Users' analyses in the app, the report and the terminal, when their code is out of reach."""

import csv
import html
import io
import re
import sys
from pathlib import Path

import pandas as pd
import pytest
from app_pages import chart_titles, click, opened, param, sound, text_of
from playwright.sync_api import expect

import forkpoint as fp
from benchmarks import serving
from forkpoint.app.browser.shell import pages
from forkpoint.app.views import sites, topics
from forkpoint.app.views.spreadsheet import as_csv

MANUAL = (Path(__file__).parents[2] / "docs/adding-an-analysis.md").read_text()
LENGTHS = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)[0]
MARKUP = (
    '<b>b</b> <img src=x onerror="window.ran=1"> **c** [d](e) :smile: :streamlit: '
    ":material_face: :material/face: :red[f] -> $x^2$ www.a.example"
)
TAKEN_TOPICS = [*pages(), "Runs", "Config", "tokens"]
OTHERS = f"""

MARKUP = {MARKUP!r}

class Marked(fp.Analysis):
    topic = MARKUP

    def run(self, workspace):
        series = [fp.Series(MARKUP, [MARKUP], [1]), fp.Series("plain", [MARKUP], [2])]
        chart = fp.Chart(MARKUP, "bar", MARKUP, MARKUP, series, levels={{MARKUP: 3}}, note=MARKUP)
        table = pd.DataFrame({{MARKUP: [MARKUP]}})
        findings = [MARKUP, "Clear \\x1b[2J the screen."]
        return fp.Outcome(findings=findings, charts=[chart], tables={{"marked": table}})

class Shapes(fp.Analysis):
    def run(self, workspace):
        for number, value in enumerate([1, "one"]):
            workspace.cached("misfit", number, lambda: pd.DataFrame({{"value": [value]}}))
        kinds = {{"ids": [[1, 2], []], "share": [1 / 3, None], "flag": [True, False]}}
        tables = {{"effects": pd.DataFrame(kinds), "empty": pd.DataFrame()}}
        tables["long"] = pd.DataFrame({{"name": [f"row {{n}}." for n in range(250)]}})
        charts = [
            fp.Chart("Twice", "bar", "x", "y", [fp.Series("a", x, [1, None])])
            for x in ([True, False], [0.5, float("nan")])
        ]
        return fp.Outcome(key_finding="Only a key finding.", tables=tables, charts=charts)

def on_topic(name):
    class Namesake(fp.Analysis):
        topic = name

        def run(self, workspace):
            return fp.Outcome(findings=[f"Custom words on {{name}}."])

    return Namesake

for number, name in enumerate({TAKEN_TOPICS!r}):
    kind = globals()[f"Namesake{{number}}"] = on_topic(name)
    kind.__name__ = f"Namesake{{number}}"
"""


@pytest.fixture(scope="module")
def finished_with_file(write_config, tmp_path_factory):
    folder = tmp_path_factory.mktemp("custom")
    (folder / "custom.py").write_text(LENGTHS + OTHERS)
    steps = [
        "profile",
        {"patch": {"decisions": 2}},
        "custom.py:Lengths",
        {"custom.py:Lengths": {"id": "right_only", "only_right": True}},
        "custom.py:Marked",
        "custom.py:Shapes",
        *(f"custom.py:Namesake{number}" for number in range(len(TAKEN_TOPICS))),
    ]
    return fp.run(write_config(folder, steps=steps), folder / "run")


@pytest.fixture
def run(finished_with_file, no_models):
    """The run, whose file of analyses leaves a mark if anything imports it."""
    file = finished_with_file.folder.with_name("custom.py")
    mark = file.with_name("imported")
    file.write_text(f"open({str(mark)!r}, 'w').close()")
    yield fp.Run.open(finished_with_file.folder)
    assert not mark.exists()


def report_of(run, folder):
    return fp.report(run, folder / "report.html", responses=1).read_text()


def test_the_manuals_analysis_is_shown_everywhere_without_its_file(run, command, tmp_path):
    run.folder.with_name("custom.py").unlink()
    tokens = run.table("rollouts", where={"policy": "rl"}).token_ids.map(len).mean()
    finding, row = f"The rl model writes {tokens:.1f} tokens", f"<td>rl</td><td>{tokens:.4g}</td>"

    app = click(opened(run.folder), "open/lengths")
    assert param(app, "page") == "Style" and finding in text_of(app)
    assert chart_titles(app) == ["Length of a response"]
    assert any(row in element.proto.body for element in app.get("html"))
    sound(app.segmented_control("pick/step").set_value("right_only").run())
    assert run.steps[3]["findings"][1] in text_of(app)

    part = report_of(run, tmp_path).partition(">Style</h2>")[2].partition("<h2")[0]
    assert finding in part and row in part and part.count("Length of a response") == 2

    shown = command("show", run.folder).out
    assert finding in shown and "Chart: Length of a response" in shown
    assert "Tables: lengths," in shown


def test_no_page_imports_the_file(run):
    modules = set(sys.modules)
    app = opened(run.folder)
    for page in [*pages(run), "Runs"]:
        app.session_state[f"reproduce/{run.folder}"] = True
        assert not click(app, f"page/{page}").error, page
    assert "custom.py:Lengths" in app.code[0].value
    assert not sound(app.segmented_control("runs/view").set_value("New run").run()).error
    assert not sound(app.radio("new/way").set_value("A config").run()).error
    assert not [name for name in set(sys.modules) - modules if "forkpoint_analysis" in name]


def test_a_topic_with_a_built_in_name_gets_a_page_beside_that_one(run, tmp_path):
    app, report = opened(run.folder), report_of(run, tmp_path)
    for topic in TAKEN_TOPICS:
        words = f"Custom words on {topic}."
        assert words in text_of(click(app, f"page/{topic} (custom)"))
        assert words in report.partition(f">{topic} (custom)</h2>")[2].partition("<h2")[0]
        assert words not in str(topics.steps_on(run, topic))
    assert click(app, "page/Tokens").button("fork")
    assert click(app, "page/Runs").segmented_control("runs/view")
    anchors = re.findall('<h2 id="(.*?)"', report)
    assert {"Findings", "Tokens", "Config"} <= set(anchors) and len(set(anchors)) == len(anchors)


def test_a_link_to_a_page_that_the_run_lacks_opens_its_findings(finished):
    assert finished.takeaways[0] in text_of(opened(finished.folder, "Style"))


def test_two_charts_with_one_title_are_both_shown(run, tmp_path):
    assert chart_titles(opened(run.folder, "Shapes")) == ["Twice", "Twice"]
    assert report_of(run, tmp_path).count("fp-title'>Twice<") == 2
    assert list(fp.figures(run, "shapes")) == ["Twice", "Twice (2)"]
    assert {"shapes: Twice", "shapes: Twice (2)"} <= fp.figures(run).keys()


def test_tables_of_every_shape_are_shown_or_say_why_not(run, tmp_path):
    in_report = html.unescape(re.sub("<[^>]*>", "", report_of(run, tmp_path)))
    for text in (text_of(opened(run.folder, "Shapes")), in_report):
        assert "idsshareflag[1, 2]0.3333True[]False" in text
        assert "the first 100 of 250 rows" in text and "row 99." in text and "row 100." not in text
        assert "empty0 rows" in text and "The parts of 'misfit' do not fit together" in text


def test_a_key_finding_that_is_not_among_the_findings_is_shown_too(run, command, tmp_path):
    part = report_of(run, tmp_path).partition(">Shapes</h2>")[2].partition("<h2")[0]
    on_pages = [text_of(opened(run.folder, page)) for page in ("Findings", "Shapes")]
    for text in (*on_pages, part, command("show", run.folder).out):
        assert text.count("Only a key finding.") == 1


def test_classes_of_one_name_on_different_topics_each_have_a_key_finding(run):
    text = text_of(opened(run.folder))
    assert all(f"Custom words on {topic}." in text for topic in TAKEN_TOPICS)


def test_a_table_with_a_built_in_name_is_not_read_as_that_one(run):
    assert sites.head_effects(run, "patch", sites.Head(0, 1, False)).step.tolist() == ["patch"]


def test_a_columns_name_stays_text_in_a_spreadsheet():
    rows = pd.DataFrame({"=1+1": [1], "kind": pd.Categorical(["=A1"])})
    read = csv.reader(io.StringIO(as_csv(rows).decode("utf-8-sig")))
    assert list(read) == [["'=1+1", "kind"], ["1", "'=A1"]]


def test_the_terminal_gets_text_as_text(run, command):
    shown = command("show", run.folder).out
    assert f"- {MARKUP}\n" in shown and f"Chart: {MARKUP}\n" in shown
    assert "Clear ␛[2J the screen." in shown


def test_an_outcome_has_figures():
    rows = pd.DataFrame({"x": [1, 2], "y": [3.0, 4.0]})
    chart = fp.Chart("Rise", "line", "x", "y", [fp.Series("a", rows.x, rows.y)])
    figures = fp.figures(fp.Outcome(charts=[chart, chart]))
    assert list(figures) == ["Rise", "Rise (2)"]
    assert list(figures["Rise"].data[0].y) == [3, 4]
    assert fp.figures(fp.Outcome()) == {}
    with pytest.raises(fp.InputError, match="numbers"):
        swapped = fp.Chart("Swapped", "bar", "x", "y", [fp.Series("a", [1], ["base"])])
        fp.figures(fp.Outcome(charts=[swapped]))


@pytest.mark.skipif(not serving.chromium_path(), reason=serving.NO_CHROMIUM)
def test_a_browser_shows_text_as_text(run, tmp_path):
    def assert_literal(part):
        places = ".fp-findings li, .fp-preview th, .fp-preview td"
        in_chart = ".fp-chart-heading > *, .xtitle, .ytitle, .legendtext, .annotation-text"
        for selector, count in ((places, 3), (in_chart, 6), (".xtick text", 1)):
            literal = part.locator(selector).filter(has_text=MARKUP)
            expect(literal).to_have_count(count, timeout=90_000)
        assert part.locator(".katex, img").count() == 0 and part.evaluate("window.ran") is None

    with serving.chromium() as browser, serving.served(run.folder) as app:
        page = browser.new_page()
        page.set_default_timeout(90_000)
        page.goto(app.address)
        button = page.locator(".st-key-pages button", has_text="onerror")
        assert button.locator("p").text_content().replace("\u2060", "") == MARKUP
        button.click()
        page.locator(".fp-preview").wait_for()
        page.reload()
        assert_literal(page)

        page.goto(fp.report(run, tmp_path / "report.html", responses=0).as_uri())
        page.get_by_role("link", name=MARKUP).click()
        assert page.locator("h2:target").text_content() == MARKUP
        page.locator("#Findings ~ .fp-findings").first.evaluate("list => list.remove()")
        assert_literal(page)
