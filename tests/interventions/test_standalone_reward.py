"""The reward of a verl export: the built-in grader's verdicts, with no forkpoint to import."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import forkpoint as fp
from forkpoint.interventions.export.standalone_reward import reward_source

GRADER_TESTS = Path(__file__).parents[1] / "workbench"
# As verl calls it: loaded by its path, and from threads.
WITHOUT_FORKPOINT = """
import json, runpy, sys
from concurrent.futures import ThreadPoolExecutor
sys.modules["forkpoint"] = None
score = runpy.run_path(sys.argv[1])["compute_score"]
with ThreadPoolExecutor(4) as threads:
    print(json.dumps(list(threads.map(lambda case: score("", *case), json.load(sys.stdin)))))
"""


def scores(file, cases):
    command = [sys.executable, "-I", "-c", WITHOUT_FORKPOINT, file]
    done = subprocess.run(command, input=json.dumps(cases), text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def grader_cases():
    """The responses of the grader's own tests, with its gold and what else the reward is told."""
    kinds = runpy.run_path(str(GRADER_TESTS / "test_answer_kinds.py"))
    answers = runpy.run_path(str(GRADER_TESTS / "test_answers.py"))
    cases = [(text, gold, {}) for text, gold, _ in answers["CASES"]]
    cases += [(text, gold, {}) for gold, text, _ in kinds["READINGS"]]
    cases += [(text, gold, {"options": shown}) for shown, gold, text, _ in kinds["WITH_OPTIONS"]]
    cases += [
        (rf"\boxed{{{answer}}}", gold, {})
        for gold, equal, unequal in kinds["EQUALITIES"]
        for answer in (*equal[:1], *unequal[:1])
    ]
    cases += [
        (rf"\boxed{{{a}}}", "1024", {"question": "What is 2^{10}?"}) for a in ("2^{10}", 1024)
    ]
    return [*cases, ("```\n7\n```", "7", {})]


def test_it_gives_the_built_in_graders_verdict_on_each_of_that_graders_cases(tmp_path):
    (tmp_path / "reward.py").write_text(source := reward_source(()), encoding="utf-8")
    cases = grader_cases()
    expected = [float(fp.grade(text, gold, **info).correct is True) for text, gold, info in cases]
    assert scores(tmp_path / "reward.py", cases) == expected
    assert 100 < sum(expected) < len(cases) - 100 and expected[-3:-1] == [0, 1]
    assert "import forkpoint" not in source and "from ." not in source


def test_it_stops_at_a_stop_string_and_outlives_a_runaway_formula(tmp_path):
    source = reward_source(["\n"]).replace("SECONDS_FOR_ALGEBRA = 10.0", "SECONDS_FOR_ALGEBRA = 1")
    (tmp_path / "reward.py").write_text(source, encoding="utf-8")
    score = runpy.run_path(str(tmp_path / "reward.py"))["compute_score"]
    assert [score("", "It is 7.\nNo, the answer is 8.", gold) for gold in (7, 8)] == [1, 0]
    assert score("", r"\boxed{9^{9^{9^{9}}} - 9^{9^{9^{8}}}}", "1") == 0
    assert score("", r"\boxed{\sqrt{4}}", "2") == 1


def test_a_missing_math_verify_is_an_error_and_no_reward_of_0(tmp_path):
    (tmp_path / "reward.py").write_text(reward_source(()), encoding="utf-8")
    (tmp_path / "sympy.py").write_text("raise ImportError")
    with pytest.raises(RuntimeError, match="Install math-verify"):
        runpy.run_path(str(tmp_path / "reward.py"))["compute_score"]("", r"\boxed{\sqrt{4}}", "2")
