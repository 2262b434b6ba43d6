"""The responses on the Cross-sampling page: reaching each one, and what its marks say."""

import random
import re
import tarfile
from pathlib import Path

import numpy as np
import pytest
from app_pages import click, opened, param, picker, sound, text_of

import forkpoint as fp
from forkpoint.app.views import markup, sweeps
from forkpoint.app.views.mixed_response import switches_of

BEST = "base+rl[js>0.01,budget=2]"


def by_place(run, policy):
    rows = run.table("rollouts", step="cross_sample", where={"policy": policy}).to_dict("records")
    return {f"{row['problem_id']}/{row['sample_index']}": row for row in rows}


def test_a_long_list_says_that_it_is_cut_and_next_goes_past_its_end(sweep):
    app = opened(sweep.folder, "Cross-sampling")
    listed = [option.split()[0] for option in picker(app, "mixed").options]
    assert "holds 1 to 500 of 520 responses" in text_of(app)
    sound(picker(app, "mixed").set_value(listed[-1]).run())
    assert "holds 501 to 520 of 520" in text_of(click(app, "mixed/Next"))
    listed += [option.split()[0] for option in picker(app, "mixed").options]
    assert sorted(listed) == sorted(by_place(sweep, BEST))

    sound(app.text_input("pick/asked").set_value(listed[-1]).run())
    assert len(picker(app, "mixed").options) == 1 and param(app, "mixed") == listed[-1]
    sound(app.text_input("pick/asked").set_value("SUMS NO. 129").run())
    assert param(app, "mixed").startswith("129/") and "The list holds" not in text_of(app)
    assert "No response" in sound(app.text_input("pick/asked").set_value("(?").run()).info[0].value


def test_the_filters_find_a_gates_failures_and_each_single_response(sweep):
    policy = "base+rl[js>0.01,budget=1]"
    base, mixed, rl = (by_place(sweep, name) for name in ("base", policy, "rl"))
    failures = {
        at for at in base if rl[at]["correct"] != mixed[at]["correct"] == base[at]["correct"]
    }
    app = opened(sweep.folder, "Cross-sampling", arm=policy, turn="unmoved")
    assert {option.split()[0] for option in picker(app, "mixed").options} == failures != set()
    rows = sweeps.responses_of(sweep, "cross_sample", BEST)
    assert all(sweeps.asking(rows, at).index.tolist() == [at] for at in base)
    assert set(sweeps.asking(rows, "12").index) == {f"12/{sample}" for sample in range(4)}


@pytest.mark.parametrize(
    ("step", "arm", "primary"),
    [
        ("cross_sample", "base+rl[js>0.01,budget=0]", "base"),
        ("back", "rl+base[js>0.69]", "rl"),
    ],
)
def test_the_control_of_a_gate_that_never_fired_is_the_generating_model(sweep, step, arm, primary):
    control = "replacements" if step == "back" else "positions"
    app = opened(sweep.folder, "Cross-sampling", step=step, arm=arm, control=control, mixed="1/2")
    text = sweep.table("rollouts", step=step).query("policy == @primary").text.tolist()[4 + 2]
    assert not app.warning and "generating model alone" in text_of(app)
    assert re.search(f"Mixed: . \\w+{re.escape(text)}.*no switch", text_of(app))


def test_a_link_to_an_arm_or_a_response_that_is_not_there_says_so(sweep):
    app = opened(sweep.folder, "Cross-sampling", arm="gone", mixed="999/0")
    assert [warning.value.count("has no") for warning in app.warning] == [1, 1]


def test_a_switch_is_marked_by_what_the_base_itself_draws_there(sweep):
    # On shared draws, the base's letter and digit are those of its own response: `m` parts them.
    base, effects = by_place(sweep, "base"), set()
    for at, mixed in by_place(sweep, BEST).items():
        switches = switches_of(mixed, base[at])
        assert list(switches) == [0, 2]
        for position, switch in switches.items():
            drawn = base[at]["token_ids"][position]
            is_same = drawn == mixed["token_ids"][position]
            assert switch == (("kept", None) if is_same else ("replaced", drawn))
            effects.add(switch.effect)
    assert effects == {"kept", "replaced"}


def test_without_the_stored_draws_no_switch_is_marked_wrongly():
    draws, effects = random.Random(0), set()
    for _ in range(300):
        positions = np.array(sorted(draws.sample(range(8), draws.randint(0, 5))), int)
        is_replaced = {at: draws.random() < 0.5 for at in positions.tolist()}
        first = min((at for at, replaced in is_replaced.items() if replaced), default=8)
        primary = {"token_ids": [0 if at <= first else draws.randint(0, 1) for at in range(8)]}
        mixed = {"token_ids": [int(is_replaced.get(at, False)) for at in range(8)]} | {
            "switch_positions": positions,
            "changed_tokens": sum(is_replaced.values()),
            "primary_draws": None,
        }
        for at, switch in switches_of(mixed, primary).items():
            true = "replaced" if is_replaced[at] else "kept"
            assert switch.effect == true or (switch.effect == "unrecorded" and at > first)
            effects.add(switch.effect)
    assert len(effects) == 3


def test_a_released_sweep_shows_each_arm_with_its_own_controls(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "stored/resumable-46474df.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    arms = sweeps.arms_of(fp.Run.open(tmp_path / "run"), "cross_sample")
    assert {arm: [row["policy"] for row in rows.controls] for arm, rows in arms.items()} == {
        "base+rl[js>0.1]": ["base+rl[random=0.72889]", "base+any_of_top_20[js>0.1]"],
        "base+rl[js>0.1,budget=1]": [
            "base+rl[random=0.20278]",
            "base+any_of_top_20[js>0.1,budget=1]",
        ],
    }
    app = opened(tmp_path / "run", "Cross-sampling", control="tokens")
    assert "Switches to a random draw" in text_of(app)


def test_a_released_run_takes_a_new_arm_and_a_new_reward_beside_its_old_responses(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "stored/resumable-46474df.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    (tmp_path / "odd.py").write_text("def odd(text, answer):\n    return len(text) % 2\n")
    changes = {"steps": [{"cross_sample": {"gate": {"js": 0.15}, "control": False}}]}
    changes["grading"] = {"reward": f"{tmp_path}/odd.py:odd"}
    rollouts = fp.run(tmp_path / "config.yaml", tmp_path / "run", changes).table("rollouts")
    assert set(rollouts.policy[rollouts.primary_draws.notna()]) == {"base+rl[js>0.15]"}


def test_a_fix_on_digits_reads_as_the_two_responses_do():
    def spell(ids):
        return [bytes([token]) for token in ids]

    failed = {"token_ids": b"3 + 12 = 44\nok", "correct": False, "finish": "stop"}
    fix = {"token_ids": b"3 + 12 = 15\n!", "positions": np.array([9, 10, 11])}
    shown = markup.minimal_fix(
        fix | {"tokens_base": b"44<", "chance_with": 1, "chance_without": 0}, failed, spell
    )
    texts = re.findall("<div class='fp-text'>(.*?)</div>", shown)
    assert [re.sub("<[^>]*>|↵", "", text) for text in texts] == [
        "3 + 12 = 44&#10;ok",
        "3 + 12 = 15&#10;!",
    ]
    assert re.findall("data-displaced='(.*?)'", shown) == ["4", "4", "&lt;"]


def test_a_marked_token_that_ends_inside_a_character_shows_that_character():
    raw = "八".encode()
    assert markup.with_parts([b"a", raw[:1], raw[1:] + b"b"], {1: "[{}]".format}) == "a[八]b"
