"""Any prompt, profiled live; and going on from a changed token."""

from typing import Any

import numpy as np
import streamlit as st

from ...experiments import live
from ...experiments.stored import prompt_of
from ...workbench.core.errors import InputError
from ...workbench.data.prompts import Prompt
from ...workbench.data.task import Sampling
from ...workbench.storage.run import LIVE, Run
from ..jobs.job import CUT_SHORT, Status
from ..views import markup, plays, reproduction
from ..views.profiled import NAMES, Profiled, Response, profiled
from ..views.spelling import label
from ..views.token_view import response_view
from . import address
from .job_panel import ask, live_result, show_ending
from .library import status_of
from .notices import attempt, naming_fields, plain
from .token_panel import selected_now, token_panel

_MOST_TOKENS_AT_FIRST = 512
_OFFERED = 5
_SAMPLING = {"temperature": "Temperature", "max_new_tokens": "Tokens at most", "seed": "Seed"}
_FIELDS = {"question": "Prompt", "prompt": "Sent", "policy": "Written by"} | _SAMPLING
_FIELDS |= {f"sampling.{name}": field for name, field in _SAMPLING.items()}
_ROLES = ["rl", "base"]


def show_playground(run: Run) -> None:
    if not run.record["config"]["pair"]["rl"]:
        st.info(
            "The playground compares two models. Under Runs, give this run's config a `pair.rl`."
        )
        return
    requests, linked = plays.stored_plays(run), address.get("play")
    name = linked if linked in requests else next(iter(requests), None)
    if linked not in (None, name):
        st.warning(plain(f"This run has no prompt '{linked}'."))
    if name is None:
        _show_form(run, {}, Status(), "play/new")
        return
    folder = run.folder / LIVE / name
    _show_form(run, requests[name], status := status_of(folder), f"play/{name}")
    names = plays.described(requests)
    address.pick("Prompts so far", list(names), "play", names.__getitem__)
    address.fill("play", name)
    with st.container():
        result = None if status.state in CUT_SHORT else live_result(folder)
    if result:
        _show_play(run, profiled(result, "play"), requests[name])


def _ways_to_send(run: Run, shown: Prompt | None) -> tuple[dict[str, Prompt], bool]:
    """By name; and whether the models may have a chat template."""
    entries = plays.steps_of_the_pair(run)
    may_chat = all(entry.get("has_chat_template", True) for entry in entries)
    prompts = {"Just as typed": Prompt()} | (
        {"As a chat turn": Prompt(chat=True)} if may_chat else {}
    )
    if entry := next((e for e in (*entries, *run.record["steps"]) if e["prompt"]), None):
        prompts = {"In the run's prompt": prompt_of(entry)} | prompts
    if shown and shown not in prompts.values():
        prompts["As it was then"] = shown
    return prompts, may_chat


def _show_form(run: Run, request: live.Request, status: Status, key: str) -> None:
    """It starts from the options of the request that is shown, and says why that one failed."""
    shown, usual = request.get("play", {}), Sampling(**run.record["config"]["sampling"])
    usual = usual.model_copy(
        update={"max_new_tokens": min(usual.max_new_tokens, _MOST_TOKENS_AT_FIRST)}
    )
    start = Sampling(**shown["sampling"]) if shown else usual
    prompt = Prompt(**shown["prompt"]) if shown else None
    prompts, may_chat = _ways_to_send(run, prompt)
    edit = plays.edit_text(request) if shown else ""

    def given(name: str) -> Any:
        return st.session_state[f"{key}/{name}"]

    @naming_fields(_FIELDS)
    def submit() -> None:
        if not given("question").strip():
            raise InputError("`question` is empty. Type a question, or any text.")
        asked = {"question": given("question"), "prompt": prompts[given("prompt")]}
        is_same_prompt = asked == {"question": shown.get("question"), "prompt": prompt}
        keeps_edit = edit and given("keep") and is_same_prompt
        settings = dict(start if keeps_edit else usual) | {name: given(name) for name in _SAMPLING}
        options = asked | {"sampling": Sampling.of(**settings), "policy": given("policy")}
        if keeps_edit:
            _play(run, plays.changed(run, request, **options), request.get("edit", {}).get("at"))
        else:
            _play(run, plays.new_play(run, options))

    def field(name: str) -> dict[str, Any]:
        return {"label": _FIELDS[name], "key": f"{key}/{name}"}

    with st.form(key, border=False):
        question = shown.get("question", "")
        st.text_area(
            **field("question"), value=question, height=80, placeholder="A question, or any text"
        )
        with st.container(horizontal=True, vertical_alignment="bottom"):
            st.selectbox(
                **field("prompt"),
                options=list(prompts),
                index=[*prompts.values()].index(prompt) if prompt else 0,
                help=None if may_chat else "Neither model has a chat template to send a turn with.",
                width=200,
            )
            _pick_writer(shown, **field("policy"), format_func=NAMES.__getitem__, width=110)
            st.number_input(
                **field("temperature"), min_value=0.0, value=start.temperature, step=0.1, width=130
            )
            st.number_input(
                **field("max_new_tokens"), min_value=1, value=start.max_new_tokens, width=130
            )
            st.number_input(**field("seed"), value=start.seed, width=130)
            st.form_submit_button("Profile", on_click=attempt(submit), type="primary", width=110)
        if edit:
            keep = f"Keep the edit ({edit}), unless the prompt changes"
            st.checkbox(plain(keep), True, key=f"{key}/keep")
        if status.state in CUT_SHORT:
            with st.container(horizontal=True, vertical_alignment="center"):
                show_ending(status, _FIELDS)
                st.form_submit_button(
                    "Try again", on_click=attempt(submit), icon=":material/play_arrow:"
                )


