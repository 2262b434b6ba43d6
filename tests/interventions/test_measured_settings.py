"""Recipes, cards and the manual agree on the settings and the gains that were measured."""

import re
from pathlib import Path
from typing import get_args

import pytest
import yaml

import forkpoint as fp
from forkpoint.experiments.curation.exporting import export_run
from forkpoint.experiments.recipes import recipe_names, recipe_text
from forkpoint.interventions.export.formats import Format
from forkpoint.interventions.export.measured import (
    BEST_EXPORT,
    BEST_FOR_TRL,
    BEST_TRAINING,
    TRL_SETTINGS,
    measured_gain,
)
from forkpoint.interventions.export.usage import export_step, training_step
from forkpoint.interventions.train import Train

MANUAL = (Path(__file__).parents[2] / "docs/exports.md").read_text(encoding="utf-8")


def recipe_steps(name):
    configs = (yaml.safe_load(recipe_text(recipe)) for recipe in recipe_names())
    return [step[name] for c in configs for step in c["steps"] if name in step and step != name]


def test_every_recipe_exports_and_trains_on_a_file_with_the_best_settings():
    exports, trainings = recipe_steps("export"), [s for s in recipe_steps("train") if "data" in s]
    assert len(exports) > 3
    for step in exports:
        assert step | (BEST_FOR_TRL if step.get("format") in TRL_SETTINGS else BEST_EXPORT) == step
    assert trainings and all(step | BEST_TRAINING == step for step in trainings)
    assert f"{export_step()}\n{training_step('FILE')}" in MANUAL


def test_a_cards_step_names_any_file():
    step = yaml.safe_load(training_step("a: b.json"))["train"]
    assert Train.of(**step).data.endswith("/a: b.json")


@pytest.mark.parametrize("format", get_args(Format))
def test_a_card_quotes_the_manuals_figures_or_says_that_there_are_none(format):
    row = re.search(rf"^\| `{format}`, by (.*)$", MANUAL, re.MULTILINE)
    figures = re.findall(r"\d+\.\d", measured_gain(format).partition("The base's")[0])
    assert bool(row) == bool(figures) == ("No gain" not in measured_gain(format))
    assert all(figure in row[1] for figure in figures)


def test_a_card_names_the_settings_that_its_gain_was_not_measured_with(write_config, tmp_path):
    steps = [{"export": {"id": "best", **BEST_EXPORT}}, {"export": {"id": "plain"}}]
    run = fp.run(write_config(tmp_path, steps=steps), tmp_path / "run")
    export_run(run, tmp_path / "d.json", "best", {"format": "sft"}, overwrite=False)
    cards = [*sorted(run.folder.glob("exports/*.md")), tmp_path / "d.json.md"]
    best, plain, sft = (card.read_text().partition("## Measured gain\n\n")[2] for card in cards)
    assert best.startswith("With `train.data`")
    assert plain.startswith(
        "No gain has been measured with this dataset's gate `entropy>p70`, `max_problems: 50`, "
        "`keep_shortest: 0.8` and `keep_each: null`. "
    )
    assert sft.startswith("No gain has been measured with this dataset's `keep_each: 2`. ")
