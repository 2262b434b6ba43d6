"""All runs: their states, a new one, and two side by side."""

from contextlib import suppress
from pathlib import Path

import pandas as pd
import streamlit as st

from ...experiments.config_file import load_experiment
from ...experiments.recipes import recipe_path
from ...workbench.storage.run import RECORD, Run
from ..jobs.job import Job
from ..views import differences, markup
from . import address, parts
from .config_editor import show_editor
from .library import Library, open_run, readable_run, status_of
from .new_run import show_new_run, start
from .notices import attempt, explained, plain

_VIEWS = ["All runs", "New run", "Edit config", "Compare"]
_STATES = {"new": "unreadable", "asking": "waiting for your answer"}
_LOG_BYTES = 4000
_CHARACTERS_IN_A_BOX = 18


def pick_run(label: str, names: list[str], key: str) -> str:
    """Long names often differ only at their ends, so the list widens, and a caption wraps."""
    with st.container(key=f"names-{key}", gap="xxsmall"):
        name = address.pick(label, list(names), key)
        if key == "run" and len(name) > _CHARACTERS_IN_A_BOX:  # The sidebar is narrow.
            st.html(markup.note(name))
    if (longest := max(map(len, names))) > _CHARACTERS_IN_A_BOX:
        is_open = f"body:has(.st-key-names-{key} [aria-expanded=true])"
        st.html(
            f"<style>{is_open} [data-testid=stSelectboxVirtualDropdown] "
            f"{{ min-width: min({longest + 6}ch, 92vw); }}</style>"
        )
    return name


def show_welcome(library: Library) -> None:
    def demo() -> None:
        start(library, library.free_name("demo"), load_experiment(recipe_path("demo"), {}))

    st.header("What did RL change?", anchor=False)
    st.markdown(
        f"There is no run in {plain(str(library.root))} yet. The demo compares SmolLM2-135M with "
        "an RL-trained version of it. It downloads 270 MB, and takes a few minutes on two cores."
    )
    st.button("Run the demo", on_click=attempt(demo), type="primary", icon=":material/play_arrow:")
    with st.expander("Or start with your own models"):
        show_new_run(library, None)


def show_runs(library: Library, name: str) -> None:
    folder = library.folders[name]
    key = "runs/view"
    st.session_state[key] = address.get("runs") if address.get("runs") in _VIEWS else _VIEWS[0]
    view = st.segmented_control(
        "View",
        _VIEWS,
        required=True,
        key=key,
        on_change=lambda: address.go(runs=st.session_state[key]),
        label_visibility="collapsed",
    )
    if view == "New run":
        show_new_run(library, folder)
    elif view == "Edit config":
        show_editor(name, folder)
    elif view == "Compare":
        _show_comparison(library, name)
    else:
        _show_all(library, name)
        _show_steps(name, folder)


def _show_all(library: Library, current: str) -> None:
    for name, folder in library.folders.items():
        run, status = readable_run(folder), status_of(folder)
        steps = run.record["steps"] if run else []
        done = f"{sum(step['state'] == 'done' for step in steps)} of {len(steps)} steps"
        state = _STATES.get(status.state, status.state)
        with st.container(gap="xxsmall"):
            with st.container(horizontal=True, vertical_alignment="center"):
                st.button(
                    plain(name),
                    key=f"run/{name}",
                    on_click=address.go,
                    kwargs={"run": name},
                    type="primary" if name == current else "secondary",
                    wrap=True,
                )
                st.html(markup.note(f"{state}, {done}" if steps else state), width="content")
            if run and run.headline:
                st.html(markup.note(run.headline))


def _show_steps(name: str, folder: Path) -> None:
    st.subheader(plain(name), anchor=False)
    if (folder / RECORD).exists():
        run = open_run(folder)
        st.html(markup.table(_step_table(run)))
        parts.show_reproduction(run, (), ['fp.run(run.record["config"], run.folder)  # resumes it'])
    with suppress(OSError):
        if log := Job(folder).log.read_bytes()[-_LOG_BYTES:].decode(errors="replace"):
            with st.expander("Log"):
                st.code(log, None, wrap_lines=True)


def _step_table(run: Run) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "step": step["id"],
            "kind": step["name"],
            "state": step["state"],
            "seconds": f"{step['seconds']:,.0f}" if step["state"] == "done" else None,
        }
        for step in run.steps
    )


def _show_comparison(library: Library, name: str) -> None:
    others = [
        run_name
        for run_name, folder in library.folders.items()
        if run_name != name and (folder / RECORD).exists()
    ]
    if not (library.folders[name] / RECORD).exists():
        st.info("This run has no results to compare yet.")
        return
    if not others:
        st.info("There is no other run to compare it with. Start one under New run.")
        return
    other = pick_run(plain(f"Compare {name} with"), others, "other")
    if (linked := address.get("other")) not in (None, other):
        st.warning(plain(f"There is no other run '{linked}' to compare with. This is '{other}'."))
    address.fill("other", other)  # Or a reload would take whichever run is the newest by then.
    with explained():
        runs = {run_name: open_run(library.folders[run_name]) for run_name in (name, other)}
        st.html(
            markup.side_by_side(
                *(markup.column(n, markup.escaped(r.headline)) for n, r in runs.items())
            )
        )
        if len(figures := differences.figure_table(runs)):
            st.html(markup.table(figures))
        settings = differences.setting_differences(runs)
        st.container(key="settings").html(
            markup.table(settings) if len(settings) else markup.note("Their configs are equal.")
        )
        if shared := differences.shared_charts(runs):
            title = address.pick("A chart of both", list(shared), "compared")
            for column, run_name, chart in zip(st.columns(2), runs, shared[title], strict=True):
                with column:
                    st.html(markup.note(run_name))  # In the chart, a long name would be cut.
                    parts.show_chart(chart, f"compare/{run_name}")
        python = [f"other = fp.Run.open({str(runs[other].folder)!r})"]
        python += ["figures = fp.figures(run), fp.figures(other)"]
        parts.show_reproduction(runs[name], (), python)
