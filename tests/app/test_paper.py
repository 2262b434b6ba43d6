"""`forkpoint figures`, on a stored run that has every kind of step."""

import io
import json
import random
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from dataclasses import asdict
from pathlib import Path
from xml.etree import ElementTree

import matplotlib.style
import numpy as np
import pandas as pd
import pytest
import streamlit as st
import yaml
from app_pages import opened
from matplotlib.backends.backend_agg import FigureCanvasAgg

import forkpoint as fp
from forkpoint.app.browser import paper_files
from forkpoint.app.paper import figures, latex, tables
from forkpoint.app.paper.booktabs import table_latex
from forkpoint.app.paper.bundle import Bundle
from forkpoint.app.paper.methods import methods_latex
from forkpoint.app.paper.procedures import PROCEDURES
from forkpoint.app.paper.references import PAPERS
from forkpoint.app.paper.responses import Token, _whole_characters, coloured_text, shade
from forkpoint.app.views.profiled import profiled
from forkpoint.experiments.registry import built_in

ROOT = Path(__file__).parents[2]
AWKWARD = "\\boxed{1} $x^2$ 50% a_b #1 & ~ ^^M \\input{x} [1] * -- ,, \"'` <|> é λ ≤ 八 😀 \0\r\t"
needs_tex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Drawing takes most of the time, so it keeps only the first chart of each kind."""
    folder = tmp_path_factory.mktemp("paper") / "run"
    with tarfile.open(ROOT / "tests/stored/format-1.tar.xz") as file:
        file.extractall(folder, filter="data")
    record, kinds = json.loads((folder / "run.json").read_text()), set()
    for entry in record["steps"]:
        charts = entry["charts"]
        entry["charts"] = [c for c in charts if not (c["kind"] in kinds or kinds.add(c["kind"]))]
        if entry["name"] == "gain_sources":  # The Findings page shows this one.
            entry["charts"] = charts[:1]
    assert kinds == {"line", "bar", "histogram", "heatmap", "graph"}
    (folder / "run.json").write_text(json.dumps(record))
    return fp.Run.open(folder)


@pytest.fixture(scope="module")
def written(stored):
    out = stored.folder.parent / "out"
    return out, fp.save_figures(stored, out)


def step_of(run, name):
    return next(entry["id"] for entry in run.record["steps"] if entry["name"] == name)


def test_every_chart_is_a_column_wide_and_says_where_it_is_from(stored, written):
    out, _ = written
    charts = [(e["id"], chart["title"]) for e in stored.record["steps"] for chart in e["charts"]]
    described = set()
    for path in out.glob("figures/*.svg"):
        svg, pdf = ElementTree.parse(path).getroot(), path.with_suffix(".pdf").read_bytes()
        assert svg.get("width") == "234pt" and b"/MediaBox [ 0 0 234 " in pdf
        assert b"/Type3" not in pdf
        assert set(re.findall(r"font-size: ([\d.]+)px|font: ([\d.]+)px", path.read_text())) <= {
            ("7", ""),
            ("", "7"),
        }
        origin = svg.findtext(".//{*}description")
        assert "base " in origin and latex.escaped(origin) in path.with_suffix(".tex").read_text()
        described.add((re.match(r"From (\w+)", origin)[1], svg.findtext("{*}title")))
    assert described >= {*charts}


def test_every_table_is_written_or_named_and_the_document_inputs_every_file(stored, written):
    out, saved = written
    for entry in stored.record["steps"]:
        for name in (name for name, shards in entry["tables"].items() if shards):
            path = out / f"tables/{entry['id']}-{name}.csv".replace("_", "-")
            if not path.exists():
                assert re.search(rf"\b{name}\b", " ".join(saved.notes))
                continue
            rows, numbers = pd.read_csv(path), stored.table(name, step=entry["id"])
            numbers = numbers.select_dtypes("float")
            np.testing.assert_allclose(rows[numbers.columns].astype(float), numbers, rtol=1e-6)
            assert (rows.step == entry["id"]).all() and rows.base_model.notna().all()
    inputs = set(re.findall(r"\\input\{(.*?)\}", (out / "all.tex").read_text()))
    sources = [path for path in saved.files if path.suffix == ".tex"]
    assert inputs == {path.relative_to(out).as_posix() for path in sources} - {"all.tex"}
    assert all(path.read_text().isascii() for path in sources)


def test_an_interval_stands_beside_its_own_value_and_a_setting_is_not_rounded():
    rows = pd.DataFrame(
        {"model": ["a", "b"], "accuracy": [0.51234, 0.25], "percentile": [99.99, 50]}
        | {"low": [0.4, np.nan], "high": [0.6, np.nan], "gain": [-0.12345, 3e-8]}
        | {"gain_low": [-0.2, 0], "gain_high": [0.1, 0.5]}
    )
    assert tables._cells(rows).to_numpy().tolist() == [
        ["a", "0.512 (0.400 to 0.600)", "99.99", "-0.123 (-0.200 to 0.100)"],
        ["b", "0.250", "50.00", "3.0e-08 (0.000 to 0.500)"],
    ]
    cells = [["20.10", "-3 (-5 to 1,200)"], ["3.1", "–"]]
    detail = tables.detail_table(asdict(fp.Detail("Heads", ["head", "gain"], cells)))
    assert detail.numbers.iloc[0].tolist() == ["20.10", -3, -5, 1200]


def test_a_wide_and_long_table_is_cut_into_parts_that_keep_every_cell():
    cells = pd.DataFrame({f"c{c}": [f"r{r}c{c}x" for r in range(130)] for c in range(30)})
    text = table_latex(cells, "Big", [], "From here", "big")
    assert text.count(r"\toprule") > 6 and text.count(r"\label") == 1
    assert all(text.count(cell) == 1 for cell in cells.iloc[:, 1:].to_numpy().ravel())
    for line in (line for line in text.splitlines() if re.match(r"r\d", line)):
        assert len(set(re.findall(r"r(\d+)c", line))) == 1 and "c0x" in line


def drawn(chart):
    with matplotlib.style.context(["default", figures._STYLE]):
        figure = figures.draw(asdict(chart), 3.25)
        FigureCanvasAgg(figure).draw()
        bounds = figure.get_tightbbox()
    assert bounds.x0 >= 0 <= bounds.y0 and bounds.x1 <= 3.25 and bounds.y1 <= figure.get_figheight()
    return figure.axes[0]


@pytest.mark.filterwarnings("error")
def test_bars_keep_their_values_intervals_and_awkward_names():
    names = ["$a$ \\frac{", "八", "twice", "twice", "a long name " * 5]
    first = fp.Series("one", names, [1, 2, 3, 4, None], [0.5] * 5, [0.9] * 5)
    axes = drawn(fp.Chart("T", "bar", "x", "y", [first, fp.Series("two", ["八"], [7])]))
    labels = [label.get_text() for label in axes.get_yticklabels()]
    assert labels[:4] == ["$a$ \\frac{", "<U+516B>", "twice", "twice"]
    bars = [(round(bar.get_center()[1]), bar.get_width()) for bar in axes.patches]
    assert bars == [(0, 1), (1, 2), (2, 3), (3, 4), (1, 7)]
    assert axes.collections[0].get_segments()[0][:, 0].tolist() == [0.5, 0.9]


@pytest.mark.filterwarnings("error")
def test_a_histogram_counts_every_value_and_a_log_axis_owns_up_to_zeros():
    values = np.random.default_rng(0).normal(size=100).tolist()
    series = [fp.Series("a", [*values, None], []), fp.Series("b", [], [])]
    axes = drawn(fp.Chart("T", "histogram", "x", "count", series))
    assert [patch.get_data().values.sum() for patch in axes.patches] == [100, 0]
    logged = fp.Chart("T", "line", "x", "y", [fp.Series("a", [1, 2, 3], [0, 1, 99])], log_y=True)
    assert drawn(logged).get_yscale() == "log"
    assert "leaves out 1 point" in figures.figure_latex(asdict(logged), "From here", "t")
    assert drawn(fp.Chart("T", "line", "x", "y", [])).texts[0].get_text() == "Nothing to show"


def read_back(source):
    """What TeX would print for `coloured_text`, for the commands that ASCII text needs."""
    source = re.sub(r"\\(begin|end)\{fpresponse\}\n|%\n", "", source)
    signs = {"textquotesingle": "'", "textasciigrave": "`", "hookleftarrow": "\n", "mapsto": "\t"}
    silent = r"\\(?:fptoken|fpchanged)\{\d+\}|\\(?:par|leavevmode|penalty500|ensuremath)\b|[{}]"
    parts = re.findall(
        rf"{silent}|\\symbol\{{(\d+)\}}|\\fpchar\{{(\w+)\}}|\\([#%& ])|\\([a-z]+)|(.)", source, re.S
    )
    assert not any(plain in "\\$&#^_~%\n" for *_, plain in parts if plain)
    return "".join(
        chr(int(symbol))
        if symbol
        else chr(int(code, 16))
        if code
        else signs[name]
        if name
        else sign + plain
        for symbol, code, sign, name, plain in parts
    )


def test_any_text_can_be_read_back_from_its_latex():
    draws, alphabet = random.Random(0), [*map(chr, range(128)), *"八😀\u202e\ud800", *" \n\\" * 9]
    for _ in range(200):
        texts = ["".join(draws.choices(alphabet, k=draws.randint(1, 30))) for _ in range(5)]
        source = coloured_text([Token(t, draws.random() / 2, draws.random() < 0.3) for t in texts])
        assert source.isascii() and read_back(source) == "".join(texts)
    every = latex.escaped("".join(map(chr, range(0x3000))))
    assert every.isascii() and every.isprintable() and every.count("{") == every.count("}")
    assert not re.search(r"(?<!\\)[%&#$]", every)


def test_a_chosen_response_has_its_own_text_and_shades(stored, command, tmp_path):
    step = step_of(stored, "profile")
    chosen = profiled(stored, step).index.index[-1]
    result = command(
        "figures", stored.folder, "--out", tmp_path, "--step", step, "--response", chosen
    )
    assert result.status == 0 and "1 response" in result.out and "raw data" in result.err
    [source] = (path.read_text() for path in tmp_path.glob("responses/*"))
    rows = stored.table("tokens", step=step, where={"rollout_id": chosen})
    body = source.split(r"\begin{fpresponse}")[2].split(r"\end{fpresponse}")[0]
    shades = {int(n) for n in re.findall(r"\\fp(?:token|changed)\{(\d+)", body)}
    expected = {round(100 * (js / np.log(2)) ** 0.5) for js in rows.js if js >= 0.01}
    assert latex.escaped(chosen) in source and max(shades) == max(expected) and shades <= expected
    assert (shade(0.009), shade(np.log(2))) == (0, 100)
    assert _whole_characters([Token("", 0.5, True), Token("八", 0.1)]) == [Token("八", 0.5, True)]


def test_the_methods_state_the_runs_settings_and_cite_only_what_it_used(stored, written):
    methods, bib = ((written[0] / name).read_text() for name in ("methods.tex", "references.bib"))
    cited = {key for keys in re.findall(r"\\cite\{(.*?)\}", methods) for key in keys.split(",")}
    assert cited == set(re.findall(r"@\w+\{(\w+),", bib)) and "/tmp" not in methods
    record = json.loads(json.dumps(stored.record))
    record["config"]["sampling"] |= {"temperature": 0.35, "samples": 17}
    next(s["profile"] for s in record["config"]["steps"] if "profile" in s)["top_k"] = 13
    entries = [entry for entry in record["steps"] if entry["name"] == "profile"]
    text = methods_latex(fp.Run(stored.folder, record), entries)
    assert all(part in text for part in ("17 responses", "temperature 0.35", r"top\_k = 13"))
    assert "meng2026sparse" in text and "wang2022" not in text and "wang2022" in methods
    assert "Student" not in text and "top\\_p" not in text
    entries[0]["tables"]["slices"] = []
    assert "widened by Student" in methods_latex(fp.Run(stored.folder, record), entries)


def test_no_file_holds_a_path_of_the_authors_machine(stored, written):
    record = stored.record
    folder = str(Path(record["steps"][0]["models"]["base"]["source"]).parent)
    assert Path(folder).is_absolute() and "trajectory" in stored.tables
    files = [file for file in written[0].rglob("*") if file.suffix in (".tex", ".csv", ".svg")]
    assert not [file.name for file in files if folder in file.read_text()]


def test_every_analysis_has_a_sentence_and_every_paper_is_one_that_the_manual_names():
    manual = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    assert all(f"arXiv:{arxiv_id}" in manual for arxiv_id, *_ in PAPERS.values())
    for name, analysis in built_in().items():
        assert {*PROCEDURES[name].settings.split()} <= analysis.model_fields.keys()
        assert {*PROCEDURES[name].papers.split()} <= PAPERS.keys()
    citation = yaml.safe_load((ROOT / "CITATION.cff").read_text())
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert (citation["version"], citation["license"]) == (project["version"], project["license"])


def test_a_step_that_sums_up_others_names_their_problems(stored):
    record = json.loads(json.dumps(stored.record))
    summary = next(entry for entry in record["steps"] if entry["name"] == "weights")
    summary["speaks_for"] = ["profile", "own"]
    files = Bundle(fp.Run(stored.folder, record), [summary["id"]]).files
    for text in (files["tables/weights-weights.tex"], files["methods.tex"]):
        assert b"6 problems of problems.jsonl and 2 problems of responses.jsonl" in text


def test_a_file_is_replaced_only_by_force_and_bad_input_writes_nothing(stored, command, tmp_path):
    (tmp_path / "references.bib").write_text("mine")
    usual = "figures", stored.folder, "--out", tmp_path, "--step", step_of(stored, "weights")
    for more, message in {
        (): "references.bib already exists",
        ("--force", "--step", "profil"): "no step 'profil'",
        ("--force", "--response", "rl/0/0"): "needs a profile",
        ("--force", "--step", step_of(stored, "profile"), "--response", "x"): "No profile has",
        ("--force", "--width", "83"): "from 2 to 12",
        ("--force", "--out", tmp_path / "references.bib"): "is a file",
    }.items():
        result = command(*usual, *more)
        assert result.status == 2 and message in result.err
        assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    assert command(*usual, "--force").status == 0
    assert "@misc{forkpoint" in (tmp_path / "references.bib").read_text()


def test_an_unfinished_step_is_named_and_left_out(stored):
    record = json.loads(json.dumps(stored.record))
    patch, weights = step_of(stored, "patch"), step_of(stored, "weights")
    next(entry for entry in record["steps"] if entry["id"] == patch)["state"] = "failed"
    bundle = Bundle(fp.Run(stored.folder, record), [patch, weights])
    assert patch in bundle.notes[0] and not any(patch in name for name in bundle.files)
    with pytest.raises(fp.InputError, match="did not finish"):
        Bundle(fp.Run(stored.folder, record), [patch])


def test_the_app_downloads_the_commands_files(stored, monkeypatch, tmp_path):
    offered, step = {}, step_of(stored, "patch")
    monkeypatch.setattr(
        st, "download_button", lambda label, data, *_, **__: offered.update({label: data})
    )
    opened(stored.folder)
    assert offered.pop("For a paper")
    paper_files.offer_paper_files(stored, "key", [step])
    archive = zipfile.ZipFile(io.BytesIO(offered["For a paper"]()))
    files = fp.save_figures(stored, tmp_path, steps=step).files
    assert any(path.suffix == ".pdf" for path in files)
    assert {name: archive.read(name) for name in archive.namelist()} == {
        path.relative_to(tmp_path).as_posix(): path.read_bytes() for path in files
    }


def test_it_loads_no_torch_and_no_window(stored, tmp_path):
    script = (
        "import sys, forkpoint as fp\n"
        "fp.save_figures(*sys.argv[1:3], steps=sys.argv[3])\n"
        "assert not {'torch', 'streamlit', 'matplotlib.pyplot'} & sys.modules.keys()"
    )
    subprocess.run(
        [sys.executable, "-c", script, stored.folder, tmp_path, step_of(stored, "patch")],
        check=True,
        cwd=ROOT.parent,
    )


def compiled(folder, name):
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", name]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stdout[-2000:]
    log = (folder / f"{name}.log").read_text(errors="replace")
    assert not re.search("Overfull|Missing character|Float too large", log)
    return log


@needs_tex
def test_the_whole_document_compiles(written):
    out, _ = written
    compiled(out, "all")
    subprocess.run(["bibtex", "all"], cwd=out, check=True, capture_output=True)
    compiled(out, "all")
    assert "undefined" not in compiled(out, "all")


@needs_tex
def test_awkward_text_and_a_very_long_response_compile_within_the_column(tmp_path):
    every = "".join(latex._SPELLINGS) + "".join(map(chr, range(0x180)))
    texts = [
        *AWKWARD,
        AWKWARD,
        *every,
        "=" * 300,
        "八" * 30,
        "\n\n  x",
        *"7" * 500,
        *[" so"] * 30_000,
    ]
    cells = pd.DataFrame({AWKWARD: [AWKWARD, "[1]", "*", "(a)", every]})
    (tmp_path / "preamble.tex").write_text(latex.PREAMBLE)
    (tmp_path / "awkward.tex").write_text(
        "\\documentclass[twocolumn]{article}\\input{preamble}\\begin{document}\\sloppy\n"
        + table_latex(cells, AWKWARD, [], "From here", "t")
        + coloured_text([Token(text, 0.3, True) for text in texts])
        + "\\end{document}"
    )
    assert int(re.search(r"\((\d+) pages", compiled(tmp_path, "awkward"))[1]) > 10
