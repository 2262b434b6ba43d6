"""What `fp.ProfileCallback`, with its defaults, adds to the demo's training.

python -m benchmarks.callback_cost [--steps 2] [--out DIR]

It takes a few real steps, and times them and the callback's calls in the same run, in CPU time. The
share for the whole training is worked out from the fastest step and the slowest point.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

import forkpoint as fp
from forkpoint.experiments.callback import DEFAULT_INTERVAL
from forkpoint.experiments.config_file import load_experiment
from forkpoint.experiments.demo.train import make_trainer
from forkpoint.experiments.recipes import recipe_path

_DEMO_STEPS = 60


class _Clock(TrainerCallback):
    """Callbacks are called in order, so two of these time the one between them."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.times.append(time.process_time())

    on_step_end = on_train_begin


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument("--out", type=Path, help="keep the callback's run here")
    options = parser.parse_args()
    demo = load_experiment(recipe_path("demo"), {})
    task = fp.Task(fp.read_problems(demo.problems.path), demo.prompt, demo.sampling)
    with tempfile.TemporaryDirectory() as folder:
        trainer = make_trainer(Path(folder), options.steps, bf16=False)
        before, after = _Clock(), _Clock()
        # A point at every step, so that each is timed. It costs the same at any interval.
        for callback in (before, fp.ProfileCallback(trainer, task, options.out, every=1), after):
            trainer.add_callback(callback)
        trainer.train()
    start, *points = (end - begin for begin, end in zip(before.times, after.times, strict=True))
    steps = [end - begin for begin, end in zip(after.times, before.times[1:], strict=False)]
    for name, seconds in {"steps": steps, "the start": [start], "points": points}.items():
        print(f"{name}: {', '.join(f'{each:.1f}' for each in seconds)} CPU seconds")
    added = start + _DEMO_STEPS // DEFAULT_INTERVAL * max(points)
    share = added / (_DEMO_STEPS * min(steps))
    print(f"with a point every {DEFAULT_INTERVAL} of {_DEMO_STEPS} steps, it adds {share:.1%}")


if __name__ == "__main__":
    main()
