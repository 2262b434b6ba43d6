"""In a run of several trained models, each step speaks of its own by name."""

import json
import re
from dataclasses import asdict

import pytest
import tiny

import forkpoint as fp
from forkpoint.app.plots.palette import MODEL_COLOURS
from forkpoint.app.plots.series import series_plot
from forkpoint.experiments.naming import _chart, with_name

PROSE = ("findings", "headline", "takeaway", "details", "example", "highlights")


def run_beside(study, folder, changes):
    return fp.run(study.folder.parent / "study.yaml", folder, {"sampling.samples": 1} | changes)


def test_no_step_of_a_study_calls_its_model_rl(study):
    entries = [entry for entry in study.record["steps"] if "rl" in entry["models"]]
    assert len(entries) == 12
    for entry in entries:
        model = entry["id"].split("-")[1]
        charts = [chart | {"title": ""} for chart in entry["charts"]]
        assert not re.search(r"\bRL\b", json.dumps([charts, *(entry[key] for key in PROSE)]))
        assert model in " ".join(entry["findings"]) and model in entry["takeaway"]


def test_a_named_models_level_keeps_its_colour():
    chart = fp.Chart("RL's gain", "line", "x", "y", [fp.Series("RL", [1], [1])], levels={"RL": 1})
    figure = series_plot(_chart(asdict(chart), "dapo"))
    [level] = figure.layout.annotations
    assert (figure.data[0].name, level.text) == ("dapo", "dapo")
    assert level.font.color == MODEL_COLOURS["rl"]


def test_a_run_of_one_pair_says_rl(sweep):
    assert "RL's gain" in " ".join(sweep.steps[0]["findings"])


@pytest.mark.parametrize("text", [" RL", "RL's", 'say "RL" it\'s RL', "a\\' RL", "'RL"])
def test_a_models_own_text_is_never_renamed(text):
    sentence = "RL's top token, after {!r}, is the models' and the RL model's: {!r} for RL."
    named = "dapo's top token, after {!r}, is the models' and dapo's: {!r} for dapo."
    assert with_name(sentence.format(text, text), "dapo") == named.format(text, text)


def test_a_slice_that_is_called_rl_keeps_its_name(study, tmp_path):
    rows = [{"question": f"({n})", "answer": "7", "topic": ("RL", "SFT")[n % 2]} for n in range(4)]
    tiny.write_lines(tmp_path / "topics.jsonl", rows)
    changes = {"for_each": ["models"], "steps": ["sample"], "slice_by": "topic"}
    run = run_beside(
        study, tmp_path / "run", changes | {"problems": str(tmp_path / "topics.jsonl")}
    )
    assert "Where topic is RL" in " ".join(run.steps[1]["findings"])


def test_a_warning_and_a_refusal_name_the_model_that_they_concern(study, tmp_path):
    changes = {"models": {"DAPO": "dapo", "untrained": "plain"}, "steps": ["sample"]}
    with pytest.raises(fp.InputError, match=r"identical weights.*trained model is untrained"):
        run_beside(study, tmp_path, changes)
    run = run_beside(study, tmp_path, changes | {"pair.allow_identical": True})
    [warning] = [warning for warning in run.record["warnings"] if "identical" in warning]
    assert warning.startswith("With untrained: ")
