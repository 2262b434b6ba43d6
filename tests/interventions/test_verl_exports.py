"""verl's rows hold each problem's whole chat, and what its reward reads."""

import copy
import json
import re
from pathlib import Path

import cases
import pandas as pd
import pyarrow.parquet as pq
import pytest
import tiny

import forkpoint as fp
from forkpoint.experiments.curation.exporting import export_run
from forkpoint.workbench.data.problem import ONLY_IDS

CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": "Hello"},
    {"role": "user", "content": "Which is a fruit?"},
]


def written(pair, folder, problems, name="a.parquet", grading=None, **prompt):
    task = fp.Task(problems, fp.Prompt(chat=True, **prompt), grading=grading or fp.Grading())
    rollouts = pd.DataFrame(
        {"rollout_id": f"base/{problem.id}/{n}", "problem_id": problem.id, "sample_index": n}
        | {"policy": "base", "prompt_ids": [40], "token_ids": [50], "finish": "stop"}
        | {"correct": bool(n)}
        for problem in problems
        for n in range(2)
    )
    table, path = fp.corrections(pair, rollouts, keep_shortest=1), folder / name
    fp.export(table, path, fp.Gate(random=1), format="verl", task=task)
    is_parquet = path.suffix == ".parquet"
    rows = pq.read_table(path).to_pylist() if is_parquet else json.loads(path.read_text())
    return rows, path.with_name(f"{name}.md").read_text()


def test_a_row_has_the_whole_chat_the_options_and_the_tools(llama, tmp_path):
    tools = [{"type": "function", "function": {"name": "look"}}]
    choice = {"messages": CHAT, "options": ["oak", "fig"], "row": {"topic": "food"}, "tools": tools}
    problems = [fp.Problem("0", "2+2?", "4"), fp.Problem("1", "Which is a fruit?", "B", **choice)]
    prompt = {"template": "{topic}: {question}", "chat_template_kwargs": {"enable_thinking": False}}
    (plain, row), card = written(llama.pair, tmp_path, problems, **prompt)
    asked = {"role": "user", "content": "food: Which is a fruit?\nA. oak\nB. fig"}
    assert row["prompt"] == [*CHAT[:-1], asked] and json.loads(row["tools"]) == tools
    assert plain["prompt"] == [{"role": "user", "content": ": 2+2?"}]
    assert "+data.apply_chat_template_kwargs.enable_thinking=false" in card
    assert row["extra_info"]["options"] == ["oak", "fig"]
    names = {}
    exec(reward := re.search(r"```python\n(.*?)```", card, re.S)[1], names)
    assert reward == (tmp_path / "a.parquet.reward.py").read_text(encoding="utf-8")
    assert "custom_reward_function.path=a.parquet.reward.py" in card
    responses = (r"\boxed{B}", r"\boxed{A}")
    assert [names["compute_score"]("", text, "B", row["extra_info"]) for text in responses] == [
        1,
        0,
    ]


def test_a_users_reward_finds_the_problems_own_columns(llama, tmp_path):
    of_verl = {"data_source": "sums", "reward_model": {"ground_truth": [3, 4]}}
    of_verl["extra_info"] = {"index": 17, "level": 2}
    [row], _ = written(
        llama.pair, tmp_path, [fp.Problem("p", "?", row=of_verl)], grading=cases.BY_PARITY
    )
    assert (row["data_source"], row["reward_model"]["ground_truth"]) == ("sums", [3, 4])
    assert row["extra_info"] == {"split": "train", "index": 17, "problem_id": "p", "level": 2}

    columns = [{"tests": ["a"], "limit": 1, "notes": {}}, {"tests": ["b", "c"], "limit": "none"}]
    problems = [fp.Problem(str(n), "?", row=row) for n, row in enumerate(columns)]
    rows, card = written(llama.pair, tmp_path, problems, "b.parquet", cases.BY_PARITY)
    assert [row["extra_info"]["tests"] for row in rows] == [["a"], ["b", "c"]]
    assert [json.loads(row["extra_info"]["limit"]) for row in rows] == [1, "none"]
    assert "extra_info.limit, extra_info.notes." in card


def test_a_chat_that_parquet_cannot_hold_is_refused_and_json_takes_it(llama, tmp_path):
    call = {"role": "assistant", "content": "", "tool_calls": [{"name": "now", "arguments": {}}]}
    problems = [fp.Problem("0", CHAT[-1]["content"], "B", messages=[CHAT[1], call, CHAT[-1]])]
    with pytest.raises(fp.InputError, match=r"every row's `prompt`. Export to .jsonl"):
        written(llama.pair, tmp_path, problems)
    assert written(llama.pair, tmp_path, problems, "a.json")[0][0]["prompt"][1] == call


def test_a_stored_run_exports_the_chats_that_its_step_did(llama, write_config, tmp_path):
    tokenizer = copy.deepcopy(tiny.tokenizer())
    tokenizer.chat_template = "{% for m in messages %}{{ m.role }}: {{ m.content }};{% endfor %}"
    base = tiny.save(llama.base, tmp_path / "base", tokenizer)
    tiny.write_lines(tmp_path / "r.jsonl", [{"prompt": CHAT, "completion": c} for c in ("a", "ab")])
    config = write_config(
        tmp_path,
        pair={"base": str(base), "device": "cpu"},
        problems=None,
        prompt=None,
        rollouts={"path": "r.jsonl", "policy": "base"},
        steps=[{"export": {"format": "verl"}}],
    )
    run = fp.run(config, tmp_path / "run")
    finding = export_run(run, tmp_path / "again.parquet", None, {}, False)
    for path in (run.folder / "exports/export.verl.parquet", tmp_path / "again.parquet"):
        assert pq.read_table(path)["prompt"].to_pylist() == [CHAT]
    assert (tmp_path / "again.parquet").read_bytes() == Path(run.steps[0]["files"][0]).read_bytes()
    assert "other columns" not in finding
    del run.record["steps"][0]["tables"]["problem_columns"]  # As in a released run.
    finding = export_run(run, tmp_path / "bare.parquet", None, {}, False)
    assert "has not kept the other columns of 1 problem" in finding


def test_a_prompt_that_is_only_token_ids_is_refused(llama, tmp_path):
    with pytest.raises(fp.InputError, match="needs each prompt as text"):
        written(llama.pair, tmp_path, [fp.Problem("0", f"Prompt 0{ONLY_IDS}")])
