"""Every figure says which step, models and problems it is from, and a sweep leads with its best."""

import html
import re
import tarfile
from pathlib import Path

import pytest
from app_pages import opened, picker, text_of

import forkpoint as fp
from forkpoint.app.views import overview
from forkpoint.app.views.report import report_html
from forkpoint.interventions.cross_sample.sweep import ArmRows, leading_arm

DAPO = "base plain → RL dapo · 24 problems of sums.jsonl"
GRPO = "base plain → RL grpo · 24 problems of sums.jsonl"
UNSEEN = "base plain → RL grpo · 5 problems of unseen.jsonl"


def bare(markup):
    return html.unescape(re.sub("<[^>]*>", "", markup))


def under_origins(markup):
    """Each line that names an origin, with the markup from there to the next."""
    parts = re.findall(r"fp-origin'>(.*?)</div>(.*?)(?=fp-origin'>|$)", markup, re.DOTALL)
    return [(bare(origin), rest) for origin, rest in parts]


def cards_in(markup):
    """By label, the value and the step."""
    card = r"<div class='fp-card[ '].*?<span>(.*?)</span><b>([-+\d.]+).*?<small>from (\w+)</small>"
    return {bare(label): (float(value), step) for label, value, step in re.findall(card, markup)}


def shown_in(where, run):
    if where == "report":
        return report_html(run, 0).partition("<body>")[2].partition('<h2 id="Divergence"')[0]
    return "".join(element.proto.body for element in opened(run.folder).main.get("html"))


@pytest.mark.parametrize("where", ["app", "report"])
def test_findings_puts_each_figure_under_its_own_models_and_problems(two_models, where):
    def right(step_id, policy):
        rollouts = two_models.table("rollouts", step=step_id, where={"policy": policy})
        return 100 * rollouts.correct.mean()

    def card(value, step_id):
        return pytest.approx(value, abs=0.051), step_id

    shown = shown_in(where, two_models)
    assert "differ in their RL model and their problems" in bare(shown)
    rows = {origin: cards for origin, rest in under_origins(shown) if (cards := cards_in(rest))}
    other_model, other_problems, usual = rows.values()
    assert list(rows) == [
        f"From profile · {DAPO}",
        f"From sample · {UNSEEN}",
        f"From cross_sample and usual · {GRPO}",
    ]
    assert other_model["dapo accuracy"] == card(right("profile", "rl"), "profile")
    assert other_problems == {"Base accuracy": card(right("sample", "base"), "sample")}
    base, rl = (right("cross_sample", policy) for policy in ("base", "rl"))
    assert right("reseeded", "base") != base
    assert [usual[label] for label in ("Base accuracy", "grpo accuracy", "grpo's gain")] == [
        card(value, "cross_sample") for value in (base, rl, rl - base)
    ]
    assert len({figure["label"] for figure in overview.highlights(two_models)}) == sum(
        map(len, rows.values())
    )
    for entry in two_models.record["steps"]:
        for said in filter(None, (entry["takeaway"], entry["key_finding"])):
            origins = [origin for origin, rest in under_origins(shown) if said in bare(rest)]
            assert any(entry["id"] in origin.partition(" · ")[0] for origin in origins), said


def test_every_step_has_its_origin_above_it_in_the_app_the_report_and_the_terminal(
    two_models, command
):
    report, shown = bare(report_html(two_models, 1)), command("show", two_models.folder).out
    for page, step_id, origin, line in [
        ("Divergence", "profile", DAPO, "base plain, RL dapo, on sums.jsonl"),
        ("Divergence", "usual", GRPO, "base plain, RL grpo, on sums.jsonl"),
        ("Findings", "sample", UNSEEN, "base plain, RL grpo, on unseen.jsonl"),
        ("Decisions", "minimal_fix", GRPO, "base plain, RL grpo, on sums.jsonl"),
        ("Weights", "weights", "base plain → RL grpo", "base plain, RL grpo"),
    ]:
        app = opened(two_models.folder, page, step=step_id)
        assert f"From {step_id} · {origin} " in text_of(app)
        assert f"{step_id}From {step_id} · {origin}" in report
        assert re.search(rf"^{step_id} \(\d+ s\)\n  {line}$", shown, re.MULTILINE)
    assert shown.startswith("From profile, with dapo as RL, on sums.jsonl: dapo changed")
    assert all(f"{name}: {two_models.folder.parent / name}\n" in shown for name in ("dapo", "grpo"))
    assert "no step" in opened(two_models.folder, "Weights", step="gone").warning[0].value


def test_a_run_whose_steps_are_alike_names_its_models_once(finished):
    shown = shown_in("app", finished)
    [(origin, _)] = under_origins(shown)
    assert origin.startswith("From profile and cross_sample · base base → RL rl · ")
    assert "differ in" not in shown


def test_a_released_run_keeps_a_files_figures_apart_from_those_that_it_sampled(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "stored/format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    rows = under_origins(overview.highlight_cards(fp.Run.open(tmp_path)))
    assert {
        origin.rpartition(" of ")[2]: {step for _, step in cards_in(rest).values()}
        for origin, rest in rows
    } == {
        "problems.jsonl": {"cross_sample", "profile"},
        "responses.jsonl": {"own"},
        "unseen.jsonl": {"compare"},
    }


def test_a_sweep_leads_everywhere_with_the_arm_that_recovers_the_gain(sweep, command):
    # Only the second switch reaches the digit.
    best = "where JS > 0.01, at most 2 times"
    first = sweep.table("cross_sampling", step="cross_sample").iloc[0]
    assert (first.budget, first.recovery) == (0, 0)
    run = fp.Run(sweep.folder, sweep.record | {"steps": sweep.record["steps"][:1]})
    for text in (
        bare(overview.answer(run)),
        bare(overview.highlight_cards(run)),
        *(said for _, said in overview.key_findings(run)),
        command("show", sweep.folder).out.partition("\n")[0],
    ):
        assert best in text and "100" in text and "at most 0" not in text
    assert f"2 of the 520 mixed responses of the gate {best}." in bare(report_html(run))
    by_slice = [said for said in run.steps[0]["findings"] if said.startswith("Where odd is")]
    assert len(by_slice) == 2 and all("budget=2] accuracy" in said for said in by_slice)
    assert not run.table("slices").query("policy == 'base'").control.any()
    page = opened(sweep.folder, "Cross-sampling")
    assert picker(page, "arm").value == "base+rl[js>0.01,budget=2]"


def test_an_arm_that_replaced_nothing_does_not_lead_although_the_others_do_harm():
    idle, bad, worse = (
        ArmRows({"moved": moved, "changed_share": share, "switched_share": share}, [])
        for moved, share in ((0, 0), (-0.1, 0.1), (-0.2, 0.2))
    )
    assert leading_arm([idle, worse, bad]) is bad


def test_a_link_to_what_is_gone_says_so(two_models):
    for page, key in (("Tokens", "profile"), ("Cross-sampling", "control")):
        app = opened(two_models.folder, page, **{key: "gone"})
        assert any(f"no {key}" in warning.value for warning in app.warning)
