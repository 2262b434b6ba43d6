"""A run in a process of its own: watched, signalled, and seen from another node."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time

import pytest

import forkpoint as fp
from forkpoint.app.browser.library import status_of
from forkpoint.workbench.storage import heartbeat
from forkpoint.workbench.storage.heartbeat import HEARTBEAT

# It runs the command once for each line of stdin, in a child that decodes slowly.
SLOW_RUNS = """
import os, sys, time
from forkpoint.app.cli import main
from forkpoint.workbench.core import progress
from forkpoint.workbench.engine import loop
from forkpoint.workbench.storage import heartbeat
import forkpoint.workbench.workspace, transformers.models.llama.modeling_llama
progress._SECONDS_BETWEEN_LINES = heartbeat.SECONDS_BETWEEN_BEATS = 0.05
step = loop.Engine.step
loop.Engine.step = lambda engine: time.sleep(0.2) or step(engine)
for _ in sys.stdin:
    if not (child := os.fork()):
        main()
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_run_shows_as_running_until_a_signal_ends_it(write_config, command, tmp_path):
    config = write_config(tmp_path, steps=["profile", "patch"], grading=None)
    folder, log = tmp_path / "run", tmp_path / "log.txt"
    arguments = "run", config, "--out", folder, "--set", "sampling.batch_size=1"

    def started(runs):
        print(file=runs.stdin, flush=True)
        deadline = time.monotonic() + 120
        while "tokens/s" not in (shown := command("show", folder).out):
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        counts = r"Sampling: \d+ of 24 responses from rl, [\d.]+ tokens/s"
        assert re.search(rf"profile: running on {socket.gethostname()} .*{counts}", shown)
        assert "patch: pending.\n" in shown and "resume" not in shown
        assert status_of(folder).state == "running" and status_of(folder).tasks[0][2] == 24
        as_json = json.loads(command("show", folder, "--json").out)
        assert [step["state"] for step in as_json["steps"]] == ["running", "pending"]
        while not re.search(counts, log.read_text()):
            assert time.monotonic() < deadline
        return as_json["progress"]["pid"]

    with (
        log.open("w") as errors,
        subprocess.Popen(
            [sys.executable, "-P", "-c", SLOW_RUNS, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        ) as runs,
    ):
        for sent, status in (signal.SIGKILL, -signal.SIGKILL), (signal.SIGTERM, 143):
            os.kill(started(runs), sent)
            assert int(runs.stdout.readline()) == status
            assert "profile: interrupted. Run the same" in command("show", folder).out
            assert status_of(folder).state == "stopped" and fp.Run.open(folder).progress is None
    assert fp.Run.open(folder).record["steps"][0]["state"] == "interrupted"
    assert log.read_text().endswith("to resume.\n") and not (folder / HEARTBEAT).exists()


def test_from_python_sigterm_is_a_keyboard_interrupt_only_during_the_run(write_config, tmp_path):
    class Preempted(fp.Analysis):
        def run(self, workspace):
            assert callable(signal.getsignal(signal.SIGTERM))
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(KeyboardInterrupt):
        fp.run(write_config(tmp_path, grading=None), tmp_path / "run", {"steps": [Preempted()]})
    assert fp.Run.open(tmp_path / "run").steps[0]["state"] == "interrupted"
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


def beat_from_another_node(folder, age=0.0):
    tasks = [["Sampling: 8 of 24 responses", 8, 24]]
    beat = [["node-17", 4242, 0.0], time.time() - age, "profile", tasks]
    (folder / "beat").write_text(json.dumps(beat))
    (folder / "beat").replace(folder / HEARTBEAT)


def test_a_run_on_another_node_is_running_while_it_beats(finished, command, tmp_path):
    folder = shutil.copytree(finished.folder, tmp_path / "run")
    record = json.loads((folder / "run.json").read_text())
    record["steps"][0]["state"] = "pending"
    (folder / "run.json").write_text(json.dumps(record))
    beat_from_another_node(folder)
    said = "running on node-17 (process 4242). Sampling: 8 of 24 responses."
    assert f"profile: {said}" in command("show", folder).out
    assert (status_of(folder).state, status_of(folder).host) == ("running", "node-17")

    beat_from_another_node(folder, age=31)
    assert "profile: interrupted" in command("show", folder).out
    assert status_of(folder).state == "stopped"

    (new := tmp_path / "new").mkdir()  # It is still downloading its models.
    beat_from_another_node(new)
    assert command("show", new).out == f"This run is {said}\n"


def test_a_second_node_is_refused_until_the_first_has_fallen_silent(
    write_config, tmp_path, monkeypatch
):
    config, folder = write_config(tmp_path, steps=["sample"], grading=None), tmp_path / "run"
    folder.mkdir()
    beat_from_another_node(folder)
    (again := threading.Timer(0.3, beat_from_another_node, [folder])).start()
    with pytest.raises(fp.InputError, match="process on node-17 is writing"):
        fp.run(config, folder)
    again.join()
    monkeypatch.setattr(heartbeat, "SILENT_SECONDS", 1)
    assert fp.run(config, folder).steps[0]["state"] == "done"


def test_a_mistake_in_the_problems_leaves_no_folder(write_config, tmp_path):
    with pytest.raises(fp.InputError, match="no file"):
        fp.run(write_config(tmp_path, problems="absent.jsonl"), tmp_path / "runs/first")
    assert not (tmp_path / "runs").exists()
