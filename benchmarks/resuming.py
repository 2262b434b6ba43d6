"""What running a finished run again costs, beside its first time.

python -m benchmarks.resuming [--problems 2000] [--tiny] [--steps sample profile]

Each time is that of a whole `forkpoint run`, with its imports. The last one is a resume that has to
go through every step, because a comment was added to the config.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from forkpoint.experiments.recipes import recipe_text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=2000)
    parser.add_argument("--tiny", action="store_true", help="a random pair with 3 layers")
    parser.add_argument("--steps", nargs="+", default=["profile"])
    parser.add_argument("--samples", type=int, default=4)
    parser.add_argument("--tokens", type=int, default=48, help="the most in a response")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        config = _write_config(Path(name), options)
        first = _timed_run(config)
        print(f"first run: {first:.1f} s (load average {os.getloadavg()[0]:.1f})")
        again = sorted(_timed_run(config) for _ in range(3))[1]
        print(f"again, median of 3: {again:.2f} s, {again / first:.1%}")
        config.write_text(config.read_text() + "# An edit.\n")
        edited = _timed_run(config)
        print(f"again after an edit: {edited:.1f} s, {edited / first:.1%}")


def _write_config(folder: Path, options: argparse.Namespace) -> Path:
    config = yaml.safe_load(recipe_text("demo")) | {"problems": "sums.jsonl", "slice_by": None}
    config["steps"] = options.steps
    config["sampling"] |= {"samples": options.samples, "max_new_tokens": options.tokens}
    if options.tiny:
        config |= {"pair": _tiny_pair(folder), "prompt": {"template": "Q: {question}\nA:"}}
    with (folder / "sums.jsonl").open("w") as file:
        for number in range(options.problems):
            has, gets = divmod(number, 45)
            question = f"Ann has {has + 2} cups and gets {gets + 2} more. How many has she?"
            print(json.dumps({"question": question, "answer": str(has + gets + 4)}), file=file)
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    return folder / "config.yaml"


def _tiny_pair(folder: Path) -> dict[str, str]:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    import tiny

    tiny.save(base := tiny.model("llama"), folder / "base")
    tiny.save(tiny.nudged(base), folder / "rl")
    return {"base": "base", "rl": "rl"}


def _timed_run(config: Path) -> float:
    command = [Path(sys.executable).with_name("forkpoint"), "run", config]
    started = time.perf_counter()
    subprocess.run(
        [*command, "--out", config.parent / "run"], check=True, stdout=subprocess.DEVNULL
    )
    return time.perf_counter() - started


if __name__ == "__main__":
    main()
