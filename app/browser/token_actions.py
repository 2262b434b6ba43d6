"""What one click does with the selected token, and what stands beside its response."""

import math
from typing import Any

import streamlit as st

from ...experiments import live
from ...experiments.stored import finished
from ...workbench.findings.measure import Measure
from ...workbench.models.spec import other_role
from ...workbench.stats.authorship import written_mask
from ...workbench.stats.intervals import Estimate
from ...workbench.storage.run import Run
from ..views import markup, switches
from ..views.profiled import NAMES, Profiled, Response
from ..views.spelling import label
from ..views.verdicts import measure_of
from . import address, parts
from .circuits_page import show_circuit_step
from .job_panel import ask, live_result
from .library import status_of
from .notices import attempt, explained
from .token_keeping import offer_keeping
from .token_panel import selected_now

_ACTIONS = {
    "fork": ("Fork", "alt_route", "Force each model's token here, and let each model go on."),
    "trace": ("Trace", "account_tree", "Patch each head and MLP of RL into the base, here."),
    "lens": ("Lens", "search", "Read both models' choice off each layer."),
}
_NO_TOOLS = "A model would have to go on, and forkpoint cannot call this trajectory's tools."
_CONTINUATIONS_SHOWN = 3
_CHARACTERS_SHOWN_AT_ONCE = 3000


def show_actions(profile: Profiled, response: Response, position: int) -> None:
    run, wanted = profile.run, address.get("show")
    if response.is_context(position):
        st.caption(f"Token {position:,} is context. Choose one of the model's own to act on it.")
        return

    def request_for(action: str, at: int = position) -> live.Request:
        return live.at_token(run, profile.step_id, response.rollout, response.row(at), action)

    has_tools = not written_mask(response.rollout).all()
    possible = [action for action in _ACTIONS if action != "fork" or not has_tools]
    folders = {action: live.folder_of(run, request_for(action)) for action in possible}
    states = {action: status_of(folder).state for action, folder in folders.items()}
    started = [action for action, state in states.items() if state != "new"]
    shown = wanted if wanted in started else next(iter(started), None)
    with st.container(key="actions", horizontal=True, vertical_alignment="center"):
        for action, (name, icon, meaning) in _ACTIONS.items():
            st.button(
                name,
                key=action,
                help=meaning if action in possible else _NO_TOOLS,
                disabled=action not in possible,
                on_click=attempt(
                    lambda clicked: ask(run, request_for(clicked, selected_now()), show=clicked),
                    action,
                ),
                type="primary" if action == shown else "secondary",
                icon=f":material/{'check' if states.get(action) == 'done' else icon}:",
            )
        with explained():
            offer_keeping(profile, response, position)
        st.caption(f"Token {position:,}. Keys: ← → a token, **n** **p** a decision.")
    with st.container(), explained():
        if shown and (result := live_result(folders[shown])):
            with st.container(border=True):
                _show_fork(result, profile) if shown == "fork" else _show_inside(result)
                parts.show_reproduction(result, [entry["id"] for entry in result.record["steps"]])


def show_context(profile: Profiled, response: Response) -> None:
    """The other model's response to the same problem, and the problem's minimal fix."""
    run, problem_id = profile.run, response.rollout["problem_id"]
    other = NAMES[other_role(response.rollout["policy"])]
    if counterpart := profile.counterpart(response.rollout["rollout_id"]):
        title = f"What {'the ' * (other == 'base')}{other} wrote, with the same draws"
        is_short = len(counterpart["text"]) < _CHARACTERS_SHOWN_AT_ONCE
        with st.expander(title, is_short, on_change="rerun") as part:
            if part.open:
                st.html(switches.plain_column(counterpart))
    if not written_mask(response.rollout).all():
        return
    goal = "reach the pass mark" if profile.measure.is_reward else "right"
    st.markdown(
        f"**Minimal fix:** the fewest tokens of RL's that make the base's greedy answer {goal}"
    )
    for fixed in switches.fixed_problems(run):
        if (fixed.problem_id, fixed.question) == (problem_id, response.problem["question"]):
            st.html(switches.fix_markup(run, fixed.step_id, problem_id))
            return
    request = live.fix_of(run, profile.step_id, response.rollout)
    if status_of(folder := live.folder_of(run, request)).state == "new":
        st.button(
            "Find it", key="fix", on_click=attempt(ask, run, request), icon=":material/build:"
        )
    elif result := live_result(folder):
        fixes = [
            switches.fix_markup(result, fixed.step_id, fixed.problem_id)
            for fixed in switches.fixed_problems(result)
        ]
        greedy = map(switches.plain_column, result.table("rollouts").to_dict("records"))
        why = markup.note("There is none. Decoding greedily, the base must fail and RL succeed.")
        st.html("".join(fixes) or markup.side_by_side(*greedy) + why)


def _show_inside(result: Run) -> None:
    for entry in finished(result, "patch", "path_patch", "lens"):
        titles = {"patch": "Total effects", "path_patch": "Direct effects on the logits"}
        st.markdown(f"**{titles.get(entry['name'], 'Lenses')}**")
        show_circuit_step(result, entry)


def _show_fork(result: Run, profile: Profiled) -> None:
    cells, texts = (result.table(name) for name in ("forks", "fork_continuations"))
    summary = result.record["steps"][0]["summary"]
    means = {name: summary[name]["value"] for name in ("choice", "follow_through")}
    if None not in means.values():
        measure = Measure.of(cells)
        choice, follow_through = (
            measure.difference(Estimate(mean, math.nan, math.nan)) for mean in means.values()
        )
        unit, levels = (" in mean reward", "means") if measure.is_reward else ("", "rates")
        st.markdown(
            f"RL's choice of token is worth **{choice}**{unit}, and its follow-through "
            f"**{follow_through}**. Each is a mean of two differences between the {levels} below, "
            "which have 95% intervals."
        )
    whole = st.toggle("Every continuation", key="whole_fork")
    for token_of, rows in cells.groupby("token_of"):
        columns = []
        for cell in rows.to_dict("records"):
            in_cell = (texts.token_of == token_of) & (texts.continued_by == cell["continued_by"])
            columns.append(_cell(profile, cell, texts[in_cell].to_dict("records"), whole))
        st.html(markup.side_by_side(*columns))


def _cell(profile: Profiled, cell: dict[Any, Any], rows: list[dict[Any, Any]], whole: bool) -> str:
    [token], rate = profile.spell([cell["token_id"]]), Estimate.of(cell, "accuracy", "")
    whose = {"base": "The base's", "rl": "RL's"}[cell["token_of"]]
    measure = measure_of(cell)
    score = measure.scored(rate) if measure.is_reward else f"right in {rate.percent()}"
    said = f"{score} {measure.among(str(cell['n']))}" if cell["n"] else "none is graded"
    title = f"{whose} token '{label(token)}', then {NAMES[cell['continued_by']]}: {said}"
    shown = switches.continuations(rows, profile.spell, cell["token_of"])
    return markup.column(
        title, "".join(shown[: None if whole else _CONTINUATIONS_SHOWN]), cell["continued_by"]
    )
