"""What is chosen for a dataset in the app, held against the files that result."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xxhash

import forkpoint as fp
from forkpoint.app.views.dataset import Preview, evaluated_problems
from forkpoint.app.views.profiled import profiled
from forkpoint.experiments.curation import choices
from forkpoint.experiments.curation.draft import Draft
from forkpoint.experiments.curation.exporting import export_run


def draft_of(run, step="export"):
    return Draft(run, step, choices.DatasetChoices.read(run))


@pytest.fixture
def decisions(editable, command, tmp_path):
    def export(*flags):
        out = tmp_path / "decisions.jsonl"
        result = command("export", editable.folder, "--out", out, "--format=sft", "--force", *flags)
        assert result.status == 0, result.err
        return [json.loads(line) for line in out.read_text().splitlines()]

    return export


def places(run, gate, step="by_js"):
    lines = Preview(draft_of(run, step), gate, "decisions").file("rows.jsonl").splitlines()
    return {(row["rollout_id"], row["position"]) for row in map(json.loads, lines)}


@pytest.mark.parametrize("format", ["reasonmaxxer", "sft", "dpo", "kto", "decisions", "verl"])
def test_the_count_of_rows_is_that_of_the_download(editable, format, no_models):
    choices.keep_rollout(editable, editable.table("corrections", step="by_js").iloc[0], False)
    for gate in (fp.Gate(entropy="p20"), fp.Gate(js="p80"), fp.Gate(js=9)):
        preview = Preview(draft_of(editable, "by_js"), gate, format)
        if preview.rows:
            assert len(preview.file("rows.jsonl").splitlines()) == preview.rows
        else:
            with pytest.raises(fp.InputError):
                preview.file("rows.jsonl")


def test_each_edit_changes_just_its_own_tokens_and_can_be_undone(editable):
    gate = fp.Gate(js="p60")
    before = places(editable, gate)
    rows = editable.table("corrections", step="by_js").set_index("rollout_id", drop=False)
    (dropped, _), (edited, removed) = min(before), max(before)
    added = next(n for n in range(len(rows.token_ids[edited])) if (edited, n) not in before)
    outside = editable.table("rollouts", step="profile").iloc[0]
    choices.keep_rollout(editable, rows.loc[dropped], False)
    choices.keep_token(editable, rows.loc[edited], removed, False)
    choices.keep_token(editable, rows.loc[edited], added, True)
    choices.keep_token(editable, outside, 0, True, "profile")
    kept = {place for place in before if place[0] != dropped} - {(edited, removed)}
    assert places(editable, gate) == kept | {(edited, added), (outside.rollout_id, 0)}

    choices.keep_rollout(editable, rows.loc[dropped], True)
    for rollout, position in ((rows.loc[edited], removed), (rows.loc[edited], added), (outside, 0)):
        choices.keep_token(editable, rollout, position, None, "profile")
    assert places(editable, gate) == before and not choices.DatasetChoices.read(editable).edits


def test_a_response_that_is_added_is_gated_at_the_same_threshold(editable):
    gate, profile = fp.Gate(js="p60"), profiled(editable)
    outside = profile.response(profile.index.max_js.idxmax()).rollout
    before, threshold = (
        places(editable, gate),
        Preview(draft_of(editable, "by_js"), gate, "sft").gate.threshold,
    )
    choices.keep_rollout(editable, outside, True, "profile")
    tokens = editable.table("tokens", step="profile", where={"rollout_id": outside["rollout_id"]})
    fired = {(outside["rollout_id"], at) for at in tokens.position[tokens.js > threshold]}
    assert fired and places(editable, gate) == before | fired
    assert evaluated_problems(Preview(draft_of(editable, None), gate, "sft")) == 1


def test_the_command_uses_the_choices_unless_told_not_to(editable, decisions):
    plain, wide = decisions(), decisions("--gate=entropy=p10")
    choices.choose(editable, "export", gate=fp.Gate(entropy="p10"), format="dpo")
    assert decisions() == wide != plain
    assert decisions("--no-choices") == plain


def test_choices_about_another_text_under_the_same_id_do_not_apply_and_are_kept(editable):
    row = editable.table("corrections", step="export").iloc[0].to_dict()
    choices.keep_token(editable, row | {"token_ids": row["token_ids"] + 1}, 0, True)
    draft, stored = draft_of(editable), choices.DatasetChoices.read(editable)
    assert not draft.curation.edits
    assert "earlier config" in draft.notes(choices.ExportOverrides())[0]

    choices.keep_rollout(editable, row, False)
    assert draft_of(editable).curation.edits[row["rollout_id"]].dropped
    assert stored.by_rollout.items() < draft_of(editable).choices.by_rollout.items()
    choices.keep_rollout(editable, row, True)
    assert choices.DatasetChoices.read(editable) == stored


def test_choices_in_the_released_layout_apply(editable):
    rows = editable.table("corrections", step="export").to_dict("records")[:2]
    texts = (np.concatenate([row["prompt_ids"], row["token_ids"]]).astype("<i4") for row in rows)
    first, second = (xxhash.xxh3_64_hexdigest(ids.tobytes()) for ids in texts)
    released = {
        "settings": {"export": {"gate": {"entropy": 99}, "format": "decisions"}},
        "edits": {
            rows[0]["rollout_id"]: {"text": first, "dropped": True, "added": [0]},
            rows[1]["rollout_id"]: {"text": second, "added": [0]},
        },
    }
    (editable.folder / "choices.json").write_text(json.dumps(released))
    export_run(editable, out := editable.folder / "rows.jsonl", None, {}, False)
    [row] = map(json.loads, out.read_text().splitlines())
    assert (row["rollout_id"], row["position"]) == (rows[1]["rollout_id"], 0)


def test_tabs_lose_none_of_each_others_choices(editable):
    rows = editable.table("corrections", step="export").to_dict("records")
    with ThreadPoolExecutor(8) as tabs:
        list(tabs.map(lambda row: choices.keep_rollout(editable, row, False), rows))
    assert choices.DatasetChoices.read(editable).edits.keys() == {row["rollout_id"] for row in rows}
