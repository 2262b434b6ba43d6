import time

import psutil
import pytest

import forkpoint as fp
from forkpoint.app.browser.library import Library, config_to_resume, status_of
from forkpoint.app.jobs import launcher
from forkpoint.app.jobs.job import Job
from forkpoint.experiments.config_file import load_experiment

# It marks that grading has begun, and is slow until it is set free.
_HELD_REWARD = """
import pathlib, time
def even(text, answer):
    mark = pathlib.Path({mark!r})
    if not mark.with_name("free").exists():
        mark.touch()
        time.sleep(0.5)
    return len(text) % 2 == 0
"""


def until(holds):
    deadline = time.monotonic() + 180
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_an_experiment_is_watched_stopped_and_resumed(write_config, finished, tmp_path):
    config = write_config(tmp_path, steps=["profile"])
    (tmp_path / "reward.py").write_text(_HELD_REWARD.format(mark=str(tmp_path / "grading")))
    job = Job(tmp_path / "run")
    launcher.start_experiment(job, load_experiment(config, {}).resolved())
    assert list(Library(tmp_path).folders) == ["run"]
    with pytest.raises(fp.InputError, match="running already"):
        launcher.start_experiment(job, {})
    until(lambda: (tmp_path / "grading").exists() and job.status().tasks)
    job.stop()
    until(lambda: not job.status().is_active)
    assert status_of(job.folder).state == "stopped"
    assert fp.Run.open(job.folder).steps[0]["state"] == "interrupted"

    (tmp_path / "free").touch()
    resumed = fp.run(config_to_resume(job.folder), job.folder)
    assert status_of(job.folder).state == "done"
    assert resumed.table("tokens").js.equals(finished.table("tokens").js)


def test_a_job_whose_process_is_killed_says_so(tmp_path):
    launcher.start_experiment(job := Job(tmp_path / "run"), {})
    psutil.Process(job.status().process[0]).kill()
    until(lambda: not job.status().is_active)
    assert "ended without finishing" in status_of(job.folder).error


def test_a_live_job_that_is_unloaded_is_stopped_and_one_that_is_killed_has_failed(tmp_path):
    unloaded, killed = Job(tmp_path / "unloaded"), Job(tmp_path / "killed")
    launcher.start_live(unloaded, {})
    launcher.release_models()
    launcher.start_live(killed, {})
    psutil.Process(killed.status().process[0]).kill()
    until(lambda: not launcher.holds_models())
    launcher.release_models()
    assert [status_of(job.folder).state for job in (unloaded, killed)] == ["stopped", "failed"]
