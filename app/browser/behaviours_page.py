"""What RL taught: groups of changes, each of which leads to its tokens; sharpening; steering."""

import streamlit as st

from ...interventions.behaviours.tables import POSITIONS
from ...workbench.storage.record import StepRecord
from ...workbench.storage.run import Run
from ..views import markup
from ..views.profiled import profile_holding
from . import address, parts

_STEPS = {
    "behaviours": "behaviours",
    "test of sharpening": "sharpening",
    "steering vectors": "steering",
}
_AT_ONCE = 10


def show_behaviours(run: Run) -> None:
    parts.show_topic(run, "Behaviours", _show_step, _STEPS)


def _show_step(run: Run, entry: StepRecord) -> None:
    parts.show_step(run, entry)
    if entry["state"] == "done" and POSITIONS in entry["tables"]:
        _show_group(run, entry)


def _show_group(run: Run, entry: StepRecord) -> None:
    positions = run.table(POSITIONS, step=entry["id"])
    totals = {group["name"]: group["positions"] for group in entry["summary"]["groups"]}
    names = sorted(positions.name.unique(), key=lambda name: name != entry["summary"]["leader"])
    if not names:
        return
    st.subheader("A group's tokens", anchor=False)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        name = address.pick("Group", names, "group")
        rows = positions[positions.name == name].to_dict("records")
        stretches = {
            str(start + 1): f"{start + 1} to {min(start + _AT_ONCE, len(rows))}"
            for start in range(0, len(rows), _AT_ONCE)
        }
        first = address.pick("By JS, highest first", list(stretches), "from", stretches.__getitem__)
        start = int(first) - 1
    st.caption(
        f"The run keeps {len(rows):,} distinct ones of this group's {totals[name]:,} changed "
        "positions in RL's responses."
    )
    profile = profile_holding(run, entry["id"])
    for row in rows[start : start + _AT_ONCE]:
        with st.container(horizontal=True, wrap=False, vertical_alignment="center"):
            st.button(
                "Open",
                key=f"open/{row['rollout_id']}:{row['position']}",
                on_click=address.go,
                kwargs={
                    "page": "Tokens",
                    "profile": profile,
                    "response": row["rollout_id"],
                    "token": row["position"],
                },
                help="See this token in its response.",
                size="small",
            )
            st.html(markup.change(row))
