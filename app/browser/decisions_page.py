"""Single decisions: forks, pivotal tokens, step potential and minimal fixes."""

import streamlit as st

from ...workbench.storage.record import StepRecord
from ...workbench.storage.run import Run
from ..views import switches
from ..views.responses import shortened
from . import address, parts

_STEPS = {
    "minimal fixes": "minimal_fix: {max_problems: 8}",
    "forks": "forks",
    "pivotal tokens": "pivotal_tokens",
}


def show_decisions(run: Run) -> None:
    parts.show_topic(run, "Decisions", _show_step, _STEPS)


def _show_step(run: Run, entry: StepRecord) -> None:
    names = {
        fixed.problem_id: f"{fixed.problem_id} · {shortened(fixed.question)}"
        for fixed in switches.fixed_problems(run)
        if fixed.step_id == entry["id"]
    }
    if names:
        problem_id = address.pick(
            "Problem, smallest fix first", list(names), "fix", names.__getitem__
        )
        st.html(switches.fix_markup(run, entry["id"], problem_id, with_question=True))
    parts.show_step(run, entry)
