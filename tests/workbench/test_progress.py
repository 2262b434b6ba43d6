"""Lines of progress, against work whose pace is known."""

import time

import pytest

import forkpoint as fp
from forkpoint.workbench.core import progress
from forkpoint.workbench.core.meter import Meter


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.mark.parametrize("batch", [1, 128])
def test_the_time_left_is_that_of_the_pace_after_loading(batch):
    meter = Meter("Sampling 6,400 responses from rl", 6400, clock := Clock())
    clock.now = 300  # Loading.
    assert str(meter) == "Sampling: 0 of 6,400 responses from rl, 5 min so far"
    for step in range(1, 1281):  # 32 tokens a response, and 32 responses a second.
        clock.now += 1 / 32
        meter.count_tokens(32)
        for _ in range(batch * (step % batch == 0)):
            meter.advance(1)
    assert meter.seconds_left() == pytest.approx(5120 / 32, rel=0.03)
    assert (
        str(meter) == "Sampling: 1,280 of 6,400 responses from rl, 1,024 tokens/s, about 3 min left"
    )

    clock.now += 1000  # It is stuck, so no rate and no end can be named.
    assert str(meter) == "Sampling: 1,280 of 6,400 responses from rl, 22 min so far"


def test_what_a_resumed_training_starts_with_is_no_part_of_its_pace():
    meter = Meter("Training for 100 steps", 100, clock := Clock())
    meter.advance(80)
    for _ in range(10):
        clock.now += 6
        meter.advance(1)
    assert str(meter) == "Training for 100 steps: 90 of 100, about 60 s left"


def test_a_log_gets_lines_from_work_that_never_reports(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0.01)

    def wait_for(text):
        deadline = time.monotonic() + 30
        while text not in capsys.readouterr().err:
            assert time.monotonic() < deadline
            time.sleep(0.02)

    with fp.show_progress():
        wait_for("  Working: ")
        with progress.task("Trying 5 edits", 5) as advance:
            advance(2)
            with progress.task("Loading the rl model"):
                wait_for(" so far; Loading the rl model: ")
            with progress.hushed(), progress.task("Sampling", 9):
                progress.count_tokens(10)
                progress.count_tokens(10)
                wait_for(" tokens/s, ")
            wait_for("  Trying: 2 of 5 edits, ")
