"""A run's findings, figures and token views as one HTML file."""

from collections.abc import Iterator
from numbers import Integral
from pathlib import Path
from typing import Any

from plotly.offline import get_plotlyjs

from ...interventions.cross_sample.sweep import where
from ...workbench.core.errors import InputError
from ...workbench.storage.files import already_there, atomic
from ...workbench.storage.record import StepRecord
from ...workbench.storage.run import Run
from ..plots.figures import draw_untitled
from . import markup, overview, scope, slices, sweeps, switches, table_previews, topics
from .captions import INTERVALS
from .document import document, embedded_figure, embedded_view
from .markup import escaped, tag
from .profiled import profile_ids, profiled
from .reproduction import config_text
from .responses import describe, find
from .token_view import response_view
from .user_steps import all_findings, is_user_step, opening_example

_EXAMPLES = 2


def report(
    run: Run | str | Path, out: str | Path, *, responses: int = 6, overwrite: bool = False
) -> Path:
    """Write a page that works offline. It shows this many `responses` of each profile as tokens."""
    run, out = run if isinstance(run, Run) else Run.open(run), Path(out).expanduser()
    if not isinstance(responses, Integral) or responses < 0:
        raise InputError(f"`responses` is {responses!r}. Give a whole number, or 0 for none.")
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise InputError(f"{out} is not an HTML file's name. Give one that ends in .html.")
    if out.exists() and not overwrite:
        raise already_there(out)
    page = report_html(run, responses)
    with atomic(out, unlocked=True) as partial:
        partial.write_text(page, encoding="utf-8")
    return out


def report_html(run: Run, responses: int = 6) -> str:
    sections = {"Findings": "".join(_summary(run)), "Tokens": "".join(_tokens(run, responses))}
    for entry in (entry for entry in run.record["steps"] if entry not in overview.summaries(run)):
        page = topics.page_of(run, entry)
        sections[page] = sections.get(page, "") + "".join(_step(run, entry))
    sections["Config"] = tag("pre", "", escaped(config_text(run)))
    # A user's topic can be any text, so it does not go into an attribute.
    anchors = {page: f"custom-{number}" for number, page in enumerate(topics.user_pages(run), 1)}
    links, body = "", ""
    for name, section in sections.items():
        if section:
            anchor = escaped(anchors.get(name, name))
            links += f'<a href="#{anchor}">{escaped(name)}</a>'
            body += f'<h2 id="{anchor}">{escaped(name)}</h2>{section}'
    title = f"Forkpoint: {run.folder.name}"
    heading = tag("h1", "", escaped(title)) + tag("nav", "", links)
    return document(title, heading + body, get_plotlyjs())


def _summary(run: Run) -> Iterator[str]:
    yield overview.answer(run)
    yield overview.worked_example(run)
    yield from (tag("div", "warning", escaped(warning)) for warning in run.record["warnings"])
    yield overview.highlight_cards(run)
    key_findings = (
        tag(
            "li",
            "",
            scope.origin_if_mixed(run, entry["id"]) or escaped(f"{entry['id']}: "),
            escaped(said),
        )
        for entry, said in overview.key_findings(run)
    )
    yield tag("ul", "fp-findings", *key_findings)
    yield from (slices.slice_tables(run, step_id) for step_id in slices.sliced_steps(run))
    yield markup.note(INTERVALS)
    if summaries := overview.summaries(run):
        yield from (part for entry in summaries for part in _step(run, entry))
        return
    main = filter(None, (overview.recovery_chart(run), overview.pass_at_k_chart(run)))
    figures = (_figure(chart, scope.origin_if_mixed(run, *step_ids)) for chart, step_ids in main)
    yield tag("div", "figures", *figures)


def _tokens(run: Run, count: int) -> Iterator[str]:
    for step_id in profile_ids(run) if count else ():
        profile = profiled(run, step_id)
        chosen = find(profile).drop_duplicates("problem_id").head(count)
        yield scope.origin(run, step_id)
        yield markup.note(
            f"{len(chosen):,} of the {len(profile.index):,} responses of '{step_id}', one to a "
            "problem: RL's wins first, by their highest JS. Click a token; n and p step between "
            "decisions."
        )
        for row in chosen.to_dict("records"):
            response = profile.response(row["rollout_id"])
            yield tag("h3", "", escaped(" · ".join(describe(profile, row).split(" · ")[:3])))
            yield markup.question(response.problem, response.rollout)
            yield embedded_view(response_view(profile, row["rollout_id"]), response.most_divergent)


def _step(run: Run, entry: StepRecord) -> Iterator[str]:
    step_id = entry["id"]
    yield tag("h3", "", escaped(step_id))
    if entry["state"] != "done":
        resume = "" if run.progress else " Run the config again to resume it."
        state = next(step["state"] for step in run.steps if step["id"] == step_id)
        yield markup.note(f"This step is {state}.{resume}")
        return
    yield scope.origin(run, step_id)
    yield markup.sentences(all_findings(entry))
    yield from map(markup.detail, entry["details"])
    if entry["example"] and entry is not opening_example(run):
        yield markup.worked_example(entry["example"], "")
    yield tag("div", "figures", *map(_figure, entry["charts"]))
    if is_user_step(run, entry):
        for name in table_previews.table_names(entry):
            yield table_previews.preview(run, step_id, name)
    if entry["name"] == "cross_sample":
        yield from _mixed_responses(run, step_id)
    if fixes := [fixed for fixed in switches.fixed_problems(run) if fixed.step_id == step_id]:
        yield markup.note(f"The smallest fixes: {len(fixes[:_EXAMPLES])} of {len(fixes):,}.")
    for fixed in fixes[:_EXAMPLES]:
        yield switches.fix_markup(run, step_id, fixed.problem_id, with_question=True)


def _mixed_responses(run: Run, step_id: str) -> Iterator[str]:
    policy, arm = next(iter(sweeps.arms_of(run, step_id).items()))
    triples = switches.triples(run, step_id, policy)
    chosen = triples.drop_duplicates("problem_id").head(_EXAMPLES)
    yield markup.note(
        f"{len(chosen)} of the {len(triples):,} mixed responses of the gate {where(arm.gated)}. "
        "Those that the switches turned come first."
    )
    for row in chosen.to_dict("records"):
        yield switches.three_ways(run, step_id, policy, row["problem_id"], row["sample_index"])


def _figure(chart: dict[str, Any], origin: str = "") -> str:
    heading, figure = markup.chart_heading(chart), embedded_figure(draw_untitled(chart))
    return tag("div", "wide" * (chart["kind"] == "graph"), origin, heading, figure)