def _pick_writer(options: dict[str, Any], **style: Any) -> None:
    st.selectbox(options=_ROLES, index=_ROLES.index(options.get("policy", "rl")), **style)


def _play(run: Run, request: live.Request, token: int | None = None) -> None:
    ask(run, request, play=live.folder_of(run, request).name, at=token)


def _show_play(run: Run, profile: Profiled, request: live.Request) -> None:
    rollout_id = profile.index.index[0]
    response = profile.response(rollout_id)
    models = profile.run.record["steps"][0]["models"].values()
    about = markup.note("  →  ".join(model["source"] for model in models))
    st.html(markup.question(response.problem) + about)
    view, length = response_view(profile, rollout_id), response.length
    position = token_panel(view, str(profile.run.folder), length, response.most_divergent, "at")
    _offer_editing(run, profile, response, position, request)
    with st.expander("Reproduce this", icon=":material/code:"):
        st.code(reproduction.play_text(profile.run, request["play"]), wrap_lines=True)


def _offer_editing(
    run: Run, profile: Profiled, response: Response, position: int, request: live.Request
) -> None:
    key, token_ids = f"play/{profile.run.folder.name}", response.rollout["token_ids"].tolist()
    choice, writer = f"{key}/{position}", f"{key}/writer"

    def edit(at: int, replacement: bytes | None, **start: Any) -> None:
        st.session_state["play/typed"] = ""
        policy = st.session_state[writer]
        _play(run, plays.edited(run, request, at, replacement, policy=policy, **start), at)

    def replace() -> None:
        if (token := st.session_state[choice]) is not None:
            st.session_state[choice] = None
            edit(position, spelt[token], prefix=[*token_ids[:position], token])

    def go_on() -> None:
        at = selected_now()
        if typed := st.session_state["play/typed"].replace("\\n", "\n"):
            edit(at, typed.encode(), prefix=token_ids[:at], typed=typed)
        elif at == request.get("edit", {}).get("at"):  # The replacement stays, however long it is.
            _play(run, plays.changed(run, request, policy=st.session_state[writer]), at)
        elif at + 1 < len(token_ids):
            edit(at, None, prefix=token_ids[: at + 1])
        else:
            raise InputError(
                "The response ends at this token. Select an earlier one, or fill in “Or any text”."
            )

    row = response.row(position)
    tops = np.stack([row.top_ids_base, row.top_ids_rl], 1)[:_OFFERED].ravel().tolist()
    spelt = dict(zip(tops, profile.spell(tops), strict=True))
    names = plays.distinct({token: label(text) for token, text in spelt.items()})
    with st.container(horizontal=True, vertical_alignment="bottom"):
        st.selectbox(
            f"Put in place of token {position:,}",
            list(names),
            None,
            names.__getitem__,
            key=choice,
            on_change=attempt(replace),
            placeholder="A likely token",
            width=220,
        )
        st.text_input("Or any text", key="play/typed", help="Spaces count, and `\\n` is a newline.")
        _pick_writer(
            request["play"],
            label="Then",
            format_func=lambda role: f"{NAMES[role]} writes",
            key=writer,
            width=150,
        )
        st.button(
            "Go on from here",
            key="go_on",
            help="With no text to put in its place, the selected token is kept.",
            on_click=attempt(go_on),
            icon=":material/play_arrow:",
        )
